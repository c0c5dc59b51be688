"""What is in every context. It is read straight from the files, so no fault of the index can lose it."""

from icecli.base.clock import has_expired
from icecli.context.item import Item, from_memory
from icecli.conversations.instructions import instructions as stored_instructions
from icecli.store.ledger import Ledger
from icecli.store.store import Store
from icecli.vault.document import Memory
from icecli.vault.folder import Folder
from icecli.vault.layout import RULES, TASKS


def rules(store: Store, agent: str | None) -> list[Item]:
    if not store.folder.inside(RULES).exists():
        store.reporter.notice_once(f"{store.folder.root / RULES} is missing, so none of its rules is pinned.")
    return [
        from_memory(memory, "global rules" if vault.is_global and vault is not store else "rules")
        for vault in (*store.parents, store)
        for memory in vault.folder.memories(RULES)
        if _applies(memory, agent)
    ]


def tasks(folder: Folder, agent: str | None) -> list[Item]:
    live = [task for task in folder.memories(TASKS) if not task.text.lower().startswith("[x]")]
    return [from_memory(task, "tasks") for task in live if _applies(task, agent)]


def instructions(ledger: Ledger, conversation: str, agent: str | None) -> list[Item]:
    return [from_memory(m, "instructions") for m in stored_instructions(ledger, conversation) if _applies(m, agent)]


def _applies(memory: Memory, agent: str | None) -> bool:
    return memory.meta.get("agent", agent) == agent and not has_expired(memory.meta)
