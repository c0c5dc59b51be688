"""The process that a keeper starts. It loads once, listens, and takes one call at a time."""

import gc
import os
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from icecli.cli.warm import wire

_PATIENCE_SECONDS = 5.0  # With a caller that has been stopped.


def _main(path: str) -> NoReturn:
    threading.Thread(target=_end_with_keeper, args=(path,), daemon=True).start()
    try:
        _serve(path)
    except Exception as error:  # noqa: BLE001 - logged; the caller does the work itself.
        from icecli.base.report import log_fault

        log_fault(None, f"warm worker: {error!s} ({type(error).__name__})")
    finally:
        os._exit(0)


def _end_with_keeper(path: str) -> None:
    os.read(0, 1)
    wire.remove_socket(path)
    os._exit(0)


def _serve(path: str) -> None:
    """Returns when a new worker should take over."""
    code = _code_files()
    loaded = _stamps(code)
    from icecli.cli.warm.answer import WarmAnswer, load

    load()
    gc.freeze()
    gc.set_threshold(50_000)
    os.chdir("/")  # A folder that is in use cannot be unmounted.
    listener = _listen(path)
    os.write(1, b"listening")
    os.dup2(2, 1)
    while True:
        with listener.accept()[0] as connection:
            if _stamps(code) != loaded:
                return
            connection.settimeout(_PATIENCE_SECONDS)
            channel = wire.Channel(connection)
            try:
                channel.peer()
                channel.send_bytes(wire.GREETING)
                request = channel.receive()[1]
            except OSError:
                continue  # It has not waited, or it runs other code.
            if not WarmAnswer(channel, request).give():
                return
        os.chdir("/")


def _listen(path: str) -> socket.socket:
    folder = os.path.dirname(path)
    with suppress(FileExistsError):
        os.mkdir(folder, 0o700)
    if not wire.is_private(folder):
        raise PermissionError(f"Others can open {folder}, so every call loads for itself. Delete that folder.")
    for other in wire.socket_paths(folder):
        _remove_if_stale(other)
    listener = socket.socket(socket.AF_UNIX)
    unready = f"{folder}/{os.urandom(6).hex()}.new"  # Until it listens, it would look stale.
    listener.bind(unready)
    os.chmod(unready, 0o600)
    listener.listen()
    os.replace(unready, path)
    return listener


def _remove_if_stale(path: str) -> None:
    with socket.socket(socket.AF_UNIX) as probe, suppress(OSError):
        probe.setblocking(False)
        try:
            probe.connect(path)
        except ConnectionRefusedError:
            os.unlink(path)


def _code_files() -> list[str]:
    """Our own, and the folders that change when any library is installed or removed."""
    libraries = [folder for folder in sys.path if folder.endswith("-packages")]
    return [*map(str, Path(wire.PACKAGE).rglob("*.py")), *libraries]


def _stamps(paths: list[str]) -> list[tuple[int, int, int] | None]:
    return [_stamp(path) for path in paths]


def _stamp(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


if __name__ == "__main__":
    _main(sys.argv[1])
