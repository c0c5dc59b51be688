"""Terms as numbers, which is how the packed index (packed.py) takes them.

A code is eight bytes: 44 bits of the term's hash, and 20 left free for a row's number. Among ten million terms, one
lookup in two million meets another term's code. The text of a term is kept nowhere.
"""

from array import array
from collections.abc import Iterable
from functools import lru_cache
from hashlib import blake2s
from sys import byteorder

from icecli.base.terms import ordered_terms, stem, word_parts, word_terms, words

ROW_BITS = 20
_TERM_MASK = 2**64 - 2**ROW_BITS
_CACHED = 300_000


def term_code(term: str) -> int:
    return int.from_bytes(blake2s(term.encode("utf-8", "replace")).digest()[:8]) & _TERM_MASK


def term_codes(terms: Iterable[str]) -> bytes:
    return array("Q", map(term_code, terms)).tobytes()


def text_codes(text: str) -> bytes:
    """The codes of `index_terms(text)`."""
    codes = b"".join(map(_of_word.__getitem__, words(text)))
    return codes + term_codes(ordered) if (ordered := ordered_terms(text)) else codes


def distinct(codes: bytes) -> bytes:
    return array("Q", dict.fromkeys(array("Q", codes))).tobytes()


def _stem_code(part: str) -> bytes:
    return term_code(stem(part)).to_bytes(8, byteorder)


class _WordCodes(dict[str, bytes]):
    """Most identifiers of a huge tree are new, and most of their parts are not."""

    def __missing__(self, word: str) -> bytes:
        if len(self) > _CACHED:
            self.clear()
        if word.isascii():
            parts = word_parts(word)
            codes = b"".join(map(_part_code, parts))
            if len(parts) > 1:
                codes += _stem_code("".join(parts))
        else:
            codes = term_codes(word_terms(word).split())
        self[word] = codes
        return codes


_part_code = lru_cache(_CACHED)(_stem_code)
_of_word = _WordCodes()
