"""Reads a file as the lines that may be indexed and shown. Line N of a text file is line N here.

PDF and Word files are parsed in a child process, where a hang or a crash does no harm.
"""

import csv
import hashlib
import html
import json
import os
import re
import stat
import subprocess
import sys
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from pathlib import Path

from icecli.base import limits
from icecli.base.encoding import decode, repair
from icecli.base.secrets import redact
from icecli.base.terms import index_terms
from icecli.vault.markdown import without_obsidian_comments
from icecli.workspace import roles

Caption = tuple[int, int]  # Lines from 0; the end is exclusive.

_SEPARATORS = "\t;|,"  # The first wins a tie: commas may be decimal ones.
_SAMPLE_ROWS = 50
_LONGEST_ROW = 200  # Lines. A longer one comes of a stray quote.
_EXCEL_HINT = re.compile(r"sep=(.)$")

_PARSER = "icecli.workspace.document_parser"

_LONGEST_CODE_LINE = 2_000
_LONGEST_PROSE_LINE = 20_000
_KEPT_UP_TO = 150_000  # Bytes of a file.
_GENERATED = re.compile(
    r"(?im)^[^\w\n]*(@generated\b|(code |this file (is|was|has been) )?"
    r"(auto-?|automatically )?generated\b.*do not edit)"
)
_HIDDEN_HTML = re.compile(r"(?is)<(script|style|svg)\b.*?(?:</\1\s*>|\Z)|<!--.*?(?:-->|\Z)")
_TAG = re.compile(r"<(?:[hH]([1-6])\b|/?[a-zA-Z!])[^<>]*>")
_CELL_SOURCE = re.compile(r'(?<!\\)"source"\s*:\s*')
_BETWEEN_STRINGS = re.compile(r"[\s,\[]*")


class Skipped(Exception):
    """The file is not indexed; the argument is the reason."""


@dataclass(frozen=True)
class Content:
    lines: list[str]
    checksum: str
    is_converted: bool = False  # Markup was taken out, so many lines are blank.
    # What the lines below cannot be read without: a table's header, a page's number, a Word file's heading.
    captions: list[Caption] = field(default_factory=list)

    def to_json(self) -> str:
        return json.dumps([self.lines, self.checksum, self.is_converted, self.captions], ensure_ascii=False)

    def text(self, start_line: int, end_line: int) -> str:
        """Return the lines, under their caption if they do not open with it."""
        text = "\n".join([*self.caption(start_line), *self.lines[start_line - 1 : end_line]])
        return re.sub(r"\n{3,}", "\n\n", text) if self.is_converted else text

    def caption(self, line: int) -> list[str]:
        above = bisect_left(self.captions, line, key=lambda caption: caption[0])
        if not above:
            return []
        start, end = self.captions[above - 1]
        return self.lines[start : min(end, line - 1)]

    def place(self, line: int) -> str:
        """Return the page of a PDF, or the heading of a Word file, that a line stands under."""
        return "".join(self.caption(line + 1)).strip("[]# ")[:100] if self.is_converted else ""

    def next_line(self, after: int) -> int:
        """Return the first line past `after` that is not blank.

        0 if there is none, or if it would come under a caption.
        """
        if self.captions:
            return 0
        return next((at + 1 for at in range(after, len(self.lines)) if self.lines[at].strip()), 0)


def header(lines: list[str]) -> list[Caption]:
    """Return the first row that fills most columns. A title, comments or empty rows may stand above it."""
    sample = _sample(lines, _separator(lines))
    counts = Counter(_filled(cells) for _, cells in sample)
    usual = max(counts, key=lambda count: (counts[count], count), default=0)
    # A title is in the first cell. A header may leave that one empty, as pandas does.
    return [span for span, cells in sample if 2 * (_filled(cells[1:]) + 1) > usual][:1]


def rows(lines: list[str]) -> list[tuple[int, int]]:
    """Return the lines of each row, from 0 and with the end exclusive. A quoted cell may have several."""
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
        """Narrow a range to its best row. Return None if rows already found hold all that these do, and more."""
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
    """Return the one that gives most rows the same number of cells.

    `csv.Sniffer` gives up on a title, and can be slow.
    """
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


def _convert_document(ending: str, data: bytes) -> tuple[str, list[Caption]]:
    env = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    command = [sys.executable, "-P", "-m", _PARSER, ending]
    try:
        done = subprocess.run(command, input=data, capture_output=True, env=env, timeout=limits.PARSER_SECONDS)
    except subprocess.TimeoutExpired as error:
        raise Skipped("too slow to read") from error
    answer = "broken document" if done.returncode else json.loads(done.stdout)
    if isinstance(answer, str):
        raise Skipped(answer)
    lines, captions = answer
    return repair("\n".join(lines)), [(at, at + 1) for at in captions]


