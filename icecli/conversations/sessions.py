"""Lists conversations, and finds one by its name or id."""

from dataclasses import dataclass

from icecli.base.errors import IceError
from icecli.store.ledger import Header, Ledger, session_id
from icecli.store.store import Store
from icecli.store.turns import sync_turns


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
    """The conversation with exactly this name or id; else a new one of that name."""
    by_id = ledger.header(name) if name.isascii() and name.isalnum() and len(name) == 10 else None
    return by_id or ledger.header(session_id(name)) or Header(session_id(name), name, agent=agent)


def find_session(store: Store, name: str) -> str | None:
    """The id of the conversation with this name or id, or with one that starts so."""
    if store.ledger.extent(id_ := session_header(store.ledger, name).id):
        return id_
    sync_turns(store)
    found = store.index.turns.conversations_starting(name) if len(name) >= 4 else []
    if len(found) > 1:
        raise IceError(f"{name!r} could mean {', '.join(found[:5])}.", "Give more of the id.")
    return found[0] if found else None


def conversation_id(store: Store, name: str) -> str:
    """As `find_session`, but a conversation that has not begun has an id too."""
    return find_session(store, name) or session_id(name)
