"""Google's Gemini CLI."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from icecli.agents.agent import Event, HookedAgent, Step
from icecli.agents.history_files import first_lines


class Gemini(HookedAgent):
    name = "gemini"
    title = "Gemini CLI"
    instruction_files = ("GEMINI.md",)
    events: Mapping[str, Step] = {
        "SessionStart": Step.START,
        "BeforeAgent": Step.PROMPT,
        "AfterAgent": Step.STOP,
        "PreCompress": Step.COMPACT,
        "SessionEnd": Step.END,
    }
    advice = "Restart Gemini CLI."

    def hooks_file(self, project: Path | None) -> Path:
        return (project or Path.home()) / ".gemini/settings.json"

    def mcp_file(self, project: Path | None) -> Path:
        return self.hooks_file(project)

    def hook_timeout(self, step: Step) -> int:
        return super().hook_timeout(step) * 1000  # Milliseconds.

    def reply_of(self, event: Event) -> str:
        return str(event.get("prompt_response") or "") or super().reply_of(event)

    def histories(self, project: Path) -> Iterable[Path]:
        """It names a project by a hash of its path: in a folder's name, or in a file's header."""
        import hashlib

        digest = hashlib.sha256(os.fsencode(project)).hexdigest()
        for path in Path.home().glob(".gemini/tmp/*/chats/**/*.json*"):
            if digest in path.parts or any(digest.encode() in line for line in first_lines(path, 5)):
                yield path
