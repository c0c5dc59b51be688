"""The vault's operations, read from git, and the undoing of one."""

import os
from dataclasses import dataclass
from datetime import UTC, datetime
from difflib import SequenceMatcher

from icecli.base.clock import to_minute
from icecli.base.errors import IceError, NotFound
from icecli.base.ids import resolve_prefix
from icecli.vault.accidents import clear_drops
from icecli.vault.blocklist import FORGOTTEN, Blocklist, Forgotten
from icecli.vault.change import HAND_EDIT, Change
from icecli.vault.document import Document, Memory
from icecli.vault.folder import Folder
from icecli.vault.repository import Repository
from icecli.vault.scrub import keep_out

UNDOES = "Ice-Undoes"
BACKGROUND = "Ice-Background"
PURGE = "purge"
_MOST_HAND_EDITS = 50


@dataclass(frozen=True)
class Operation:
    """One commit of the vault, with the memories that it added and removed."""

    id: str
    name: str
    time: str
    added: tuple[str, ...]
    removed: tuple[str, ...]


@dataclass(frozen=True)
class _Commit:
    id: str
    name: str
    time: str
    undoes: str
    background: bool
    is_first: bool


def operations(folder: Folder, limit: int) -> list[Operation]:
    repository = Repository(folder.root)
    return [_describe(repository, commit) for commit in _commits(repository, f"--max-count={limit}")]


def find_operation(folder: Folder, prefix: str) -> Operation | None:
    repository = Repository(folder.root)
    commits = {commit.id: commit for commit in _commits(repository)}
    id_ = resolve_prefix(prefix[:10], commits)
    return _describe(repository, commits[id_]) if id_ else None


def operations_on(folder: Folder, memory: Memory) -> list[Operation]:
    """Return the operations that added, moved or removed a memory, newest first."""
    repository = Repository(folder.root)
    sign = f"id={memory.id}" if memory.meta else memory.text.partition("\n")[0].replace("\0", "")[:200]
    return [Operation(c.id, c.name, c.time, (), ()) for c in _commits(repository, f"-S{sign}", "--no-textconv")]


def hand_edits_of(folder: Folder, memory: Memory) -> list[Operation]:
    """Return the recent hand edits that reworded a memory, newest first. One that is not committed yet has no id."""
    repository = Repository(folder.root)

    def wording(revision: str) -> str:
        found = Document(memory.path, repository.file_at(revision, memory.path) or b"").memory(memory.id)
        return found.text if found else ""

    if not (memory.meta and (folder.root / memory.path).is_file()):  # With no stored id, an edit makes a new memory.
        return []
    edits = [("", "", wording("HEAD"), memory.text)]
    named = (f"--grep=^{HAND_EDIT}", "--grep=^edit", f"--max-count={_MOST_HAND_EDITS}")
    for commit in _commits(repository, *named, "--", memory.path):
        if not (before := wording(f"{commit.id}^")):
            break
        edits.append((commit.id, commit.time, before, wording(commit.id)))
    return [
        Operation(id_, HAND_EDIT, time, (new,), (old,)) for id_, time, old, new in edits if old and new and old != new
    ]


def undo(change: Change, wanted: str | None) -> Operation:
    """Take back one operation, and keep all that came after it."""
    repository = Repository(change.folder.root)
    commit = _choose(_commits(repository), wanted)
    if commit.name == PURGE:
        raise IceError("A purge cannot be undone.", "To undo something earlier, give its id from `ice log`.")
    for name, before, after in _versions(repository, commit):
        document = change.document(name)
        if name == FORGOTTEN:
            _revert_record(change, Forgotten.parse(before), Forgotten.parse(after))
        elif document.to_bytes() == after:
            change.replace(name, before)
        else:
            _revert_lines(document, _lines(name, before), _lines(name, after))
    _keep_forgotten_out(change, repository, commit)
    change.subject = commit.id
    change.trailers[UNDOES] = commit.id
    clear_drops(change.folder, commit.id)
    if not change.edits():
        raise IceError(f"Nothing is left of operation {commit.id} to undo.", "Pick another from `ice log`.")
    # Only the part that was taken back: what has been forgotten since did not return.
    return _operation(commit, [(name, undone, now) for name, (now, undone) in sorted(change.edits().items())])


def _revert_record(change: Change, before: Forgotten, after: Forgotten) -> None:
    """Revert a change to the record of forgotten ids, which is a set. A purge is never taken back."""
    record = change.forgotten()
    ids = (record.ids - (after.ids - before.ids)) | (before.ids - after.ids) | record.purged
    if ids != record.ids:
        change.replace(FORGOTTEN, Forgotten(ids, record.purged, record.purges).to_bytes())


def _keep_forgotten_out(change: Change, repository: Repository, commit: _Commit) -> None:
    """Remove what an undo would bring back though it is forgotten. Only undoing that forget itself restores it."""
    lifted = Forgotten.parse(change.folder.read(FORGOTTEN)).ids - change.forgotten().ids
    since = _forgotten_since(repository, commit) if lifted or commit.name == "forget" else set()
    if again := lifted & since:
        change.record_forgotten(again)
    record = change.forgotten()
    if commit.name == "forget":
        record.ids -= Forgotten.parse(repository.file_at(commit.id, FORGOTTEN) or b"").ids - record.purged - since
    if not record.ids:
        return
    pages = {
        name: Document(name, old)
        for name, (old, _) in change.edits().items()
        if name.lower().endswith((".md", ".markdown"))
    }
    living = {memory.id for page in pages.values() for memory in page.memories(with_comments=True)}
    blocklist = Blocklist(change.folder, record.ids)
    for name, page in pages.items():
        keep_out(change.document(name), page, blocklist, living)


