"""What was said lately."""

from icecli.base.encoding import one_line
from icecli.context.item import Item, from_hit
from icecli.retrieval.turns import turn_hit
from icecli.store.store import Store
from icecli.store.turns import find_session, sync_turns

_RECENT_TURNS = 20
_LAST_TURNS = 4


def recent_turns(store: Store, session: str, request: str) -> list[Item]:
    """Newest first. A conversation that has not begun has none."""
    sync_turns(store)
    id_ = find_session(store, session)
    items = _latest(store, id_, "recent", _RECENT_TURNS) if id_ else []
    return items[1:] if items and one_line(items[0].text) == one_line(request) else items


def last_turns(store: Store) -> list[Item]:
    sync_turns(store)
    own = [row for row in store.index.turns.conversations(limit=20) if "/" not in row.name]  # Not a subagent's.
    return _latest(store, own[0].key, "last", _LAST_TURNS) if own else []


def _latest(store: Store, id_: str, section: str, limit: int) -> list[Item]:
    rows = store.index.turns.latest_spoken(id_, limit)
    return [from_hit(turn_hit(store, row, 0.0, "said lately"), section) for row in rows]
