"""The definitions in a file, each from its first line to its last."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from icecli.workspace.outline import OutlineEntry, quick_outline

_PARSE_UP_TO_LINES = 20_000
_SIGNATURE_LINES = 8
_CLOSER = re.compile(r"(end|\})[\s;,)]*$")


class Definition(NamedTuple):
    """Lines count from 1. Comments and decorators run from `start` up to `head`, which has the name."""

    name: str
    start: int
    head: int
    end: int

    def is_called(self, name: str) -> bool:
        return f".{self.name}".rstrip("?!").endswith(f".{name.rstrip('?!')}")


def outline(path: str, lines: list[str], parse: bool = True) -> list[OutlineEntry]:
    if parse and len(lines) <= _PARSE_UP_TO_LINES:
        from icecli.workspace.syntax import parsed_outline

        if entries := parsed_outline(path, lines):
            return entries
    return quick_outline(path, lines)


def definitions(path: str, lines: Sequence[str]) -> list[Definition]:
    """In the file's order, so a class comes before its methods."""
    return _definitions(path, tuple(lines))


@lru_cache(maxsize=64)
def _definitions(path: str, lines: tuple[str, ...]) -> list[Definition]:
    entries = outline(path, list(lines))
    return [
        Definition(entry.name, entry.line + 1, entry.head + 1, min(entry.end, len(lines)) or _end(entries, at, lines))
        for at, entry in enumerate(entries)
        if entry.is_symbol
    ]


def innermost(found: Sequence[Definition], line: int) -> Definition | None:
    return next((each for each in reversed(found) if each.start <= line <= each.end), None)


def signature_end(definition: Definition, lines: Sequence[str]) -> int:
    """The line on which the parameters close."""
    still_open = 0
    for line in range(definition.head, min(definition.head + _SIGNATURE_LINES, definition.end + 1)):
        still_open += lines[line - 1].count("(") - lines[line - 1].count(")")
        if still_open <= 0:
            return line
    return definition.head


def _end(entries: list[OutlineEntry], at: int, lines: Sequence[str]) -> int:
    """With no grammar, a definition lasts until a line closes it, or the next one that is indented no deeper."""
    head = entries[at].head
    later = (entries[n] for n in range(at + 1, len(entries)))
    end = next((each.line for each in later if _indent(lines[each.head]) <= _indent(lines[head])), len(lines))
    closers = (n + 1 for n in range(head + 1, end) if _CLOSER.match(lines[n], _indent(lines[head])))
    end = next((line for line in closers if _indent(lines[line - 1]) == _indent(lines[head])), end)
    while end > head + 1 and not lines[end - 1].strip():
        end -= 1
    return max(end, head + 1)


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
