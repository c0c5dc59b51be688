"""One result of a search, and the score of remembered text by its meaning and its words."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import lru_cache
from typing import NamedTuple

from icecli.base.clock import from_iso, now
from icecli.index.database import Vectors, Words
from icecli.retrieval.query import Query
from icecli.retrieval.words import WordMatch, match_words

_CANDIDATES = 200
_FADES_BY = 0.12
_HALF_LIFE_DAYS = 60
_WORD_WEIGHT = 0.6
_WORD_POWER = 1.5  # One shared word in seven is chance; four in five is the answer.
_MEANING_ALONE = 0.15  # Below this cosine, a row with no word in common is no hit.


class Passage(NamedTuple):
    """A part of a long turn's text. In a hit, `score` is its share of the hit's score."""

    start: int
    end: int
    score: float


@dataclass(frozen=True)
class Hit:
    """`path` is relative to the `source` folder. `label` is what a context cites: a path, a topic or a speaker.

    A turn's `start_line` is its position in its `session`.
    """

    id: str
    kind: str
    source: str
    path: str
    start_line: int
    end_line: int
    text: str
    score: float
    why: str = ""
    label: str = ""
    time: str | None = None
    session: str | None = None
    flag: str = ""  # Why it may no longer be true.
    _defines: str = field(default="", repr=False)  # The name in the query that this chunk defines.
    _next_line: int = field(default=0, repr=False)  # The file's next line that is not blank.
    _passages: tuple[Passage, ...] = field(default=(), repr=False)  # Of a long turn, best first.
    _lines: Sequence[str] = field(default=(), repr=False, compare=False)  # The whole file, if it is plain code.


def describe_match(coverage: float, cosine: float | None) -> str:
    words = f"words {min(coverage, 1):.0%}" if coverage else ""
    return ", ".join(filter(None, (words, "" if cosine is None else f"meaning {cosine:.2f}")))


def merged(first: Sequence[Hit], second: Sequence[Hit]) -> list[Hit]:
    """Return each hit once, with its better score."""
    best: dict[tuple[str, str], Hit] = {}
    for hit in sorted([*first, *second], key=lambda hit: -hit.score):
        best.setdefault((hit.path, hit.id), hit)
    return list(best.values())


@dataclass
class Evidence:
    words: WordMatch
    cosines: dict[int, float]
    candidates: set[int]

    def score(self, id_: int, word_weight: float = _WORD_WEIGHT, word_power: float = _WORD_POWER) -> float:
        coverage = min(self.words.coverage(id_), 1.3)
        # A row that has no vector yet is taken to be as near as its words say.
        cosine = self.cosines.get(id_, 0.2 + 0.45 * coverage if coverage else 0.0)
        return float(max(cosine, 0.0) + word_weight * coverage**word_power)

    def why(self, id_: int) -> str:
        return describe_match(self.words.coverage(id_), self.cosines.get(id_))


def freshness(time: str) -> float:
    """Return a weight that falls with a turn's age in whole days, down to a floor. Facts and rules never fade."""
    return _freshness_on(now().date(), time)


@lru_cache(maxsize=4096)
def _freshness_on(today: date, time: str) -> float:
    said = from_iso(time)
    days = max(0, (today - said.date()).days) if said else 0
    return float(1 - _FADES_BY * (1 - 0.5 ** (days / _HALF_LIFE_DAYS)))


def gather(words: Words, vectors: Vectors, query: Query, limit: int, within: Collection[int] | None) -> Evidence:
    wanted = max(limit, _CANDIDATES)
    match = match_words(words, query.weights, within)
    candidates = set(match.best(wanted))
    cosines: dict[int, float] = {}
    if query.vector and len(vectors):
        cosines = vectors.nearest(query.vector, wanted, within)
        cosines |= vectors.similarities(query.vector, candidates - cosines.keys())
        candidates |= {id_ for id_, cosine in cosines.items() if cosine >= _MEANING_ALONE}
    return Evidence(match, cosines, candidates)
