"""Passages as items: each competes for room alone, and those of one turn are shown together."""

from collections.abc import Sequence
from dataclasses import replace

from icecli.base.passages import Span
from icecli.context.item import Item
from icecli.retrieval.hit import Passage

GAP = "[…]"


def as_passages(turn: Item, passages: Sequence[Passage]) -> list[Item]:
    if not passages:
        return []
    whole = replace(turn, _whole=turn.text)
    return [replace(_showing(whole, [(each.start, each.end)]), score=turn.score * each.score) for each in passages]


def of_one_turn(above: Item, below: Item) -> bool:
    return bool(above._spans and below._spans) and (above.path, above.id) == (below.path, below.id)


def join_passages(above: Item, below: Item) -> Item:
    best = max(above, below, key=lambda item: item.score)
    return replace(_showing(best, sorted([*above._spans, *below._spans])), tokens=above.tokens + below.tokens)


def shown_ids(item: Item) -> list[str]:
    """What a window that has this item knows. One passage of a turn leaves the others to be recalled."""
    return [f"{item.id}+{start}" for start, _ in item._spans] or [item.id]


def turn_id(shown_id: str) -> str:
    return shown_id.partition("+")[0]


def _showing(turn: Item, spans: Sequence[Span]) -> Item:
    whole, text, at = turn._whole, "", 0
    for start, end in spans:
        text += f"\n{GAP} {whole[start:end].lstrip()}" if whole[at:start].strip() else whole[at:end]
        at = end
    if whole[at:].strip():
        text += f" {GAP}"
    text = text.strip()
    return replace(turn, text=text, _spans=() if text == whole.strip() else tuple(spans))
