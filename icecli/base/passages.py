"""Cuts a long turn into passages that can be ranked and read alone."""

import re
from collections.abc import Iterator

Span = tuple[int, int]  # Where it starts and ends in the text.

WHOLE_UP_TO = 500  # Characters.
_MOST = 400
_LEAST = 150
_LINE = re.compile(r"[^\n]+")
_SENTENCE = re.compile(rf".{{1,{_MOST}}}?(?:(?<!\d)[.!?](?=\s)|[。！？]|$)|.{{1,{_MOST}}}(?=\s)|.{{1,{_MOST}}}")
_HEADING = re.compile(r"#{1,6} |\*\*[^*]+\*\*:?$")


def cut_passages(text: str) -> list[Span]:
    """A short text is one passage. Only white space lies between passages."""
    if len(text) <= WHOLE_UP_TO:
        return [(0, len(text))]
    spans: list[Span] = []
    leads_in = False
    for start, end in _pieces(text):
        piece = text[start:end].strip()
        is_heading = bool(_HEADING.match(piece))
        if spans and _continues(spans[-1], end, is_heading, leads_in):
            spans[-1] = spans[-1][0], end
        else:
            spans.append((start, end))
        leads_in = is_heading or piece.endswith(":")
    return spans


def _continues(passage: Span, end: int, is_heading: bool, leads_in: bool) -> bool:
    """A heading, or a line that ends in a colon, stays with what it introduces."""
    size, grown = passage[1] - passage[0], end - passage[0]
    if size < _LEAST or leads_in:
        return grown <= _MOST + _LEAST
    return grown <= _MOST and not is_heading


def _pieces(text: str) -> Iterator[Span]:
    """Lines, and the sentences of long lines."""
    for line in _LINE.finditer(text):
        found = [line] if len(line[0]) <= _MOST else _SENTENCE.finditer(text, *line.span())
        yield from (piece.span() for piece in found if piece[0].strip())
