"""The frozen rules behind ids and hashes that vaults have already stored. Do not change or improve them.

A turn's id is a hash of its text with the secrets that version 0.1 knew blanked. With other rules, a second import
would double turns and bring back forgotten ones.
"""

import hashlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from icecli.base.encoding import without_escapes

# A plain substring test runs before each pattern: it is far quicker, and nearly always fails.
_TOKENS = (
    (("AKIA", "ASIA"), r"\b(?:AKIA|ASIA)[0-9A-Z]{16}\b"),
    (("ghp_", "gho_", "ghu_", "ghs_", "ghr_"), r"\bgh[pousr]_[A-Za-z0-9]{30,}"),
    (("github_pat_",), r"\bgithub_pat_\w{30,}"),
    (("glpat-",), r"\bglpat-[\w-]{20,}"),
    (("sk-",), r"(?<![\w-])sk-(?:(?:ant|proj|svcacct|or)-[\w-]{20,}|[A-Za-z0-9]{20,})"),
    (("k_live_", "k_test_"), r"\b[sr]k_(?:live|test)_[A-Za-z0-9]{16,}"),
    (("xox",), r"\bxox[abeprs]-[A-Za-z0-9-]{10,}"),
    (("hooks.slack",), r"(?<=hooks\.slack\.com/services/)[\w/]{20,}"),
    (("AIza",), r"\bAIza[\w-]{35}"),
    (("hf_",), r"\bhf_[A-Za-z0-9]{30,}"),
    (("npm_",), r"\bnpm_[A-Za-z0-9]{36}"),
    (("pypi-Ag",), r"\bpypi-Ag[\w-]{50,}"),
    (("eyJ",), r"(?<![\w-])eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{10,}"),
)
_KEY_BEGIN = re.compile(r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,8}-----")
_KEY_END = re.compile(r"-----END [A-Z ]{0,40}-----")
_KEY_LINES = re.compile(r"(?:(?:\s|\\n)+[A-Za-z0-9+/=]{16,})+")
_SHORTEST_KEY, _LONGEST_KEY = 20, 12000
_URL_PASSWORD = r"://[^\s/:@]{0,100}:([^\s/@]{3,200})@"
_BEARER = r"(?:Bearer|Authorization: Basic) ([\w.~+/=-]{20,})"
_KEY_NAMES = ("passw", "secret", "token", "api_key", "apikey", "api-key", "api key", "access_key")
_ASSIGNED = re.compile(
    r"""(?i)[\w -]{4,10}?(?:ord|_?key|_access_key)?\\?["']?[ \t]*(?:[:=]=?|=>|\bis\b)[ \t]*"""
    r"""(?P<quote>\\?["'`])?(?P<value>[^\s"'`\\,;]{8,200})"""
)
_PLACEHOLDER = r"(?i)^[$%<{\[]|^pass(word)?$|example|changeme|your[_-]|xxxx|\*\*\*|redacted|\.\.\."
_CODE = r"[(\[{]|->|::|^[&*]|^0x|^[A-Za-z_]\w*(\.[A-Za-z_]\w*)+\W*$|^/|://"

_WORD = r"[\u0e00-\u0eff\u3040-\u9fff\uac00-\ud7af]|[^\W_\u0e00-\u0eff\u3040-\u9fff\uac00-\ud7af]+"  # Slow to compile.


def token_spans(text: str, hinting: str) -> Iterator[tuple[int, int]]:
    """`hinting` is the text, or as much of it as could hold a hint."""
    for hints, pattern in _TOKENS:
        if any(hint in hinting for hint in hints):
            yield from (match.span() for match in re.finditer(pattern, text))
    if "PRIVATE KEY" in hinting:
        yield from _private_key_spans(text)


def _private_key_spans(text: str) -> Iterator[tuple[int, int]]:
    """Up to a key's END line or, with none in reach, its last line of base64. No stretch is searched twice for one."""
    position, end = 0, _KEY_END.search(text)
    while begin := _KEY_BEGIN.search(text, position):
        if end and end.start() < begin.end() + _SHORTEST_KEY:
            end = _KEY_END.search(text, begin.end() + _SHORTEST_KEY)
        last = end if end and end.start() <= begin.end() + _LONGEST_KEY else _KEY_LINES.match(text, begin.end())
        if last:
            yield begin.start(), last.end()
        position = last.end() if last else begin.start() + 1


def spans(text: str) -> Iterator[tuple[int, int]]:
    yield from token_spans(text, text)
    if "://" in text:
        matches = re.finditer(_URL_PASSWORD, text)
        yield from (match.span(1) for match in matches if not re.search(_PLACEHOLDER, match[1]))
    if "Bearer " in text or ": Basic " in text:
        yield from (match.span(1) for match in re.finditer(_BEARER, text) if _looks_random(match[1]))
    yield from _assigned_spans(text)


def _assigned_spans(text: str) -> Iterator[tuple[int, int]]:
    """Return values given to a name such as `password` or `api_key`."""
    lowered = text.replace("İ", "I").lower()  # The one letter whose lower case is longer.
    for name in _KEY_NAMES:
        at = lowered.find(name)
        while at >= 0:
            match = _ASSIGNED.match(text, at)
            if match and _is_credential(match["value"], bool(match["quote"]), name == "passw"):
                yield match.span("value")
            at = lowered.find(name, at + 1)


def _is_credential(value: str, quoted: bool, password: bool) -> bool:
    if re.search(_PLACEHOLDER, value) or (not quoted and re.search(_CODE, value)):
        return False
    if password:
        return bool(re.search(r"\d", value) and re.search(r"[A-Za-z]", value))
    return len(value) >= 16 and _looks_random(value)


def _looks_random(value: str) -> bool:
    """Return whether a value keeps switching between letters and digits, which identifiers do once or twice."""
    return len(re.findall(r"[A-Za-z]\d|\d[A-Za-z]|[a-z][A-Z]{2}", value)) >= 3


class BlockedWordHashes:
    """The phrases that version 0.1 blocked. It kept only a keyed hash of their words, so they cannot be converted."""

    def __init__(self, stored: dict[str, Any], ids: set[str]) -> None:
        self.key = bytes.fromhex(stored.get("key", ""))
        self.entries: list[tuple[str, int, int, str]] = [(a, b, c, d) for a, b, c, d in stored.get("phrases", ())]
        self._by_opening: dict[int, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
        for id_, first_length, size, checksum in self.entries:
            if id_ in ids:
                self._by_opening[first_length][size].add(checksum)

    def blocks(self, text: str) -> bool:
        if not self._by_opening:
            return False
        forms = {text, without_escapes(text), unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)}
        return any(
            self._hash(words[at : at + size]) in checksums
            for words in (re.findall(_WORD, form.casefold()) for form in forms)
            for at, word in enumerate(words)
            if len(word) in self._by_opening
            for size, checksums in self._by_opening[len(word)].items()
        )

    def lift(self, text: str) -> bool:
        checksum, before = self._hash(re.findall(_WORD, text.casefold())), len(self.entries)
        self.entries = [entry for entry in self.entries if entry[3] != checksum]
        return len(self.entries) < before

    def _hash(self, words: list[str]) -> str:
        return hashlib.blake2b(" ".join(words).encode("utf-8", "replace"), key=self.key, digest_size=12).hexdigest()
