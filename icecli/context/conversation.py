"""What a context holds of a conversation: its digest, its last turns, and passages of long ones."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from icecli.base.encoding import one_line
from icecli.base.prose import Span
from icecli.base.turn import OUR_TOOLS
from icecli.context.item import Item, from_hit
from icecli.index.store import Store
from icecli.index.turns import TurnRow
from icecli.retrieval.branches import label_branches
from icecli.retrieval.hit import Passage
from icecli.retrieval.notes import note_hit
from icecli.retrieval.outdated import mark_outdated
from icecli.retrieval.turns import turn_hit
from icecli.vault.layout import DIGEST_SECTIONS, HANDOFF_UNTIL, digest_path

GAP = "[…]"
_RECENT_TURNS = 20


def as_passages(turn: Item, passages: Sequence[Passage]) -> list[Item]:
    if not passages:
        return []
    whole = turn.with_source(turn=turn.text)
    return [replace(showing(whole, [(each.start, each.end)]), score=turn.score * each.score) for each in passages]


def of_one_turn(above: Item, below: Item) -> bool:
    return bool(above.source.spans and below.source.spans) and (above.path, above.id) == (below.path, below.id)


def join_passages(above: Item, below: Item) -> Item:
    best = max(above, below, key=lambda item: item.score)
    return replace(
        showing(best, sorted([*above.source.spans, *below.source.spans])), tokens=above.tokens + below.tokens
    )


def showing(turn: Item, spans: Sequence[Span]) -> Item:
    """Return the item with only these parts of its turn, and a mark for each gap."""
    whole, text, at = turn.source.turn, "", 0
    for start, end in spans:
        text += f"\n{GAP} {whole[start:end].lstrip()}" if whole[at:start].strip() else whole[at:end]
        at = end
    if whole[at:].strip():
        text += f" {GAP}"
    text = text.strip()
    return replace(turn, text=text).with_source(spans=() if text == whole.strip() else tuple(spans))


def recent_turns(store: Store, conversation: str, request: str) -> list[Item]:
    """Return the latest spoken turns, newest first, without the request itself."""
    items = turn_items(store, store.index.turns.latest_spoken(conversation, _RECENT_TURNS), "recent")
    return items[1:] if items and one_line(items[0].text) == one_line(request) else items


def just_said(store: Store, conversation: str, request: str) -> list[str]:
    """Return the last few turns before `request`, newest first, against which "fix it" can be understood."""
    return [item.text for item in recent_turns(store, conversation, request)[:3]]


def tool_results(store: Store, conversation: str, limit: int) -> list[Item]:
    """Return the latest tool results, newest first."""
    rows = store.index.turns.latest_results(conversation, limit)
    return turn_items(store, [row for row in rows if not row.turn.speaker.startswith(OUR_TOOLS)], "results")


def digest(store: Store, conversation: str) -> list[Item]:
    """Return the digest's lines: the goal first, then the newest under each heading in turn."""
    notes = store.notes
    rows = [row for row in notes.in_file(digest_path(conversation)) if HANDOFF_UNTIL not in row.meta]
    hits = mark_outdated(notes, [note_hit(store, row, 0.0, "digest") for row in rows])
    columns = [[hit for hit in reversed(hits) if hit.label == heading and not hit.flag] for heading in DIGEST_SECTIONS]
    columns.append([hit for hit in hits if hit.label not in DIGEST_SECTIONS])
    ranked = sorted(((age, hit) for column in columns for age, hit in enumerate(column)), key=lambda pair: pair[0])
    return [replace(from_hit(hit, "digest"), time=None) for _, hit in ranked]


def turn_items(store: Store, rows: Iterable[TurnRow], section: str) -> list[Item]:
    hits = [turn_hit(store.folder.root, row, 0.0, "said lately") for row in rows]
    hits = mark_outdated(store.notes, hits) if hits else []
    if section == "pointers":  # A pointer also heads a whole episode, so the branch is named once.
        hits = label_branches(store, hits)
    return [from_hit(hit, section) for hit in hits]
