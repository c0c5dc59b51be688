"""Adds turns to a ledger, except forgotten or paused ones, and copies them between files and a database."""

from collections.abc import Container, Iterable, Sequence
from contextlib import closing
from dataclasses import replace

from icecli.base.encoding import one_line
from icecli.base.errors import IceError
from icecli.base.ids import make_id
from icecli.base.turn import REWOUND, SPOKEN, Turn
from icecli.conversations.tool_output import excerpt
from icecli.index.ledger import FileLedger, Header, Ledger
from icecli.index.refresh import sync_conversation, sync_turns
from icecli.index.store import Store
from icecli.vault.blocklist import Blocklist
from icecli.vault.layout import USERS_FOLDER
from icecli.vault.phrase import GONE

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


def mark_rewound(store: Store, header: Header, rewound: Container[str], live: Container[str]) -> None:
    """Mark the `rewound` prompts as taken back, with what was said after each up to the next `live` prompt."""
    with store.folder.lock(), store.index.writing():
        revised, is_rewound = [], False
        for turn in store.ledger.turns(header.id):
            is_rewound = turn.id in rewound or (is_rewound and turn.id not in live)
            if is_rewound and turn.role in SPOKEN and turn.status != REWOUND:
                revised.append(replace(turn, status=REWOUND))
        if revised:
            store.ledger.append(header, revised)
            sync_conversation(store.index.turns, store.ledger, header.id)


def pass_over(ledger: Ledger, conversation: str, ids: Iterable[str]) -> None:
    """Keep these turns, named by id or by `text_id`, from ever being imported. The caller holds the lock."""
    known = ledger.state(conversation, PASSED_OVER) or []
    ledger.set_state(conversation, PASSED_OVER, sorted({*known, *ids}))


def text_id(role: str, text: str) -> str:
    return make_id(role, one_line(text))


def stored_form(turn: Turn) -> Turn:
    if turn.role in SPOKEN or len(turn.text) <= _INLINE_CHARS:
        return turn
    return replace(turn, text=excerpt(turn.text, _EXCERPT_CHARS), size=len(turn.text))


_STATES = ("instructions", "compacted", PASSED_OVER)  # The others only save work.


def copy_ledger(store: Store, inward: bool) -> int:
    """Copy the ledger of this vault and of each of its users, and return the number of turns."""
    if isinstance(store.ledger, FileLedger):
        raise IceError("No database is set.", "Set ICE_DATABASE_URL to the URL that `ice db setup` printed.")
    copied = _copy(store, inward)
    for root in sorted(store.folder.inside(USERS_FOLDER).glob("[!.]*")):
        with closing(Store(root, store.reporter, parent=store.folder.root)) as user:
            copied += _copy(user, inward)
    return copied


def _copy(store: Store, inward: bool) -> int:
    files = FileLedger(store.folder, store.reporter)
    source, target = (files, store.ledger) if inward else (store.ledger, files)
    ids, copied, blocklist = sorted(source.extents()), 0, Blocklist(store.folder)
    for done, id_ in enumerate(ids):
        store.reporter.progress("Copying", done, len(ids))
        with store.folder.lock(), store.index.writing():
            copied += _copy_conversation(source, target, id_, blocklist)
    for name in _STATES:
        for id_ in set(source.having(name)) - set(target.having(name)):
            target.set_state(id_, name, source.state(id_, name))
    sync_turns(store, wait=120)
    return copied


def _copy_conversation(source: Ledger, target: Ledger, id_: str, blocklist: Blocklist) -> int:
    known = {turn.id for turn in target.turns(id_)}
    new = [t for t in source.turns(id_) if t.id not in known and not blocklist.blocks(source.whole_text(t))]
    passed_over = set(target.state(id_, PASSED_OVER) or ())
    new = [turn for turn in new if not (turn.id in blocklist.ids or turn.id in passed_over) or GONE in turn.text]
    for turn in new:
        if turn.size and (data := source.output(turn.id)) is not None:
            target.save_output(turn.id, data)
    if new:
        target.append(source.header(id_) or Header(id_), new)
    return len(new)
