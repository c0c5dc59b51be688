"""Copilot Chat in VS Code. Only its history is read."""

from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlsplit

from icecli.agents.agent import CodingAgent
from icecli.agents.history_files import editor_folders, is_inside, json_in


class Copilot(CodingAgent):
    name = "copilot"
    title = "Copilot"

    def histories(self, project: Path) -> Iterable[Path]:
        for editor in editor_folders():
            for chats in editor.glob("workspaceStorage/*/chatSessions"):
                if is_inside(_opened(chats.with_name("workspace.json")), project):
                    yield from chats.glob("*.jsonl")
                    # A session that was moved to a log leaves its older form behind.
                    yield from (path for path in chats.glob("*.json") if not path.with_suffix(".jsonl").exists())


def _opened(description: Path) -> str:
    """The folder, or the `.code-workspace` file, that a window had open."""
    from urllib.request import url2pathname

    workspace = json_in(description)
    if not isinstance(workspace, dict):
        return ""
    uri = str(workspace.get("folder") or workspace.get("workspace") or "")
    return url2pathname(urlsplit(uri).path.replace("%3A", ":"))  # VS Code escapes a drive's colon.
