"""One operation on the vault: one lock, atomic writes, one commit."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from icecli.base.errors import IceError
from icecli.base.files import TEMPORARY_SUFFIX, write_atomically
from icecli.base.report import Reporter
from icecli.base.secrets import has_secret, redact
from icecli.vault.document import Document, allows_secret
from icecli.vault.folder import Folder
from icecli.vault.forgotten import FORGOTTEN, Forgotten
from icecli.vault.layout import CONFIG, DIGESTS_FOLDER, FILE_KINDS, NOTES_FOLDER
from icecli.vault.repository import Repository

HAND_EDIT = "hand edit"


class Change:
    """The documents that an operation has opened. They are saved when it ends without an error."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.subject = ""  # Ids, never a memory's text: a purge need not rewrite messages.
        self.trailers: dict[str, str] = {}
        self._opened: dict[str, tuple[bytes, Document]] = {}

    def document(self, name: str) -> Document:
        if name not in self._opened:
            data = self.folder.read(name)
            self._opened[name] = data, Document(name, data)
        return self._opened[name][1]

    def replace(self, name: str, data: bytes) -> None:
        """Give a file new contents. An emptied file under notes/ or sessions/ is deleted."""
        self.document(name)
        self._opened[name] = self._opened[name][0], Document(name, data)

    def forgotten(self) -> Forgotten:
        return Forgotten.parse(self.document(FORGOTTEN).to_bytes())

    def record_forgotten(self, ids: Iterable[str]) -> None:
        record = self.forgotten()
        record.ids.update(ids)
        self.replace(FORGOTTEN, record.to_bytes())

    def edits(self) -> dict[str, tuple[bytes, bytes]]:
        """Old and new bytes. Files that grow come first, so a crash in mid-move repeats, never loses."""
        pairs = {name: (old, document.to_bytes()) for name, (old, document) in self._opened.items()}
        changed = [(name, pair) for name, pair in pairs.items() if pair[0] != pair[1]]
        return dict(sorted(changed, key=lambda entry: len(entry[1][0]) - len(entry[1][1])))


@contextmanager
def changing(folder: Folder, reporter: Reporter, operation: str) -> Iterator[Change]:
    folder.config()  # Nothing is written to a vault whose settings are not understood.
    with folder.lock():
        commit_hand_edits(folder, reporter)
        change = Change(folder)
        yield change
        if edits := change.edits():
            trailers = "".join(f"{key}: {value}\n" for key, value in change.trailers.items())
            _save(folder, reporter, edits, f"{operation}: {change.subject}\n\n{trailers}")


def commit_hand_edits(folder: Folder, reporter: Reporter, operation: str = HAND_EDIT) -> bool:
    """The caller holds the lock."""
    repository = Repository(folder.root)
    repository.prepare()
    for leftover in folder.root.glob(f".*{TEMPORARY_SUFFIX}"):
        leftover.unlink()
    names = [name for name in repository.changed_paths() if _is_versioned(folder, name)]
    if not names:
        return False
    if deleted := _deleted_by_hand(folder, repository, names):
        record = Forgotten.parse(folder.read(FORGOTTEN))
        record.ids |= deleted
        _write(folder, FORGOTTEN, record.to_bytes())
        names.append(FORGOTTEN)
    contents = {name: _committable(folder, reporter, name) for name in names}
    return repository.commit(contents, f"{operation}: {len(names)} changed")


def _deleted_by_hand(folder: Folder, repository: Repository, names: list[str]) -> set[str]:
    """Extracted memories that are in no file any more: compaction must not find them again."""
    before = {name: repository.file_at("HEAD", name) or b"" for name in names if name.endswith(".md")}
    old = [Document(name, data) for name, data in before.items() if b"from=" in data]
    extracted = {memory.id for document in old for memory in document.memories() if "from" in memory.meta}
    return extracted and extracted - {memory.id for name in before for memory in folder.memories(name)}


def _save(folder: Folder, reporter: Reporter, edits: dict[str, tuple[bytes, bytes]], message: str) -> None:
    for name, (old, _) in edits.items():
        if folder.read(name) != old:  # Editors do not take our lock.
            raise IceError(f"{name} was saved by another program just now.", "Run the command again.")
    written = []
    try:
        for name, (_, new) in edits.items():
            _write(folder, name, new)
            written.append(name)
        Repository(folder.root).commit({name: _committable(folder, reporter, name) for name in edits}, message)
    except (OSError, IceError):
        for name in reversed(written):
            _write(folder, name, edits[name][0])
        raise


def _write(folder: Folder, name: str, data: bytes) -> None:
    if data or name in (*FILE_KINDS, CONFIG):
        write_atomically(folder.inside(name), data)
    else:
        folder.inside(name).unlink(missing_ok=True)


def _is_versioned(folder: Folder, name: str) -> bool:
    if (folder.root / name).is_symlink():
        return False
    if name.startswith((f"{NOTES_FOLDER}/", f"{DIGESTS_FOLDER}/")):
        return name.lower().endswith((".md", ".markdown")) and "/." not in name
    return name in (*FILE_KINDS, CONFIG, FORGOTTEN, ".gitignore")


def _committable(folder: Folder, reporter: Reporter, name: str) -> bytes | None:
    """The file less the lines that hold a secret; None if it is gone."""
    if not (folder.root / name).is_file():
        return None
    document = folder.document(name)
    text = "".join(document.lines)
    if not has_secret(text):
        return document.to_bytes()
    blocks = [block for block in document.blocks() if allows_secret(block)]
    allowed = {at for block in blocks for at in range(block.start, block.end)}
    blanked = redact("\n".join(line.rstrip("\r\n") for line in document.lines)).split("\n")
    held = [at for at, line in enumerate(document.lines) if line.rstrip("\r\n") != blanked[at]]
    held = [at for at in held if at not in allowed]
    if held:
        reporter.notice_once(
            f"{name} holds what looks like a secret, so that edit is left uncommitted and is blanked "
            "in contexts. Remove it from the file."
        )
    for at in reversed(held):
        document.splice(at, at + 1, [])
    return document.to_bytes()
