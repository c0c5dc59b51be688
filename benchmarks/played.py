"""Plays Claude Code's side of conversations against the hooks, in this process, as a warm worker would run them."""

import json
import os
import subprocess
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import chdir, contextmanager, nullcontext
from datetime import UTC, datetime, timedelta
from pathlib import Path

from icecli import Vault
from icecli.base.report import recent_faults
from icecli.hooks import runner


def days_ago(days: float) -> datetime:
    return datetime.now(UTC) - timedelta(days=days)


def git(*arguments: object, when: datetime | None = None) -> str:
    dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), f"{when:%FT%TZ}") if when else {}
    command = ["git", "-c", "user.name=Dev", "-c", "user.email=dev@example.com", *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True, env=os.environ | dates).stdout


@contextmanager
def scratch_project(keep: Path | None = None) -> Iterator[Path]:
    """Enter an empty project folder that has its own ICE_HOME. In the folder `keep`, both last."""
    with nullcontext(keep.resolve()) if keep else tempfile.TemporaryDirectory() as folder:
        project = Path(folder, "project")
        project.mkdir(parents=True, exist_ok=True)
        os.environ["ICE_HOME"] = f"{folder}/home"
        with chdir(project):
            yield project


def open_vault() -> Vault:
    return Vault.discover(create=True, on_notice=lambda _: None)


class Conversation:
    """One conversation in the current project, with a transcript in Claude Code's format."""

    def __init__(self, started: datetime | None = None) -> None:
        self.session, self.time, self._parent = str(uuid.uuid4()), started or days_ago(0), None
        self.transcript = Path.cwd().parent / "transcripts" / f"{self.session}.jsonl"
        self.transcript.parent.mkdir(exist_ok=True)

    def say(self, turns: list[dict]) -> "Conversation":
        with self.transcript.open("a") as file:
            for turn in turns:
                self.time, id_ = self.time + timedelta(minutes=1), str(uuid.uuid4())
                record = {"type": turn["role"], "uuid": id_, "parentUuid": self._parent, "sessionId": self.session}
                record |= {"cwd": os.getcwd(), "timestamp": self.time.isoformat(), "message": turn}
                file.write(json.dumps(record) + "\n")
                self._parent = id_
        return self

    def output(self, name: str, **more: object) -> dict[str, str]:
        """Return what a hook tells the agent."""
        outputs: list[str] = []
        event = {"hook_event_name": name, "session_id": self.session, "cwd": os.getcwd(), **more}
        event["transcript_path"] = str(self.transcript)
        runner.answer_hook(["claude-code"], runner.HookCall(deliver=lambda output, _: outputs.append(output)), event)
        return json.loads(outputs[0]).get("hookSpecificOutput", {})

    def fire(self, name: str, **more: object) -> str:
        """Return the context that a hook gives the model."""
        return self.output(name, **more).get("additionalContext", "")

    def start(self) -> str:
        return self.fire("SessionStart", source="startup")

    def prompt(self, text: str) -> str:
        return self.fire("UserPromptSubmit", prompt=text)

    def read(self, path: str) -> str:
        return self.fire("PostToolUse", tool_name="Read", tool_input={"file_path": str(Path(path).absolute())})


def require_no_faults(vault: Vault) -> None:
    if faults := recent_faults(vault.path):
        raise SystemExit(f"A hook failed or was cut short, so the figures would be wrong: {faults[0]}")


def holds(text: str, quotes: list[str]) -> bool:
    flat = " ".join(text.split())
    return any(" ".join(quote.split()) in flat for quote in quotes)
