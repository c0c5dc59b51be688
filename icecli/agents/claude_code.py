"""Claude Code."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from icecli.agents.agent import ALLOWED_TOOLS, Placement, Setting, Step, folder_from
from icecli.agents.history_files import ran_in
from icecli.agents.one_shot import Answer, NoAnswer, OneShotAgent, Question, json_objects

_HOME = "CLAUDE_CONFIG_DIR"
# `--safe-mode` loads no hooks, MCP servers or instructions. Unlike `--bare`, it keeps a subscription's login.
_ONE_SHOT_FLAGS = ("-p", "--safe-mode", "--tools", "", "--no-session-persistence", "--output-format", "json")
_ONE_SHOT_VARIABLES = {
    "CLAUDE_CODE_DISABLE_ATTACHMENTS": "1",  # Or an @PATH in the prompt would send that file.
    "CLAUDE_CODE_MAX_RETRIES": "0",  # It would retry even a refused login.
    "CLAUDECODE": "",  # A hook's job inherits this sign of running inside a conversation.
}


class ClaudeCode(OneShotAgent):
    name = "claude-code"
    title = "Claude Code"
    instruction_files = ("CLAUDE.md", "CLAUDE.local.md", ".claude/rules/**/*.md")
    context_tokens = 2400  # It takes 10,000 characters, and a token is counted as at most four.
    matchers: Mapping[Step, str] = {Step.AFTER_TOOL: "Read|Edit|MultiEdit|Write|NotebookEdit|Bash|Grep|Glob"}
    advice = "Restart Claude Code, and trust this folder if it asks."
    program = "claude"
    login = "Run `claude`, and then /login."

    def hooks_file(self, project: Path | None) -> Path:
        return project / ".claude/settings.local.json" if project else _home() / "settings.json"

    def mcp_file(self, project: Path | None) -> Path:
        return project / ".mcp.json" if project else folder_from(_HOME, Path.home()) / ".claude.json"

    def placements(self, project: Path | None) -> list[Placement]:
        """Where .mcp.json is the team's, the server goes in the user's file, under this project."""
        personal = [Placement(self.hooks_file(project), self.mcp_file(None), ("projects", str(project), self.mcp_key))]
        return super().placements(project) + (personal if project else [])

    def tool_settings(self, placement: Placement) -> list[Setting]:
        allowed = [f"mcp__ice__{tool}" for tool in ALLOWED_TOOLS]
        needs_enabling = placement.mcp.name == ".mcp.json"
        return [
            Setting(placement.hooks, ("permissions", "allow"), allowed, allows=ALLOWED_TOOLS),
            Setting(placement.mcp, (*placement.servers, "ice", "alwaysLoad"), True),  # It then waits for the tools.
            *([Setting(placement.hooks, ("enabledMcpjsonServers",), ["ice"])] if needs_enabling else []),
        ]

    def histories(self, project: Path) -> Iterable[Path]:
        folder = re.sub(r"[^A-Za-z0-9]", "-", str(project))[:200]  # Lossy, so each file's own `cwd` decides.
        return (path for path in _home().glob(f"projects/{folder}*/**/*.jsonl") if ran_in(path, project))

    def answer(self, question: Question) -> Answer:
        system = f"--system-prompt-file={question.system_file()}"
        command = [self.program, *_ONE_SHOT_FLAGS, system, *question.model_flag()]
        finished = question.run(command, question.plain_prompt(), _ONE_SHOT_VARIABLES)
        # With `verbose` in the user's settings, it prints a list of all the messages.
        results = json_objects(finished.stdout) or _listed(finished.stdout)
        if not results:
            raise NoAnswer.of(finished)
        result, usage = results[-1], results[-1].get("usage") or {}
        if result.get("is_error") or finished.returncode:
            raise NoAnswer(str(result.get("result") or result.get("subtype")), result.get("api_error_status"))
        read = sum(usage.get(f"{kind}input_tokens") or 0 for kind in ("", "cache_creation_", "cache_read_"))
        return Answer(result.get("result") or "", read, usage.get("output_tokens") or 0)


def _listed(output: str) -> list[dict[str, Any]]:
    try:
        return [message for message in json.loads(output) if isinstance(message, dict)]
    except (ValueError, TypeError):
        return []


def _home() -> Path:
    return folder_from(_HOME, Path.home() / ".claude")
