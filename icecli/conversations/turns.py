"""Turns what was said into what is kept: cleaned of our own output, redacted, dated and given an id."""

import html
import json
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from functools import lru_cache

from icecli.agents.transcript import ParsedMessage
from icecli.base.clock import from_iso, to_second
from icecli.base.encoding import repair
from icecli.base.ids import make_id
from icecli.base.secrets import redact, redact_for_id
from icecli.base.turn import CALL, RESULT, SPOKEN, Turn

TAG = "ice-context"
OPEN, CLOSE = f"<{TAG}>", f"</{TAG}>"

_INSIDE = rf"(?:(?!{OPEN}).)*?"  # A search for the end stops at the next start, or many starts would each read it all.
_XML = rf"(?s)<prompt>{OPEN}{_INSIDE}{CLOSE}\s*(?:<request>({_INSIDE})</request>)?</prompt>"
_JSON_OPEN = rf'\{{\s*"format":\s*"{TAG}"'
_JSON = rf'(?s){_JSON_OPEN}(?:(?!{_JSON_OPEN}).)*?"request":\s*("(?:[^"\\]|\\.)*")\s*\}}'
_MARKDOWN = rf"(?s){OPEN}(?:{_INSIDE}{CLOSE}|\s*## (?:.*?{CLOSE}|.*))"  # An agent may have cut off the end.
_LOOKALIKE = re.compile(rf"(?i)<(?=\s*+/?\s*{TAG})")


def defuse(text: str) -> str:
    """Alter our own marker in quoted text, so that it can neither close the context nor open another."""
    return _LOOKALIKE.sub("&lt;", text)


def strip_contexts(text: str) -> str:
    """Remove any output of `ice context` from the text. The request that followed it stays."""
    if TAG not in text:
        return text
    text = re.sub(_XML, lambda match: html.unescape(match[1] or ""), text)
    text = re.sub(_JSON, lambda match: _unquote(match[1]), text)
    return re.sub(_MARKDOWN, "", text)


def _unquote(string: str) -> str:
    try:
        return str(json.loads(string))
    except ValueError:
        return string


_DAY_AND_MONTH = re.compile(r"(\d{1,2})[/-](\d{1,2})[/-]\d{2,4}\b")
_ZONES = {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "CET": 1, "CEST": 2}


class _Ambiguous(ValueError):
    pass


@lru_cache(maxsize=256)
def read_time(value: str) -> str:
    """Parse a time to UTC seconds, taking one with no zone as UTC. Raise ValueError with what is wrong."""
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


_INJECTED_TAGS = (
    "system-reminder|command-name|command-message|local-command-std(?:out|err)|local-command-caveat|bash-std(?:out|err)"
    "|ide_opened_file|ide_selection|ide_diagnostics|hook_context|user-prompt-submit-hook|session-start-hook"
    "|task-notification|environment_context|session_context|user_instructions|turn_aborted"
)
_INJECTED = re.compile(rf"(?s)<({_INJECTED_TAGS})>.*?(?:(</\1>)|\Z)|</?command-args>")
_OPEN_CALLS = 10_000

ContentId = Callable[[str, str, str, str, str, str], str]


def clean(role: str, text: str) -> str:
    """Remove what an agent injected, our own contexts, and secrets. A tool's output keeps its spacing."""
    return redact(_without_injected(role, text))


def _without_injected(role: str, text: str) -> str:
    text = strip_contexts(repair(text))
    if role in SPOKEN:
        text = _INJECTED.sub(_unless_mentioned, text).replace("\r\n", "\n").strip()
    else:  # Agents append their reminders, and what a hook said, to a tool's output.
        for tag in ("system-reminder", "hook_context"):
            if text.rstrip().endswith(f"</{tag}>"):
                text = text.partition(f"<{tag}>")[0].rstrip()
    return text


def _unless_mentioned(found: re.Match[str]) -> str:
    """Remove a tagged block, unless its tag opens inside a line and is never closed, as when somebody mentions it."""
    is_mentioned = found[1] and not found[2] and found.start() > 0 and found.string[found.start() - 1] not in "\n>"
    return found[0] if is_mentioned else ""


def before_and_after_redaction(role: str, text: str) -> tuple[str, str]:
    unredacted = _without_injected(role, text)
    return unredacted, redact(unredacted)


def timed(
    parsed: Iterable[ParsedMessage],
    complain: Callable[[str], None],
    texts_of: Callable[[str, str], tuple[str, str]] = before_and_after_redaction,
) -> Iterator[ParsedMessage]:
    """Yield the messages cleaned, with each time in one spelling or empty. Empty messages are dropped."""
    tools: dict[str, str] = {}
    for each in parsed:
        each.unredacted, each.text = texts_of(each.role, each.text)
        try:
            each.time = read_time(str(each.time)) if each.time else ""
        except ValueError as error:
            complain(f"the time {str(each.time)[:40]!r} is left out: {error}")
            each.time = ""
        if each.role == CALL:
            tools = tools if len(tools) < _OPEN_CALLS else {}
            tools[each.call_id] = each.speaker
        elif each.role == RESULT:
            each.speaker = each.speaker or tools.get(each.call_id, "")
        if each.text or each.role not in SPOKEN:
            yield each


def content_id(role: str, speaker: str, time: str, call_id: str, unredacted: str, text: str) -> str:
    return make_id(role, speaker, time, call_id, " ".join((redact_for_id(unredacted) or text).split()))


def fingerprint(parsed: ParsedMessage, id_of: ContentId = content_id) -> str:
    return id_of(parsed.role, parsed.speaker, str(parsed.time), parsed.call_id, parsed.unredacted, parsed.text)


def numbered(
    conversation: str, parsed: Iterable[ParsedMessage], fallback_time: str, id_of: ContentId = content_id
) -> Iterator[Turn]:
    """Give each message an id.

    Ids come from content, not from position or path, so they survive a move and a rewind.
    """
    repeats: dict[int, int] = {}
    time = fallback_time
    for each in parsed:
        if each.key:
            id_ = make_id(each.role, each.key)
        else:
            content = fingerprint(each, id_of)
            times = repeats[hash(content)] = repeats.get(hash(content), 0) + 1
            id_ = make_id(conversation, content, str(times))
        each.turn_id, time = id_, str(each.time) or time
        speaker = " ".join(repair(each.speaker).split())[:80]
        yield Turn(id_, each.role, each.text, time, speaker, repair(each.call_id), each.status)
