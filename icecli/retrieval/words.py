"""BM25 over one collection, planned by how common each term is."""

import heapq
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import TYPE_CHECKING

from icecli.index.database import Strengths, Words
from icecli.index.files import TieredWords

if TYPE_CHECKING:
    from icecli.index.packed import Lookup

_POSTINGS = 6_000  # Rows to score for a short query; each further term adds some.
_POSTINGS_PER_TERM = 1_000
_HUGE = 60_000  # Rows. In a larger collection fewer are scored, and common words must stand together.
_POSTINGS_IF_HUGE = 4_000
_SCANNED_IF_HUGE = 90_000
_COUNT_UP_TO = 2_000
_TELLING_TERMS = 8
_FINALISTS = 400
_MOST_ASKED = 120  # Packed rows. The best files of a huge tree can have thousands of chunks.
_UNSEEN_ROWS = 20  # So that a word is still rare in a collection of three notes.


@dataclass
class WordMatch:
    scores: dict[int, float] = field(default_factory=dict)
    full_score: float = 1.0  # What a row would get for one mention of each telling term.
    present: dict[int, float] = field(default_factory=dict)
    values: dict[str, float] = field(default_factory=dict)  # What one mention of each term is worth.
    packed: "Lookup | None" = None

    def include(self, ids: Collection[int]) -> None:
        """Score these rows too, if they are packed: only the best of those are scored unasked."""
        if self.packed:
            scores, present = self.packed.scores(self.values, ids)
            self.scores |= scores
            self.present |= present

    def extend(self, limit: int, within: Collection[int] | None) -> list[int]:
        """Return the best rows, even if they are more than were asked for at first."""
        if self.packed and limit > len(self.scores):
            self.include(self.packed.best(self.values, limit, within))
        return self.best(limit)

    def coverage(self, id_: int) -> float:
        """Return how much of the query a row holds, rare words counting most. Comparable between collections."""
        return self.scores.get(id_, 0.0) / self.full_score

    def held(self, id_: int) -> float:
        """Return the coverage with each word counted once, so that repeating one cannot stand in for the others."""
        return self.present.get(id_, 0.0) / self.full_score

    def best(self, limit: int) -> list[int]:
        return sorted(self.scores, key=self.scores.__getitem__, reverse=True)[:limit]


def match_words(
    words: Words,
    weights: Mapping[str, float],
    within: Collection[int] | None = None,
    also: Sequence[int] = (),
    limit: int = 300,
) -> WordMatch:
    """Return the rows that match best, and `also` these. Of packed rows, no more than the best `limit`."""
    size = len(words)
    if not size or not weights or (within is not None and not within):
        return WordMatch()
    loose, packed = (words.loose, words.look_up_packed(weights)) if isinstance(words, TieredWords) else (words, None)
    frequency = loose.frequencies(weights, _COUNT_UP_TO)
    value = {
        term: weight * _idf(frequency[term] + (packed.frequency(term) if packed else 0), size)
        for term, weight in weights.items()
    }
    match = WordMatch({}, sum(heapq.nlargest(_TELLING_TERMS, value.values())), values=value, packed=packed)
    if any(frequency.values()):
        _match_loose(match, loose, frequency, within, also)
    if packed:
        asked = [id_ for id_ in also if within is None or id_ in within]
        match.include({*packed.best(value, limit, within), *packed.best_of(value, max(limit, _MOST_ASKED), asked)})
    return match


def _match_loose(
    match: WordMatch, words: Words, frequency: Mapping[str, int], within: Collection[int] | None, also: Sequence[int]
) -> None:
    """Score the rows in FTS5.

    Rare terms choose them; common ones, which are slow, only score the best and those in `also`.
    """
    size, value = len(words), match.values
    share = 1.0 if within is None else max(len(within) / size, 0.05)
    is_huge = size > _HUGE
    allowance = _POSTINGS_IF_HUGE if is_huge else _POSTINGS + _POSTINGS_PER_TERM * len(value)
    rare, common = [], []
    for term in sorted(filter(frequency.get, value), key=lambda term: -value[term]):
        if frequency[term] * share > allowance:
            common.append(term)
        else:
            allowance -= int(frequency[term] * share)
            rare.append(term)
    _add(match, words.strengths(rare, within), value)
    if common:
        wants_more = len(match.scores) < _FINALISTS // 4 or (is_huge and len(value) <= _TELLING_TERMS)
        together, held = _holding_most(words, common, within) if wants_more else (set(), [])
        asked = [id_ for id_ in also[: 2 * _FINALISTS] if within is None or id_ in within]
        finalists = {*match.best(_FINALISTS), *together, *asked}
        allowance = _SCANNED_IF_HUGE if is_huge else 20 * _POSTINGS
        affordable = sum(spent < allowance for spent in accumulate(frequency[term] for term in common))
        scanned = common[: max(affordable, not is_huge)]
        # The others are too common to look up, but some rows are known to have them.
        known = {term: [(id_, 1.0) for id_ in together] for term in held}
        _add(match, known | words.strengths(scanned, finalists), value)


def _idf(frequency: int, size: int) -> float:
    return math.log(1 + (size + _UNSEEN_ROWS - frequency + 0.5) / (frequency + 0.5))


def _add(match: WordMatch, found: Mapping[str, Strengths], values: Mapping[str, float]) -> None:
    scores, present = match.scores, match.present
    for term, strengths in found.items():
        value = values[term]
        for id_, strength in strengths:
            scores[id_] = scores.get(id_, 0.0) + value * strength
            present[id_] = present.get(id_, 0.0) + value


def _holding_most(words: Words, terms: list[str], within: Collection[int] | None) -> tuple[set[int], list[str]]:
    """Common words are rare together: rows that have them all, or else as many as can be had; and which."""
    for held in (terms[:used] for used in range(min(len(terms), 5), 0, -1)):
        found = words.holding(held, _FINALISTS, within)
        if len(found) == _FINALISTS:  # Too many to take them all.
            return {*found[: _FINALISTS // 2], *words.holding(held, _FINALISTS // 2, within, titled=True)}, held
        if len(found) > 10 or len(held) == 1:
            return set(found), held
    return set(), []
