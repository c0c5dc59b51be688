"""Streams the JSON objects of a file: JSON Lines, an array, or an object that wraps an array."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, TextIO

from icecli.base.limits import RECORD_CHARS

Numbered = Iterator[tuple[int, Any]]
Complain = Callable[[int, str], None]

_WRAPPED = ("conversations", "messages")
_READ_CHARS = 2**20
_GAP = re.compile(r"[\s,:\ufeff]*")
_MOST_DIGITS = 4300  # Python refuses to read a longer integer, so it is kept as text.
_decoder = json.JSONDecoder(strict=False, parse_int=lambda text: int(text) if len(text) <= _MOST_DIGITS else text)


def read_records(text: TextIO, head: str, complain: Complain) -> Iterator[tuple[int, dict[str, Any]]]:
    """`head` is the start of `text`, which is still unread."""
    values = _lines(text, complain) if _is_json_lines(head) else _Document(text).values(complain)
    for line, value in values:
        if isinstance(value, dict):
            yield line, value
        else:
            complain(line, "not a JSON object")


def _is_json_lines(head: str) -> bool:
    start = head.lstrip()
    if start.startswith("["):
        return False
    lines = [line.rstrip() for line in start.split("\n")[:20]]
    if len([line for line in lines if line]) > 1:
        return any(line.startswith("{") and line.endswith("}") for line in lines)
    return not re.search(rf'(?<!\\)"(?:{"|".join(_WRAPPED)})"\s*:\s*\[', start)


def _lines(text: TextIO, complain: Complain) -> Numbered:
    number = 0
    while line := text.readline(RECORD_CHARS):
        number += 1
        if len(line) == RECORD_CHARS:
            complain(number, f"longer than {RECORD_CHARS:,} characters")
            while line and not line.endswith("\n"):
                line = text.readline(_READ_CHARS)
        elif body := line.strip().lstrip("\ufeff"):
            try:
                yield number, _decoder.decode(body.removesuffix(","))
            except (ValueError, RecursionError):
                if line.endswith("\n"):  # Else its agent is still writing it.
                    complain(number, "not valid JSON")


class _Document:
    """Holds one element at a time, so an export of any size fits in memory."""

    def __init__(self, text: TextIO) -> None:
        self._text = text
        self._buffer = ""
        self._at = 0
        self._line = 1

    def values(self, complain: Complain) -> Numbered:
        try:
            while opening := self._peek():
                yield from self._array() if opening == "[" else self._object()
        except json.JSONDecodeError as error:
            line = self._line + self._buffer.count("\n", self._at, error.pos)
            complain(line, "the JSON is cut off or broken here, so the rest of the file is not read")
        except RecursionError:
            complain(self._line, "nested too deeply, so the rest of the file is not read")

    def _array(self) -> Numbered:
        self._advance(self._at + 1)
        while self._peek() != "]":
            yield self._line, self._value()
        self._advance(self._at + 1)

    def _object(self) -> Numbered:
        """The elements of a wrapped array, then what else the object holds."""
        line, rest = self._line, {}
        if self._peek() != "{":
            raise json.JSONDecodeError("Expecting an object", self._buffer, self._at)
        self._advance(self._at + 1)
        while self._peek() != "}":
            key = str(self._value())
            if key in _WRAPPED and self._peek() == "[":
                yield from self._array()
            else:
                rest[key] = self._value()
        self._advance(self._at + 1)
        yield line, rest

    def _value(self) -> Any:
        self._peek()
        while True:
            try:
                value, end = _decoder.raw_decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                may_be_unread = error.msg.startswith("Unterminated") or error.pos > len(self._buffer) - 16
                if not (may_be_unread and self._read_more()):
                    raise
            else:
                if end < len(self._buffer) or not self._read_more():  # A number may go on.
                    self._advance(end)
                    return value

    def _peek(self) -> str:
        while True:
            gap = _GAP.match(self._buffer, self._at)
            self._advance(gap.end() if gap else self._at)
            if self._at < len(self._buffer) or not self._read_more():
                return self._buffer[self._at : self._at + 1]

    def _advance(self, to: int) -> None:
        self._line += self._buffer.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        held = len(self._buffer) - self._at
        more = self._text.read(max(_READ_CHARS, held)) if held < RECORD_CHARS else ""
        if more:
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)
