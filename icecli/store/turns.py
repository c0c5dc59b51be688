"""Keeps the index of conversations in step with the ledger."""

from icecli.base.encoding import one_line
from icecli.base.terms import words
from icecli.base.turn import DELEGATE, USER, Turn
from icecli.index.database import IndexUnwritable
from icecli.index.turns import ConversationRow, Turns
from icecli.store.ledger import Header, Ledger
from icecli.store.notes import READER_WAIT_SECONDS
from icecli.store.store import Store

_BATCH_TURNS = 2000
_INDEXED_CHARS = 1_000_000


def sync_turns(store: Store, wait: float = READER_WAIT_SECONDS) -> None:
    """If the index is busy, the newest turns wait for the next command."""
    index = store.index
    if index.is_stand_in or ((version := store.ledger.version()) and index.get("ledger", 1) == version):
        return
    known = {row.key: (row.generation, row.length) for row in index.turns.conversations()}
    extents = store.ledger.extents()
    changed = sorted(id_ for id_ in known.keys() | extents.keys() if known.get(id_) != extents.get(id_))
    try:
        for start in range(0, len(changed), 100):
            if start:
                store.reporter.progress("Indexing conversations", start, len(changed))
            with index.writing(wait):
                for id_ in changed[start : start + 100]:
                    sync_conversation(store.index.turns, store.ledger, id_)
        with index.writing(wait):
            index.put("ledger", version)
    except IndexUnwritable:
        return


def sync_conversation(turn_index: Turns, ledger: Ledger, id_: str) -> None:
    """The caller has a write transaction open."""
    turns, extent = turn_index, ledger.extent(id_)
    row = turns.conversation(id_)
    if row and (extent is None or row.generation != extent[0] or row.length > extent[1]):
        turns.remove_conversation(id_)
        row = None
    if extent is None or (row and row.length == extent[1]):
        return
    if row is None:
        header = ledger.header(id_) or Header(id_)
        row = ConversationRow(id_, header.name, header.title, header.agent, extent[0])
    batch: list[Turn] = []
    offset = row.length
    for turn, offset in ledger.read(id_, row.length):
        batch += [turn] if turn else []
        if len(batch) == _BATCH_TURNS:
            row, batch = _index(turn_index, ledger, row._replace(length=offset), batch), []
    _index(turn_index, ledger, row._replace(length=offset), batch)


def _index(turn_index: Turns, ledger: Ledger, row: ConversationRow, batch: list[Turn]) -> ConversationRow:
    title = row.title or next((one_line(turn.text[:200], 80) for turn in batch if turn.role in (USER, DELEGATE)), "")
    turn_index.add(row._replace(title=title), [(turn, _searchable(ledger, turn)) for turn in batch])
    return turn_index.conversation(row.key) or row


def _searchable(ledger: Ledger, turn: Turn) -> str:
    """Each word of a long output counts once: it can be found, but repeats cannot drown the talk."""
    text = ledger.whole_text(turn)[:_INDEXED_CHARS]
    return " ".join(dict.fromkeys(words(text))) if turn.size else text
