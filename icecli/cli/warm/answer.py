"""One call in a worker. It runs the code of a cold call, in the caller's folder and environment.

The vault is opened anew each time, so nothing is served that has since been edited, purged or replaced.
"""

import io
import os
import pickle
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any

from icecli.cli import quick, terminal
from icecli.cli.main import guarded
from icecli.cli.warm import wire
from icecli.hooks import runner
from icecli.sdk.warm_up import warm_up

_SIGN_OF_LIFE_SECONDS = 0.05
_THREAD_SECONDS = 0.2


def load() -> None:
    import icecli.cli.opening
    import icecli.cli.views  # noqa: F401

    warm_up()


class WarmAnswer:
    def __init__(self, channel: wire.Channel, request: dict[str, Any]) -> None:
        self._channel = channel
        self._request = request
        self._sending = threading.Lock()
        self._held: list[tuple[int, bytes]] = []

    def give(self) -> bool:
        """False if work that ran out of time is still going, which only the end of this process stops."""
        request = self._request
        is_hook = request["command"] == "hook"
        event = runner.parse_event(request["stdin"]) if is_hook else None
        if (is_hook and not event) or not _become(request):
            return True
        threads = set(threading.enumerate())
        out, err = (self._stream(number, is_terminal) for number, is_terminal in enumerate(request["terminals"], 1))
        with self._showing_life(), redirect_stdout(out), redirect_stderr(err):
            status = self._hook(event) if event else self._context()
        self._send(wire.DONE, (status, self._held))
        started = set(threading.enumerate()) - threads
        for thread in started:
            thread.join(_THREAD_SECONDS if thread.daemon else None)
        return not any(thread.is_alive() for thread in started)

    def _context(self) -> int:
        words, options = self._request["arguments"]
        with terminal.reporting_warnings(lambda text: self._send(wire.NOTICE, text)):
            return guarded(lambda: quick.print_context(words, options, stdin=self._request["stdin"]))

    def _hook(self, event: dict[str, Any]) -> int:
        call = runner.HookCall(
            self._request["id"], deliver=self._deliver, on_warning=lambda t: self._send(wire.NOTICE, t)
        )
        runner.answer_hook(self._request["arguments"], call, event)
        return 0

    def _deliver(self, output: str, receipt: runner.Receipt | None) -> None:
        """Nothing counts as told until the caller has printed it."""
        self._send(wire.OUTPUT, (output.encode("utf-8", "replace"), pickle.dumps(receipt)))
        try:
            self._channel.receive()
        except OSError:
            os._exit(0)

    def _stream(self, number: int, is_terminal: bool) -> io.TextIOWrapper:
        answer = self

        class Stream(io.BytesIO):
            def isatty(self) -> bool:
                return is_terminal

            def write(self, data: Any) -> int:
                answer._write(number, bytes(data))
                return len(data)

        return io.TextIOWrapper(Stream(), encoding="utf-8", errors="replace", write_through=True)

    def _write(self, stream: int, data: bytes) -> None:
        """Notices and progress are shown at once. The result goes whole or not at all, and so what follows it."""
        if stream == 2 and not self._held:
            self._send(wire.STDERR, data)
        else:
            self._held.append((stream, data))

    def _send(self, kind: str, value: object = None) -> None:
        try:
            with self._sending:
                self._channel.send(kind, value)
        except OSError:
            os._exit(0)  # The caller was interrupted, and a cold call's work would have ended with it.

    @contextmanager
    def _showing_life(self) -> Iterator[None]:
        """So the caller can tell long work, which would take it as long, from a worker that has stopped."""
        has_ended = threading.Event()

        def show() -> None:
            while not has_ended.wait(_SIGN_OF_LIFE_SECONDS):
                self._send(wire.WORKING)

        thread = threading.Thread(target=show, daemon=True)
        thread.start()
        try:
            yield
        finally:
            has_ended.set()
            thread.join()


def _become(request: dict[str, Any]) -> bool:
    """Takes on what the caller's process has. False if its folder is not to be had."""
    try:
        os.chdir(request["folder"])
        if wire.place() != request["place"]:
            return False
        for name in os.environ.keys() - request["environment"].keys():
            del os.environ[name]
        os.environ.update(request["environment"].items() - os.environ.items())
    except (OSError, ValueError):
        return False
    os.umask(request["umask"])
    time.tzset()
    return True
