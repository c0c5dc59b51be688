"""What a context is made of."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from icecli.retrieval.hit import Hit
from icecli.vault.document import Memory

# Most stable first, so that a provider's prompt cache hits.
SECTIONS = (
    *("global rules", "rules", "tasks", "instructions", "digest", "recent", "results"),
    *("global scoped rules", "scoped rules", "scopes"),
    *("global notes", "notes", "unreviewed", "turns", "last", "commits", "code", "workspace", "keeping"),
)
TURN_SECTIONS = ("recent", "results", "turns")


@dataclass(frozen=True)
class Item:
    """One thing in a context, or one that was left out. `why` gives the reason either way."""

    section: str
    id: str
    kind: str
    text: str
    why: str
    path: str = ""
    start_line: int = 0
    end_line: int = 0
    label: str = ""
    time: str | None = None
    score: float = 0.0
    tokens: int = 0
    session: str | None = None
    flag: str = ""
    _next_line: int = field(default=0, repr=False)
    paths: str = ""  # A rule's scope.
    _source: str = field(default="", repr=False)  # The folder that `path` starts from.
    _rules: tuple["Item", ...] = field(default=(), repr=False)  # The scoped rules that a file may not appear without.
    _spans: tuple[tuple[int, int], ...] = field(default=(), repr=False)  # The parts of `_whole` that `text` shows.
    _whole: str = field(default="", repr=False)  # A long turn's text.
    _lines: Sequence[str] = field(default=(), repr=False, compare=False)  # The whole file, if it is plain code.
    _is_pointer: bool = field(default=False, repr=False)  # One line that stands for a definition or a call.


@dataclass(frozen=True)
class Context:
    """`text` is the whole output, and `tokens` its size by the token counter."""

    text: str
    tokens: int
    budget: int
    items: tuple[Item, ...]
    left_out: tuple[Item, ...]


def from_hit(hit: Hit, section: str) -> Item:
    place = hit.path, hit.start_line, hit.end_line, hit.label
    fields = section, hit.id, hit.kind, hit.text, hit.why, *place, hit.time, hit.score, 0, hit.session, hit.flag
    return Item(*fields, hit._next_line, _source=hit.source, _lines=hit._lines)


def from_memory(memory: Memory, section: str) -> Item:
    place = memory.path, memory.start_line, memory.end_line, memory.topic
    return Item(section, memory.id, memory.kind, memory.text, "pinned", *place, paths=memory.scope)
