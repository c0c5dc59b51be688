"""Where a conversation left off, in its own sentences."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from icecli.base.turn import USER, Turn


@dataclass(frozen=True)
class Line:
    text: str
    turn: Turn  # Where it comes from: forgetting that turn forgets the line.


@dataclass(frozen=True)
class Handoff:
    request: Line | None = None
    done: tuple[Line, ...] = ()
    open: tuple[Line, ...] = ()  # What is unfinished, or comes next.
    files: tuple[Line, ...] = ()


def make_handoff(turns: Sequence[Turn], project: Path) -> Handoff:
    return Handoff(next((Line(turn.text, turn) for turn in reversed(turns) if turn.role == USER), None))
