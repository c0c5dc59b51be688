"""Cursor."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from icecli.agents.agent import Event, HookedAgent, Payload, Step, read_tool_use


class Cursor(HookedAgent):
    name = "cursor"
    title = "Cursor"
    instruction_files = (".cursorrules", ".cursor/rules/**/*.md*")
    events: Mapping[str, Step] = {
        "sessionStart": Step.START,
        "beforeSubmitPrompt": Step.PROMPT,
        "preToolUse": Step.BEFORE_TOOL,
        "postToolUse": Step.AFTER_TOOL,
        "afterAgentResponse": Step.REPLY,
        "stop": Step.STOP,
        "preCompact": Step.COMPACT,
        "sessionEnd": Step.END,
    }
    shows_warnings = False
    advice = "Restart Cursor, and allow the ice tools when it asks."
    program = "cursor"

    def hooks_file(self, project: Path | None) -> Path:
        return (project or Path.home()) / ".cursor/hooks.json"

    def mcp_file(self, project: Path | None) -> Path:
        return (project or Path.home()) / ".cursor/mcp.json"

    def loaded_files(self, project: Path) -> list[Path]:
        return [project / ".cursorrules"]  # Whether it reads one of the others is up to its model.

    def hook_entry(self, command: list[str], step: Step) -> dict[str, Any]:
        return {**self.hook_call(command), "timeout": self.hook_timeout(step)}

    def required_settings(self) -> dict[str, Any]:
        return {"version": 1}

    def sent(self, payload: Payload) -> bool:
        return "cursor_version" in payload  # It runs Claude Code's hooks as well as its own.

    def read_event(self, payload: Payload) -> Event:
        """Put first the root of the workspace that a tool works in. The user's own hooks run in ~/.cursor."""
        roots = [Path(root) for root in payload.get("workspace_roots") or [payload.get("cwd") or "."]]
        event = super().read_event(payload | {"cwd": str(roots[0])})
        tool = read_tool_use(payload.get("tool_input"), event.folder / (payload.get("cwd") or ""))
        place = tool.folder.joinpath(*tool.paths[:1])
        return replace(event, tool=tool, roots=sorted(roots, key=lambda root: not place.is_relative_to(root)))

    def transcript_of(self, event: Event) -> Path | None:
        return None  # Its format is not published, so turns are taken from the events.

    def refusal(self, reason: str, notice: str) -> dict[str, Any]:
        return {"permission": "deny", "agent_message": reason, "user_message": notice}

    def has_failed(self, event: Event) -> bool:
        return bool(re.search(r'(?<!\\)"exitCode": ?[1-9]', str(event.payload.get("tool_output"))))

    def output(self, event: Event, context: str) -> dict[str, Any]:
        output = {"additional_context": context} if context else {}
        return {"continue": True, **output} if event.step == Step.PROMPT else output
