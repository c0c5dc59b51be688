"""Counts the tokens of ordinary text from the vocabulary alone, with next to nothing to load.

It gives the library's count or none. What it assumes is true of one tokenizer file, which it knows by its checksum.
"""

import json
import re
import unicodedata
import zlib
from bisect import bisect_left
from contextlib import suppress
from pathlib import Path

from icecli.base.files import write_atomically
from icecli.models import hub

_CHECKSUM = 0xE13EA542  # Of that file and the table of its ranks.
_LONGEST_PIECE = 200  # Merging takes the square of a piece's length.
_NO_TOKEN = 10**9
# GPT-2's split, with each digit apart. No token reaches across two pieces.
_PIECE = re.compile(r"'(?:[stmd]|re|ve|ll)| ?[^\W\d_]+|\d| ?(?:[^\s\w]|_)+|\s+(?![^\s\d])|\s+")
# Packing counts the same lines many times. Each takes the white space before it, so it ends where a piece does.
_LINE = re.compile(r"\s*+[^\n]*\S|\s+")
_SPECIAL_TOKEN = re.compile(r"<(?:\|\w+\||repo_?name|filename|(?:file|gh|issue|jupyter|empty)_\w+)>")
# The vocabulary spells the bytes that do not print with the characters from U+0100 on.
_SPELLING = {byte: 256 + n for n, byte in enumerate([*range(33), *range(127, 161), 173])}


class _Ranks(dict[str, int]):
    """Looks tokens up in sorted lines of `token rank`. Making a dictionary of them all would take longer."""

    def __init__(self, table: bytes) -> None:
        self._lines = table.decode().split("\n")

    def __missing__(self, token: str) -> int:
        found, _, rank = self._lines[bisect_left(self._lines, token, hi=len(self._lines) - 1)].partition(" ")
        self[token] = int(rank) if found == token else _NO_TOKEN
        return self[token]


def load_piece_counter(tokenizer: Path) -> "PieceCounter | None":
    """None if it is not the tokenizer that this was written for."""
    source, folder = tokenizer.read_bytes(), hub.derived_folder(tokenizer)
    start, kept = zlib.crc32(source), folder / "ranks" if folder else None
    with suppress(OSError):
        if kept and zlib.crc32(table := kept.read_bytes(), start) == _CHECKSUM:
            return PieceCounter(table)
    try:
        vocabulary = json.loads(source)["model"]["vocab"]
        table = "\n".join(sorted(f"{token} {rank}" for token, rank in vocabulary.items())).encode()
    except (ValueError, LookupError, TypeError, AttributeError):
        return None  # The library says what is wrong with it.
    if zlib.crc32(table, start) != _CHECKSUM:
        return None
    if kept:
        with suppress(OSError):  # In a read-only cache, each process makes its own.
            write_atomically(kept, table)
    return PieceCounter(table)


class PieceCounter:
    def __init__(self, table: bytes) -> None:
        self._ranks = _Ranks(table)
        self._counts: dict[str, int] = {}  # Of lines and of pieces.

    def count(self, text: str) -> int | None:
        """None for a text that only the library can be trusted with."""
        if _SPECIAL_TOKEN.search(text):
            return None
        lines = _LINE.findall(text)
        for line in set(lines).difference(self._counts):
            pieces = _PIECE.findall(line)
            for piece in pieces:
                if piece not in self._counts:
                    if len(piece) > _LONGEST_PIECE or not _is_ordinary(piece):
                        return None
                    self._counts[piece] = self._merged(piece.encode().decode("latin-1").translate(_SPELLING))
            self._counts[line] = sum(map(self._counts.__getitem__, pieces))
        return sum(map(self._counts.__getitem__, lines))

    def _merged(self, piece: str) -> int:
        """Joins the neighbours that make the earliest token, for as long as any make one."""
        rank, parts = self._ranks.__getitem__, list(piece)
        if rank(piece) != _NO_TOKEN:
            return 1
        ranks = [rank(piece[at : at + 2]) for at in range(len(piece) - 1)]
        while ranks and (best := min(ranks)) != _NO_TOKEN:
            at = ranks.index(best)
            parts[at] += parts.pop(at + 1)
            del ranks[at]
            if at:
                ranks[at - 1] = rank(parts[at - 1] + parts[at])
            if at < len(ranks):
                ranks[at] = rank(parts[at] + parts[at + 1])
        return len(parts)


def _is_ordinary(piece: str) -> bool:
    """Python and the library differ on what is a space or a digit, and may know different versions of Unicode."""
    if piece.isascii():
        return piece.strip("\t\n\r ").isprintable()
    old_category = unicodedata.ucd_3_2_0.category
    return piece.isprintable() and all(old_category(each)[0] == "L" for each in piece if each.isalnum())
