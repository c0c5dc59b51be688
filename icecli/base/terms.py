"""Text to search terms. Index and query both come through here, so they always agree.

`retryBackoff` and `retry_backoff` both give `retri backoff retrybackoff`. Scripts written without
spaces give every character and every pair. `1.20.8` gives its parts, and `1.20 1.20.8` for their order.
"""

import re
import threading
import unicodedata

import Stemmer

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0002ffff"
# Compiled on use: such wide ranges take milliseconds, and ASCII needs neither.
_UNSPACED_RUN = f"([{_UNSPACED}]+)"
WORD = f"[{_UNSPACED}]+|[^\\W{_UNSPACED}]+"
VERSION = re.compile(r"(?<!\d)\d+(?:\.\d+)+")
_NUMBERS = re.compile(r"[0-9](?<![0-9]{2})[0-9]*(?:[-.:/][0-9]+)+")
_TICKET_NUMBER = re.compile(r"-(?<=[A-Za-z]-)([0-9]+)")  # It starts at the hyphen, which is quick to find.
_TICKET_KEY = re.compile(r"[A-Za-z]{1,20}\Z")
_SHAPES = bytes.maketrans(b"123456789-:/", b"000000000...")
_MOST_NUMBERS = 6
_PART = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*|\d\w*")
_ACCENT = re.compile("[\u0300-\u036f]")
_ASCII_GAPS = "".join(char if char.isalnum() or char == "_" else " " for char in map(chr, range(128)))
_LONGEST = 64
_CACHED_WORDS = 200_000
_stemmer = Stemmer.Stemmer("english", 0)
_stemmer_lock = threading.Lock()

_STOP_WORDS = """a about above after again all also am an and any are aren as at be because been before being
below between both but by can could couldn d did didn do does doesn doing don during each few for from further
had has hasn have haven having he her here hers him his how i if in into is isn it its itself just ll m me
might more most must my myself no nor not of on once only or other our ours own please re s same shall she
should shouldn so some such t tell than that the their theirs them then there these they this those through to
too until us ve very was wasn we were weren what when where whether which while who whom whose why will with
won would wouldn you your yours"""
STOP_WORDS = frozenset(_STOP_WORDS.split())


def split_word(word: str) -> list[str]:
    """Return the lower-case parts of an identifier."""
    if not word.isascii() or word.islower() or word.isupper():
        return list(filter(None, word.casefold().split("_")))
    return " ".join(_PART.findall(word.replace("_", " "))).lower().split()


def word_parts(word: str) -> list[str]:
    """Return the parts that become terms: an endless word is cut short."""
    return split_word(word[:_LONGEST])


def stem(part: str) -> str:
    if part[-1].isdigit():
        return part  # No ending to take off.
    with _stemmer_lock:
        stemmed: str = _stemmer.stemWord(part)
    return stemmed


def word_terms(word: str) -> str:
    """Return the terms of one word, separated by spaces."""
    if not word.isascii():
        if re.match(_UNSPACED_RUN, word):
            return " ".join([*word, *_pairs(word)])
        word = _ACCENT.sub("", unicodedata.normalize("NFD", word))
    parts = word_parts(word)
    if len(parts) > 1:
        parts.append("".join(parts))
    with _stemmer_lock:
        return " ".join(_stemmer.stemWords(parts))


def _pairs(run: str) -> list[str]:
    return [run[at : at + 2] for at in range(len(run) - 1)]


class _Expansions(dict[str, str]):
    def __missing__(self, word: str) -> str:
        if len(self) > _CACHED_WORDS:
            self.clear()
        self[word] = expanded = word_terms(word)
        return expanded


_expansions = _Expansions()


def words(text: str) -> list[str]:
    if text.isascii():
        return text.translate(_ASCII_GAPS).split()
    return re.findall(WORD, unicodedata.normalize("NFKC", text))


def index_terms(text: str) -> str:
    """Return all the terms of `text`, separated by spaces."""
    return " ".join([*map(_expansions.__getitem__, words(text)), *ordered_terms(text)])


def ordered_terms(text: str) -> list[str]:
    """Return terms for versions, addresses, dates and tickets, whose parts mean something else in another order."""
    shape = text.encode("ascii", "replace").translate(_SHAPES)  # Far quicker to search, and most code has neither.
    if b".0" not in shape:
        return []
    terms = []
    for found in _NUMBERS.findall(text) if b"0.0" in shape else ():
        parts = re.split("[-.:/]", found)[:_MOST_NUMBERS]
        terms += [".".join(parts[:used]) for used in range(2, len(parts) + 1)]
    for number in _TICKET_NUMBER.finditer(text):
        if key := _TICKET_KEY.search(text, max(0, number.start() - 20), number.start()):
            terms.append(f"{key[0].lower()}.{number[1]}")
    return [term[:_LONGEST] for term in terms]


def query_terms(word: str) -> list[str]:
    """Return the terms to look up for one word of a query."""
    if not word.isascii() and re.match(_UNSPACED_RUN, word):
        return _pairs(word) or [word]
    return _expansions[word].split()


def content_terms(text: str) -> set[str]:
    """Return the terms that say what `text` is about."""
    return {term for word in words(text) if word.lower() not in STOP_WORDS for term in query_terms(word)}


def is_latin(text: str) -> bool:
    """Return whether most of the text is in the Latin script."""
    return 2 * sum(char < "\u0250" for char in text) >= len(text)


def symbol_term(name: str) -> str:
    """Return the term that only a definition of `name` has."""
    dotted = name if name.isascii() and name.isidentifier() else ".".join(words(name))
    return "_" + dotted.lower().replace("_", "")[: 2 * _LONGEST]
