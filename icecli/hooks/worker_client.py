"""Asks a worker to answer a hook, `ice context` or an MCP tool, and defines the messages between them.

A worker listens on a loopback port, since Python has no Unix sockets on Windows. It writes its address and two random
keys to a file that only its user can read. Each end shows its key before any request or answer is sent.

Every such call imports this module, so it imports almost nothing.
"""

import _socket  # `socket` would take as long to import as Python takes to start.
import marshal
import os
import sys
import time

from icecli.base import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

PACKAGE = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
HOST = "127.0.0.1"
KEY_BYTES = 32
# A worker sends this first. A caller whose own greeting differs runs other code, so it sends nothing.
GREETING = ascii(
    (PACKAGE, os.path.realpath(sys.prefix), sys.version, sys.getfilesystemencoding(), system.process_namespace())
).encode()

# A message is one of these kinds, and a value. The caller sends only REQUEST and PRINTED.
REQUEST = "request"
HEARTBEAT = "heartbeat"
NEEDS_STDIN = "stdin"  # A number of bytes. The caller reads them and asks again, so a slow pipe holds up no worker.
STDERR = "stderr"  # Bytes to show at once.
NOTICE = "notice"  # A warning. Some are given only once, so the caller keeps them in case it must redo the work.
OUTPUT = "output"  # A hook's output, and the receipt that records it as sent.
PRINTED = "printed"
DONE = "done"  # The exit status, and the rest to print, as (1 or 2, bytes).


def is_wanted() -> bool:
    """Read the switch here, since importing `base.settings` would take longer than a warm call."""
    return os.environ.get("ICE_WARM", "").strip().lower() not in ("off", "0", "no", "false")


def address_folder() -> str:
    """Return the folder that holds the addresses of the workers of this user and home."""
    home = os.path.abspath(os.path.expanduser(os.environ.get("ICE_HOME") or "~"))
    digest = int.from_bytes(os.fsencode(home)) % 0xFFFFFFFFFFFFFFC5  # A prime. `hashlib` is slow to import.
    return system.runtime_folder(f"{digest:016x}")


def address_files(folder: str) -> list[str]:
    return [f"{folder}/{name}" for name in sorted(os.listdir(folder)) if name.endswith(".worker")]


def read_address(path: str) -> tuple[int, int, bytes, bytes]:
    """Return a worker's port, its process id, the key that callers show, and the key that it shows."""
    with open(path, "rb") as file:
        try:
            port, pid, caller_key, worker_key = marshal.load(file)
        except (EOFError, TypeError, ValueError) as error:
            raise OSError(f"{path} is damaged.") from error
    return port, pid, caller_key, worker_key


def remove_address(path: str) -> None:
    """Remove a worker's address, and its folder unless that holds another's."""
    from contextlib import suppress

    with suppress(OSError):
        if system.is_private(os.path.dirname(path)):
            with suppress(FileNotFoundError):
                os.unlink(path)
            os.rmdir(os.path.dirname(path))


def place() -> tuple[int, int]:
    """Identify the current folder. In a container, the same path may name another folder."""
    status = os.stat(".")
    return status.st_dev, status.st_ino


