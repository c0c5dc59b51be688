"""Plain messages, in OpenAI's or Anthropic's shape."""

from collections.abc import Iterator
from itertools import count, groupby
from typing import Any

from icecli.agents.transcript import ParsedMessage, Records, Transcript, data_text, first_of, list_in, text_of
from icecli.base.turn import ASSISTANT, CALL, RESULT, USER

NAME = "messages"

_ROLES = {
    **dict.fromkeys(("user", "human", "prompt"), USER),
    **dict.fromkeys(("assistant", "ai", "model", "bot", "agent", "gpt", "response"), ASSISTANT),
    **dict.fromkeys(("tool", "function"), RESULT),
    **dict.fromkeys(("system", "developer"), ""),
}
_TIME_KEYS = ("timestamp", "time", "created_at", "created", "date", "ts")
_ROLE_KEYS = ("role", "sender", "author", "from", "speaker")
_TEXT_KEYS = ("content", "text", "parts", "value", "message", "say")


def recognises(record: dict[str, Any]) -> bool:
    return "role" in _lower_keys(record) or _is_message(record) or is_conversation(record)


def is_conversation(record: dict[str, Any]) -> bool:
    return bool(_messages(record))


def read(records: Records) -> Iterator[Transcript]:
    """A record with messages of its own, as in a fine-tuning file, is a conversation by itself."""

    numbers = count(1)

    def read_record(record: dict[str, Any]) -> Iterator[tuple[int, ParsedMessage]]:
        if _is_message(record):
            yield from ((0, parsed) for parsed in message(_usual_keys(record)))
        elif messages := _messages(record):
            number = next(numbers)
            yield from ((number, parsed) for each in messages for parsed in message(_usual_keys(each)))
        elif not {"role", "content"}.isdisjoint(_lower_keys(record)):
            yield from ((0, parsed) for parsed in message(_usual_keys(record)))

    for _, group in groupby(records.map(read_record), key=lambda pair: pair[0]):
        yield Transcript(parsed for _, parsed in group)


def _messages(record: dict[str, Any]) -> list[Any]:
    messages = record.get("messages")
    if isinstance(messages, list) and messages and isinstance(messages[0], dict) and "role" in _lower_keys(messages[0]):
        return messages
    return list_in(record, _is_message)


def _is_message(record: dict[str, Any]) -> bool:
    record = _lower_keys(record)
    return _role(record).lower() in _ROLES and not record.keys().isdisjoint(_TEXT_KEYS)


def _role(record: dict[str, Any]) -> str:
    role = first_of(record, *_ROLE_KEYS)
    return str(role.get("role") if isinstance(role, dict) else role).strip()


def _usual_keys(record: dict[str, Any]) -> dict[str, Any]:
    """Exporters have their own names for `role` and `content`."""
    record = _lower_keys(record)
    if record.keys().isdisjoint((*_TEXT_KEYS, "tool_calls", "function_call")):
        raise ValueError(f"a message has no text; its keys are {', '.join(record)}")
    content = record.get("content") or first_of(record, *_TEXT_KEYS) or record.get("content")
    if isinstance(content, dict) and "parts" in content:
        content = content["parts"]
    return record | {"role": _role(record), "content": content}


def message(record: dict[str, Any]) -> Iterator[ParsedMessage]:
    record = _lower_keys(record)
    role = _ROLES.get(str(record["role"]).strip().lower())
    if role is None:
        raise ValueError(f"unknown role {record['role']!r}")
    time = first_of(record, *_TIME_KEYS)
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
