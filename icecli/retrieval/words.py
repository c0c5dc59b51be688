"""BM25 over one collection, planned by how common each term is."""

import heapq
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from icecli.index.words import Words

_POSTINGS = 6_000  # Rows to score for a short query; each further term adds some.
_POSTINGS_PER_TERM = 1_000
_COUNT_UP_TO = 2_000
_TELLING_TERMS = 8
_FINALISTS = 400
_UNSEEN_ROWS = 20  # So that a word is still rare in a collection of three notes.


@dataclass
class WordMatch:
    scores: dict[int, float] = field(default_factory=dict)
    full_score: float = 1.0  # What a row would get for one mention of each telling term.
    present: dict[int, float] = field(default_factory=dict)

    def coverage(self, id_: int) -> float:
        """How much of the query a row holds, rare words counting most. Comparable between collections."""
        return self.scores.get(id_, 0.0) / self.full_score

    def held(self, id_: int) -> float:
        """Like `coverage`, but repeating one word cannot stand in for the others."""
        return self.present.get(id_, 0.0) / self.full_score

    def best(self, limit: int) -> list[int]:
        return heapq.nlargest(limit, self.scores, key=self.scores.__getitem__)


def match_words(words: Words, weights: Mapping[str, float], within: Collection[int] | None = None) -> WordMatch:
    """Rare terms choose the rows. Common ones, which would be slow, only reorder the best of those."""
    size = len(words)
    if not size or not weights or (within is not None and not within):
        return WordMatch()
    frequency = {term: words.frequency(term, _COUNT_UP_TO) for term in weights}
    value = {term: weight * _idf(frequency[term], size) for term, weight in weights.items()}
    match = WordMatch({}, sum(heapq.nlargest(_TELLING_TERMS, value.values())))
    share = 1.0 if within is None else max(len(within) / size, 0.05)
    allowance = _POSTINGS + _POSTINGS_PER_TERM * len(weights)
    common = []
    for term in sorted(filter(frequency.get, weights), key=lambda term: -value[term]):
        if frequency[term] * share > allowance:
            common.append(term)
        else:
            allowance -= int(frequency[term] * share)
            _add(match, words, term, value[term], within)
    if common:
        finalists = match.best(_FINALISTS)
        if len(finalists) < _FINALISTS // 4:
            finalists += _holding_most(words, common, within)
        allowance = 20 * _POSTINGS
        for term in common:
            allowance -= frequency[term]
            if allowance > 0 or term == common[0]:
                _add(match, words, term, value[term], finalists)
    return match


def _idf(frequency: int, size: int) -> float:
    return math.log(1 + (size + _UNSEEN_ROWS - frequency + 0.5) / (frequency + 0.5))


def _add(match: WordMatch, words: Words, term: str, value: float, within: Collection[int] | None) -> None:
    scores, present = match.scores, match.present
    for id_, strength in words.strengths(term, within):
        scores[id_] = scores.get(id_, 0.0) + value * strength
        present[id_] = present.get(id_, 0.0) + value


def _holding_most(words: Words, terms: list[str], within: Collection[int] | None) -> list[int]:
    """For a query of common words alone: rows that have them all, or else as many as can be had."""
    for used in range(min(len(terms), 5), 0, -1):
        if found := words.holding(terms[:used], 5 * _FINALISTS, within):
            return found
    return []