class Channel:
    """Messages over a connection. Each method raises OSError if the other end is gone or silent."""

    def __init__(self, connection: _socket.socket) -> None:
        self.connection = connection
        connection.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)

    def expect(self, expected: bytes) -> None:
        """Raise unless the next message is this one. The other end is not trusted yet, so no more is read."""
        from _operator import _compare_digest  # `hmac` is slow to import.

        size = len(expected)
        if self._read(4) != size.to_bytes(4) or not _compare_digest(self._read(size), expected):
            raise PermissionError("The other end is not the one expected.")

    def send(self, kind: str, value: "Any" = None) -> None:
        self.send_bytes(marshal.dumps((kind, value)))

    def receive(self) -> "tuple[str, Any]":
        kind, value = marshal.loads(self.receive_bytes())
        return kind, value

    def send_bytes(self, data: bytes) -> None:
        self.connection.sendall(len(data).to_bytes(4) + data)

    def receive_bytes(self) -> bytes:
        return self._read(int.from_bytes(self._read(4)))

    def _read(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            if not (chunk := self.connection.recv(min(size - len(data), 2**20))):
                raise ConnectionResetError("The other end has gone.")
            data += chunk
        return bytes(data)


_GREETING_SECONDS = 0.15  # About what a worker that is busy with another call needs.
_MOST_WAITS = 2
_SILENT_SECONDS = 1.0
_EVENT_SECONDS = 1.0
_MOST_EVENT_BYTES = 8 * 2**20
_SIGKILL = 9


class WorkerCall:
    """One request to a worker. If it fails, the attributes hold what the caller needs to do the work itself."""

    def __init__(self, write: "Callable[[bytes], None] | None" = None, patience: float = 0) -> None:
        self._write = write  # Takes the result in place of stdout.
        self._patience = patience  # More seconds to wait for a busy worker.
        self.id = ""  # Set once a worker has the request, and may have done some of it.
        self.stdin: bytes | None = None  # What has been read of it.
        self.notices: list[str] = []
        self.receipt: bytes | None = None  # Set once a hook's output is printed.
        self.started = time.monotonic()
        self.workers = _workers()

    def read_event(self) -> None:
        """Read a hook's event, up to what looks like the end of a JSON object. An agent may never close stdin."""
        self.stdin = b""
        while len(self.stdin) < _MOST_EVENT_BYTES and not self.stdin.rstrip().endswith(b"}"):
            left = self.started + _EVENT_SECONDS - time.monotonic()
            if left <= 0 or not system.wait_for_stdin(left) or not (chunk := os.read(0, 2**16)):
                return
            self.stdin += chunk

    def ask(self, kind: str, arguments: list[str]) -> int | None:
        """Have a worker run a "hook", "command" or "tool". Return the exit status, or None if none finished it."""
        if not self.workers:
            return None
        try:
            request = self._request(kind, arguments)
        except OSError:
            return None  # The current folder is gone. A cold call says so.
        waits = 0
        for path in self.workers:
            try:
                channel, worker = connect(path, _GREETING_SECONDS + self._patience)
            except OSError as error:
                waits += isinstance(error, TimeoutError)
                if waits == _MOST_WAITS:
                    break
                continue
            try:
                return self._converse(channel, worker, request)
            finally:
                channel.connection.close()
        return None

    def _converse(self, channel: Channel, worker: int, request: "dict[str, Any]") -> int | None:
        """Send the request and print the replies. The worker has greeted us, so the request waits in no queue."""
        self.id = os.urandom(6).hex()
        channel.connection.settimeout(_SILENT_SECONDS)
        reply: tuple[str, object] | None = (REQUEST, {"id": self.id, **request})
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
            if kind == STDERR:
                _print(2, value)
            elif kind == NOTICE:
                self.notices.append(value)
            elif kind == NEEDS_STDIN:
                self.stdin = sys.stdin.buffer.read(value)
                return self.ask(request["kind"], request["arguments"])
            elif kind == OUTPUT:
                _print(1, value[0])
                self.receipt, reply = value[1], (PRINTED, None)
            elif kind == DONE:
                for stream, data in value[1]:
                    if self._write and stream == 1:
                        self._write(data)
                    else:
                        _print(stream, data)
                return int(value[0])

    def _request(self, kind: str, arguments: list[str]) -> dict[str, object]:
        os.umask(umask := os.umask(0o077))
        columns = os.get_terminal_size(2).columns if os.isatty(2) else 0
        return {
            "kind": kind,
            "arguments": arguments,
            "stdin": self.stdin,
            "folder": os.getcwd(),
            "place": place(),
            "environment": ({"COLUMNS": str(columns)} if columns else {}) | dict(os.environ),
            "umask": umask,
            "terminals": (sys.stdout.isatty(), sys.stderr.isatty()),
        }


def _workers() -> list[str]:
    if not (is_wanted() and sys.stdin and sys.stdout and sys.stderr):
        return []
    try:
        folder = address_folder()
        return address_files(folder) if system.is_private(folder) else []
    except OSError:
        return []  # Usually, nothing is running.


def connect(path: str, seconds: float) -> tuple[Channel, int]:
    """Connect to the worker of an address file, and return its process id too. Another program may have its port."""
    port, pid, caller_key, worker_key = read_address(path)
    channel = Channel(_socket.socket(_socket.AF_INET))
    try:
        channel.connection.settimeout(seconds)
        channel.connection.connect((HOST, port))
        channel.expect(GREETING)
        channel.send_bytes(caller_key)
        channel.expect(worker_key)
    except OSError:
        channel.connection.close()
        raise
    return channel, pid


def _end(channel: Channel, worker: int) -> None:
    """Kill a worker whose heartbeat has stopped. It may hold a lock, or wake up and write stale data.

    Every write is safe to cut off, and its keeper starts another.
    """
    try:
        os.kill(worker, _SIGKILL)
        while channel.connection.recv(2**16):  # The connection closes as its locks are freed.
            pass
    except OSError:
        return  # If it lives on, it ends itself as soon as it finds its caller gone.


def _print(stream: int, data: bytes) -> None:
    file = (sys.stdout if stream == 1 else sys.stderr).buffer
    file.write(data)
    file.flush()
