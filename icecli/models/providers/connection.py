"""Ends a call to a provider that is silent, sends only keep-alives, or is cancelled from another thread.

No SDK's blocking client can do that, but each is built on httpx2, whose `trace` extension hands over the socket.
"""

import re
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import httpx2

from icecli.base.errors import IceError

_KEEP_ALIVE = re.compile(rb'(:.*|event: ?ping|data: ?\{"type": ?"ping" *\})?')  # One line of it.


class _TimedBody(httpx2.SyncByteStream):
    def __init__(self, body: Any, seconds: float) -> None:
        self._body, self._seconds = body, seconds

    def __iter__(self) -> Iterator[bytes]:
        deadline = time.monotonic() + self._seconds
        for data in self._body:
            is_keep_alive = all(_KEEP_ALIVE.fullmatch(line.strip()) for line in data.splitlines())
            if is_keep_alive and time.monotonic() > deadline:
                raise httpx2.ReadTimeout("It sent only keep-alives.")
            yield data
            if not is_keep_alive:
                deadline = time.monotonic() + self._seconds

    def close(self) -> None:
        self._body.close()


def ignore_keep_alives(response: Any) -> None:
    """Make the read timeout of a response count keep-alives as silence."""
    response.stream = _TimedBody(response.stream, response.request.extensions["timeout"]["read"])


class Cancellation:
    """Covers the calls, one at a time, of the thread that runs `attach`. It holds a socket until `cancel`."""

    def __init__(self) -> None:
        self._is_cancelled = False
        self._socket: socket.socket | None = None
        self._lock = threading.Lock()

    def attach(self) -> None:
        _current.set(self)

    def is_cancelled(self) -> bool:
        return self._is_cancelled

    def cancel(self) -> None:
        with self._lock:
            self._is_cancelled = True
            self._disconnect()

    def trace(self, event: str, details: dict[str, Any]) -> None:
        if event.endswith(".connect_tcp.complete"):
            with self._lock:
                self._disconnect()  # Of an earlier try.
                self._socket = details["return_value"].get_extra_info("socket").dup()  # TLS takes the original over.
                if self._is_cancelled:
                    self._disconnect()

    def _disconnect(self) -> None:
        if self._socket:
            with self._socket, suppress(OSError):  # The provider may have hung up first.
                self._socket.shutdown(socket.SHUT_RDWR)  # Unlike closing, this wakes the thread that reads.
            self._socket = None


_current: ContextVar[Cancellation | None] = ContextVar("cancellation", default=None)


def raise_if_cancelled() -> None:
    """Raise if the call was cancelled. Its closed socket would look like a passing fault, and be tried again."""
    if (cancellation := _current.get()) and cancellation.is_cancelled():
        raise IceError("The call was cancelled.", "Ask again.")


def make_cancellable(request: Any) -> None:
    """Register a request, as httpx's hook, so that another thread can cancel it."""
    raise_if_cancelled()
    if cancellation := _current.get():
        request.headers["Connection"] = "close"  # Only a new connection is traced, so none is kept for the next call.
        request.extensions["trace"] = cancellation.trace
