"""What a context is made of."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

from icecli.retrieval.hit import Hit
from icecli.vault.document import Memory

# The most stable sections come first, so that a provider's prompt cache hits.
SECTIONS = (
    *("global rules", "rules", "tasks", "instructions", "digest", "recent", "results"),
    *("global scoped rules", "scoped rules", "scopes"),
    *("global notes", "notes", "unreviewed", "turns", "episodes", "pointers"),
    *("last", "commits", "code", "workspace", "keeping"),
)
TURN_SECTIONS = ("recent", "results", "turns")


@dataclass(frozen=True)
class Source:
    """The file, the long turn or the conversation that an item shows a part of."""

    root: str = ""  # The folder that the item's path starts from.
    lines: Sequence[str] = field(default=(), compare=False)  # The whole file, if it is plain code.
    next_line: int = 0  # The first line after the item that is not blank.
    is_pointer: bool = False  # The item is one line that stands for a definition, a call or an episode.
    rules: tuple["Item", ...] = ()  # The scoped rules that the file may not appear without.
    turn: str = ""  # The turn's whole text.
    spans: tuple[tuple[int, int], ...] = ()  # The parts of `turn` that the item shows.
    parts: tuple["Item", ...] = ()  # The turns of an episode.


@dataclass(frozen=True)
class Item:
    """One thing in a context, or one that was left out. `why` gives the reason either way."""

    section: str
    id: str
    kind: str
    text: str
    why: str
    _: KW_ONLY
    path: str = ""
    start_line: int = 0
    end_line: int = 0
    label: str = ""
    time: str | None = None
    score: float = 0.0
    tokens: int = 0
    session: str | None = None
    flag: str = ""
    paths: str = ""  # A rule's scope.
    source: Source = field(default=Source(), repr=False)

    def with_source(self, **changes: Any) -> "Item":
        return replace(self, source=replace(self.source, **changes))


@dataclass(frozen=True)
class Context:
    """`text` is the whole output, and `tokens` its size by the token counter."""

    text: str
    tokens: int
    budget: int
    items: tuple[Item, ...]
    left_out: tuple[Item, ...]


def from_hit(hit: Hit, section: str) -> Item:
    return Item(
        section,
        hit.id,
        hit.kind,
        hit.text,
        hit.why,
        path=hit.path,
        start_line=hit.start_line,
        end_line=hit.end_line,
        label=hit.label,
        time=hit.time,
        score=hit.score,
        session=hit.session,
        flag=hit.flag,
        source=Source(hit.source, hit._lines, hit._next_line),
    )


def from_memory(memory: Memory, section: str) -> Item:
    item = Item(section, memory.id, memory.kind, memory.text, "pinned", label=memory.topic, paths=memory.scope)
    return replace(item, path=memory.path, start_line=memory.start_line, end_line=memory.end_line)
