"""Analyses many files on every core.

Workers are plain child processes: `multiprocessing` would run the calling program's main module again.
"""

import os
import pickle
import queue
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from icecli.base.errors import IceError
from icecli.index.files import NewFile
from icecli.workspace.analyse import FileJob, analyse

Results = list[tuple[FileJob, NewFile | None]]

_MOST_WORKERS = 4  # More would only wait for the one writer.
_AHEAD = 24


def analyse_all(batches: Sequence[list[FileJob]]) -> Iterator[Results]:
    """Results in the order given. Stopping early ends the workers."""
    if len(batches) < 3:
        yield from ([(job, analyse(job)) for job in batch] for batch in batches)
        return
    workers = [_Worker() for _ in range(min(_MOST_WORKERS, os.cpu_count() or 1))]
    idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def run(batch: list[FileJob]) -> Results:
        worker = idle.get()
        try:
            return worker.run(batch)
        finally:
            idle.put(worker)

    pool = ThreadPoolExecutor(len(workers))
    running: deque[Future[Results]] = deque()
    try:
        for batch in batches:
            running.append(pool.submit(run, batch))
            if len(running) > _AHEAD:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        for worker in workers:
            worker.stop()


class _Worker:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def run(self, batch: list[FileJob]) -> Results:
        try:
            return list(zip(batch, self._exchange(batch), strict=True))
        except (EOFError, BrokenPipeError, pickle.UnpicklingError) as error:
            self.stop()
            if len(batch) > 1:
                return [result for job in batch for result in self.run([job])]
            if batch[0].parse:  # A grammar can crash on a strange file.
                return self.run([batch[0]._replace(parse=False)])
            raise IceError(
                f"A worker died while reading {batch[0].path}.", "List it in .iceignore and ingest again."
            ) from error

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            with suppress(BrokenPipeError), self._process:
                self._process = None

    def _exchange(self, batch: list[FileJob]) -> list[NewFile | None]:
        if self._process is None:
            env = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
            command = [sys.executable, "-P", "-m", __name__]  # -P: the working folder is not ours to import.
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env)
        assert self._process.stdin and self._process.stdout
        pickle.dump(batch, self._process.stdin)
        self._process.stdin.flush()
        results: list[NewFile | None] = pickle.load(self._process.stdout)
        return results


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides.
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):  # The parent has gone.
        while True:
            pickle.dump([analyse(job) for job in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)
            sys.stdout.buffer.flush()
    os._exit(0)


if __name__ == "__main__":
    _serve()
