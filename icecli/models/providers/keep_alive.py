"""Makes keep-alives count as silence. Each one resets a socket's timeout, so a stalled call would never end."""

import re
import time
from collections.abc import Iterator
from typing import Any

import httpx
import httpx2

_KEEP_ALIVE = re.compile(rb'(:.*|event: ?ping|data: ?\{"type": ?"ping" *\})?')  # One line of it.


class _TimedBody(httpx.SyncByteStream, httpx2.SyncByteStream):
    def __init__(self, body: Any, seconds: float, error: type[Exception]) -> None:
        self._body, self._seconds, self._error = body, seconds, error

    def __iter__(self) -> Iterator[bytes]:
        deadline = time.monotonic() + self._seconds
        for data in self._body:
            is_keep_alive = all(_KEEP_ALIVE.fullmatch(line.strip()) for line in data.splitlines())
            if is_keep_alive and time.monotonic() > deadline:
                raise self._error("It sent only keep-alives.")
            yield data
            if not is_keep_alive:
                deadline = time.monotonic() + self._seconds

    def close(self) -> None:
        self._body.close()


def ignore_keep_alives(response: Any) -> None:
    """A response hook, for a client of either library."""
    error = httpx.ReadTimeout if isinstance(response, httpx.Response) else httpx2.ReadTimeout
    response.stream = _TimedBody(response.stream, response.request.extensions["timeout"]["read"], error)
