"""Vendors' tokens, by the rules of Betterleaks. Its binding only scans: it never asks a vendor about a token.

Loading it takes longer than most commands do, so it sees only the surroundings of words that look random.
"""

import os
import re
import string
from collections.abc import Iterator

Span = tuple[int, int]

_CONFIG = os.path.join(os.path.dirname(__file__), "rule_set.toml")
_SHORTEST_TOKEN = 20
_LONGEST_TOKEN = 4096  # Longer words are encoded files.
_SURROUNDINGS = 80  # Many rules need the vendor's name nearby.
_IN_WORD = bytes(ord("w" if chr(code) in string.ascii_letters + string.digits + "_-+/" else " ") for code in range(256))
_CLASSES = bytes.maketrans(
    (string.ascii_lowercase + string.ascii_uppercase + string.digits).encode(), b"a" * 26 + b"A" * 26 + b"0" * 10
)
# Most long words are names in one case. With one number inside and one last, they switch too seldom to be jumbled.
_PLAIN_NAME = re.compile(rb"[A-Z_/+-]*+\d*+[A-Z_/+-]*+\d*+|[a-z_/+-]*+\d*+[a-z_/+-]*+\d*+")
_HASH_OR_UUID = rb"(?i)(?<![a-z0-9])[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?<![^/])[0-9a-f]+(?![^/])"


def long_words(plain: bytes) -> list[Span]:
    mask, words, end = plain.translate(_IN_WORD) + b" ", [], 0
    while (start := mask.find(b"w" * _SHORTEST_TOKEN, end)) >= 0:
        end = mask.find(b" ", start)
        words.append((start, end))
    return words


def spans(plain: bytes, words: list[Span]) -> Iterator[Span]:
    mixed = ((start, end) for start, end in words if not _PLAIN_NAME.fullmatch(plain, start, end))
    windows = _windows(plain, [(start, end) for start, end in mixed if _may_be_token(plain[start:end])])
    if not windows:
        return
    import betterleaks

    # One window to a line, and no NUL, at which the library would stop reading.
    lines = [plain[start:end].replace(b"\0", b" ").decode() for start, end in windows]
    for finding in betterleaks.scan_string("\n".join(lines), _CONFIG):
        sets = finding.raw.get("component_sets") or ()  # Such as the secret that goes with a key's id.
        for part in (finding.raw, *(component for each in sets for component in each["components"])):
            line, value = part["location"]["start_line"] - 1, part["match"]["value"]
            at = lines[line].find(value, max(0, part["location"]["start_column"] - 2))
            if value and at >= 0:
                yield windows[line][0] + at, windows[line][0] + at + len(value)


def _may_be_token(word: bytes) -> bool:
    return len(word) <= _LONGEST_TOKEN and _is_jumbled(word) and _is_jumbled(re.sub(_HASH_OR_UUID, b"", word))


def _is_jumbled(word: bytes) -> bool:
    """Names seldom switch between letters, capitals and digits; tokens do it all the time."""
    classes = word.translate(_CLASSES)
    return sum(map(classes.count, (b"a0", b"0a", b"A0", b"0A", b"aAA", b"AaA"))) >= 4


def _windows(plain: bytes, words: list[Span]) -> list[Span]:
    """What surrounds each word on its line, joined where two overlap."""
    windows: list[Span] = []
    for start, end in words:
        earliest, latest = max(0, start - _SURROUNDINGS), min(len(plain), end + _SURROUNDINGS)
        first = max(earliest, plain.rfind(b"\n", earliest, start) + 1)
        last = at if (at := plain.find(b"\n", end, latest)) >= 0 else latest
        if windows and first <= windows[-1][1]:
            first = windows.pop()[0]
        windows.append((first, last))
    return windows
