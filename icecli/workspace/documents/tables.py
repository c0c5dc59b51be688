"""Finds the header and the rows of a CSV or TSV file."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice

from icecli.base.terms import index_terms
from icecli.workspace.content import Caption, Content

_SEPARATORS = "\t;|,"  # The first wins a tie: commas may be decimal ones.
_SAMPLE_ROWS = 50
_LONGEST_ROW = 200  # Lines. A longer one comes of a stray quote.
_EXCEL_HINT = re.compile(r"sep=(.)$")


def header(lines: list[str]) -> list[Caption]:
    """The first row that fills most columns. A title, comments or empty rows may stand above it."""
    sample = _sample(lines, _separator(lines))
    counts = Counter(_filled(cells) for _, cells in sample)
    usual = max(counts, key=lambda count: (counts[count], count), default=0)
    # A title is in the first cell. A header may leave that one empty, as pandas does.
    return [span for span, cells in sample if 2 * (_filled(cells[1:]) + 1) > usual][:1]


def rows(lines: list[str]) -> list[tuple[int, int]]:
    """The lines of each row, from 0 and with the end exclusive. A quoted cell may have several."""
    return [span for span, _ in _read(lines, _separator(lines))]


class RowFinder:
    """Narrows the chunks of one table, best first, to the rows that a query asks for."""

    def __init__(self, content: Content, terms: Collection[str]) -> None:
        self._lines = content.lines
        self._separator = _separator(content.lines)
        self._header_end = content.captions[0][1] if content.captions else 0
        self._terms = set(terms) - self._terms_in(0, self._header_end)  # A column's name picks no row.
        self._found: list[set[str]] = []

    def narrow(self, start_line: int, end_line: int) -> tuple[int, int] | None:
        """None if rows already found hold all that these do, and more."""
        first = max(start_line - 1, self._header_end)
        spans = [(first + a, first + b) for (a, b), _ in _read(self._lines[first:end_line], self._separator)]
        held = {span: self._terms & self._terms_in(*span) for span in spans}
        self._found += [terms for terms in held.values() if terms and terms not in self._found]
        best = [span for span, terms in held.items() if not any(terms < other for other in self._found)]
        if not self._found:  # Nothing tells the rows apart, so the chunk stays as it is.
            return start_line, end_line
        return (best[0][0] + 1, best[-1][1]) if best else None

    def _terms_in(self, start: int, end: int) -> set[str]:
        return set(index_terms("\n".join(self._lines[start:end])).split())


def _filled(cells: list[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def _separator(lines: list[str]) -> str:
    """The one that gives most rows the same number of cells. `csv.Sniffer` gives up on a title, and can be slow."""
    if hint := _EXCEL_HINT.match(lines[0]):
        return hint[1] if hint[1] != '"' else ","

    def agreement(separator: str) -> int:
        widths = Counter(len(cells) for _, cells in _sample(lines, separator) if len(cells) > 1)
        return max(widths.values(), default=0)

    return max(_SEPARATORS, key=agreement)


def _sample(lines: list[str], separator: str) -> list[tuple[Caption, list[str]]]:
    found = (
        (span, cells)
        for span, cells in _read(lines, separator)
        if "".join(cells).strip() and not (_EXCEL_HINT.match(lines[span[0]]) or lines[span[0]].startswith("# "))
    )
    return list(islice(found, _SAMPLE_ROWS))


def _read(lines: list[str], separator: str) -> Iterator[tuple[tuple[int, int], list[str]]]:
    at = 0
    while at < len(lines):
        cells, length = lines[at].split(separator), 1
        if '"' in lines[at]:
            reader = csv.reader(lines[at : at + _LONGEST_ROW], delimiter=separator, skipinitialspace=True, strict=True)
            try:
                cells, length = next(reader), reader.line_num
            except csv.Error:
                length = 1  # The quote is only text, as in `"3 disk`.
        yield (at, at + length), cells
        at += length
