"""A coding agent as a plain model: one prompt and one reply, with no tools, hooks or MCP, and no record of it."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from icecli.agents.agent import HookedAgent

if TYPE_CHECKING:
    from icecli.base.programs import Finished


@dataclass(frozen=True)
class Question:
    """With no `model`, the agent uses its usual one. `scratch` is deleted afterwards.

    It runs in `folder`, which is no project. That is always the same, since agents list each folder that they ran in.
    """

    system: str
    prompt: str
    model: str
    folder: Path
    scratch: Path
    seconds: float

    def run(self, command: Sequence[str], stdin: str = "", variables: Mapping[str, str] | None = None) -> "Finished":
        """Its temporary files go in `scratch`, since an error report may hold the prompt."""
        from icecli.base.programs import run_program

        own = {"TMPDIR": str(self.scratch), "PWD": str(self.folder), "NO_COLOR": "1"}
        return run_program(command, stdin, self.seconds, self.folder, {**own, **(variables or {})})

    def system_file(self) -> Path:
        path = self.scratch / "system.md"
        path.write_text(self.system, "utf-8", "replace")
        return path

    def plain_prompt(self) -> str:
        """For an agent that takes a leading slash for a command."""
        return f"Message:\n{self.prompt}" if self.prompt.lstrip().startswith("/") else self.prompt

    def model_flag(self) -> list[str]:
        return [f"--model={self.model}"] if self.model else []


@dataclass(frozen=True)
class Answer:
    """The counts are 0 where the program reports none."""

    text: str
    prompt_tokens: int = 0
    reply_tokens: int = 0


class NoAnswer(Exception):
    """The program failed. `status` is its provider's HTTP status, if it gave one."""

    def __init__(self, reason: str, status: int | None = None) -> None:
        super().__init__(reason)
        self.reason, self.status = reason, status

    @classmethod
    def of(cls, finished: "Finished") -> "NoAnswer":
        """For a failure that the program did not report in a form of its own."""
        lines = [line for line in finished.stderr.splitlines() if line.strip()]
        errors = [line for line in lines if line.lstrip().lower().startswith("error")]
        return cls(": ".join([f"exit status {finished.returncode}", *(errors or lines)[-1:]]))


class OneShotAgent(HookedAgent):
    """An agent that `--model agent:NAME` can run."""

    login: str  # How its user signs in again.

    def answer(self, question: Question) -> Answer:
        """Raises `NoAnswer`, and what `run_program` raises."""
        raise NotImplementedError


def json_objects(output: str) -> list[dict[str, Any]]:
    """Those that start a line. Programs print warnings among them."""
    found, end = [], 0
    for start in re.finditer(r"(?m)^\{", output):
        if start.start() >= end:
            with suppress(ValueError):
                value, end = json.JSONDecoder().raw_decode(output, start.start())
                found.append(value)
    return found