def _forgotten_since(repository: Repository, commit: _Commit) -> set[str]:
    """Return the ids that later operations forgot. An undo only repeats an earlier one, so it does not count."""
    later = (f"{commit.id}..HEAD", "--invert-grep", "--grep=^undo:")
    log = repository.git("log", *later, "--format=%x00", "--patch", "--no-color", "--no-textconv", "--", FORGOTTEN)
    # A line that only moved is both added and removed.
    return {id_ for patch in log.split(b"\0") for id_ in _ids_in(patch, b"+") - _ids_in(patch, b"-")}


def _ids_in(patch: bytes, sign: bytes) -> set[str]:
    return Forgotten.parse(b"\n".join(line[1:] for line in patch.splitlines() if line.startswith(sign))).ids


def _commits(repository: Repository, *options: str) -> list[_Commit]:
    fields = ("%H", "%P", "%s", "%cd", *(f"%(trailers:key={key},valueonly)" for key in (UNDOES, BACKGROUND)))
    form = "--format=" + "%x1f".join(fields)
    status, listing, _ = repository.attempt("log", "-z", form, "--date=unix", "--no-show-signature", *options)
    records = [record.split("\x1f") for record in listing.decode("utf-8", "replace").split("\0") if record]
    if status and not records:
        repository.git("status", "--porcelain")  # Raises, unless there is simply no commit yet.
    return [
        _Commit(sha[:10], subject.partition(":")[0], _utc(time), undoes.strip(), bool(job.strip()), not parent)
        for sha, parent, subject, time, undoes, job in records
    ]


def _utc(seconds: str) -> str:
    return to_minute(datetime.fromtimestamp(int(seconds), UTC))


def _choose(commits: list[_Commit], wanted: str | None) -> _Commit:
    if wanted:
        chosen = resolve_prefix(wanted[:10], (commit.id for commit in commits))
        for commit in commits:
            if (commit.id == chosen or commit.name == wanted) and not commit.is_first:
                return commit
        raise NotFound(f"No operation {wanted!r} can be undone.", "Pick one from `ice log`.")
    undone: set[str] = set()
    for commit in commits:
        if commit.id in undone:
            continue
        if commit.undoes:
            undone.add(commit.undoes)
        elif not (commit.background or commit.is_first):
            return commit
    raise NotFound("There is nothing to undo.", "To undo a background job's operation, give its id from `ice log`.")


def _versions(repository: Repository, commit: _Commit) -> list[tuple[str, bytes, bytes]]:
    listing = repository.git("diff-tree", "-r", "-z", "--root", "--name-only", "--no-commit-id", commit.id)
    return [
        (name, repository.file_at(f"{commit.id}^", name) or b"", repository.file_at(commit.id, name) or b"")
        for name in map(os.fsdecode, filter(None, listing.split(b"\0")))
    ]


def came_by_sync(folder: Folder, memory: Memory) -> bool:
    """Return whether the memory first reached this vault from the remote."""
    return [operation.name for operation in operations_on(folder, memory)[-1:]] == ["sync"]


def _describe(repository: Repository, commit: _Commit) -> Operation:
    return _operation(commit, _versions(repository, commit))


def _operation(commit: _Commit, versions: list[tuple[str, bytes, bytes]]) -> Operation:
    added: list[str] = []
    removed: list[str] = []
    for name, before, after in versions:
        if name.endswith(".md"):
            old, new = ({m.text: None for m in Document(name, data).memories()} for data in (before, after))
            added += [f"{name}: {text}" for text in new if text not in old]
            removed += [f"{name}: {text}" for text in old if text not in new]
    return Operation(commit.id, commit.name, commit.time, tuple(added), tuple(removed))


def _lines(name: str, data: bytes) -> list[str]:
    return [line.rstrip("\r\n") for line in Document(name, data).lines]


def _revert_lines(document: Document, before: list[str], after: list[str]) -> None:
    """Revert a change line by line. Unlike `git revert`, this is not stopped by later additions beside it."""
    current = [line.rstrip("\r\n") for line in document.lines]
    blocks = SequenceMatcher(None, after, current).get_matching_blocks()
    place = {a + n: b + n for a, b, size in blocks for n in range(size)}
    hunks = [spans for tag, *spans in SequenceMatcher(None, before, after).get_opcodes() if tag != "equal"]
    added = (at for _, _, start, end in hunks for at in range(start, end) if at in place)
    # Later memories may stand under a heading that this operation made.
    going = {place[at] for at in added if after[at].strip() and not after[at].startswith("#")}
    staying = {line for at, line in enumerate(current) if at not in going}  # A moved line goes, and is restored.
    for old_start, old_end, start, end in reversed(hunks):
        for at in reversed(range(start, end)):
            if place.get(at) in going:
                document.splice(place[at], place[at] + 1, [])
        anchor = next((place[at] + 1 for at in reversed(range(start)) if at in place), 0)
        restored = before[old_start:old_end]
        if not set(restored) <= staying:
            document.splice(anchor, anchor, restored)
