"""The list of conversations."""

from dataclasses import dataclass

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
