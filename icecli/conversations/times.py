"""Reads the usual spellings of a time."""

import re
import warnings
from datetime import UTC, datetime
from functools import lru_cache

from icecli.base.clock import from_iso, to_second

_DAY_AND_MONTH = re.compile(r"(\d{1,2})[/-](\d{1,2})[/-]\d{2,4}\b")
_ZONES = {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "CET": 1, "CEST": 2}


class _Ambiguous(ValueError):
    pass


@lru_cache(maxsize=256)
def read_time(value: str) -> str:
    """UTC, to the second; a time with no zone is taken as UTC. ValueError says what is wrong."""
    try:
        return to_second(_moment(value.strip()))
    except _Ambiguous:
        raise
    except ValueError as error:
        raise ValueError("it is no whole date; write it as YYYY-MM-DD HH:MM") from error
    except (ArithmeticError, OSError) as error:
        raise ValueError("out of range") from error


def _moment(text: str) -> datetime:
    if re.fullmatch(r"\d{9,}(\.\d+)?|[\d.]+e\+?\d+", text, re.I) and not re.fullmatch(r"(19|20)\d{12}", text):
        seconds = float(text)
        while 1e11 < seconds < 1e20:  # Milliseconds, or finer.
            seconds /= 1000
        return datetime.fromtimestamp(seconds, UTC)
    if moment := from_iso(text):
        return moment
    numbers = _DAY_AND_MONTH.match(text)
    if numbers and int(numbers[1]) != int(numbers[2]) and max(int(numbers[1]), int(numbers[2])) <= 12:
        raise _Ambiguous("day and month could be either way round; write it as YYYY-MM-DD")
    from dateutil import parser

    zones = {name: hours * 3600 for name, hours in _ZONES.items()}
    day_first = bool(re.match(r"\d{1,2}\.\d{1,2}\.", text))
    with warnings.catch_warnings(
        action="ignore", category=parser.UnknownTimezoneWarning
    ):  # Such a zone counts as none.
        moment = parser.parse(text, default=datetime(1, 1, 1), tzinfos=zones, dayfirst=day_first)
    if moment.year == 1:
        raise ValueError("it has no year")
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
