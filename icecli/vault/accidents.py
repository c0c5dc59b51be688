"""What a hand edit may have done by accident: left a merge conflict in a file, or saved an old copy over it."""

import hashlib
import json
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace

from icecli.base.encoding import has_two_encodings, one_line
from icecli.base.errors import IceError
from icecli.base.files import write_atomically
from icecli.base.ids import make_id
from icecli.base.report import count
from icecli.vault.blocklist import FORGOTTEN, Forgotten
from icecli.vault.checks import unreadable
from icecli.vault.document import DROPPED, Document, Memory, block_id
from icecli.vault.folder import Folder
from icecli.vault.layout import INBOX, NOTES, RULES, TASKS

_UNTOLD = "local/dropped"  # For when a hook or its job found it, and nobody saw the notice. It holds no memory's text.
_UNCOMMITTED = "cache/uncommitted"  # The files' state, the notice and the dropped rules. Every writer deletes it.
_UNCOMMITTED_TOLD = "cache/uncommitted-told"
_TOLD_FOR_SECONDS = 3 * 86400
_MOST_NAMED = 5
_MOST_VERSIONS = 20
_MOST_COMPARED = 2000
_REWORDED = 0.85  # How alike two texts are, at least, if one is an edit of the other.


def warnings(folder: Folder, names: Iterable[str], *, once: bool = False) -> list[str]:
    """Return all that waits for the user: in the repository, in the files `names`, and from saves of the last days.

    With `once`, what a save dropped is not told again.
    """
    from icecli.vault.repository import Repository  # A context needs this module too, and no git.

    obstacle = Repository(folder.root).obstacle()
    documents = map(folder.document, names)
    in_files = [
        warn(folder, each) for each in documents for warn in (conflict_warning, encoding_warning, check_warning)
    ]
    drops, uncommitted = _recent_drops(folder), uncommitted_drop(folder)
    if once:
        clear_drops(folder)
        uncommitted = uncommitted and _unless_told(folder, uncommitted)
    return [str(each) for each in (obstacle, *in_files, *drops, uncommitted) if each]


def check_warning(folder: Folder, document: Document) -> str | None:
    """Name the line of each check that cannot be read."""
    blocks = document.blocks() if document.path == RULES else []
    lines = (at for block in blocks for at in range(block.start, block.end))
    faults = [f"line {at + 1}: {fault}" for at in lines for fault in unreadable(document.lines[at])]
    if not faults:
        return None
    return f"A check in {folder.root / RULES} is not enforced ({'; '.join(faults[:5])}). Its rule is still pinned."


def encoding_warning(folder: Folder, document: Document) -> str | None:
    if not has_two_encodings(document.to_bytes()):
        return None
    return (
        f"{folder.root / document.path} mixes two text encodings, so some of its lines may be misread. "
        "PowerShell's >> and Add-Content can cause this. Retype the garbled lines, and save the file as UTF-8."
    )


def conflict_warning(folder: Folder, document: Document) -> str | None:
    if not (markers := document.conflict_markers()):
        return None
    return (
        f"{folder.root / document.path}, line {markers[0] + 1}: a merge conflict is not resolved. Both sides are read, "
        "and the markers are not committed. Delete them, and the side that is wrong."
    )


def dropped_memories(folder: Folder, before: Sequence[Document], after: Sequence[Document]) -> list[Memory]:
    """Return all that `ice` had confirmed, and those typed by hand that went because an old copy was saved."""
    saved = {document.path: document for document in after}
    left = {id_ for document in after for id_ in _ids(document)} | Forgotten.parse(folder.read(FORGOTTEN)).ids
    dropped = []
    for old in before:
        missing = _ids(old) - left
        gone = missing & _marked(old)
        if missing - gone and saved[old.path].lines:
            gone |= missing & _lost_to_old_copy(folder, old, saved[old.path])
        dropped += [memory for memory in old.memories() if memory.id in gone] if gone else []
    return [memory for memory in dropped if memory.kind != "archive"]


def rules_to_confirm(
    folder: Folder, dropped: Sequence[Memory], before: Sequence[Document], after: Sequence[Document]
) -> list[Memory]:
    """Return, as items for the inbox, the rules that went because an old copy seems to have been saved."""
    rules = [memory for memory in dropped if memory.path == RULES]
    if not rules:
        return []
    old, saved = (next(document for document in side if document.path == RULES) for side in (before, after))
    lost = _lost_to_old_copy(folder, old, saved) if saved.lines else set()
    had, has = ({line.strip() for line in document.lines} - {""} for document in (old, saved))
    if len(lost) == 1 and has <= had:
        return []  # The save did nothing but delete the newest rule, so that was its purpose.
    marks = [{**rule.meta, "kind": "rule", "topic": rule.topic, DROPPED: "yes"} for rule in rules]
    return [
        replace(rule, kind="inbox", meta={key: value for key, value in mark.items() if value})
        for rule, mark in zip(rules, marks, strict=True)
        if rule.id in lost
    ]


