"""Instructions that hold for one conversation only. They are private, so they stay beside its turns."""

from collections.abc import Collection

from icecli.store.ledger import Ledger
from icecli.vault.document import Memory

_STATE = "instructions"


def instructions(ledger: Ledger, conversation: str) -> list[Memory]:
    entries = ledger.state(conversation, _STATE) or []
    return [
        Memory(entry["id"], "instruction", entry["text"], "local", 0, 0, "", {**entry["meta"], "session": conversation})
        for entry in entries
    ]


def all_instructions(ledger: Ledger) -> list[Memory]:
    return [memory for conversation in ledger.having(_STATE) for memory in instructions(ledger, conversation)]


def add_instruction(ledger: Ledger, conversation: str, id_: str, text: str, meta: dict[str, str]) -> Memory | None:
    """None if the conversation has it already. The caller holds the lock."""
    entries = ledger.state(conversation, _STATE) or []
    if any(entry["text"] == text for entry in entries):
        return None
    ledger.set_state(conversation, _STATE, [*entries, {"id": id_, "text": text, "meta": meta}])
    return instructions(ledger, conversation)[-1]


def remove_instructions(ledger: Ledger, conversation: str, ids: Collection[str]) -> None:
    entries = [entry for entry in ledger.state(conversation, _STATE) or [] if entry["id"] not in ids]
    ledger.set_state(conversation, _STATE, entries or None)
