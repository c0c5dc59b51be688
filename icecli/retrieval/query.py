"""Reads a query: its weighted terms, and the symbols, paths and dates that it names."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from itertools import islice, pairwise

from icecli.base.limits import SEARCHED_CHARS, both_ends
from icecli.base.prose import split_sentences
from icecli.base.terms import STOP_WORDS, VERSION, content_terms, ordered_terms, query_terms, symbol_term, words
from icecli.conversations.requests import is_small_talk

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_NUMBERS = ("a", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_MONTH = r"(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
_MONTH += r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b\.?"
_DAY = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?\b"
_YEAR = r"(?P<year>(?:19|20)\d\d)\b"

Days = tuple[date, date]  # The second is exclusive.

_NUMBER = rf"(?P<number>\d{{1,3}}|{'|'.join(_NUMBERS)})"

_MOST_TERMS = 200
_MOST_NAMES = 60
_TITLE_WEIGHT = 2.0  # The first line of a long text says what it is about.
_NAME = re.compile(r"(?<![\w/.-])[^\W\d]\w*(?:(?:\.|::|->|#)[^\W\d]\w*)*")
_PATH = re.compile(r"[\w.@+-]+(?:[/\\][\w.@+-]+)*")
_LINE_NUMBER = re.compile(r"""(?:[:(]|#L|["']?,? (?:on )?line )(\d{1,7})\b""")
_CODE_SHAPED = re.compile(r"_|[a-z][A-Z]|[A-Z]{2}[a-z]{2}")
_ASKS_FOR = {
    "test": r"\b(tests? (for|of|that|covers?|cases?|suite)|(which|what|unit|any) tests?|tested|test_\w+)\b",
    "doc": r"\b(docs|in the documentation|documentation (for|on|about|says?)|readme|tutorial|guide"
    r"|(is|are|where) .{1,200} documented|how (do|can) (i|we))\b",
    "history": r"\b(changelog|release notes|what('s| is| has)? (changed|new)|(which|what) (version|release))\b",
    "other": r"\b(config(uration)? files?|examples?|translations?|ya?ml|toml|json file|workflow|ci)\b",
}
_SELF_CONTAINED = 3  # Terms.
_BACKGROUND_CHARS = 1000
_REFERS_BACK = re.compile(
    r"(?i)^.{0,80}\b(it|its|this|that one|those|these|they|them|there|same|again|above)\b.{0,60}$"
)
_GOES_ON = re.compile(r"(?i)\s*(and|but|so|then|also|what about|how about)\b.{0,60}$")
_REQUEST = re.compile(r"(?i)^(can|could|would) you\b|[?？]$")
_ANSWERS_ALONE = 0.6  # A hit's score.


@dataclass(frozen=True)
class Period:
    start: date
    end: date
    phrase: str
    is_relative: bool  # Counted from today.


def find_period(text: str, today: date) -> Period | None:
    for pattern, read in _READERS:
        if found := re.search(pattern, text, re.I):
            try:
                start, end = read({k: v.lower() for k, v in found.groupdict().items() if v}, today)
            except (ValueError, OverflowError):
                continue  # Such as 31 February.
            return Period(start, end, found[0], is_relative=read is not _calendar)
    return None


def _calendar(parts: dict[str, str], today: date) -> Days:
    if "month" not in parts:
        return date(int(parts["year"]), 1, 1), date(int(parts["year"]) + 1, 1, 1)
    month = int(parts["month"]) if parts["month"].isdigit() else _MONTHS.index(parts["month"][:3]) + 1
    day = int(parts.get("day", 1))
    latest_year = today.year - 1 if (month, day) > (today.month, today.day) else today.year
    year = int(parts.get("year", latest_year))
    start = date(year, month, day)
    return (start, start + timedelta(1)) if "day" in parts else _unit("month", start, 0)


def _weekday(parts: dict[str, str], today: date) -> Days:
    start = today - timedelta((today.weekday() - _WEEKDAYS.index(parts["weekday"]) - 1) % 7 + 1)
    return start, start + timedelta(1)


def _named_day(parts: dict[str, str], today: date) -> Days:
    if "before" in parts["name"]:
        return _unit("day", today, 2)
    return _unit("day", today, 1 if parts["name"] in ("yesterday", "last night") else 0)


def _counted(parts: dict[str, str], today: date) -> Days:
    word = parts.get("number", "0" if parts.get("which") == "this" else "1")
    number = int(word) if word.isdigit() else max(1, _NUMBERS.index(word))
    if "span" in parts:
        days = {"day": 1, "week": 7, "month": 31, "year": 366}[parts["unit"]]
        return today - timedelta(number * days), today + timedelta(1)
    return _unit(parts["unit"], today, number)


def _unit(unit: str, today: date, ago: int) -> Days:
    if unit == "day":
        return today - timedelta(ago), today - timedelta(ago - 1)
    if unit in ("week", "weekend"):
        monday = today - timedelta(today.weekday() + 7 * ago)
        return monday + timedelta(5 if unit == "weekend" else 0), monday + timedelta(7)
    if unit == "year":
        return date(today.year - ago, 1, 1), date(today.year - ago + 1, 1, 1)
    months = today.year * 12 + today.month - 1 - ago
    return date(months // 12, months % 12 + 1, 1), date((months + 1) // 12, (months + 1) % 12 + 1, 1)


_READERS: tuple[tuple[str, Callable[[dict[str, str], date], Days]], ...] = (
    (rf"\b{_YEAR}-(?P<month>\d\d)(?:-(?P<day>\d\d))?\b", _calendar),
    (rf"\b{_DAY} (?:of )?{_MONTH}(?:,? ?{_YEAR})?", _calendar),
    (rf"\b{_MONTH} {_DAY}(?:,? ?{_YEAR})?", _calendar),
    (rf"\b{_MONTH},? (?:of )?{_YEAR}", _calendar),
    (rf"\b(?:in|during|last) {_MONTH}", _calendar),
    (rf"\b(?:in|during|of) {_YEAR}", _calendar),
    (rf"\b(?:last|on|this past) (?P<weekday>{'|'.join(_WEEKDAYS)})\b", _weekday),
    (r"\b(?P<name>day before yesterday|yesterday|last night|today|this morning)\b", _named_day),
    (rf"\b{_NUMBER} (?P<unit>day|week|month|year)s? ago\b", _counted),
    (rf"\b(?P<span>past|the last) (?:{_NUMBER} )?(?P<unit>day|week|month|year)s?\b", _counted),
    (r"\b(?P<which>last|this) (?P<unit>weekend|week|month|year)\b", _counted),
)


@dataclass
class Query:
    text: str
    weights: dict[str, float] = field(default_factory=dict)
    symbols: dict[str, float] = field(default_factory=dict)  # Name -> how sure it is that code is meant.
    paths: dict[tuple[str, ...], list[int]] = field(default_factory=dict)  # With the lines named in each.
    roles: set[str] = field(default_factory=set)  # Kinds of file that it asks for, besides source.
    is_report: bool = False  # Several lines, such as a pasted bug report.
    encoded: Callable[[], bytes | None] | None = None  # Waits for the encoder, which works in another thread.

    @property
    def vector(self) -> bytes | None:
        return self.encoded() if self.encoded else None

    def with_vector(self, vector: bytes | None) -> "Query":
        return replace(self, encoded=lambda: vector)


def read_query(text: str) -> Query:
    text = both_ends(text, SEARCHED_CHARS)
    title, _, body = text.strip().partition("\n")
    title_terms = _count_terms(title) + Counter(ordered_terms(title))
    counts = title_terms + _count_terms(body) or _count_terms(text, keep_stop_words=True)
    weights = {
        term: (1 + 0.5 * math.log(times)) * (_TITLE_WEIGHT if body and term in title_terms else 1)
        for term, times in counts.items()
    }
    heaviest = sorted(weights, key=lambda term: -weights[term])[:_MOST_TERMS]
    return Query(
        text,
        weights={term: weights[term] for term in heaviest},
        symbols=_symbols(title, body),
        paths=_paths(text),
        is_report=bool(body),
        roles={role for role, pattern in _ASKS_FOR.items() if not body and re.search(pattern, title, re.I)},
    )


def readings(text: str, recent: Sequence[str]) -> list[Query]:
    """Return what the text may mean, likeliest first. A short question may follow up or change the subject."""
    query = read_query(text)
    if not recent or (len(query.weights) > _SELF_CONTAINED and not _REFERS_BACK.search(text)):
        return [query]
    resolved = _with_background(query, recent)
    if is_small_talk(text):
        return [resolved]
    return [resolved, query] if _REFERS_BACK.search(text) else [query, resolved]


def changes_subject(text: str, recent: Sequence[str], best_score: float) -> bool:
    """Return whether it shares no word with what was just said, and finds a good answer without it."""
    if not recent or best_score < _ANSWERS_ALONE or _REFERS_BACK.search(text) or _GOES_ON.match(text):
        return False
    terms = content_terms(text)
    said = content_terms(" ".join(each[: 5 * _BACKGROUND_CHARS] for each in recent))
    return len(terms) > 1 and not is_small_talk(text) and not terms & said


def _with_background(query: Query, recent: Sequence[str]) -> Query:
    """Resolve "why is it crashing?" against what was just said, newest first."""
    weights, symbols, paths = dict(query.weights), dict(query.symbols), dict(query.paths)
    for age, text in enumerate(recent):
        earlier, share = read_query(text[:_BACKGROUND_CHARS]), 0.6 / (1 + age / 2)
        weights = dict.fromkeys(islice(earlier.weights, 15), share) | weights
        symbols = {name: share * sureness for name, sureness in earlier.symbols.items()} | symbols
        paths = earlier.paths | paths
    text = " ".join([query.text, *(text[:200] for text in recent)])
    return replace(query, text=text, weights=weights, symbols=symbols, paths=paths)


def is_only_a_request(text: str) -> bool:
    """Return whether the text is a single question or request, which tells nothing."""
    return "\n" not in text.strip() and len(split_sentences(text)) == 1 and bool(_REQUEST.search(text.strip()))


def _count_terms(text: str, keep_stop_words: bool = False) -> Counter[str]:
    kept = (word for word in words(text) if keep_stop_words or word.lower() not in STOP_WORDS)
    return Counter(term for word in kept for term in query_terms(word))


def _symbols(title: str, body: str) -> dict[str, float]:
    found = dict.fromkeys([] if body else VERSION.findall(title), 1.0)
    alone = not body and len(title.split()) == 1
    for text, weight in ((title, 1.0), (body, 0.5)):
        for match in _NAME.finditer(text):
            parts = re.split(r"\.|::|->|#", match[0])
            before, after = (
                text[max(0, match.start() - 1) : match.start()],
                text[match.end() : match.end() + 1],
            )
            marked = alone or len(parts) > 1 or before == "`" or after == "("
            pairs = [f"{left}.{right}" for left, right in pairwise(parts)]
            for name in (*pairs, *parts):
                sureness = _sureness(name, marked, at_start=match.start() == 0)
                found[name] = max(found.get(name, 0), weight * sureness)
    surest = sorted((name for name in found if found[name]), key=lambda name: -found[name])
    return {name: found[name] for name in surest[:_MOST_NAMES] if len(symbol_term(name)) > 2}


def _sureness(name: str, marked: bool, at_start: bool) -> float:
    if "." in name or _CODE_SHAPED.search(name):
        return 1.0
    if marked:
        return 0.7
    return 0.5 if name[0].isupper() and not at_start and name.lower() not in STOP_WORDS else 0.0


def _paths(text: str) -> dict[tuple[str, ...], list[int]]:
    """Return file names, paths and dotted modules, as lower-case parts."""
    found: dict[tuple[str, ...], list[int]] = {}
    whole = text.strip().lower()
    for match in _PATH.finditer(text):
        name = match[0].rstrip(".").lower()
        if "/" in name or "\\" in name or "." in name or name == whole:
            line = _LINE_NUMBER.match(text, match.end())
            found.setdefault(tuple(re.split(r"[/\\]", name)), []).extend([int(line[1])] if line else [])
    return dict(islice(found.items(), _MOST_NAMES))
