"""aider. It has no hooks, so only its history is read."""

from collections.abc import Iterable
from pathlib import Path

from icecli.agents.agent import CodingAgent


class Aider(CodingAgent):
    name = "aider"
    title = "aider"

    def histories(self, project: Path) -> Iterable[Path]:
        return project.glob(".aider.chat.history.md")
