"""SpecStory, which saves the chats of Cursor, Copilot and others in the project. Only its history is read."""

from collections.abc import Iterable
from pathlib import Path

from icecli.agents.agent import CodingAgent


class SpecStory(CodingAgent):
    name = "specstory"
    title = "SpecStory"

    def histories(self, project: Path) -> Iterable[Path]:
        return project.glob(".specstory/history/[!.]*.md")
