"""What a context says of where the work left off: one conversation's handoff, and a line for other recent ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import islice

from icecli.base.clock import from_iso
from icecli.base.terms import content_terms
from icecli.base.turn import CALL, REWOUND, USER, Turn
from icecli.context.item import Item, from_hit
from icecli.conversations.branch import current_branch, project_checkouts
from icecli.conversations.handoff import (
    Handoff,
    Line,
    first_request,
    has_gone_on,
    is_edit,
    last_request,
    make_handoff,
    open_work,
)
from icecli.conversations.requests import gist
from icecli.index.store import Store
from icecli.index.turns import ConversationRow, TurnRow, Turns
from icecli.retrieval.outdated import mark_outdated
from icecli.retrieval.turns import turn_hit
from icecli.vault.folder import Folder
from icecli.vault.layout import HANDOFF_SECTIONS, HANDOFF_UNTIL, digest_path
from icecli.workspace.roles import AGENT_SETTINGS

_MOST_CONVERSATIONS = 300
_MOST_SPOKEN = 200
_MOST_TURNS = 1000
_MOST_OTHERS = 3
_MOST_FOR_TOPIC = 15
_MOST_OPEN = 4
_MOST_FOR_OPEN = 20  # Conversations.
_TURNS_FOR_OPEN = 40
_RECENT = timedelta(days=7)
_GIST_CHARS = 110
_REQUEST, _DONE, _OPEN = HANDOFF_SECTIONS


@dataclass(frozen=True)
class _Conversation:
    row: ConversationRow
    branch: str
    request: Turn | None

    @property
    def about(self) -> str:
        parts = self.row.agent and f"in {self.row.agent}", self.branch and f"on branch {self.branch}"
        return " ".join(filter(None, (self.row.key, *parts)))


def left_off(store: Store, other_than: str | None = None, topic: Sequence[str] = ()) -> list[Item]:
    """Return the handoff of the latest conversation about `topic`, or else on this branch, or else on any."""
    branch = current_branch(store.folder, store.workplace)
    recent = _recent(store, other_than, branch, _MOST_FOR_TOPIC if topic else _MOST_OTHERS + 1)
    if not recent:
        return []
    wanted = content_terms(" ".join(topic))
    chosen = max(recent, key=lambda each: (_overlap(store, each, wanted), bool(branch) and each.branch == branch))
    items = _handoff_items(store, chosen, branch)
    items += _open_items(store, branch, items)
    others = [each for each in recent if each is not chosen and _is_recent(each.row, recent[0].row)]
    for other in others[:_MOST_OTHERS]:
        if request := _opening(store, other.row) or other.request:
            line = Line(gist(other.row.title or request.text, _GIST_CHARS), request)
            (item,) = _items(store, other.row, [(f"Another conversation, {other.about}", line)])
            items.append(replace(item, time=other.row.updated or None))
    return items


def _open_items(store: Store, branch: str, shown: Sequence[Item]) -> list[Item]:
    """Return the work that this branch's conversations left open, apart from what the handoff shows already."""
    rows = (row for row in store.index.turns.conversations(limit=_MOST_CONVERSATIONS) if "/" not in row.name)
    on_branch = (row for row in rows if (header := store.ledger.header(row.key)) and header.branch in ("", branch))
    spoken = {row: _spoken(store.index.turns, row)[-_TURNS_FOR_OPEN:] for row in islice(on_branch, _MOST_FOR_OPEN)}
    origin = {turn.id: row for row, turns in spoken.items() for turn in turns}
    lines = open_work([*spoken.values()][::-1])
    new = [line for line in lines if not any(line.text in item.text for item in shown)][:_MOST_OPEN]
    return [
        replace(item, time=line.turn.time or None)
        for line in new
        for item in _items(store, origin[line.turn.id], [("Left open earlier", line)])
    ]


def _recent(store: Store, other_than: str | None, branch: str, enough: int) -> list[_Conversation]:
    """Conversations in which the user set some work going, latest first; past `enough`, only this branch's latest."""
    found: list[_Conversation] = []
    for row in store.index.turns.conversations(limit=_MOST_CONVERSATIONS):
        if len(found) >= enough and (not branch or any(each.branch == branch for each in found)):
            break
        header = store.ledger.header(row.key)
        if header is None or row.key == other_than or "/" in row.name:  # The last is a subagent's.
            continue
        if len(found) < enough or header.branch == branch:
            spoken = _spoken(store.index.turns, row)
            request = last_request(spoken)
            if request or (
                any(turn.role == USER for turn in spoken) and any(map(is_edit, _calls(store.index.turns, row)))
            ):
                found.append(_Conversation(row, header.branch, request))
    return found


