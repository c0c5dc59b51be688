"""What `ice` needs to know of a coding agent. The defaults are the conventions that most agents share."""

import os
from collections.abc import Iterable, Mapping
from enum import StrEnum
from pathlib import Path
from typing import Any

Event = dict[str, Any]  # The JSON object that an agent gives a hook.


class Step(StrEnum):
    """A moment in a conversation, whatever an agent calls its event."""

    START = "start"
    PROMPT = "prompt"
    AFTER_TOOL = "tool"
    REPLY = "reply"
    STOP = "stop"
    COMPACT = "compact"
    END = "end"


class CodingAgent:
    """An agent that leaves its conversations on disk."""

    name: str  # As typed on the command line.
    title: str  # As its makers write it.
    instruction_files: tuple[str, ...] = ()  # Globs, from the project's root.

    def histories(self, project: Path) -> Iterable[Path]:
        """The files that hold its conversations about this project."""
        return ()


class HookedAgent(CodingAgent):
    """An agent that can run `ice hook` at its events, and `ice mcp`."""

    events: Mapping[str, Step] = {
        "SessionStart": Step.START,
        "UserPromptSubmit": Step.PROMPT,
        "Stop": Step.STOP,
        "PreCompact": Step.COMPACT,
        "SessionEnd": Step.END,
    }
    takes_context_at = frozenset({Step.START, Step.PROMPT})
    context_tokens = 2400  # The most that one hook may give it.
    mcp_key = "mcpServers"
    advice: str  # What the user must still do after `ice connect`.

    def hooks_file(self, project: Path | None) -> Path:
        """Where its hooks are set for a project or, with none, for the user."""
        raise NotImplementedError

    def mcp_file(self, project: Path | None) -> Path:
        """Likewise for its MCP servers."""
        raise NotImplementedError

    def hook_entry(self, command: str, step: Step) -> dict[str, Any]:
        """What goes in the settings' list for one event."""
        return {"hooks": [{"type": "command", "command": command, "timeout": self.hook_timeout(step)}]}

    def hook_timeout(self, step: Step) -> int:
        return 3 if step == Step.END else 10  # Seconds. Agents wait only briefly as they exit.

    def required_settings(self) -> dict[str, Any]:
        """Top-level keys without which it would not read the hooks file."""
        return {}

    def sent(self, event: Event) -> bool:
        """Whether the event is from this agent, though it came through another's settings."""
        return False

    def project_of(self, event: Event) -> Path:
        return Path(event.get("cwd") or ".")

    def session_of(self, event: Event) -> str:
        return str(event.get("session_id") or event.get("conversation_id") or self.name)

    def transcript_of(self, event: Event) -> Path | None:
        path = Path(event.get("transcript_path") or "").expanduser()
        return path if path.is_file() else None

    def reply_of(self, event: Event) -> str:
        """The assistant's last words, in an event that ends its turn."""
        return str(event.get("last_assistant_message") or "")

    def output(self, event_name: str, context: str) -> dict[str, Any]:
        """What a hook prints to give it `context`, which may be empty."""
        return {"hookSpecificOutput": {"hookEventName": event_name, "additionalContext": context}} if context else {}


def folder_from(variable: str, default: Path) -> Path:
    """An agent's home, which an environment variable may move."""
    return Path(os.environ.get(variable) or default)
