"""Instructions that hold for one conversation only. They are private, so they stay beside its turns."""

from collections.abc import Collection

from icecli.store.store import Store
from icecli.vault.document import Memory

_STATE = "instructions"


def instructions(store: Store, conversation: str) -> list[Memory]:
    entries = store.ledger.state(conversation, _STATE) or []
    return [
        Memory(entry["id"], "instruction", entry["text"], "local", 0, 0, "", {**entry["meta"], "session": conversation})
        for entry in entries
    ]


def all_instructions(store: Store) -> list[Memory]:
    return [memory for conversation in store.ledger.having(_STATE) for memory in instructions(store, conversation)]


def add_instruction(store: Store, conversation: str, id_: str, text: str, meta: dict[str, str]) -> Memory | None:
    """None if the conversation has it already. The caller holds the lock."""
    entries = store.ledger.state(conversation, _STATE) or []
    if any(entry["text"] == text for entry in entries):
        return None
    store.ledger.set_state(conversation, _STATE, [*entries, {"id": id_, "text": text, "meta": meta}])
    return instructions(store, conversation)[-1]


def remove_instructions(store: Store, conversation: str, ids: Collection[str]) -> None:
    entries = [entry for entry in store.ledger.state(conversation, _STATE) or [] if entry["id"] not in ids]
    store.ledger.set_state(conversation, _STATE, entries or None)
