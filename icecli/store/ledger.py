"""The raw turns of every conversation. A later turn with an earlier one's id revises it; only forgetting rewrites."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any

from icecli.base.ids import make_id
from icecli.base.turn import Turn

_TURN_FIELDS = [field.name for field in fields(Turn)]


@dataclass(frozen=True)
class Header:
    id: str
    name: str = ""  # The id that its agent, or the user, gave it.
    title: str = ""
    agent: str = ""
    origin: str = ""  # The file that it was imported from.
    branch: str = ""  # The git branch of its latest live turn, or else the one that its transcript names.


def session_id(name: str) -> str:
    """A name is any text, so it never becomes a path."""
    return make_id("session", name)


class Ledger(ABC):
    """Writers of turns hold the vault's lock and a write transaction on the index."""

    @abstractmethod
    def version(self) -> int:
        """A number that changes with every write; 0 when it cannot be told."""

    @abstractmethod
    def extents(self) -> dict[str, tuple[int, int]]:
        """Each conversation's generation, which changes when it is rewritten, and the offset of its end."""

    @abstractmethod
    def extent(self, id_: str) -> tuple[int, int] | None: ...

    @abstractmethod
    def header(self, id_: str) -> Header | None: ...

    @abstractmethod
    def read(self, id_: str, offset: int = 0) -> Iterator[tuple[Turn | None, int]]:
        """Each whole record from `offset`, as its turn if it holds one, and the offset after it."""

    @abstractmethod
    def append(self, header: Header, turns: Sequence[Turn], *, durable: bool = True) -> None: ...

    @abstractmethod
    def rewrite(self, header: Header, turns: Sequence[Turn]) -> None:
        """With no turns, the conversation goes."""

    @abstractmethod
    def save_output(self, turn_id: str, data: bytes) -> None: ...

    @abstractmethod
    def output(self, turn_id: str) -> bytes | None: ...

    @abstractmethod
    def remove_outputs(self, turn_ids: Iterable[str]) -> None: ...

    @abstractmethod
    def state(self, id_: str, name: str) -> Any:
        """What some feature keeps for a conversation, as JSON; None if nothing."""

    @abstractmethod
    def set_state(self, id_: str, name: str, value: Any) -> None: ...

    @abstractmethod
    def having(self, name: str) -> list[str]:
        """The conversations that have a state of this name."""

    def turns(self, id_: str) -> list[Turn]:
        """A whole conversation, each turn in its latest revision."""
        return list({turn.id: turn for turn, _ in self.read(id_) if turn}.values()) if self.header(id_) else []

    def whole_text(self, turn: Turn) -> str:
        data = self.output(turn.id) if turn.size else None
        return turn.text if data is None else data.decode("utf-8", "replace")


def turn_line(turn: Turn) -> bytes:
    record = {name: value for name in _TURN_FIELDS if (value := getattr(turn, name)) or name == "text"}
    return json.dumps(record, ensure_ascii=False).encode() + b"\n"


def parse_turn(line: bytes) -> Turn | None:
    try:
        record = json.loads(line)
        return Turn(**{name: record[name] for name in _TURN_FIELDS if name in record})
    except (ValueError, TypeError):
        return None