def _opening(store: Store, row: ConversationRow) -> Turn | None:
    rows = store.index.turns.spoken_between(row.key, 1, _MOST_SPOKEN)
    return first_request([each.turn for each in rows if each.turn.status != REWOUND])


def _spoken(turns: Turns, row: ConversationRow) -> list[Turn]:
    return [each.turn for each in reversed(turns.latest_spoken(row.key, _MOST_SPOKEN)) if each.turn.status != REWOUND]


def _latest(turns: Turns, row: ConversationRow) -> list[Turn]:
    latest = turns.between(row.key, row.turns - _MOST_TURNS, 2**31 - 1)
    return [each.turn for each in latest if each.turn.status != REWOUND]


def _calls(turns: Turns, row: ConversationRow) -> list[Turn]:
    return [turn for turn in _latest(turns, row) if turn.role == CALL]


def _overlap(store: Store, conversation: _Conversation, wanted: set[str]) -> int:
    if not wanted:
        return 0
    asked = (turn.text[:1000] for turn in _spoken(store.index.turns, conversation.row) if turn.role == USER)
    return len(wanted & content_terms(" ".join([conversation.about, conversation.row.title, *asked])))


def _is_recent(row: ConversationRow, latest: ConversationRow) -> bool:
    then, last = from_iso(row.updated), from_iso(latest.updated)
    return bool(then and last and last - then <= _RECENT)


def _handoff_items(store: Store, conversation: _Conversation, branch: str) -> list[Item]:
    row, turns = conversation.row, _latest(store.index.turns, conversation.row)
    # A long patch is stored as an excerpt, which may lack some of its files.
    turns = [
        replace(turn, text=store.ledger.whole_text(turn)) if turn.role == CALL and is_edit(turn) else turn
        for turn in turns
    ]
    if conversation.request and conversation.request not in turns:
        turns.insert(0, conversation.request)
    handoff = _as_curated(store.folder, row.key, turns, make_handoff(turns, project_checkouts(store.folder)))
    asked = ("Earlier request", handoff.background), (_REQUEST, handoff.request), ("Agreed to", handoff.agreed)
    lines = [(label, line) for label, line in asked if line]
    if (first := _opening(store, row)) and not any(line.turn == first for _, line in lines):
        lines.insert(0, ("First request", Line(gist(first.text, _GIST_CHARS), first)))
    parts = {"Answer": handoff.answer, _DONE: handoff.done, "Done earlier": handoff.done_earlier, _OPEN: handoff.open}
    for label, part in parts.items():
        lines += [(label, line) for line in part]
    if files := [line for line in handoff.files if not AGENT_SETTINGS.search(line.text)]:
        lines.append(("Files", Line(", ".join(line.text for line in files), files[0].turn)))
    elsewhere = f"; the checkout is now on {branch}" if branch and conversation.branch not in ("", branch) else ""
    heading, *items = _items(store, row, [("Conversation", Line(conversation.about + elsewhere, turns[-1])), *lines])
    return [replace(heading, time=row.updated or None, flag=""), *items]


def _as_curated(folder: Folder, conversation: str, turns: Sequence[Turn], own: Handoff) -> Handoff:
    """Return a model's handoff if there is one and the conversation has not gone on since, and else `own`."""
    written = [each for each in folder.memories(digest_path(conversation)) if HANDOFF_UNTIL in each.meta]
    place = {turn.id: at for at, turn in enumerate(turns)}
    until = place.get(written[-1].meta[HANDOFF_UNTIL]) if written else None
    if until is None or has_gone_on(turns[until + 1 :]):
        return own
    request, done, unfinished = (
        tuple(
            Line(each.text, turns[place.get(each.meta.get("from", ""), until)])
            for each in written
            if each.heading == heading
        )
        for heading in HANDOFF_SECTIONS
    )
    if not (done or unfinished):
        return replace(own, request=request[0] if request else own.request)
    return Handoff(request[0] if request else own.request, done or own.done, unfinished, own.files)


def _items(store: Store, row: ConversationRow, lines: Sequence[tuple[str, Line]]) -> list[Item]:
    """Make an item of each line. Each has the id of its turn, for `ice show` and `ice forget`."""
    notes, items = store.notes, []
    sources = {each.turn.id: each for each in store.index.turns.by_key([line.turn.id for _, line in lines])}
    for label, line in lines:
        source = sources.get(line.turn.id) or TurnRow(0, row.key, 0, 0, line.turn)
        hit = replace(turn_hit(store.folder.root, source, 0.0, "handoff"), text=line.text, label=label, time=None)
        items += [from_hit(each, "last") for each in mark_outdated(notes, [hit])]
    return items
