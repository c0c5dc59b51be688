"""What is in every context. It is read straight from the files, so no fault of the index can lose it."""

from icecli.base.clock import from_iso, now
from icecli.context.item import Item
from icecli.store.store import Store
from icecli.vault.document import Memory
from icecli.vault.layout import RULES, TASKS, topic


def rules(store: Store) -> list[Item]:
    if not store.folder.inside(RULES).exists():
        store.reporter.notice_once(f"{store.folder.root / RULES} is missing, so none of its rules is pinned.")
    shared = [_item(m, "global rules") for parent in store.parents for m in parent.folder.memories(RULES)]
    return shared + [_item(memory, "rules") for memory in store.folder.memories(RULES)]


def tasks(store: Store) -> list[Item]:
    return [_item(memory, "tasks") for memory in store.folder.memories(TASKS) if _is_live(memory)]


def _is_live(task: Memory) -> bool:
    expires = from_iso(task.meta.get("expires", ""))
    return not task.text.lower().startswith("[x]") and (expires is None or expires > now())


def _item(memory: Memory, section: str) -> Item:
    place = memory.path, memory.start_line, memory.end_line, topic(memory.heading)
    return Item(section, memory.id, memory.kind, memory.text, "pinned", *place)
