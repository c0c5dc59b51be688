"""Where workers listen, and what is said there. A caller imports this, so it imports next to nothing."""

import _socket  # `socket` would take as long to import as Python takes to start.
import marshal
import os
import stat
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(os.path.realpath(__file__))))
# A worker's first words. A caller that would not say the same runs other code, and sends nothing.
GREETING = ascii((PACKAGE, os.path.realpath(sys.prefix), sys.version, sys.getfilesystemencoding())).encode()

# A message is one of these and a value. The caller's only ones are REQUEST and PRINTED.
REQUEST = "request"
WORKING = "working"  # A sign of life.
STDERR = "stderr"  # Bytes to show at once.
NOTICE = "notice"  # Its text. Some are given only once, so the caller keeps them in case it must redo the work.
OUTPUT = "output"  # A hook's output, and the receipt that records it as told.
PRINTED = "printed"
DONE = "done"  # The exit status, and the rest to print, as (1 or 2, bytes).

_SOL_LOCAL, _LOCAL_PEERCRED, _LOCAL_PEERPID = 0, 1, 2  # macOS's sys/un.h


def is_wanted() -> bool:
    is_off = os.environ.get("ICE_WARM", "").strip().lower() in ("off", "0", "no", "false")
    return sys.platform in ("linux", "darwin") and not is_off


def socket_folder() -> str:
    """One for each user and home. It is in /tmp because a socket's path must be short, and because an agent gives
    its MCP servers fewer variables than its hooks.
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
    """And its folder, unless another worker is there."""
    from contextlib import suppress

    with suppress(OSError):
        if is_private(os.path.dirname(path)):
            with suppress(FileNotFoundError):
                os.unlink(path)
            os.rmdir(os.path.dirname(path))


def place() -> tuple[int, int]:
    """What the current folder is. In a container, the same path may name another."""
    status = os.stat(".")
    return status.st_dev, status.st_ino


class Channel:
    """Messages over a connection. Each method raises OSError if the other end is gone or silent."""

    def __init__(self, connection: _socket.socket) -> None:
        self.connection = connection

    def peer(self) -> int:
        """The other end's process id, or 0 if that is hidden from us. It must be this user's."""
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
