"""Keeps a worker for as long as any `ice mcp` or `ice watch` runs. They share one, and take over from each other.

It is a process of its own so that it can take on each caller's folder, environment and time zone, and so that it can be
ended at any moment, with no harm to the server's own work.
"""

import os
import socket
import subprocess
import sys
import threading
from typing import Self

from icecli.base.files import ice_home
from icecli.base.ids import make_id
from icecli.base.system import detached
from icecli.hooks import worker_client

_MOST_FAILED_STARTS = 3
_RETRY_SECONDS = 5.0  # An upgrade may be half done.
_TAKEOVER_SECONDS = 1.0


class Keeper:
    def __init__(self, commands: str, after_seconds: float = 0) -> None:
        self._commands = commands  # The name of the module that runs commands: see `worker.Commands`.
        self._after_seconds = after_seconds
        self._path = ""
        self._worker: subprocess.Popen[bytes] | None = None
        self._is_closed = threading.Event()
        self._lock = threading.RLock()  # A signal's handler may close it a second time.

    def __enter__(self) -> Self:
        if worker_client.is_wanted():
            self._path = f"{worker_client.address_folder()}/{os.getpid()}-{os.urandom(3).hex()}.worker"
            threading.Thread(target=self._keep, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._is_closed.set()
            if self._worker:
                self._worker.kill()
                self._worker.wait()
                worker_client.remove_address(self._path)

    def _keep(self) -> None:
        """Wait until no other server keeps a worker that could answer our callers, and then keep one."""
        if self._is_closed.wait(self._after_seconds):
            return
        from filelock import FileLock

        from icecli.base.report import log_fault

        name = make_id(socket.gethostname(), worker_client.GREETING.decode())
        failures = 0
        try:
            with FileLock(ice_home() / "workers" / name).acquire(poll_interval=_TAKEOVER_SECONDS):
                while failures < _MOST_FAILED_STARTS and not self._is_closed.wait(_RETRY_SECONDS * failures):
                    failures = 0 if self._run_worker() else failures + 1
        except OSError as error:
            log_fault(None, f"The warm worker could not be started: {error}")

    def _run_worker(self) -> bool:
        """Run a worker until it exits, and return whether it started listening."""
        with self._lock:
            if self._is_closed.is_set():
                return False
            worker = self._worker = subprocess.Popen(
                [sys.executable, "-P", "-m", "icecli.hooks.worker", self._path, self._commands],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                stdin=subprocess.PIPE,  # It ends when this closes, however we end.
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                **detached(),  # Ctrl-Z in the server's terminal must not stop it while it holds a lock.
            )
        assert worker.stdin and worker.stdout
        with worker.stdin, worker.stdout:
            has_listened = bool(worker.stdout.read())
            worker.wait()
        return has_listened
