"""The one rule by which forgotten text is found, removed and blocked."""

import hashlib
import html
import os
import re
import unicodedata
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from urllib.parse import unquote

from icecli.base.encoding import repair, without_escapes

GONE = "[forgotten]"

_INVISIBLE = "\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff\u0307"  # The last is what `İ` leaves when it is folded.
_ALIKE = str.maketrans("‘’“”‐–—ı", "''\"\"---i", _INVISIBLE)
_UNSPACED = "\u0e00-\u0eff\u3040-\u9fff"
_SPACE_IN_UNSPACED = f"(?<=[{_UNSPACED}]) (?=[{_UNSPACED}])"  # Slow to compile, and seldom needed.
_OPENER = r"(?>(?:[ \t>]|(?:[-+*]|#{1,6}|//|\d{1,9}[.)]|\[[ xX]\])[ \t])*)"  # Of a quote, an item or a comment.
_LINE_OPENER = re.compile(rf"(?<=[\r\n]){_OPENER}")
_LINE = re.compile(rf"([\r\n]{_OPENER})?[^\r\n]*")
_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4})+|\\[nrt]|\\(?=\W)")
_BREAK = re.compile(r"</?(?:br|p|div|li|td)\b[^<>]{0,200}>", re.I)
_INLINE_MARKUP = re.compile(r"</?[a-zA-Z][^<>]{0,200}>|\]\([^()\s]{0,500}\)|[*`~\[\]]")
_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~«»„·、。]+")
_FOUR_CLASSES = bytes(byte % 4 + ord("0") for byte in range(256))
_SHAPE_BYTES = 8
_TOKEN_BYTES = 16  # An unbroken run this long, such as a key, is not part of another word by chance.
# Thai, Lao, Tibetan, Myanmar, Khmer, Japanese and Chinese have no spaces, and Korean joins particles to its words.
_NO_BREAKS = "[\u0e00-\u109f\u1100-\u11ff\u1780-\u17ff\u3005-\ud7af\uf900-\ufaff\uff66-\uffdc\U00020000-\U0003ffff]"


def fold(text: str) -> str:
    """Normalise text, so that it is the same for every case, Unicode form and spacing."""
    if text.isascii():
        return " ".join(text.lower().split())
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", repair(text)).casefold()).translate(_ALIKE)
    return re.sub(_SPACE_IN_UNSPACED, "", " ".join(folded.split()))


def readings(text: str) -> list[tuple[bytes, bytes]]:
    """Return the text as written, without its wrapping, and without its punctuation, each folded and with its shape."""
    text = text.replace(GONE, "\0")
    decoded = _ESCAPES.sub(_unescaped, unquote(html.unescape(re.sub(r"&#\d{9,}", " ", text))))
    decoded = without_escapes(decoded)
    bare = fold(_INLINE_MARKUP.sub("", _BREAK.sub(" ", _LINE_OPENER.sub("", decoded))))
    plain = fold(decoded)
    unpunctuated = (" ".join(_PUNCTUATION.sub(" ", each).split()) for each in (plain, bare))
    found = (each.encode() for each in {fold(text), plain, bare, *unpunctuated})
    return [(each, each.translate(_FOUR_CLASSES)) for each in found]


def _unescaped(match: re.Match[str]) -> str:
    if match[0].startswith("\\u"):
        return bytes.fromhex(match[0].replace("\\u", "")).decode("utf-16-be", "replace")
    return "" if match[0] == "\\" else "\n"


@dataclass(frozen=True)
class Phrase:
    """Known by a salted hash, so that it can be stored. `shape`, 16 bits of it at most, says where to try the hash."""

    size: int
    shape: str
    salt: str
    checksum: str

    @classmethod
    def of(cls, text: str) -> "Phrase":
        data, salt = fold(text).encode(), os.urandom(16).hex()
        return cls(len(data), data[:_SHAPE_BYTES].translate(_FOUR_CLASSES).decode(), salt, _hash(data, salt))

    def is_exactly(self, text: str) -> bool:
        """Return whether `text` is this phrase, give or take a full stop."""
        return any(
            _hash(fold(each).encode(), self.salt) == self.checksum for each in (text, text.strip().rstrip(".!?"))
        )

    def search(self, text: str) -> bool:
        return self.is_in(readings(text))

    def is_in(self, read: list[tuple[bytes, bytes]]) -> bool:
        """Return whether one of the readings holds the phrase as whole words."""
        wanted = self.shape.encode()
        for data, shape in read if self.size else ():
            at = -1
            while (at := shape.find(wanted, at + 1)) >= 0:
                if _hash(data[at : at + self.size], self.salt) == self.checksum and _is_whole(data, at, at + self.size):
                    return True
        return False


def _is_whole(data: bytes, start: int, end: int) -> bool:
    found = data[start:end].decode()
    if len(found) >= _TOKEN_BYTES and found.isascii() and " " not in found:
        return True
    before, after = (each.decode("utf-8", "ignore") for each in (data[max(0, start - 4) : start], data[end : end + 4]))
    return not (_splits_word(before[-1:] + found[0], 1) or _splits_word(found[-1] + after[:1], 1))


def _splits_word(text: str, at: int) -> bool:
    """Return whether a cut at this position would fall inside a word."""
    return 0 < at < len(text) and _is_word_character(text[at - 1]) and _is_word_character(text[at])


def _is_word_character(character: str) -> bool:
    if character.isascii():
        return character.isalnum()
    is_vowel_or_accent = unicodedata.category(character)[0] == "M" and not "\ufe00" <= character <= "\ufe0f"
    return (character.isalnum() or is_vowel_or_accent) and not re.match(_NO_BREAKS, character)


def _next_break(text: str, at: int) -> int:
    while _splits_word(text, at):
        at += 1
    return at


def _hash(data: bytes, salt: str) -> str:
    return hashlib.blake2b(data, salt=bytes.fromhex(salt), digest_size=12).hexdigest()


def blank(text: str, holds: Callable[[str], bool]) -> str:
    """Put `GONE` in place of each stretch that `holds` a phrase. Lines stay, and so do their list markers."""
    if not holds(text):
        return text
    parts, done = [], 0
    for start, end in _stretches(text, holds):
        lines = (line for line in _LINE.finditer(text[start:end]) if line[0])
        parts += [text[done:start], *(line[0] if line[0] == line[1] else (line[1] or "") + GONE for line in lines)]
        done = end
    return "".join([*parts, text[done:]])


def _stretches(text: str, holds: Callable[[str], bool]) -> Iterator[tuple[int, int]]:
    """Find the stretches that hold the phrase by bisection, since folding loses positions."""
    done, width = 0, 64
    while True:
        window = text[done : _next_break(text, done + width)]
        if holds(window):
            start, end = _first_stretch(window, holds)
            yield done + start, done + end
            done, width = done + end, 64
        elif done + width >= len(text):
            return
        else:
            width *= 2


def _first_stretch(text: str, holds: Callable[[str], bool]) -> tuple[int, int]:
    """Find the first stretch that holds the phrase, cutting only between words, since half a word could pass for it."""
    cuts = [at for at in range(len(text) + 1) if not _splits_word(text, at)]
    last = bisect_left(cuts, True, 1, len(cuts) - 1, key=lambda at: holds(text[:at]))
    first = bisect_left(cuts, True, 1, last, key=lambda at: not holds(text[at : cuts[last]])) - 1
    return cuts[first], cuts[last]
