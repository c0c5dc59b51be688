"""OpenCode."""

from collections.abc import Iterable
from pathlib import Path

from icecli.agents.agent import CodingAgent, folder_from


class OpenCode(CodingAgent):
    name = "opencode"
    title = "OpenCode"
    instruction_files = ("AGENTS.md",)

    def histories(self, project: Path) -> Iterable[Path]:
        """One database holds every project's conversations."""
        database = folder_from("XDG_DATA_HOME", Path.home() / ".local/share") / "opencode/opencode.db"
        return [database] if database.is_file() else []