def dropped_rules(folder: Folder, rules: Sequence[Memory]) -> list[Memory]:
    """Return the rules that an old copy dropped, and that are not among `rules` again. They still hold."""
    waiting = uncommitted_rules(folder)  # Read before the inbox, since a writer may be moving them there.
    if DROPPED in "".join((inbox := folder.document(INBOX)).lines):
        waiting += [item for item in inbox.memories() if item.is_dropped_rule]
    ids, texts = {rule.id for rule in rules}, {(rule.text, rule.scope) for rule in rules}
    missing = {item.id: item for item in waiting if item.id not in ids and (item.text, item.scope) not in texts}
    return [replace(item, kind="rule", heading=item.meta.get("topic", "")) for item in missing.values()]


def _lost_to_old_copy(folder: Folder, committed: Document, saved: Document) -> set[str]:
    """Return the ids that were lost because an old copy was saved, which lacks all that was added since it was made.

    So does a file whose newest line was deleted on purpose. It takes a second sign: several commits are undone, or a
    confirmed memory went too, or something that had been removed is back.
    """
    from difflib import get_close_matches

    had, has = _ids(committed), _ids(saved)
    copied, losses = had, set()
    for version in map(_ids, _earlier_versions(folder, committed.path)):
        if (had - version) & has:
            break
        if not had - copied <= had - version:
            continue  # It only shows that something was removed for a while.
        copied = version
        losses.add(len(had - version))
    lost = had - copied
    is_rewritten = len((had & copied) - has) > len(had & copied & has)
    if is_rewritten or not (len(losses - {0}) > 1 or lost & _marked(committed) or (copied - had) & has):
        return set()
    typed = [block.text for block in saved.blocks() if block_id(block) not in had and block_id(block) not in copied]
    if len(lost) * len(typed) > _MOST_COMPARED:
        return lost
    blocks = (block for block in committed.blocks() if block_id(block) in lost)
    return {block_id(block) for block in blocks if not get_close_matches(block.text, typed, 1, _REWORDED)}


def _earlier_versions(folder: Folder, name: str) -> Iterator[Document]:
    """Yield a file's earlier versions, newest first, without the one that is committed now."""
    from icecli.vault.repository import Repository

    repository = Repository(folder.root)
    for commit in repository.git("rev-list", "--skip=1", f"--max-count={_MOST_VERSIONS}", "HEAD", "--", name).split():
        yield Document(name, repository.file_at(commit.decode(), name) or b"")


def _ids(document: Document) -> set[str]:
    return {block_id(block) for block in document.blocks()}


def _marked(document: Document) -> set[str]:
    return {block_id(block) for block in document.blocks() if "id" in block.mark}


def uncommitted_drop(folder: Folder) -> str | None:
    """Return a notice of what a save has dropped since the last write."""
    return _uncommitted(folder)[0] or None


def uncommitted_rules(folder: Folder) -> list[Memory]:
    """Return the dropped rules that the next write will put in the inbox."""
    return _uncommitted(folder)[1]


def _uncommitted(folder: Folder) -> tuple[str, list[Memory]]:
    """Return the warning about an uncommitted save, and the rules that it dropped.

    Git runs only once after each save.
    """
    try:
        state = _uncommitted_state(folder)
        if not state:
            return "", []
        known, _, cached = folder.read(_UNCOMMITTED).decode("utf-8", "replace").partition(" ")
        if known != state:
            return _compare_and_cache(folder, state)
        notice, rules = json.loads(cached)
        return notice, [Memory(**rule) for rule in rules]
    except (IceError, OSError, ValueError) as error:  # No fault may cost a reader its rules.
        return f"{folder.root} was not checked for memories that a save dropped: {error}", []


def _uncommitted_state(folder: Folder) -> str:
    """Hash the uncommitted rules, notes and tasks, or return "" if there are none. No clock is trusted."""
    path = folder.root / ".git" / "index"
    if not (path.is_file() and os.access(folder.root, os.W_OK)):
        return ""
    index, changed = path.read_bytes(), []
    for name in (RULES, NOTES, TASKS):
        data = folder.read(name)
        blob = hashlib.sha1(b"blob %d\0" % len(data) + data, usedforsecurity=False)
        if name.encode() in index and blob.digest() not in index:
            changed.append(blob.hexdigest())
    if not changed:
        return ""
    pages = {name: stamp for name, stamp in folder.stamps().items() if "/" in name}  # A memory may have moved to one.
    return make_id(*changed, index[-20:].hex(), str(pages))


