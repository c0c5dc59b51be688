"""Cline. It has no hooks, so only its `ui_messages.json` is read, which holds a task as it was shown."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from icecli.agents.agent import CodingAgent, folder_from
from icecli.agents.history_files import editor_folders, first_lines, is_inside, json_in, ran_in
from icecli.agents.transcript import ParsedMessage, Records, Transcript, text_of
from icecli.base.turn import ASSISTANT, CALL, RESULT, USER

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


_WORKING_DIRECTORY = re.compile(rb"# Current Working Directory \((.{1,1000}?)\) Files")


class Cline(CodingAgent):
    name = "cline"
    title = "Cline"
    instruction_files = (".clinerules", ".clinerules/*.md")

    def histories(self, project: Path) -> Iterable[Path]:
        own = folder_from("CLINE_DIR", Path.home() / ".cline") / "data"
        for storage in (own, *(editor / "globalStorage/saoudrizwan.claude-dev" for editor in editor_folders())):
            yield from _tasks(storage, project)
        for path in own.glob("sessions/*/*.messages.json"):
            session = path.parent.name
            if path.name == f"{session}.messages.json" and ran_in(path.with_name(f"{session}.json"), project):
                yield path


def _tasks(storage: Path, project: Path) -> Iterator[Path]:
    listed = json_in(storage / "state/taskHistory.json")
    tasks = [task for task in listed if isinstance(task, dict)] if isinstance(listed, list) else []
    folders = {str(task.get("id")): task.get("cwdOnTaskInitialization") for task in tasks}
    for path in storage.glob("tasks/*/ui_messages.json"):
        folder = folders.get(path.parent.name) or _folder_told_to_model(path)
        if is_inside(str(folder), project) and path.stat().st_size > len("[]"):
            yield path


def _folder_told_to_model(messages: Path) -> str:
    """Older tasks are not in the list, and a crash can empty it."""
    for path in (messages.with_name("api_conversation_history.json"), messages):
        if found := _WORKING_DIRECTORY.search(b"".join(first_lines(path, 50))):
            return found[1].decode("utf-8", "replace")
    return ""
