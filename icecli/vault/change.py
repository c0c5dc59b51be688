"""One operation on the vault: one lock, atomic writes, one commit."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from icecli.base.errors import IceError
from icecli.base.files import TEMPORARY_SUFFIX, write_atomically
from icecli.base.report import Reporter
from icecli.base.secrets import has_secret, redact
from icecli.vault.accidents import (
    announce_dropped,
    clear_uncommitted,
    conflict_warning,
    dropped_memories,
    put_back,
    rules_to_confirm,
)
from icecli.vault.blocklist import FORGOTTEN, Forgotten
from icecli.vault.document import Document, allows_secret, block_id
from icecli.vault.folder import Folder
from icecli.vault.layout import CONFIG, DIGESTS_FOLDER, FILE_KINDS, INBOX, NOTES_FOLDER
from icecli.vault.markdown import conflict_markers, split_lines
from icecli.vault.repository import Repository
from icecli.vault.scrub import restored_record, without_forgotten

HAND_EDIT = "hand edit"
_PAGE_BYTES = 4096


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
        """Return each changed file's old and new bytes. Growing files come first, so a crash loses nothing."""
        pairs = {name: (old, document.to_bytes()) for name, (old, document) in self._opened.items()}
        changed = [(name, pair) for name, pair in pairs.items() if pair[0] != pair[1]]
        return dict(sorted(changed, key=lambda entry: len(entry[1][0]) - len(entry[1][1])))


@contextmanager
def changing(folder: Folder, reporter: Reporter, operation: str) -> Iterator[Change]:
    """Lock the vault and commit any hand edits. When the block ends, save its changes as one commit."""
    folder.config()  # Nothing is written to a vault whose settings are not understood.
    with folder.lock():
        edited = _hand_edited(folder, reporter)
        _commit_by_hand(folder, reporter, edited, HAND_EDIT)
        change = Change(folder)
        yield change
        if edits := change.edits():
            trailers = "".join(f"{key}: {value}\n" for key, value in change.trailers.items())
            _save(folder, reporter, edits, edited, f"{operation}: {change.subject}\n\n{trailers}")


def commit_hand_edits(folder: Folder, reporter: Reporter, operation: str = HAND_EDIT) -> bool:
    """Commit what was edited by hand, and return whether there was any. The caller holds the lock."""
    return _commit_by_hand(folder, reporter, _hand_edited(folder, reporter), operation)


def _hand_edited(folder: Folder, reporter: Reporter) -> list[str]:
    """Prepare the repository, and return the files that differ from its last commit."""
    repository = Repository(folder.root)
    repository.prepare()
    if mended := repository.return_to_branch():
        reporter.notice(mended)
    clear_uncommitted(folder)
    for leftover in folder.root.glob(f".*{TEMPORARY_SUFFIX}"):
        leftover.unlink()
    names = [name for name in repository.changed_paths() if _is_versioned(folder, name)]
    if FORGOTTEN in names and (record := restored_record(folder, reporter)):
        _write(folder, FORGOTTEN, record)
    for name in (name for name in names if name.lower().endswith((".md", ".markdown"))):
        if (kept := without_forgotten(folder, reporter, name, saved := folder.read(name))) != saved:
            _write(folder, name, kept)
    return names


def _commit_by_hand(folder: Folder, reporter: Reporter, names: list[str], operation: str) -> bool:
    if not names:
        return False
    repository = Repository(folder.root)
    pages = [name for name in names if name.lower().endswith((".md", ".markdown"))]
    committed = {name: repository.file_at("HEAD", name) or b"" for name in pages}
    before = [Document(name, data) for name, data in committed.items() if data]
    after = [folder.document(name) for name in pages] if before else []
    record = Forgotten.parse(folder.read(FORGOTTEN))
    dropped = dropped_memories(folder, before, after)
    rules = rules_to_confirm(folder, dropped, before, after)
    contents = {name: _committable(folder, reporter, name) for name in names}
    if dropped and operation == HAND_EDIT and _has_new_text(before, after):
        # What was typed gets a commit of its own, so that undoing the loss does not undo that too.
        whole = {old.path: put_back(dropped, old, contents[old.path] or b"") or None for old in before}
        repository.commit(contents | whole, f"{operation}: {len(names)} changed")
    if rules:
        inbox = folder.document(INBOX)
        for rule in rules:
            inbox.append(rule.text, {"id": rule.id, **rule.meta})
        _write(folder, INBOX, inbox.to_bytes())
        contents[INBOX] = _committable(folder, reporter, INBOX)
    if extracted := _extracted_and_gone(before, after) - {rule.id for rule in rules}:  # Do not extract them again.
        record.ids |= extracted
        _write(folder, FORGOTTEN, record.to_bytes())
        contents[FORGOTTEN] = record.to_bytes()
    is_new = repository.commit(contents, f"{operation}: {len(contents)} changed")
    if dropped and is_new:
        reporter.notice(announce_dropped(folder, dropped, rules, repository.head()[:10]))
    return is_new


def _has_new_text(before: list[Document], after: list[Document]) -> bool:
    old, new = ({line.strip() for document in side for line in document.lines} for side in (before, after))
    return bool(new - old - {""})


def _extracted_and_gone(before: list[Document], after: list[Document]) -> set[str]:
    extracted = {block_id(block) for document in before for block in document.blocks() if "from" in block.mark}
    return extracted and extracted - {block_id(block) for document in after for block in document.blocks()}


def _save(
    folder: Folder, reporter: Reporter, edits: dict[str, tuple[bytes, bytes]], hand_edited: list[str], message: str
) -> None:
    for name, (old, _) in edits.items():
        if folder.read(name) != old:  # Editors do not take our lock.
            raise IceError(f"{name} was saved by another program just now.", "Run the command again.")
    written = []
    try:
        for name, (_, new) in edits.items():
            _write(folder, name, new)
            written.append(name)
        contents = {
            name: new
            if name not in hand_edited and _adds_plain_text(old, new)
            else _committable(folder, reporter, name)
            for name, (old, new) in edits.items()
        }
        Repository(folder.root).commit(contents, message)
    except (OSError, IceError):
        for name in reversed(written):
            _write(folder, name, edits[name][0])
        raise


def _adds_plain_text(old: bytes, new: bytes) -> bool:
    """Return whether the edit is free of secrets and conflict markers, searching only the part that changed."""
    size, start, tail = min(len(old), len(new)) - _PAGE_BYTES, 0, 0
    while start < size and old[start : start + _PAGE_BYTES] == new[start : start + _PAGE_BYTES]:
        start += _PAGE_BYTES
    while start + tail < size and old.endswith(new[-tail - _PAGE_BYTES : len(new) - tail], 0, len(old) - tail):
        tail += _PAGE_BYTES
    near = new[max(0, start - _PAGE_BYTES) : len(new) - max(0, tail - _PAGE_BYTES)]
    is_wide = b"\0" in near  # UTF-16 or UTF-32.
    text = near.decode("utf-8", "replace")
    return bool(new) and not (is_wide or conflict_markers(split_lines(text)) or has_secret(text))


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
    """Return the file without conflict markers and lines that hold a secret, or None if it is gone."""
    if not (folder.root / name).is_file():
        return None
    document = folder.document(name)
    if warning := conflict_warning(folder, document):
        reporter.notice_once(warning)
        for at in reversed(document.conflict_markers()):
            document.splice(at, at + 1, [""])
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
