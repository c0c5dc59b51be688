"""What differs between agents: their events, their settings files, and how they take context."""

from dataclasses import dataclass
from typing import Any

START, PROMPT, AFTER_TOOL, REPLY, STOP, COMPACT, END = "start", "prompt", "tool", "reply", "stop", "compact", "end"
_COMMON = {"SessionStart": START, "UserPromptSubmit": PROMPT, "Stop": STOP, "PreCompact": COMPACT, "SessionEnd": END}


@dataclass(frozen=True)
class CodingAgent:
    """Each pair of files is the project's and the user's."""

    name: str
    events: dict[str, str]
    hooks_files: tuple[str, str]
    mcp_files: tuple[str, str]
    timeout_unit: int = 1
    is_flat: bool = False  # Cursor's shapes, for settings and for output.
    advice: str = ""

    def output(self, event: str, context: str) -> dict[str, Any]:
        if self.is_flat:
            return (
                {"continue": True}
                if self.events.get(event) == PROMPT
                else {"additional_context": context}
                if context
                else {}
            )
        return {"hookSpecificOutput": {"hookEventName": event, "additionalContext": context}} if context else {}


AGENTS = {
    agent.name: agent
    for agent in (
        CodingAgent(
            "claude-code",
            _COMMON,
            (".claude/settings.local.json", ".claude/settings.json"),
            (".mcp.json", ".claude.json"),
            advice="Restart Claude Code, and approve the ice server when it asks.",
        ),
        CodingAgent(
            "codex",
            _COMMON,
            (".codex/hooks.json", ".codex/hooks.json"),
            (".codex/config.toml", ".codex/config.toml"),
            advice="Codex skips new hooks until you trust them: run /hooks in it.",
        ),
        CodingAgent(
            "gemini",
            {
                "SessionStart": START,
                "BeforeAgent": PROMPT,
                "AfterAgent": STOP,
                "PreCompress": COMPACT,
                "SessionEnd": END,
            },
            (".gemini/settings.json", ".gemini/settings.json"),
            (".gemini/settings.json", ".gemini/settings.json"),
            timeout_unit=1000,
            advice="Restart Gemini CLI.",
        ),
        CodingAgent(
            "cursor",
            {
                "sessionStart": START,
                "beforeSubmitPrompt": PROMPT,
                "postToolUse": AFTER_TOOL,
                "afterAgentResponse": REPLY,
                "stop": STOP,
                "preCompact": COMPACT,
                "sessionEnd": END,
            },
            (".cursor/hooks.json", ".cursor/hooks.json"),
            (".cursor/mcp.json", ".cursor/mcp.json"),
            is_flat=True,
            advice="Restart Cursor.",
        ),
    )
}
