"""Ranks the passages of long turns: the answer is often two lines of a page."""

from collections import Counter
from collections.abc import Collection
from functools import lru_cache

from icecli.base.passages import WHOLE_UP_TO, cut_passages
from icecli.base.terms import index_terms
from icecli.index.passages import Passages
from icecli.index.strength import strength
from icecli.index.turns import TurnRow
from icecli.retrieval.evidence import Evidence
from icecli.retrieval.hit import Passage
from icecli.retrieval.words import WordMatch

# A passage leaves unsaid what its turn is about, so the turn's match is part of its own.
_TURN_WORDS = 0.4
_TURN_MEANING = 0.3
_USUAL_TERMS = 55
_MOST_PER_TURN = 40


def rank_passages(
    index: Passages, rows: Collection[TurnRow], vector: bytes | None, evidence: Evidence, word_weight: float
) -> dict[int, list[Passage]]:
    """For each long turn, best first. From here on, `evidence` scores such a turn as its best passage."""
    texts = {row.id: row.turn.text for row in rows if row.spoken and len(row.turn.text) > WHOLE_UP_TO}
    cosines = index.similarities(vector, texts) if vector and texts else {}
    ranked = {}
    for id_, text in texts.items():
        spans = cut_passages(text)
        if not spans:
            continue
        own = _evidence(id_, {start: text[start:end] for start, end in spans}, cosines, evidence)
        scored = [Passage(start, end, own.score(start, word_weight, 1.0)) for start, end in spans]
        ranked[id_] = sorted(scored, key=lambda passage: -passage.score)[:_MOST_PER_TURN]
        best = ranked[id_][0].start
        evidence.words.scores[id_] = own.words.scores[best]
        if best in own.cosines:
            evidence.cosines[id_] = own.cosines[best]
    return ranked


def _evidence(turn: int, texts: dict[int, str], cosines: dict[tuple[int, int], float], whole: Evidence) -> Evidence:
    """For one turn's passages, by where each starts."""
    own = Evidence(WordMatch(full_score=whole.words.full_score), {}, set(texts))
    values = whole.words.values
    for start, text in texts.items():
        terms = _terms(text)
        length = terms.total()
        score = sum(value * strength(terms[t], length, _USUAL_TERMS) for t, value in values.items() if t in terms)
        own.words.scores[start] = (1 - _TURN_WORDS) * score + _TURN_WORDS * whole.words.scores.get(turn, 0.0)
        if turn in whole.cosines:
            cosine = cosines.get((turn, start), whole.cosines[turn])
            own.cosines[start] = (1 - _TURN_MEANING) * cosine + _TURN_MEANING * whole.cosines[turn]
    return own


@lru_cache(maxsize=1024)
def _terms(passage: str) -> Counter[str]:
    """The same long turns are read closely for one request after another."""
    return Counter(index_terms(passage).split())
