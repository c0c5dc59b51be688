"""Removes memories from the vault."""

from icecli.base.errors import NotFound
from icecli.base.ids import resolve_prefix
from icecli.store.store import Store
from icecli.vault.document import Memory


def find(store: Store, prefix: str) -> list[Memory]:
    """Every copy of the memory whose id starts with `prefix`."""
    memories = list(store.folder.all_memories())
    id_ = resolve_prefix(prefix, (memory.id for memory in memories))
    if id_ is None:
        raise NotFound(f"No memory has the id {prefix!r}.", "`ice list` shows the ids; add --global for that vault.")
    return [memory for memory in memories if memory.id == id_]


def forget(store: Store, prefix: str) -> list[Memory]:
    with store.changing("forget") as change:
        memories = find(store, prefix)
        for memory in memories:
            change.document(memory.path).remove({memory.id})
        change.subject = memories[0].id
    return memories
