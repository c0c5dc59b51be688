"""What a hand edit may have done by accident: left a merge conflict in a file, or saved an old copy over it."""

import time
from collections.abc import Iterable, Sequence

from icecli.base.encoding import one_line
from icecli.base.files import write_atomically
from icecli.base.report import count
from icecli.vault.document import Document, Memory, block_id
from icecli.vault.folder import Folder

_UNTOLD = "local/dropped"  # For when a hook or its job found it, and nobody saw the notice. It holds no memory's text.
_TOLD_FOR_SECONDS = 3 * 86400
_MOST_NAMED = 5


def warnings(folder: Folder, names: Iterable[str]) -> list[str]:
    """All that waits for the user: in the repository, in the files `names`, and from saves of the last days."""
    from icecli.vault.repository import Repository  # A context needs this module too, and no git.

    obstacle = Repository(folder.root).obstacle()
    conflicts = [conflict_warning(folder, folder.document(name)) for name in names]
    return [str(each) for each in (obstacle, *conflicts, *recent_drops(folder)) if each]


def conflict_warning(folder: Folder, document: Document) -> str | None:
    if not (markers := document.conflict_markers()):
        return None
    return (
        f"{folder.root / document.path}, line {markers[0] + 1}: a merge conflict is not resolved. Both sides are read, "
        "and the markers are not committed. Delete them, and the side that is wrong."
    )


def dropped_memories(before: Sequence[Document], after: Sequence[Document], forgotten: set[str]) -> list[Memory]:
    """Those that `ice` had confirmed. Nothing in a file tells a stale save from a deliberate deletion."""
    left = {block_id(block) for document in after for block in document.blocks()} | forgotten
    gone = {block.mark.get("id") for document in before for block in document.blocks()} - left - {None}
    memories = (memory for document in before for memory in document.memories()) if gone else ()
    return [memory for memory in memories if memory.id in gone and memory.kind != "archive"]


def put_back(dropped: Sequence[Memory], old: Document, data: bytes) -> bytes:
    """`data` with those of the dropped memories that `old` had, and without the values that they had replaced."""
    document = Document(old.path, data)
    document.remove({id_ for memory in dropped for id_ in memory.meta.get("replaces", "").split(",") if id_})
    for memory in dropped:
        if memory.path == old.path:
            lines = [line.rstrip("\r\n") for line in old.lines[memory.start_line - 1 : memory.end_line]]
            document.insert(lines, memory.heading or None)
    return document.to_bytes()


def announce_dropped(folder: Folder, dropped: Sequence[Memory], operation: str) -> str:
    """Returns the notice, and keeps it, less the memories' words, for `ice status` and the next hook."""

    def notice(names: list[str]) -> str:
        files = ", ".join(sorted({memory.path for memory in dropped})[:_MOST_NAMED])
        more = ", and more" if len(dropped) > _MOST_NAMED else ""
        return (
            f"A save of {files} dropped {count(len(dropped), 'memory', 'memories')}: {', '.join(names)}{more}. "
            f"If that was not meant, run `ice undo {operation}`."
        )

    named = dropped[:_MOST_NAMED]
    kept = [*recent_drops(folder)[-_MOST_NAMED:], notice([memory.id for memory in named])]
    write_atomically(folder.inside(_UNTOLD), "\n".join(kept).encode())
    return notice([f"{memory.id} ({one_line(memory.text, 80)})" for memory in named])


def recent_drops(folder: Folder) -> list[str]:
    path = folder.inside(_UNTOLD)
    is_recent = path.exists() and time.time() - path.stat().st_mtime < _TOLD_FOR_SECONDS
    return folder.read(_UNTOLD).decode("utf-8", "replace").splitlines() if is_recent else []


def clear_drops(folder: Folder, operation: str = "") -> None:
    """All of them, or the one that `operation` made."""
    if kept := [notice for notice in recent_drops(folder) if operation not in notice]:
        write_atomically(folder.inside(_UNTOLD), "\n".join(kept).encode())
    else:
        folder.inside(_UNTOLD).unlink(missing_ok=True)
