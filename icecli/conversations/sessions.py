"""Lists and finds conversations, and keeps the private instructions that hold for one of them only."""

from collections.abc import Collection
from dataclasses import dataclass

from icecli.base.errors import IceError
from icecli.index.ledger import Header, Ledger, session_id
from icecli.index.refresh import sync_turns
from icecli.index.store import Store
from icecli.vault.document import Memory


@dataclass(frozen=True)
class Session:
    """`name` is the id that its agent or the user gave it, if any."""

    id: str
    name: str
    title: str
    agent: str
    turns: int
    started: str
    updated: str


def list_sessions(store: Store) -> list[Session]:
    sync_turns(store)
    rows = store.index.turns.conversations()
    return [Session(row.key, row.name, row.title, row.agent, row.turns, row.started, row.updated) for row in rows]


def session_header(ledger: Ledger, name: str, agent: str = "") -> Header:
    """Return the conversation with exactly this name or id; else a new one of that name."""
    by_id = ledger.header(name) if name.isascii() and name.isalnum() and len(name) == 10 else None
    return by_id or ledger.header(session_id(name)) or Header(session_id(name), name, agent=agent)


def find_session(store: Store, name: str) -> str | None:
    """Return the id of the conversation with this name or id, or with one that starts so."""
    if store.ledger.extent(id_ := session_header(store.ledger, name).id):
        return id_
    sync_turns(store)
    found = store.index.turns.conversations_starting(name) if len(name) >= 4 else []
    if len(found) > 1:
        raise IceError(f"{name!r} could mean {', '.join(found[:5])}.", "Give more of the id.")
    return found[0] if found else None


def conversation_id(store: Store, name: str) -> str:
    """Return the id that `find_session` finds, or else the one that a new conversation of this name will have."""
    return find_session(store, name) or session_id(name)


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
    """Add an instruction, or return None if the conversation has it already. The caller holds the lock."""
    entries = ledger.state(conversation, _STATE) or []
    if any(entry["text"] == text for entry in entries):
        return None
    ledger.set_state(conversation, _STATE, [*entries, {"id": id_, "text": text, "meta": meta}])
    return instructions(ledger, conversation)[-1]


def remove_instructions(ledger: Ledger, conversation: str, ids: Collection[str]) -> None:
    entries = [entry for entry in ledger.state(conversation, _STATE) or [] if entry["id"] not in ids]
    ledger.set_state(conversation, _STATE, entries or None)
