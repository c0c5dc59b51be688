"""Keeps the index of conversations in step with the ledger, and adds turns to both."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from icecli.base.encoding import one_line
from icecli.base.errors import IceError
from icecli.base.ids import make_id
from icecli.base.terms import words
from icecli.base.turn import DELEGATE, SPOKEN, USER, Turn
from icecli.index.database import IndexUnwritable
from icecli.index.turns import ConversationRow
from icecli.store.blocklist import Blocklist
from icecli.store.notes import READER_WAIT_SECONDS
from icecli.store.store import Store
from icecli.transcripts.excerpt import excerpt
from icecli.transcripts.ledger import Header, session_id

PROMPT_STATE = "prompt"  # What was injected into a live conversation.
PASSED_OVER = "passed-over"
_BATCH_TURNS = 2000
_INLINE_CHARS = 2000  # A longer tool output gets a file of its own.
_EXCERPT_CHARS = 700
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
                    sync_conversation(store, id_)
        with index.writing(wait):
            index.put("ledger", version)
    except IndexUnwritable:
        return


def sync_conversation(store: Store, id_: str) -> None:
    """The caller has a write transaction open."""
    turns, extent = store.index.turns, store.ledger.extent(id_)
    row = turns.conversation(id_)
    if row and (extent is None or row.generation != extent[0] or row.length > extent[1]):
        turns.remove_conversation(id_)
        row = None
    if extent is None or (row and row.length == extent[1]):
        return
    if row is None:
        header = store.ledger.header(id_) or Header(id_)
        row = ConversationRow(id_, header.name, header.title, header.agent, extent[0])
    batch: list[Turn] = []
    offset = row.length
    for turn, offset in store.ledger.read(id_, row.length):
        batch += [turn] if turn else []
        if len(batch) == _BATCH_TURNS:
            row, batch = _index(store, row._replace(length=offset), batch), []
    _index(store, row._replace(length=offset), batch)


def add_turns(store: Store, header: Header, turns: Sequence[Turn], *, durable: bool = True) -> int:
    """Append what is new or revised, and count the new. The caller holds the lock and a write transaction."""
    sync_conversation(store, header.id)
    known = {row.turn.id: row for row in store.index.turns.by_key([turn.id for turn in turns])}
    blocklist = Blocklist(store.folder)
    passed_over = set(store.ledger.state(header.id, PASSED_OVER) or ())
    fresh = []
    for turn in turns:
        old = known.get(turn.id)
        if (old and old.turn.size and old.turn.size == len(turn.text)) or turn.id in blocklist.ids:
            continue
        if passed_over and (turn.id in passed_over or (not old and text_id(turn.role, turn.text) in passed_over)):
            continue
        kept = stored_form(turn)
        if old is None or (old.conversation == header.id and one_line(old.turn.text) != one_line(kept.text)):
            if blocklist.blocks(turn.text):
                store.reporter.notice_once(
                    "Turns that hold a forgotten phrase are left out. `ice remember` of that phrase lifts the block."
                )
                continue
            if kept.size:
                store.ledger.save_output(turn.id, turn.text.encode())
            fresh.append(kept)
    if fresh:
        header = replace(header, title="") if blocklist.blocks(header.title) else header
        store.ledger.append(header, fresh, durable=durable)
        sync_conversation(store, header.id)
    return len({turn.id for turn in fresh} - known.keys())


def pass_over(store: Store, conversation: str, ids: Iterable[str]) -> None:
    """These turns, by id or by `text_id`, are never to be imported. The caller holds the lock."""
    known = store.ledger.state(conversation, PASSED_OVER) or []
    store.ledger.set_state(conversation, PASSED_OVER, sorted({*known, *ids}))


def text_id(role: str, text: str) -> str:
    return make_id(role, one_line(text))


def stored_form(turn: Turn) -> Turn:
    if turn.role in SPOKEN or len(turn.text) <= _INLINE_CHARS:
        return turn
    return replace(turn, text=excerpt(turn.text, _EXCERPT_CHARS), size=len(turn.text))


def session_header(store: Store, name: str, agent: str = "") -> Header:
    """The conversation with exactly this name or id; else a new one of that name."""
    by_id = store.ledger.header(name) if name.isascii() and name.isalnum() and len(name) == 10 else None
    return by_id or store.ledger.header(session_id(name)) or Header(session_id(name), name, agent=agent)


def find_session(store: Store, name: str) -> str | None:
    """The id of the conversation with this name or id, or with one that starts so."""
    if store.ledger.extent(id_ := session_header(store, name).id):
        return id_
    sync_turns(store)
    found = store.index.turns.conversations_starting(name) if len(name) >= 4 else []
    if len(found) > 1:
        raise IceError(f"{name!r} could mean {', '.join(found[:5])}.", "Give more of the id.")
    return found[0] if found else None


def conversation_id(store: Store, name: str) -> str:
    """As `find_session`, but a conversation that has not begun has an id too."""
    return find_session(store, name) or session_id(name)


def _index(store: Store, row: ConversationRow, batch: list[Turn]) -> ConversationRow:
    title = row.title or next((one_line(turn.text[:200], 80) for turn in batch if turn.role in (USER, DELEGATE)), "")
    store.index.turns.add(row._replace(title=title), [(turn, _searchable(store, turn)) for turn in batch])
    return store.index.turns.conversation(row.key) or row


def _searchable(store: Store, turn: Turn) -> str:
    """Each word of a long output counts once: it can be found, but repeats cannot drown the talk."""
    text = store.ledger.whole_text(turn)[:_INDEXED_CHARS]
    return " ".join(dict.fromkeys(words(text))) if turn.size else text
