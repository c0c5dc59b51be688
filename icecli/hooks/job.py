"""The one background job of a vault: it imports, compacts and ingests what hooks have queued, curates, and ends."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import closing
from functools import partial
from pathlib import Path

from icecli.base.errors import IceError
from icecli.base.files import ice_home, write_atomically
from icecli.base.ids import make_id
from icecli.base.report import Reporter, log_fault
from icecli.base.settings import NO_HOOKS
from icecli.base.system import detached, orphaned
from icecli.hooks import capture
from icecli.index.store import Store
from icecli.learning import background
from icecli.sdk.operations import run_changing

_MOST_SECONDS = 600
_MODEL_SECONDS = 900
_TRANSCRIPT_LAG = 0.5
_WAIT_SECONDS = 3


def enqueue(vault: Path, session: str, agent: str, transcript: Path | None, *, has_ended: bool) -> None:
    task = {"session": session, "agent": agent, "transcript": transcript and str(transcript), "model": has_ended}
    write_atomically(_queue(vault) / f"{make_id(session, agent, str(has_ended))}.json", json.dumps(task).encode())


def has_work(vault: Path) -> bool:
    """Return whether anything is queued, or was left unfinished by a job that was killed."""
    return any(_queue(vault).glob("[!.]*"))


def wait_for_imports(vault: Path) -> None:
    """Wait a few seconds at most for the conversations that are queued."""
    deadline = time.monotonic() + _WAIT_SECONDS
    while any(_queue(vault).glob("[!.]*.*")) and time.monotonic() < deadline:
        time.sleep(0.05)


def start(vault: Path) -> None:
    """Start the job unless it runs. As it exits, OpenCode kills all that descends from its MCP server."""
    if not _is_running(vault):
        subprocess.Popen(
            orphaned([sys.executable, "-P", "-m", "icecli.hooks.job", str(vault)]),
            env=os.environ | {NO_HOOKS: "1"},  # A hook that the job itself sets off does nothing.
            cwd=vault,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            **detached(),
        )


def _queue(vault: Path) -> Path:
    return vault / "local" / "queue"


def _is_running(vault: Path) -> bool:
    from filelock import FileLock, Timeout

    try:
        with FileLock(vault / "local" / "job", timeout=0):
            return False
    except Timeout:
        return True


def _main(path: Path) -> None:
    from filelock import FileLock, Timeout

    def give_up() -> None:
        log_fault(path, f"The background job was stopped after {_MOST_SECONDS} seconds; the next one resumes.")
        os._exit(0)

    timer = threading.Timer(_MOST_SECONDS, give_up)
    timer.daemon = True
    timer.start()
    if hasattr(os, "nice"):
        os.nice(5)
    try:
        while True:
            with FileLock(path / "local" / "job", timeout=0.1):
                _work(path)
            if not any(_queue(path).glob("*.json")):  # Looked at last, since hooks start no job while this one runs.
                break
        timer.cancel()  # A model's calls have their own timeout, which also ends the program that was called.
        _curate(path)
    except Timeout:
        return
    except Exception as error:  # noqa: BLE001 - logged; nobody is there to read a traceback.
        log_fault(path, f"background job: {error!s} ({type(error).__name__})")


def _work(path: Path) -> None:
    from icecli.learning.agent_memory import import_memories
    from icecli.sdk.vault import Vault

    unfinished = _queue(path) / "unfinished"  # Only a kill leaves it, and the next hook then starts a job.
    write_atomically(unfinished, b"")
    try:
        with closing(Store(path, Reporter())) as store:
            _import_queued(store)
            run_changing(store, partial(import_memories, store, background=True))
        with Vault.open(path) as vault:
            vault.ingest()
    finally:
        unfinished.unlink()


def _import_queued(store: Store) -> None:
    vault, ended = store.folder.root, set()
    time.sleep(_TRANSCRIPT_LAG)
    for path in sorted([*_queue(vault).glob("*.taken"), *_queue(vault).glob("*.json")], key=os.path.getmtime):
        taken = path.replace(path.with_suffix(".taken"))
        try:
            task = json.loads(taken.read_bytes())
            session, agent = task["session"], task["agent"]
            run_changing(store, capture.record, store, session, agent, task["transcript"] and Path(task["transcript"]))
            if task["model"]:  # Its last turn's task may be taken after this one.
                ended.add((session, agent))
            background.schedule(vault, session, agent, has_ended=(session, agent) in ended)
        except (IceError, ValueError) as error:
            log_fault(vault, f"background import: {error}")
        finally:
            taken.unlink(missing_ok=True)


def _curate(path: Path) -> None:
    """Run the curator under a lock of its own, so that no import waits for a model."""
    from filelock import FileLock

    if background.is_due(path):
        with FileLock(path / "local" / "curator", timeout=0), closing(Store(path, Reporter())) as store:
            ice_home().mkdir(parents=True, exist_ok=True)
            os.chdir(ice_home())  # A `command:` must not find its program, or a script, in the vault.
            run_changing(store, background.curate, store, _MODEL_SECONDS)


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
