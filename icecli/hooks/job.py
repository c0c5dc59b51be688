"""The one background job of a vault: it imports, compacts and ingests what hooks have queued, curates, and ends."""

import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

from icecli import IceError, Vault
from icecli.base.files import ice_home, write_atomically
from icecli.base.ids import make_id
from icecli.base.programs import NO_HOOKS
from icecli.base.report import log_fault
from icecli.sdk import curation
from icecli.sdk.hook_session import HookSession

INSIDE_JOB = NO_HOOKS  # A hook that the job itself sets off does nothing.
_MOST_SECONDS = 600
_MODEL_SECONDS = 900
_TRANSCRIPT_LAG = 0.5


def enqueue(vault: Path, session: str, agent: str, transcript: Path | None, uses_model: bool) -> None:
    task = {"session": session, "agent": agent, "transcript": transcript and str(transcript), "model": uses_model}
    write_atomically(_queue(vault) / f"{make_id(session, agent, str(uses_model))}.json", json.dumps(task).encode())


def has_work(vault: Path) -> bool:
    """Return whether anything is queued, or was left unfinished by a job that was killed."""
    return any(_queue(vault).glob("[!.]*"))


def is_importing(vault: Path) -> bool:
    return any(_queue(vault).glob("*.*")) and _is_running(vault)


def start(vault: Path) -> None:
    if not _is_running(vault):
        subprocess.Popen(
            [sys.executable, "-P", "-m", "icecli.hooks.job", str(vault)],
            env=os.environ | {INSIDE_JOB: "1"},
            cwd=vault,
            start_new_session=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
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
            with FileLock(path / "local" / "job", timeout=0.1), Vault.open(path) as vault:
                _work(vault)
            if not any(_queue(path).glob("*.json")):  # Looked at last, since hooks start no job while this one runs.
                break
        timer.cancel()  # A model's calls have their own timeout, which also ends the program that was called.
        _curate(path)
    except Timeout:
        return
    except Exception as error:  # noqa: BLE001 - logged; nobody is there to read a traceback.
        log_fault(path, f"background job: {error!s} ({type(error).__name__})")


def _work(vault: Vault) -> None:
    unfinished = _queue(vault.path) / "unfinished"  # Only a kill leaves it, and the next hook then starts a job.
    write_atomically(unfinished, b"")
    try:
        _import_queued(vault)
        vault.ingest()
    finally:
        unfinished.unlink()


def _import_queued(vault: Vault) -> None:
    time.sleep(_TRANSCRIPT_LAG)
    ended: set[tuple[str, str]] = set()
    for path in sorted([*_queue(vault.path).glob("*.taken"), *_queue(vault.path).glob("*.json")], key=os.path.getmtime):
        taken = path.replace(path.with_suffix(".taken"))
        try:
            task = json.loads(taken.read_bytes())
            hook_session = HookSession(vault, task["session"], task["agent"])
            hook_session.capture(task["transcript"] and Path(task["transcript"]), has_waited=True)
            has_ended = task["model"] or (task["session"], task["agent"]) in ended
            if has_ended:  # Its last turn's task may be taken after this one.
                ended.add((task["session"], task["agent"]))
            curation.schedule(vault.path, task["session"], task["agent"], has_ended=has_ended)
        except (IceError, ValueError) as error:
            log_fault(vault.path, f"background import: {error}")
        finally:
            taken.unlink(missing_ok=True)


def _curate(path: Path) -> None:
    """Under a lock of its own, so that no import waits for a model."""
    from filelock import FileLock

    if curation.is_due(path):
        with FileLock(path / "local" / "curator", timeout=0), Vault.open(path) as vault:
            ice_home().mkdir(parents=True, exist_ok=True)
            os.chdir(ice_home())  # A `command:` must not find its program, or a script, in the vault.
            curation.curate(vault, _MODEL_SECONDS)


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
