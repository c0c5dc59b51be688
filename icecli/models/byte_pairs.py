"""Counts the tokens of ordinary text from the vocabulary alone, which loads in a tenth of the library's time.

It gives the library's count or none. What it assumes is true of one tokenizer file, which it knows by its checksum.
"""

import json
import re
import unicodedata
import zlib

_CHECKSUM = 0xB52EA045
_LONGEST_PIECE = 200  # Merging takes the square of a piece's length.
_NO_MERGE = 10**9
# GPT-2's split, with each digit apart. No token reaches across two pieces.
_PIECE = re.compile(r"'(?:[stmd]|re|ve|ll)| ?[^\W\d_]+|\d| ?(?:[^\s\w]|_)+|\s+(?![^\s\d])|\s+")
_SPECIAL_TOKEN = re.compile(r"<(?:\|\w+\||repo_?name|filename|(?:file|gh|issue|jupyter|empty)_\w+)>")
# The vocabulary spells the bytes that do not print with the characters from U+0100 on.
_SPELLING = {byte: 256 + n for n, byte in enumerate([*range(33), *range(127, 161), 173])}


class PieceCounter:
    def __init__(self, tokenizer_file: bytes) -> None:
        self._ranks: dict[str, int] = {}
        self._counts: dict[str, int] = {}
        if zlib.crc32(tokenizer_file) == _CHECKSUM:
            start, end = tokenizer_file.index(b'"vocab":'), tokenizer_file.rindex(b'"merges":')
            self._ranks = json.loads(tokenizer_file[start:end].removeprefix(b'"vocab":').rstrip(b", \n"))

    def count(self, text: str) -> int | None:
        """None for a text that only the library can be trusted with."""
        if not self._ranks or _SPECIAL_TOKEN.search(text):
            return None
        pieces = _PIECE.findall(text)
        for piece in set(pieces).difference(self._counts):
            if len(piece) > _LONGEST_PIECE or not _is_ordinary(piece):
                return None
            self._counts[piece] = self._merged(piece.encode().decode("latin-1").translate(_SPELLING))
        return sum(map(self._counts.__getitem__, pieces))

    def _merged(self, piece: str) -> int:
        """Joins the neighbours that make the earliest token, for as long as any make one."""
        if piece in self._ranks:
            return 1
        rank, parts = self._ranks.get, list(piece)
        ranks = [rank(piece[at : at + 2], _NO_MERGE) for at in range(len(piece) - 1)]
        while ranks and (best := min(ranks)) != _NO_MERGE:
            at = ranks.index(best)
            parts[at] += parts.pop(at + 1)
            del ranks[at]
            if at:
                ranks[at - 1] = rank(parts[at - 1] + parts[at], _NO_MERGE)
            if at < len(ranks):
                ranks[at] = rank(parts[at] + parts[at + 1], _NO_MERGE)
        return len(parts)


def _is_ordinary(piece: str) -> bool:
    """Python and the library differ on what is a space or a digit, and may know different versions of Unicode."""
    if piece.isascii():
        return piece.strip("\t\n\r ").isprintable()
    old_category = unicodedata.ucd_3_2_0.category
    return piece.isprintable() and all(old_category(each)[0] == "L" for each in piece if each.isalnum())
