"""The one background job of a vault: it imports, compacts and ingests what hooks have queued, and then ends."""

import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

from icecli import IceError, Vault
from icecli.base.faults import log_fault
from icecli.base.files import write_atomically
from icecli.base.ids import make_id
from icecli.sdk.hook_session import HookSession

INSIDE_JOB = "ICE_HOOK_JOB"  # A hook that the job itself sets off does nothing.
_MOST_SECONDS = 600
_MODEL_SECONDS = 240
_TRANSCRIPT_LAG = 0.5


def enqueue(vault: Path, session: str, agent: str, transcript: Path | None, uses_model: bool) -> None:
    task = {"session": session, "agent": agent, "transcript": transcript and str(transcript), "model": uses_model}
    write_atomically(_queue(vault) / f"{make_id(session, agent, str(uses_model))}.json", json.dumps(task).encode())


def is_importing(vault: Path) -> bool:
    return any(_queue(vault).glob("*.*")) and _is_running(vault)


def start(vault: Path) -> None:
    if not _is_running(vault):
        subprocess.Popen(
            [sys.executable, "-P", "-m", "icecli.integrations.job", str(vault)],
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
                return
    except Timeout:
        return
    except Exception as error:  # noqa: BLE001 - logged; nobody is there to read a traceback.
        log_fault(path, f"background job: {error!s} ({type(error).__name__})")


def _work(vault: Vault) -> None:
    time.sleep(_TRANSCRIPT_LAG)
    for_model = []
    for path in sorted([*_queue(vault.path).glob("*.taken"), *_queue(vault.path).glob("*.json")], key=os.path.getmtime):
        taken = path.replace(path.with_suffix(".taken"))
        try:
            task = json.loads(taken.read_bytes())
            hook_session = HookSession(vault, task["session"], task["agent"])
            hook_session.capture(task["transcript"] and Path(task["transcript"]), has_waited=True)
            if task["model"]:
                for_model.append(hook_session)
        except (IceError, ValueError) as error:
            log_fault(vault.path, f"background import: {error}")
        taken.unlink(missing_ok=True)
    vault.ingest()
    for hook_session in for_model:
        hook_session.compact_with_model(_MODEL_SECONDS / len(for_model))


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
