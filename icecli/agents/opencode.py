"""OpenCode. It has no hooks of its own: our plugin makes events of its calls, and runs `ice hook`."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from icecli.agents.agent import Event, HookedAgent, Setting, Step, folder_from
from icecli.agents.history_files import opencode_databases


class OpenCode(HookedAgent):
    name = "opencode"
    title = "OpenCode"
    instruction_files = ("AGENTS.md",)
    events: Mapping[str, Step] = {
        "chat.message": Step.PROMPT,
        "tool.execute.after": Step.AFTER_TOOL,
        "session.idle": Step.STOP,
        "session.compacted": Step.COMPACT,
    }
    shares_transcript = True
    holds_rules_apart = True
    plugin_template = "opencode-plugin.js"
    mcp_key = "mcp"
    advice = "Restart OpenCode."
    program = "opencode"

    def hooks_file(self, project: Path | None) -> Path:
        return (project / ".opencode" if project else self.settings_folder()) / "plugins/ice.js"

    def mcp_file(self, project: Path | None) -> Path:
        return (project or self.settings_folder()) / "opencode.json"

    def settings_folder(self) -> Path:
        return folder_from("XDG_CONFIG_HOME", Path.home() / ".config") / "opencode"

    def server_entry(self, command: list[str]) -> dict[str, Any]:
        return {"type": "local", "command": command}

    def tool_settings(self, project: Path | None) -> list[Setting]:
        return [Setting(self.mcp_file(project), ("permission", "ice_forget"), "ask")]  # It allows all by default.

    def required_settings(self) -> dict[str, Any]:
        return {"$schema": "https://opencode.ai/config.json"}  # It would add this itself.

    def transcript_of(self, event: Event) -> Path | None:
        return next(iter(self.histories(self.project_of(event))), None)

    def output(self, event: Event, context: str) -> dict[str, Any]:
        return {"context": context}

    def histories(self, project: Path) -> Iterable[Path]:
        """One database holds every project's conversations."""
        return opencode_databases()
