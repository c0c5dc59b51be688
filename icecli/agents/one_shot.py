"""A coding agent as a plain model: one prompt and one reply, with no tools, hooks or MCP, and no record of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from icecli.agents.agent import HookedAgent
from icecli.base.programs import Finished, run_program


@dataclass(frozen=True)
class Question:
    """`folder` is empty, and is deleted afterwards. With no `model`, the agent uses its usual one."""

    system: str
    prompt: str
    model: str
    folder: Path
    seconds: float

    def run(self, command: Sequence[str], stdin: str = "", variables: Mapping[str, str] | None = None) -> Finished:
        """Its temporary files go in the folder too, since an error report may hold the prompt."""
        own = {"TMPDIR": str(self.folder), "PWD": str(self.folder), "NO_COLOR": "1"}
        return run_program(command, stdin, self.seconds, self.folder, {**own, **(variables or {})})

    def system_file(self) -> Path:
        path = self.folder / "system.md"
        path.write_text(self.system, "utf-8", "replace")
        return path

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
    def of(cls, finished: Finished) -> "NoAnswer":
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
