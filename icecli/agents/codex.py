"""OpenAI's Codex CLI."""

from collections.abc import Iterable
from pathlib import Path

from icecli.agents.agent import HookedAgent, Setting, folder_from
from icecli.agents.history_files import ran_in


class Codex(HookedAgent):
    name = "codex"
    title = "Codex"
    instruction_files = ("AGENTS.md",)
    context_tokens = 2400  # It takes about 2,500 by its own count.
    mcp_key = "mcp_servers"
    advice = "Codex skips new or changed hooks, in silence, until you trust them: run /hooks in it."
    program = "codex"

    def hooks_file(self, project: Path | None) -> Path:
        return _settings_folder(project) / "hooks.json"

    def mcp_file(self, project: Path | None) -> Path:
        return _settings_folder(project) / "config.toml"

    def tool_settings(self, project: Path | None) -> list[Setting]:
        file = self.mcp_file(project)
        return [
            # It runs the tools that only read without asking.
            Setting(file, (self.mcp_key, "ice", "tools", "remember", "approval_mode"), "approve"),
            # `required` would wait for the server too, but then a broken `ice` would stop Codex from starting.
            Setting(file, ("mcp_optional_startup_grace_ms",), 10_000),
        ]

    def histories(self, project: Path) -> Iterable[Path]:
        for folder in ("sessions", "archived_sessions"):
            yield from (path for path in _home().glob(f"{folder}/**/rollout-*.jsonl*") if ran_in(path, project))


def _settings_folder(project: Path | None) -> Path:
    return project / ".codex" if project else _home()


def _home() -> Path:
    return folder_from("CODEX_HOME", Path.home() / ".codex")
