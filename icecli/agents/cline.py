"""Cline, in an editor or a terminal. Only its history is read."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from icecli.agents.agent import CodingAgent, folder_from
from icecli.agents.history_files import editor_folders, first_lines, is_inside, json_in, ran_in

_WORKING_DIRECTORY = re.compile(rb"# Current Working Directory \((.{1,1000}?)\) Files")


class Cline(CodingAgent):
    name = "cline"
    title = "Cline"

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