def _compare_and_cache(folder: Folder, state: str) -> tuple[str, list[Memory]]:
    from filelock import FileLock, Timeout

    try:
        with FileLock(folder.private("local") / "lock", timeout=0):
            notice, rules = _compare_with_commit(folder)
            folder.private("cache")
            cached = json.dumps([notice, list(map(asdict, rules))])
            write_atomically(folder.inside(_UNCOMMITTED), f"{state} {cached}".encode())
            return notice, rules
    except Timeout:
        return "", _compare_with_commit(folder)[1]  # A writer is half way, and gives the notice itself.


def _compare_with_commit(folder: Folder) -> tuple[str, list[Memory]]:
    from icecli.vault.repository import Repository

    repository, present = Repository(folder.root), folder.stamps()
    names = [name for name in repository.changed_paths() if name in present or name in (RULES, NOTES, TASKS)]
    before = [Document(name, repository.file_at("HEAD", name) or b"") for name in names]
    after = [folder.document(name) for name in names]
    dropped = dropped_memories(folder, before, after)
    rules = rules_to_confirm(folder, dropped, before, after)
    return _notice(dropped, rules, '"hand edit"', with_words=True) if dropped else "", rules


def _unless_told(folder: Folder, notice: str) -> str | None:
    if folder.read(_UNCOMMITTED_TOLD) == (digest := make_id(notice).encode()):
        return None
    folder.private("cache")
    write_atomically(folder.inside(_UNCOMMITTED_TOLD), digest)
    return notice


def clear_uncommitted(folder: Folder) -> None:
    """Clear the cached warning. The caller holds the lock, and is about to commit the hand edits."""
    for name in (_UNCOMMITTED, _UNCOMMITTED_TOLD):
        if folder.inside(name).is_file():
            folder.inside(name).unlink()


def put_back(dropped: Sequence[Memory], old: Document, data: bytes) -> bytes:
    """Put the dropped memories that `old` had back into `data`, and remove the values that they had replaced."""
    document = Document(old.path, data)
    document.remove({id_ for memory in dropped for id_ in memory.meta.get("replaces", "").split(",") if id_})
    for memory in dropped:
        if memory.path == old.path:
            lines = [line.rstrip("\r\n") for line in old.lines[memory.start_line - 1 : memory.end_line]]
            document.insert(lines, memory.heading or None)
    return document.to_bytes()


def announce_dropped(folder: Folder, dropped: Sequence[Memory], rules: Sequence[Memory], operation: str) -> str:
    """Return the notice of dropped memories, and keep it without their words for `ice status` and the next hook."""
    kept = [*_recent_drops(folder)[-_MOST_NAMED:], _notice(dropped, rules, operation, with_words=False)]
    write_atomically(folder.inside(_UNTOLD), "\n".join(kept).encode())
    return _notice(dropped, rules, operation, with_words=True)


def _notice(dropped: Sequence[Memory], rules: Sequence[Memory], operation: str, *, with_words: bool) -> str:
    files = ", ".join(sorted({memory.path for memory in dropped})[:_MOST_NAMED])
    names = (f"{m.id} ({one_line(m.text, 80)})" if with_words else m.id for m in dropped[:_MOST_NAMED])
    more = ", and more" if len(dropped) > _MOST_NAMED else ""
    waiting = "It looks like an old copy, so those rules hold until you confirm in `ice review`. " if rules else ""
    return (
        f"A save of {files} dropped {count(len(dropped), 'memory', 'memories')}: {', '.join(names)}{more}. "
        f"{waiting}If that was not meant, run `ice undo {operation}`."
    )


def _recent_drops(folder: Folder) -> list[str]:
    path = folder.inside(_UNTOLD)
    is_recent = path.exists() and time.time() - path.stat().st_mtime < _TOLD_FOR_SECONDS
    return folder.read(_UNTOLD).decode("utf-8", "replace").splitlines() if is_recent else []


def clear_drops(folder: Folder, id_: str = "") -> None:
    """Clear all the notices, or those that name this operation or memory."""
    if kept := [notice for notice in _recent_drops(folder) if id_ not in notice]:
        write_atomically(folder.inside(_UNTOLD), "\n".join(kept).encode())
    else:
        folder.inside(_UNTOLD).unlink(missing_ok=True)
