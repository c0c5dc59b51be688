"""Terms as numbers, which is how the packed index (packed.py) takes them.

A code is eight bytes of the term's hash, of which the index keeps 44 bits. Among ten million terms, about one lookup in
two million meets another term's code. The text of a term is kept nowhere.
"""

from array import array
from collections.abc import Iterable
from hashlib import blake2s

from icecli.base.terms import ordered_terms, stem, word_parts, word_terms, words

_CACHED = 150_000


def term_code(term: str) -> bytes:
    return blake2s(term.encode()).digest()[:8]


def term_codes(terms: Iterable[str]) -> bytes:
    return b"".join(map(term_code, terms))


def text_codes(text: str) -> bytes:
    """The codes of `index_terms(text)`."""
    codes = b"".join(map(_of_word.__getitem__, words(text)))
    return codes + term_codes(ordered) if (ordered := ordered_terms(text)) else codes


def distinct(codes: bytes) -> bytes:
    return array("Q", dict.fromkeys(array("Q", codes))).tobytes()


class _PartCodes(dict[str, bytes]):
    def __missing__(self, part: str) -> bytes:
        if len(self) > _CACHED:
            self.clear()
        self[part] = code = term_code(stem(part))
        return code


class _WordCodes(dict[str, bytes]):
    """Most identifiers of a huge tree are new, and most of their parts are not."""

    def __missing__(self, word: str) -> bytes:
        if len(self) > _CACHED:
            self.clear()
        if not word.isascii():
            codes = term_codes(word_terms(word).split())
        elif len(parts := word_parts(word)) > 1:
            codes = b"".join(map(_of_part.__getitem__, parts)) + term_code(stem("".join(parts)))
        else:
            codes = _of_part[parts[0]] if parts else b""
        self[word] = codes
        return codes


_of_part = _PartCodes()
_of_word = _WordCodes()
