"""Adds turns to the ledger, less those that were forgotten or said while recording was paused."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from icecli.base.encoding import one_line
from icecli.base.ids import make_id
from icecli.base.turn import SPOKEN, Turn
from icecli.conversations.excerpt import excerpt
from icecli.store.ledger import Header, Ledger
from icecli.store.store import Store
from icecli.store.turns import sync_conversation
from icecli.vault.blocklist import Blocklist

PROMPT_STATE = "prompt"  # What was injected into a live conversation.
REPLY_STATES = "provider-state"  # What a provider needs back with each of its replies.
PASSED_OVER = "passed-over"
_INLINE_CHARS = 2000  # A longer tool output gets a file of its own.
_EXCERPT_CHARS = 700


def add_turns(store: Store, header: Header, turns: Sequence[Turn], *, durable: bool = True) -> int:
    """Append what is new or revised, and count the new. The caller holds the lock and a write transaction."""
    sync_conversation(store.index.turns, store.ledger, header.id)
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
        sync_conversation(store.index.turns, store.ledger, header.id)
    return len({turn.id for turn in fresh} - known.keys())


def pass_over(ledger: Ledger, conversation: str, ids: Iterable[str]) -> None:
    """These turns, by id or by `text_id`, are never to be imported. The caller holds the lock."""
    known = ledger.state(conversation, PASSED_OVER) or []
    ledger.set_state(conversation, PASSED_OVER, sorted({*known, *ids}))


def text_id(role: str, text: str) -> str:
    return make_id(role, one_line(text))


def stored_form(turn: Turn) -> Turn:
    if turn.role in SPOKEN or len(turn.text) <= _INLINE_CHARS:
        return turn
    return replace(turn, text=excerpt(turn.text, _EXCERPT_CHARS), size=len(turn.text))
