"""The worker: a process that loads the code and the encoder once, and then answers hooks, `ice context` and tools.

It opens the vault for each call, so it never serves what has since been edited, purged or replaced.
"""

import gc
import io
import json
import marshal
import os
import pickle
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, cast

from icecli.base.files import write_atomically
from icecli.base.system import is_private
from icecli.hooks import worker_client as wire

if TYPE_CHECKING:
    from icecli.hooks.runner import Receipt

_HEARTBEAT_SECONDS = 0.05
_THREAD_SECONDS = 0.2
_IMPORTED_ON_USE = (
    "filelock",
    "icecli.checks.judge",
    "icecli.checks.shell",
    "icecli.context.briefing",
    "icecli.hooks.handlers",
    "icecli.hooks.runner",
    "icecli.learning.announcements",
    "icecli.learning.quoted",
    "icecli.retrieval.search",
    "icecli.vault.repository",
    "icecli.workspace.definitions",
)
_SAMPLE = "Is the café's password: checked here?"


def _load() -> None:
    """Load all that a context or a hook will need, without opening a vault."""
    from icecli.base.encoding import decode
    from icecli.base.errors import IceError
    from icecli.base.secrets import redact
    from icecli.models.encoder import installed_encoder, load_encoder
    from icecli.models.tokens import load_token_counter

    for name in _IMPORTED_ON_USE:
        import_module(name)
    redact(decode(_SAMPLE.encode()) or "")  # Both load their rules on first use.
    with suppress(IceError, OSError):  # The call that needs a model meets the same fault, and reports it.
        load_token_counter()
        if installed := installed_encoder():
            load_encoder(*installed).encode([_SAMPLE])


class Commands(Protocol):
    """The module that runs command lines. It is in a layer above this one, so the worker is given its name."""

    def prepare(self) -> None: ...

    def run_in_worker(self, arguments: list[str], on_notice: Callable[[str], None]) -> int: ...


class _NeedsStdin(BaseException):
    """Stops a command that reads stdin before the caller has sent it. The argument is the number of bytes."""


class _UnsentStdin(io.BytesIO):
    def read(self, size: int | None = -1) -> bytes:
        raise _NeedsStdin(size)


class _Answer:
    """Runs the code of a cold call, in the caller's folder and environment."""

    def __init__(self, channel: wire.Channel, request: dict[str, Any], commands: Commands) -> None:
        self._channel = channel
        self._request = request
        self._commands = commands
        self._sending = threading.Lock()
        self._held: list[tuple[int, bytes]] = []

    def give(self) -> bool:
        """Answer the request. Return False if work that timed out is still running, since only an exit stops it."""
        from icecli.hooks import runner

        request = self._request
        is_hook = request["kind"] == "hook"
        event = runner.parse_event(request["stdin"]) if is_hook else None
        if (is_hook and not event) or not _become(request):
            return True
        threads = set(threading.enumerate())
        out, err = (self._stream(number, is_terminal) for number, is_terminal in enumerate(request["terminals"], 1))
        try:
            with self._heartbeat(), redirect_stdout(out), redirect_stderr(err):
                status = self._hook(event) if event else self._tool() if request["kind"] == "tool" else self._command()
        except _NeedsStdin as needed:
            self._send(wire.NEEDS_STDIN, needed.args[0])
        else:
            self._send(wire.DONE, (status, self._held))
        started = set(threading.enumerate()) - threads
        for thread in started:
            thread.join(_THREAD_SECONDS if thread.daemon else None)
        return not any(thread.is_alive() for thread in started)

    def _command(self) -> int:
        stdin = self._request["stdin"]
        sys.stdin = io.TextIOWrapper(_UnsentStdin() if stdin is None else io.BytesIO(stdin))
        return self._commands.run_in_worker(self._request["arguments"], lambda text: self._send(wire.NOTICE, text))

    def _tool(self) -> int:
        from icecli.hooks.mcp_tools import run_tool

        json.dump(run_tool(*json.loads(self._request["arguments"][0])), sys.stdout)
        return 0

    def _hook(self, event: dict[str, Any]) -> int:
        from icecli.hooks import runner

        call = runner.HookCall(
            self._request["id"], deliver=self._deliver, on_warning=lambda t: self._send(wire.NOTICE, t)
        )
        runner.answer_hook(self._request["arguments"], call, event)
        return 0

    def _deliver(self, output: str, receipt: "Receipt | None") -> None:
        """Send a hook's output, and wait until the caller has printed it. Only then is it recorded as sent."""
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
        """Send notices and progress at once. Hold back the result and all after it, so that it is printed whole."""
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
    def _heartbeat(self) -> Iterator[None]:
        """Send a heartbeat, so that the caller can tell slow work from a worker that has stopped."""
        has_ended = threading.Event()

        def show() -> None:
            while not has_ended.wait(_HEARTBEAT_SECONDS):
                self._send(wire.HEARTBEAT)

        thread = threading.Thread(target=show, daemon=True)
        thread.start()
        try:
            yield
        finally:
            has_ended.set()
            thread.join()


