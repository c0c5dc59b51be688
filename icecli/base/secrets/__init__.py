"""Finds credentials in text, and blanks them without moving any line.

The index notes which files have none, so a new pattern needs a new index version.
"""

from collections.abc import Iterable, Iterator
from itertools import chain

from icecli.base.secrets import format_1, passwords, rule_set

REDACTED = "[redacted]"


def has_secret(text: str) -> bool:
    return next(secret_spans(text), None) is not None


def redact(text: str) -> str:
    # Blanking one value can bring another within reach of its command, and the result must hold none.
    while (blanked := _blank(text, secret_spans(text))) != text:
        text = blanked
    return text


def redact_for_id(text: str) -> str:
    """The same in every version, so that what is named by its text keeps its id. Not safe to store or show."""
    return _blank(text, format_1.spans(text))


def secret_spans(text: str) -> Iterator[tuple[int, int]]:
    """In no order, and they may overlap."""
    plain = text.encode("ascii", "replace")  # A byte for each character, so offsets carry over.
    yield from passwords.spans(text, plain.lower().decode())
    words = rule_set.long_words(plain)
    # The rule set passes over a token or a private key that was cut short, and an AWS key without its other half.
    hinting = text if "PRIVATE KEY" in text else " ".join(text[max(0, start - 12) : end] for start, end in words)
    for start, end in chain(format_1.token_spans(text, hinting), rule_set.spans(plain, words)):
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
