"""OpenAI's Codex CLI."""

from collections.abc import Iterable
from pathlib import Path

from icecli.agents.agent import HookedAgent, folder_from
from icecli.agents.history_files import ran_in


class Codex(HookedAgent):
    name = "codex"
    title = "Codex"
    instruction_files = ("AGENTS.md",)
    context_tokens = 2400  # It takes about 2,500 by its own count.
    mcp_key = "mcp_servers"
    advice = "Codex skips new hooks until you trust them: run /hooks in it."

    def hooks_file(self, project: Path | None) -> Path:
        return _settings_folder(project) / "hooks.json"

    def mcp_file(self, project: Path | None) -> Path:
        return _settings_folder(project) / "config.toml"

    def histories(self, project: Path) -> Iterable[Path]:
        for folder in ("sessions", "archived_sessions"):
            yield from (path for path in _home().glob(f"{folder}/**/rollout-*.jsonl*") if ran_in(path, project))


def _settings_folder(project: Path | None) -> Path:
    return project / ".codex" if project else _home()


def _home() -> Path:
    return folder_from("CODEX_HOME", Path.home() / ".codex")
