"""One result of a search."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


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
    """Each hit once, with its better score."""
    best: dict[tuple[str, str], Hit] = {}
    for hit in sorted([*first, *second], key=lambda hit: -hit.score):
        best.setdefault((hit.path, hit.id), hit)
    return list(best.values())
