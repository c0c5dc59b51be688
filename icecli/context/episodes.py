"""Turns a stretch of a conversation into an item: the whole decision, or a one-line pointer to it."""

from collections.abc import Sequence
from dataclasses import replace

from icecli.base.prose import Span, split_passages, without_narration
from icecli.base.turn import ASSISTANT
from icecli.context.conversation import showing, turn_items
from icecli.context.item import Item
from icecli.conversations.requests import gist, is_request
from icecli.index.store import Store
from icecli.index.turns import TurnRow
from icecli.models.tokens import TokenCounter
from icecli.retrieval.episodes import Candidate

_SUBJECT_CHARS = 90
_TOKENS_PER_TURN = 8  # For its speaker, and the marks of its gaps.
_PASSAGES_OF_A_USER = 4  # More is mostly a paste.
_PASSAGES_OF_THE_END = 5
_BEST_PASSAGES = 3


def whole(store: Store, rows: Sequence[TurnRow], candidate: Candidate, tokens: int, count: TokenCounter) -> Item:
    """Return an episode within `tokens`. One that is too long keeps the passages that make up its decision."""
    passages = {row.id: split_passages(row.turn.text) for row in rows}
    texts = {row.id: row.turn.text for row in rows}
    wanted = [(id_, span) for id_, spans in passages.items() for span in spans]
    if sum(map(len, texts.values())) > 6 * tokens or count("\n- user: ".join(texts.values())) > tokens:
        wanted = _essentials(rows, passages, candidate)
    kept: dict[int, list[Span]] = {}
    for id_, (start, end) in wanted:
        cost = count(texts[id_][start:end]) + (2 if id_ in kept else _TOKENS_PER_TURN)
        if cost <= tokens:
            kept.setdefault(id_, []).append((start, end))
            tokens -= cost
    parts = []
    for row, item in zip(rows, turn_items(store, rows, "episodes"), strict=True):
        part = showing(item.with_source(turn=item.text), sorted(kept[row.id])) if row.id in kept else None
        if part and (text := without_narration(part.text) if row.turn.role == ASSISTANT else part.text).strip("[…] "):
            parts.append(replace(part, text=text.replace("\n\n", "\n")))
    item = pointer(store, rows, f"holds a decision ({candidate.score:.2f})")
    text = "\n".join(f"{part.label}: {part.text}" for part in parts)
    item = replace(item, section="episodes", label=item.text, text=text, score=candidate.score)
    return item.with_source(parts=tuple(parts), is_pointer=False)


def pointer(store: Store, rows: Sequence[TurnRow], why: str) -> Item:
    """Return one line for an episode: the first request among `rows`, and the id of that turn."""
    opening = next((row for row in rows if row.turn.role != ASSISTANT and is_request(row.turn.text)), rows[0])
    (item,) = turn_items(store, [opening], "pointers")
    item = replace(item, kind="episode", text=gist(item.text, _SUBJECT_CHARS), label="", why=why)
    return item.with_source(is_pointer=True)


def _essentials(
    rows: Sequence[TurnRow], passages: dict[int, list[Span]], candidate: Candidate
) -> list[tuple[int, Span]]:
    """Return, most needed first: how it ended, what the user said, the best matches, and the proposals answered."""
    answers = [row for row in rows if row.turn.role == ASSISTANT]
    # An agent narrates as it works, and reports at the end.
    ending = [(row.id, span) for row in answers[-1:] for span in passages[row.id][-_PASSAGES_OF_THE_END:][::-1]]
    asked = [row for row in reversed(rows) if row.turn.role != ASSISTANT]
    said = [
        (row.id, span) for at in range(_PASSAGES_OF_A_USER) for row in asked for span in passages[row.id][at : at + 1]
    ]
    best = [(match.row.id, match.span) for match in candidate.matches if match.span in passages.get(match.row.id, ())]
    answered = {row.spoken - 1 for row in asked}
    proposals = [
        (row.id, span) for row in reversed(answers) if row.spoken in answered for span in passages[row.id][-1:]
    ]
    return list(dict.fromkeys([*ending[:2], *best[:_BEST_PASSAGES], *said[: len(asked)], *ending, *said, *proposals]))
