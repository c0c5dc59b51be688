"""`ice share`: lets `ice sync` push a memory that was extracted, or saved by an agent."""

from collections.abc import Sequence

from icecli.base.errors import IceError
from icecli.memory.lookup import find_memory
from icecli.store.store import Store
from icecli.vault.document import Memory
from icecli.vault.repository import Repository
from icecli.vault.sharing.privacy import SHARED, is_private
from icecli.vault.sharing.remote import BASE, memory_ids


def private_memories(store: Store) -> list[Memory]:
    """Return the rules, notes and tasks that a sync leaves on this machine."""
    live = (memory for memory in store.folder.all_memories() if memory.kind not in ("archive", "inbox", "digest"))
    candidates = list(filter(is_private, live))
    published = memory_ids(Repository(store.folder.root), BASE) if candidates else set()
    return [memory for memory in candidates if memory.id not in published]


def share(store: Store, ids: Sequence[str]) -> list[Memory]:
    """Mark memories as shared, in one operation."""
    chosen = list({memory.id: memory for memory in (find_memory(store, id_) for id_ in ids)}.values())
    for memory in chosen:
        if memory.kind == "inbox":
            raise IceError(f"{memory.id} waits for review.", f"Run `ice review --accept {memory.id}` first.")
        if memory.kind == "digest":
            raise IceError(f"{memory.id} is part of a conversation's digest.", "Save its text with `ice remember`.")
    with store.changing("share") as change:
        for memory in filter(is_private, chosen):
            document = change.document(memory.path)
            current = document.memory(memory.id)
            if current is None or current.text != memory.text:
                raise IceError(f"{memory.id} changed just now, so nothing was shared.", "Run the command again.")
            document.add_to_mark(memory.id, SHARED, "yes")
        change.subject = " ".join(memory.id for memory in chosen[:5])
    return chosen
