"""Finds credentials in text, and blanks them without moving any line.

The index notes which files have none, so a new pattern needs a new index version.
"""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate

from icecli.base import stored_hashes
from icecli.base.encoding import ESCAPE_CODE
from icecli.base.secrets import nearby, passwords, shapes

REDACTED = "[redacted]"


def has_secret(text: str) -> bool:
    return next(secret_spans(text), None) is not None


def redact(text: str) -> str:
    # Blanking one value can bring another within reach of its command, and the result must hold none.
    while (blanked := _blank(text, secret_spans(text))) != text:
        text = blanked
    return text


def redact_for_id(text: str) -> str:
    """Redact by the frozen rules that ids are computed with. The result is not safe to store or show."""
    return _blank(text, stored_hashes.spans(text))


def secret_spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield the spans of secrets, in no order. They may overlap."""
    return _spans_among_escapes(text) if "\x1b" in text else _spans(text)


def _spans_among_escapes(text: str) -> Iterator[tuple[int, int]]:
    """Find secrets in coloured output, where a code may split one or separate it from its name."""
    pieces = re.split(f"({ESCAPE_CODE})", text)
    shown, codes = pieces[::2], pieces[1::2]
    code_positions = list(accumulate(map(len, shown[:-1])))
    hidden = list(accumulate(map(len, codes), initial=0))

    def in_text(position: int) -> int:
        return position + hidden[bisect_right(code_positions, position)]

    for start, end in _spans("".join(shown)):
        yield in_text(start), in_text(end - 1) + 1
    # A code may also be all that parts a secret from the word before it, and a link's own address may hold one.
    yield from _spans(re.sub(ESCAPE_CODE, lambda code: code[0] if code[0][1] == "]" else " " * len(code[0]), text))


def _spans(text: str) -> Iterator[tuple[int, int]]:
    plain = text.encode("ascii", "replace")  # A byte for each character, so offsets carry over.
    lowered = plain.lower().decode()
    for finder in (passwords, nearby, shapes):
        yield from finder.spans(text, lowered)
    for start, end in shapes.vendor_tokens(text, plain):
        if not text.startswith(REDACTED, start) and not text.endswith(("x" * 8, "X" * 8), start, end):
            yield start, end


def _blank(text: str, spans: Iterable[tuple[int, int]]) -> str:
    kept, position = [], 0
    for start, end in sorted(spans):
        if start >= position:
            kept += [text[position:start], REDACTED]
        kept.append("\n" * text.count("\n", max(start, position), end))
        position = max(position, end)
    return "".join(kept) + text[position:] if kept else text
