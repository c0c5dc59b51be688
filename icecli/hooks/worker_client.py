"""Asks a worker to answer a hook or `ice context`, and defines the messages between them.

Every such call imports this module, so it imports almost nothing.
"""

import _socket  # `socket` would take as long to import as Python takes to start.
import marshal
import os
import stat
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

PACKAGE = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
# A worker sends this first. A caller whose own greeting differs runs other code, so it sends no request.
GREETING = ascii((PACKAGE, os.path.realpath(sys.prefix), sys.version, sys.getfilesystemencoding())).encode()

# A message is one of these kinds, and a value. The caller sends only REQUEST and PRINTED.
REQUEST = "request"
HEARTBEAT = "heartbeat"
NEEDS_STDIN = "stdin"  # A number of bytes. The caller reads them and asks again, so a slow pipe holds up no worker.
STDERR = "stderr"  # Bytes to show at once.
NOTICE = "notice"  # A warning. Some are given only once, so the caller keeps them in case it must redo the work.
OUTPUT = "output"  # A hook's output, and the receipt that records it as sent.
PRINTED = "printed"
DONE = "done"  # The exit status, and the rest to print, as (1 or 2, bytes).

_SOL_LOCAL, _LOCAL_PEERCRED, _LOCAL_PEERPID = 0, 1, 2  # macOS's sys/un.h


def is_wanted() -> bool:
    is_off = os.environ.get("ICE_WARM", "").strip().lower() in ("off", "0", "no", "false")
    return sys.platform in ("linux", "darwin") and not is_off


def socket_folder() -> str:
    """Return the folder of the sockets of this user and home.

    It is in /tmp because a socket's path must be short, and an agent gives its MCP servers fewer variables than hooks.
    """
    home = os.path.abspath(os.path.expanduser(os.environ.get("ICE_HOME") or "~"))
    digest = int.from_bytes(os.fsencode(home)) % 0xFFFFFFFFFFFFFFC5  # A prime. `hashlib` is slow to import.
    return f"/tmp/ice-{os.geteuid()}-{digest:016x}"


def is_private(folder: str) -> bool:
    status = os.lstat(folder)
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and not status.st_mode & 0o077


def socket_paths(folder: str) -> list[str]:
    return [f"{folder}/{name}" for name in sorted(os.listdir(folder)) if name.endswith(".sock")]


def remove_socket(path: str) -> None:
    """Remove a socket, and its folder unless another worker listens there."""
    from contextlib import suppress

    with suppress(OSError):
        if is_private(os.path.dirname(path)):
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

    def peer(self) -> int:
        """Return the other end's process id, or 0 if it is hidden. Raise if the process is another user's."""
        option = self.connection.getsockopt
        if sys.platform == "linux":
            pid, uid, _ = memoryview(option(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)).cast("I")
        else:
            pid = option(_SOL_LOCAL, _LOCAL_PEERPID)
            uid = memoryview(option(_SOL_LOCAL, _LOCAL_PEERCRED, 76)).cast("I")[1]
        if uid != os.geteuid():
            raise PermissionError("Another user is at the other end.")
        return pid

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

    def __init__(self, page: "Callable[[str], None] | None" = None) -> None:
        self._page = page  # Shows output on a terminal. The worker has none to run a pager on.
        self.id = ""  # Set once a worker has the request, and may have done some of it.
        self.stdin: bytes | None = None  # What has been read of it.
        self.notices: list[str] = []
        self.receipt: bytes | None = None  # Set once a hook's output is printed.
        self.started = time.monotonic()
        self.sockets = _sockets()

    def read_event(self) -> None:
        """Read a hook's event, up to what looks like the end of a JSON object. An agent may never close stdin."""
        from select import select

        self.stdin = b""
        while len(self.stdin) < _MOST_EVENT_BYTES and not self.stdin.rstrip().endswith(b"}"):
            left = self.started + _EVENT_SECONDS - time.monotonic()
            if left <= 0 or not select([0], [], [], left)[0] or not (chunk := os.read(0, 2**16)):
                return
            self.stdin += chunk

    def ask(self, kind: str, arguments: list[str]) -> int | None:
        """Have a worker run a "hook" or a "command". Return the exit status, or None if no worker finished it."""
        if not self.sockets:
            return None
        try:
            request = self._request(kind, arguments)
        except OSError:
            return None  # The current folder is gone. A cold call says so.
        waits = 0
        for path in self.sockets:
            channel = Channel(_socket.socket(_socket.AF_UNIX))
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
                    if self._page and stream == 1 and sys.stdout.isatty():
                        self._page(data.decode())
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


def _sockets() -> list[str]:
    if not (is_wanted() and sys.stdin and sys.stdout and sys.stderr):
        return []
    try:
        folder = socket_folder()
        return socket_paths(folder) if is_private(folder) else []
    except OSError:
        return []  # Usually, nothing is running.


def _greeted(channel: Channel, path: str) -> int:
    """Connect, and return the worker's process id."""
    channel.connection.settimeout(_GREETING_SECONDS)
    channel.connection.connect(path)
    if channel.receive_bytes() != GREETING:
        raise ConnectionRefusedError("It runs other code.")
    return channel.peer()


def _end(channel: Channel, worker: int) -> None:
    """Kill a worker whose heartbeat has stopped. It may hold a lock, or wake up and write stale data.

    Every write is safe to cut off, and its keeper starts another.
    """
    try:
        if worker:
            os.kill(worker, _SIGKILL)
            while channel.connection.recv(2**16):  # The connection closes as its locks are freed.
                pass
    except OSError:
        return  # If it lives on, it ends itself as soon as it finds its caller gone.


def _print(stream: int, data: bytes) -> None:
    file = (sys.stdout if stream == 1 else sys.stderr).buffer
    file.write(data)
    file.flush()
