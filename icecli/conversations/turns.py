"""Turns what was said into what is kept: cleaned, redacted, dated and given ids."""

import re
from collections.abc import Callable, Iterable, Iterator

from icecli.base.encoding import repair
from icecli.base.ids import make_id
from icecli.base.marker import strip_contexts
from icecli.base.secrets import redact, redact_for_id
from icecli.base.turn import CALL, RESULT, SPOKEN, Turn
from icecli.conversations.parsed import ParsedMessage
from icecli.conversations.times import read_time

_INJECTED_TAGS = (
    "system-reminder|command-name|command-message|local-command-std(?:out|err)|local-command-caveat|bash-std(?:out|err)"
    "|ide_opened_file|ide_selection|ide_diagnostics|hook_context|user-prompt-submit-hook|session-start-hook"
    "|task-notification|environment_context|session_context|user_instructions|turn_aborted"
)
_INJECTED = re.compile(rf"(?s)<({_INJECTED_TAGS})>.*?(?:(</\1>)|\Z)|</?command-args>")
_OPEN_CALLS = 10_000

ContentId = Callable[[str, str, str, str, str, str], str]


def clean(role: str, text: str) -> str:
    """Less what an agent injected, our own contexts, and secrets. A tool's output keeps its spacing."""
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
    """A tag that opens inside a line and is never closed is one that somebody is talking about."""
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
    """Cleaned, with each time in one spelling or empty. What has nothing left to say is dropped."""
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
    """Ids come from content, not from position or path, so they survive a move and a rewind."""
    repeats: dict[int, int] = {}
    time = fallback_time
    for each in parsed:
        if each.key:
            id_ = make_id(each.role, each.key)
        else:
            content = fingerprint(each, id_of)
            times = repeats[hash(content)] = repeats.get(hash(content), 0) + 1
            id_ = make_id(conversation, content, str(times))
        time = str(each.time) or time
        speaker = " ".join(repair(each.speaker).split())[:80]
        yield Turn(id_, each.role, each.text, time, speaker, repair(each.call_id), each.status)
