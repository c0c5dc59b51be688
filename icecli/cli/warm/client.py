"""The caller's side: it asks a worker, prints the answer, and keeps what is needed to do the work without one."""

import _socket
import os
import sys
import time

from icecli.cli.warm import wire

_GREETING_SECONDS = 0.15  # About what a worker that is busy with another call needs.
_MOST_WAITS = 2
_SILENT_SECONDS = 1.0
_EVENT_SECONDS = 1.0
_MOST_EVENT_BYTES = 8 * 2**20
_SIGKILL = 9


class WarmAttempt:
    """One call's try at the warm path. If that fails, the attributes say how far it came."""

    def __init__(self) -> None:
        self.id = ""  # Set once a worker has the request, and may have done some of it.
        self.stdin = b""
        self.notices: list[str] = []
        self.receipt: bytes | None = None  # Set once a hook's output is printed.
        self.started = time.monotonic()
        self.sockets = _sockets()

    def read_event(self) -> None:
        """An agent may never close stdin, so this stops at what looks like an object's end. The worker checks it."""
        from select import select

        while len(self.stdin) < _MOST_EVENT_BYTES and not self.stdin.rstrip().endswith(b"}"):
            left = self.started + _EVENT_SECONDS - time.monotonic()
            if left <= 0 or not select([0], [], [], left)[0] or not (chunk := os.read(0, 2**16)):
                return
            self.stdin += chunk

    def ask(self, command: str, arguments: object) -> int | None:
        """The exit status, or None if no worker saw it through."""
        try:
            request = self._request(command, arguments)
        except OSError:
            return None  # The current folder is gone. A cold call says so.
        waits = 0
        for path in self.sockets:
            channel = wire.Channel(_socket.socket(_socket.AF_UNIX))
            try:
                try:
                    worker = _greeted(channel, path)
                except OSError as error:
                    if isinstance(error, TimeoutError):
                        waits += 1
                    if waits == _MOST_WAITS:
                        break
                    continue
                return self._converse(channel, worker, request)
            finally:
                channel.connection.close()
        return None

    def _converse(self, channel: wire.Channel, worker: int, request: dict[str, object]) -> int | None:
        """The request goes only to a worker that is waiting for it, so none lies in a queue to be run too late."""
        self.id = os.urandom(6).hex()
        channel.connection.settimeout(_SILENT_SECONDS)
        reply: tuple[str, object] | None = (wire.REQUEST, {"id": self.id, **request})
        while True:
            try:
                if reply:
                    channel.send(*reply)
                kind, value = channel.receive()
            except TimeoutError:
                _end(channel, worker)
                return None
            except OSError:
                return None
            reply = None
            if kind == wire.STDERR:
                _print(2, value)
            elif kind == wire.NOTICE:
                self.notices.append(value)
            elif kind == wire.OUTPUT:
                _print(1, value[0])
                self.receipt, reply = value[1], (wire.PRINTED, None)
            elif kind == wire.DONE:
                for stream, data in value[1]:
                    _page(data) if stream == 1 and sys.stdout.isatty() else _print(stream, data)
                return int(value[0])

    def _request(self, command: str, arguments: object) -> dict[str, object]:
        os.umask(umask := os.umask(0o077))
        return {
            "command": command,
            "arguments": arguments,
            "stdin": self.stdin,
            "folder": os.getcwd(),
            "place": wire.place(),
            "environment": dict(os.environ),
            "umask": umask,
            "terminals": (sys.stdout.isatty(), sys.stderr.isatty()),
        }


def _sockets() -> list[str]:
    if not (wire.is_wanted() and sys.stdin and sys.stdout and sys.stderr):
        return []
    try:
        folder = wire.socket_folder()
        return wire.socket_paths(folder) if wire.is_private(folder) else []
    except OSError:
        return []  # Usually, nothing is running.


def _greeted(channel: wire.Channel, path: str) -> int:
    """Connects, and returns the worker's process id."""
    channel.connection.settimeout(_GREETING_SECONDS)
    channel.connection.connect(path)
    if channel.receive_bytes() != wire.GREETING:
        raise ConnectionRefusedError("It runs other code.")
    return channel.peer()


def _end(channel: wire.Channel, worker: int) -> None:
    """A worker that has stopped in mid-answer may hold a lock, or wake and write what is no longer true.

    Every write is safe to cut off, and its keeper starts another.
    """
    try:
        if worker:
            os.kill(worker, _SIGKILL)
            while channel.connection.recv(2**16):  # The connection closes as its locks are freed.
                pass
    except OSError:
        return  # If it lives on, it ends itself as soon as it finds its caller gone.


def _page(data: bytes) -> None:
    """A worker has no terminal to run a pager on."""
    from icecli.cli import pager

    pager.write(data.decode())


def _print(stream: int, data: bytes) -> None:
    file = (sys.stdout if stream == 1 else sys.stderr).buffer
    file.write(data)
    file.flush()
