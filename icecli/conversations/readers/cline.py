"""Cline's `ui_messages.json`: a task as it was shown, where what the user typed is told from tool results."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from icecli.base.turn import ASSISTANT, CALL, RESULT, USER
from icecli.conversations.parsed import ParsedMessage, Records, Transcript, text_of

NAME = "Cline"

_ROLES = {
    **dict.fromkeys(("task", "user_feedback"), USER),
    **dict.fromkeys(("text", "completion_result"), ASSISTANT),
    **dict.fromkeys(("tool", "command", "use_mcp_server", "browser_action_launch"), CALL),
    **dict.fromkeys(("command_output", "mcp_server_response"), RESULT),
}
_QUESTIONS = ("followup", "plan_mode_respond", "plan_mode_response", "act_mode_respond")


def recognises(record: dict[str, Any]) -> bool:
    return "ts" in record and record.get("type") in ("say", "ask")


def read(records: Records) -> Iterator[Transcript]:
    transcript = Transcript([])
    repeats: Counter[object] = Counter()
    call_id = ""

    def read_record(record: dict[str, Any]) -> Iterator[ParsedMessage]:
        nonlocal call_id
        kind, time = record[record["type"]], record["ts"]
        if not transcript.name:
            transcript.name = f"cline {time}"  # The file does not hold the task's id.
            kind = "task" if kind == "text" else kind  # The task is saved as if Cline had said it.
        repeats[time] += 1
        for parsed in _parse(kind, text_of(record.get("text"))):
            parsed.time, parsed.key = time, f"{transcript.name}/{time}/{repeats[time]}"
            call_id = str(time) if parsed.role == CALL else call_id
            parsed.call_id = call_id if parsed.role in (CALL, RESULT) else ""
            yield parsed

    transcript.parsed = records.map(read_record)
    yield transcript


def _parse(kind: str, text: str) -> Iterator[ParsedMessage]:
    if kind in _QUESTIONS:
        asked = _fields(text)
        yield ParsedMessage(ASSISTANT, text_of(asked.get("question") or asked.get("response")) if asked else text)
        yield ParsedMessage(USER, text_of(asked.get("selected")))
    elif text and (role := _ROLES.get(kind)):
        tool = str(_fields(text).get("tool", kind)) if role == CALL else ""
        yield ParsedMessage(role, text.removesuffix("REQ_APP").removesuffix("HAS_CHANGES"), None, tool)


def _fields(text: str) -> dict[str, Any]:
    """Newer versions put JSON where older ones had plain text."""
    try:
        value = json.loads(text)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}
