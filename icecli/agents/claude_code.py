"""Claude Code."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from icecli.agents.agent import ALLOWED_TOOLS, HookedAgent, Setting, Step, folder_from
from icecli.agents.history_files import ran_in

_HOME = "CLAUDE_CONFIG_DIR"


class ClaudeCode(HookedAgent):
    name = "claude-code"
    title = "Claude Code"
    instruction_files = ("CLAUDE.md", "CLAUDE.local.md", ".claude/rules/**/*.md")
    context_tokens = 2400  # It takes 10,000 characters, and a token is counted as at most four.
    matchers: Mapping[Step, str] = {Step.AFTER_TOOL: "Read|Edit|MultiEdit|Write|NotebookEdit|Bash|Grep|Glob"}
    advice = "Restart Claude Code, and trust this folder if it asks."
    program = "claude"

    def hooks_file(self, project: Path | None) -> Path:
        return project / ".claude/settings.local.json" if project else _home() / "settings.json"

    def mcp_file(self, project: Path | None) -> Path:
        return project / ".mcp.json" if project else folder_from(_HOME, Path.home()) / ".claude.json"

    def tool_settings(self, project: Path | None) -> list[Setting]:
        file = self.hooks_file(project)
        return [
            Setting(file, ("permissions", "allow"), [f"mcp__ice__{tool}" for tool in ALLOWED_TOOLS]),
            Setting(self.mcp_file(project), (self.mcp_key, "ice", "alwaysLoad"), True),  # It then waits for the tools.
            *([Setting(file, ("enabledMcpjsonServers",), ["ice"])] if project else []),
        ]

    def histories(self, project: Path) -> Iterable[Path]:
        folder = re.sub(r"[^A-Za-z0-9]", "-", str(project))[:200]  # Lossy, so each file's own `cwd` decides.
        return (path for path in _home().glob(f"projects/{folder}*/**/*.jsonl") if ran_in(path, project))


def _home() -> Path:
    return folder_from(_HOME, Path.home() / ".claude")
