"""Codex CLI's rollout files."""

from collections.abc import Iterator
from typing import Any

from icecli.base.ids import make_id
from icecli.base.turn import ASSISTANT, CALL, DELEGATE, RESULT, USER
from icecli.conversations.parsed import ParsedMessage, Records, Transcript, data_text, text_of

NAME = "Codex"

# Keep it so: turns get their ids from what is left. Codex's other notices are listed in `agents/codex.py`.
_INJECTED = ("# AGENTS.md", "<environment_context>", "<INSTRUCTIONS>", "<skill>", "<subagent_notification>")
_CALLS = ("function_call", "custom_tool_call", "tool_call", "local_shell_call")
_RESULTS = ("function_call_output", "custom_tool_call_output", "tool_result")


def recognises(record: dict[str, Any]) -> bool:
    is_early = "record_type" in record or {"id", "timestamp", "instructions"} <= record.keys()
    return is_early or ("payload" in record and "type" in record)


def read(records: Records) -> Iterator[Transcript]:
    transcript = Transcript([])
    asker, turn_id = USER, ""
    repeats: dict[str, int] = {}

    def read_record(record: dict[str, Any]) -> Iterator[ParsedMessage]:
        nonlocal asker, turn_id
        kind, payload = record.get("type"), record.get("payload", record)  # The earliest files have no envelope.
        if (kind == "session_meta" or "instructions" in record) and not transcript.name:
            transcript.name = str(payload.get("id", ""))
            transcript.branch = str((payload.get("git") or {}).get("branch") or "")
            is_subagent = payload.get("parent_thread_id") or "subagent" in str(payload.get("source"))
            asker = DELEGATE if is_subagent else USER
        elif kind == "turn_context" or (kind == "event_msg" and payload.get("type") == "task_started"):
            turn_id = str(payload.get("turn_id") or "")
        elif (record.get("metadata") or {}).get("compaction_output"):
            return  # A summary that the model wrote for itself.
        elif (kind == "response_item" or payload is record) and (parsed := _parse(payload, asker)):
            parsed.time = record.get("timestamp")
            if turn_id:  # A fork replays its parent's turns, with new times.
                content = make_id(turn_id, parsed.call_id, parsed.text)
                repeats[content] = repeats.get(content, 0) + 1
                parsed.key = f"{content}/{repeats[content]}"
            yield parsed

    transcript.parsed = records.map(read_record)
    yield transcript


def _parse(item: dict[str, Any], asker: str) -> ParsedMessage | None:
    kind, call_id = item.get("type"), str(item.get("call_id") or "")
    name = str(item.get("name") or (item.get("function") or {}).get("name", ""))
    if kind == "message" and item.get("role") in (USER, ASSISTANT):
        content = item.get("content")
        blocks = content if isinstance(content, list) else [content]
        parts = [text_of(block) for block in blocks]
        text = "\n".join(part for part in parts if not part.lstrip().startswith(_INJECTED))
        return ParsedMessage(asker if item["role"] == USER else ASSISTANT, text)
    if kind in _CALLS:
        return ParsedMessage(
            CALL, data_text(item.get("arguments") or item.get("input") or item.get("action")), None, name, call_id
        )
    if kind in _RESULTS:
        return ParsedMessage(RESULT, data_text(item.get("output", item.get("result"))), None, name, call_id)
    return None
