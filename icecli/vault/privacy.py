"""Decides which memories stay on this machine, and which of the remote's stay out of this vault."""

from collections.abc import Collection, Iterable, Mapping

from icecli.base.files import write_atomically
from icecli.vault.document import Memory, asked_about
from icecli.vault.folder import Folder

SHARED = "shared"  # In the mark of a memory that its owner has shared.
_HIDDEN = "local/hidden"


def is_private(memory: Memory, published: Collection[str] = ()) -> bool:
    """Return whether it was extracted or saved by an agent, and has not been shared.

    `published` are the ids that the remote has. Earlier versions pushed such memories unasked, and they stay there.
    """
    return is_marked_private(memory.meta) and memory.id not in published


def is_marked_private(meta: Mapping[str, str]) -> bool:
    is_derived = "from" in meta or meta.get("by", "sync") != "sync"
    return is_derived and SHARED not in meta


def replaced_in_private(memories: Iterable[Memory], published: Collection[str] = ()) -> list[Memory]:
    """Return the archived memories whose newest version is private. For the team, they still hold."""
    by_id = {memory.id: memory for memory in memories}

    def newest(memory: Memory) -> Memory | None:
        seen = set()
        while (successor := memory.meta.get("next") or memory.meta.get("merged")) and successor not in seen:
            if successor not in by_id:
                return None
            seen.add(successor)
            memory = by_id[successor]
        return memory

    archived = ((memory, newest(memory)) for memory in by_id.values() if memory.kind == "archive")
    return [old for old, new in archived if new and new is not old and is_private(new, published)]


def unshared_ids(memories: list[Memory], published: Collection[str]) -> tuple[set[str], set[str]]:
    """Return the ids to leave out of a push, and those of them that the remote keeps as it has them.

    Digests and the inbox sync only with `--share-conversations`, which is their owner's choice to share them.
    """
    private = {m.id for m in memories if m.kind not in ("inbox", "digest") and is_private(m, published)}
    unchanged = {memory.id for memory in replaced_in_private(memories, published)}
    unchanged |= {memory.id for memory in memories if memory.is_dropped_rule}
    quoting = {memory.id for memory in memories if asked_about(memory.meta) & private}
    return private | unchanged | quoting, unchanged


def hidden_ids(folder: Folder) -> set[str]:
    """Return the ids of teammates' memories that hold a phrase which is blocked here. The remote keeps them."""
    return set(folder.read(_HIDDEN).decode("utf-8", "replace").split())


def save_hidden_ids(folder: Folder, ids: set[str]) -> None:
    """Save the ids that are hidden on this machine. The caller holds the lock."""
    if ids != hidden_ids(folder):
        write_atomically(folder.inside(_HIDDEN), "\n".join(sorted(ids)).encode())
