"""What a reader makes of a transcript, before the ledger gives it ids."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass(slots=True)
class ParsedMessage:
    role: str
    text: str
    time: object = None  # As the file has it.
    speaker: str = ""
    call_id: str = ""
    status: str = ""
    key: str = ""  # Names this turn wherever it is copied or revised. Without one, its content does.


@dataclass
class Transcript:
    """With no `name`, its opening turns identify it. A reader may fill in `name` as `parsed` is consumed."""

    parsed: Iterable[ParsedMessage]
    name: str = ""
    title: str = ""


@dataclass
class Records:
    """A file's JSON objects, each with its line."""

    numbered: Iterator[tuple[int, dict[str, Any]]]
    path: Path
    complain: Callable[[int, str], None]

    def map(self, read: Callable[[dict[str, Any]], Iterable[T]]) -> Iterator[T]:
        """A record of an unexpected shape is reported and skipped, and the rest are still read."""
        for line, record in self.numbered:
            try:
                found = list(read(record))
            except (AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
                self.complain(line, f"unexpected shape ({type(error).__name__}: {error})")
            else:
                yield from found


def text_of(content: Any) -> str:
    """The text in a string, a part, or a list of parts. Images and thinking have none."""
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list):
        return "\n".join(filter(None, map(text_of, content)))
    if isinstance(content, dict):
        return "" if content.get("thought") is True else text_of(content.get("text"))
    return str(content)


def data_text(value: Any) -> str:
    """A tool's arguments or output, which may be text or any JSON."""
    parts = value if isinstance(value, list) else [value]
    is_parts = all(isinstance(p, dict) and str(p.get("type")).endswith(("text", "image", "content")) for p in parts)
    return (
        text_of(value) if value is None or isinstance(value, str) or is_parts else json.dumps(value, ensure_ascii=False)
    )
