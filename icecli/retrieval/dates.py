"""Finds the stretch of time that a query names, such as "last Tuesday" or "in May 2023"."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_NUMBERS = ("a", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_MONTH = r"(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
_MONTH += r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b\.?"
_DAY = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?\b"
_YEAR = r"(?P<year>(?:19|20)\d\d)\b"

Days = tuple[date, date]  # The second is exclusive.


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


_NUMBER = rf"(?P<number>\d{{1,3}}|{'|'.join(_NUMBERS)})"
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