def read_file(root: Path, path: str, known_checksum: str = "", *, keep: bool = False) -> Content:
    """Read a file as redacted lines. Bytes that match `known_checksum` are not searched for secrets again.

    `keep` caches the result, since the next search often reads the same files.
    """
    if reason := roles.reason_to_skip(path):
        raise Skipped(reason)
    ending = roles.extension(path)
    if ending in roles.CONVERTED:
        return _read_document(root, path)
    data = _read_bytes(root / path, limits.NOTEBOOK_BYTES if ending == "ipynb" else limits.FILE_BYTES)
    return (_kept_content if keep and len(data) <= _KEPT_UP_TO else _content)(path, data, known_checksum)


def _content(path: str, data: bytes, known_checksum: str) -> Content:
    ending, checksum = roles.extension(path), _checksum(data)
    text = decode(data)
    if text is None:
        raise Skipped("binary")
    if "generated" in text[:1000].lower() and _GENERATED.search(text[:1000]):
        raise Skipped("generated")
    is_page = ending in roles.MARKUP and _is_page(text)
    text = without_obsidian_comments(text) if ending in roles.MARKDOWN else text
    parts = _notebook_lines(text) if ending == "ipynb" else [_page_text(text) if is_page else text]
    safe = parts if checksum == known_checksum else list(map(redact, parts))
    lines = safe if ending == "ipynb" else safe[0].removesuffix("\n").split("\n")
    lines = _cut_long_lines(lines, prose=is_page or ending in ("ipynb", *roles.TABLES) or roles.is_prose(path))
    if not any(map(str.strip, lines)):
        raise Skipped("empty")
    captions = header(lines) if ending in roles.TABLES else []
    return Content(lines, checksum if safe == parts else f"{checksum}-redacted", is_page or ending == "ipynb", captions)


# Found by the bytes just read, so it cannot give what a file no longer says.
_kept_content = lru_cache(maxsize=200)(_content)


def document_checksum(root: Path, path: str) -> str:
    """Return a checksum that tells whether a PDF or Word file has changed, without parsing it."""
    return _checksum(_read_bytes(root / path, limits.DOCUMENT_BYTES))


def _read_document(root: Path, path: str) -> Content:

    data = _read_bytes(root / path, limits.DOCUMENT_BYTES)
    text, captions = _convert_document(roles.extension(path), data) if data else ("", [])
    if not text.strip():
        raise Skipped("empty")
    return Content(_cut_long_lines(redact(text).split("\n"), prose=True), _checksum(data), True, captions)


def _checksum(data: bytes) -> str:
    return hashlib.sha1(data, usedforsecurity=False).hexdigest()[:16]


def _read_bytes(path: Path, limit: int) -> bytes:
    # What was a plain file when it was listed may be a link or a FIFO by now.
    flags = os.O_RDONLY | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
    try:
        with open(os.open(path, flags), "rb") as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                raise Skipped("special file")
            if status.st_size > limit:
                raise Skipped("too large")
            return file.read()
    except OSError as error:
        raise Skipped("unreadable") from error


def _cut_long_lines(lines: list[str], prose: bool) -> list[str]:
    longest = _LONGEST_PROSE_LINE if prose else _LONGEST_CODE_LINE
    if max(map(len, lines)) <= longest:
        return lines
    kept = [line if len(line) <= longest else line[:longest] + "…" for line in lines]
    total = sum(map(len, lines))
    if total > 10_000 and sum(len(line) for line in lines if len(line) <= longest) < total // 50:
        raise Skipped("minified")
    return kept


def _is_page(text: str) -> bool:
    """Return whether HTML is a finished page, of which only the words matter.

    A template is code, and keeps its tags.
    """
    return bool(re.search(r"(?i)<(html|body)\b", text)) and not re.search(r"\{%|\{\{|<%|<\?php", text)


def _page_text(text: str) -> str:
    def blank(match: re.Match[str]) -> str:
        return "\n" * match[0].count("\n") or " "

    def tag(match: re.Match[str]) -> str:
        return blank(match) + ("#" * int(match[1]) + " " if match[1] else "")

    bare = _TAG.sub(tag, _HIDDEN_HTML.sub(blank, text))
    return "\n".join(" ".join(html.unescape(line).split()) for line in bare.split("\n"))


def _notebook_lines(text: str) -> list[str]:
    """Return the cells' sources, each on the line where the JSON has it. Outputs are left out."""
    lines = [""] * (text.count("\n") + 1)
    decoder, line, counted = json.JSONDecoder(strict=False), 0, 0
    try:
        for source in _CELL_SOURCE.finditer(text):
            at, is_list = source.end(), text.startswith("[", source.end())
            while (gap := _BETWEEN_STRINGS.match(text, at)) and text.startswith('"', gap.end()):
                piece, at = decoder.raw_decode(text, gap.end())
                line, counted = line + text.count("\n", counted, gap.end()), gap.end()
                lines[line] += ("\n" if lines[line] else "") + repair(piece).rstrip("\r\n")
                if not is_list:
                    break
    except ValueError as error:
        raise Skipped("broken notebook") from error
    return lines
