"""Plain messages, in OpenAI's or Anthropic's shape."""

from collections.abc import Iterator
from itertools import count, groupby
from typing import Any

from icecli.base.turn import ASSISTANT, CALL, RESULT, USER
from icecli.conversations.parsed import ParsedMessage, Records, Transcript, data_text, text_of

NAME = "messages"

_ROLES = {
    **dict.fromkeys(("user", "human"), USER),
    **dict.fromkeys(("assistant", "ai", "model", "bot", "agent"), ASSISTANT),
    **dict.fromkeys(("tool", "function"), RESULT),
    **dict.fromkeys(("system", "developer"), ""),
}
_TIME_KEYS = ("timestamp", "time", "created_at", "created", "date", "ts")


def recognises(record: dict[str, Any]) -> bool:
    messages = record.get("messages")
    first = messages[0] if isinstance(messages, list) and messages else record
    return isinstance(first, dict) and "role" in _lower_keys(first)


def read(records: Records) -> Iterator[Transcript]:
    """A record with `messages` of its own, as in a fine-tuning file, is a conversation by itself."""

    numbers = count(1)

    def read_record(record: dict[str, Any]) -> Iterator[tuple[int, ParsedMessage]]:
        if isinstance(record.get("messages"), list):
            number = next(numbers)
            yield from ((number, parsed) for each in record["messages"] for parsed in message(each))
        elif not {"role", "content"}.isdisjoint(_lower_keys(record)):
            yield from ((0, parsed) for parsed in message(record))

    for _, group in groupby(records.map(read_record), key=lambda pair: pair[0]):
        yield Transcript(parsed for _, parsed in group)


def message(record: dict[str, Any]) -> Iterator[ParsedMessage]:
    record = _lower_keys(record)
    role = _ROLES.get(str(record["role"]).strip().lower())
    if role is None:
        raise ValueError(f"unknown role {record['role']!r}")
    time = next(filter(None, map(record.get, _TIME_KEYS)), None)
    name, content = str(record.get("name") or ""), record.get("content")
    if role == RESULT:
        call_id = record.get("tool_call_id") or next(iter(record.get("tool_call_ids") or ()), "")
        yield ParsedMessage(RESULT, data_text(content), time, name, str(call_id))
    elif role:
        yield from blocks(role, content, time, name)
        for call in record.get("tool_calls") or ():
            function = call.get("function") or call.get("custom") or call
            arguments = data_text(function.get("arguments") or function.get("input"))
            yield ParsedMessage(CALL, arguments, time, str(function.get("name", "")), str(call.get("id", "")))


def blocks(role: str, content: Any, time: object, speaker: str = "") -> Iterator[ParsedMessage]:
    """Anthropic's content: results, then the text, then calls."""
    parts = [part for part in content if isinstance(part, dict)] if isinstance(content, list) else []
    for part in (part for part in parts if part.get("type") == "tool_result"):
        status = "failed" if part.get("is_error") else ""
        yield ParsedMessage(RESULT, data_text(part.get("content")), time, "", str(part.get("tool_use_id", "")), status)
    spoken = [p for p in content if not _is_tool(p)] if isinstance(content, list) else content
    if text := text_of(spoken):
        yield ParsedMessage(role, text, time, speaker)
    for part in (part for part in parts if part.get("type") == "tool_use"):
        yield ParsedMessage(
            CALL, data_text(part.get("input")), time, str(part.get("name", "")), str(part.get("id", ""))
        )


def _is_tool(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in ("tool_result", "tool_use")


def _lower_keys(record: dict[str, Any]) -> dict[str, Any]:
    return {key.strip().lower(): value for key, value in record.items()}