def _become(request: dict[str, Any]) -> bool:
    """Take on the caller's folder, environment and umask. Return False if the folder cannot be entered."""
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
    if sys.platform != "win32":
        time.tzset()
    return True


_PATIENCE_SECONDS = 5.0  # How long to wait for a caller, which may have been suspended.


def _main(path: str, commands: str) -> NoReturn:
    keeper = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # On Windows, loading a library hangs while a thread reads stdin.
    threading.Thread(target=_end_with_keeper, args=(keeper, path), daemon=True).start()
    try:
        _serve(path, commands)
    except Exception as error:  # noqa: BLE001 - logged; the caller does the work itself.
        from icecli.base.report import log_fault

        log_fault(None, f"warm worker: {error!s} ({type(error).__name__})")
    finally:
        os._exit(0)


def _end_with_keeper(keeper: int, path: str) -> None:
    os.read(keeper, 1)
    wire.remove_address(path)
    os._exit(0)


def _serve(path: str, module: str) -> None:
    """Answer calls one at a time. Return when a new worker should take over."""
    code = _code_files()
    loaded = _stamps(code)
    commands = cast(Commands, import_module(module))
    commands.prepare()
    _load()
    gc.freeze()
    gc.set_threshold(50_000)
    os.chdir("/")  # A folder that is in use cannot be unmounted.
    caller_key, worker_key = os.urandom(wire.KEY_BYTES), os.urandom(wire.KEY_BYTES)
    listener = _listen(path, caller_key, worker_key)
    os.write(1, b"listening")
    os.dup2(2, 1)
    while True:
        with listener.accept()[0] as connection:
            if _stamps(code) != loaded:
                return
            connection.settimeout(_PATIENCE_SECONDS)
            try:
                channel = wire.Channel(connection)
                channel.send_bytes(wire.GREETING)
                channel.expect(caller_key)
                channel.send_bytes(worker_key)
                request = channel.receive()[1]
            except OSError:
                continue  # The caller has stopped waiting, runs other code, or lacks the key.
            if not _Answer(channel, request, commands).give():
                return
        os.chdir("/")


def _listen(path: str, caller_key: bytes, worker_key: bytes) -> socket.socket:
    """Listen on a free port, and write the address file."""
    folder = os.path.dirname(path)
    with suppress(FileExistsError):
        os.mkdir(folder, 0o700)
    if not is_private(folder):
        raise PermissionError(f"Others can open {folder}, so every call loads for itself. Delete that folder.")
    for other in wire.address_files(folder):
        _remove_if_stale(other)
    listener = socket.create_server((wire.HOST, 0))
    write_atomically(Path(path), marshal.dumps((listener.getsockname()[1], os.getpid(), caller_key, worker_key)))
    return listener


def _remove_if_stale(path: str) -> None:
    """Remove the address of a worker that was killed, which shows in its port being free."""
    with suppress(OSError), socket.create_server((wire.HOST, wire.read_address(path)[0])):
        os.unlink(path)


def _code_files() -> list[str]:
    """List our source files, and the folders that change when a library is installed or removed."""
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
    _main(*sys.argv[1:])
