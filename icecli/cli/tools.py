"""`ice run` and `ice record`, which keep a tool's output and print a digest of it."""

import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from io import BufferedIOBase
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Self, cast

import typer

from icecli import IceError
from icecli.base.encoding import one_line, printable, without_escapes
from icecli.base.limits import OUTPUT_BYTES
from icecli.base.secrets import redact
from icecli.base.system import IS_WINDOWS, runnable
from icecli.cli import completion, terminal
from icecli.cli.common import Json, interruptible, open_vault

_END_BYTES = 2**20

Session = Annotated[
    str | None,
    typer.Option(
        metavar="ID",
        envvar="ICE_SESSION",
        autocompletion=completion.conversations,
        help="The conversation to keep it in; by default, one named `terminal`.",
    ),
]


def run_command(
    command: Annotated[list[str], typer.Argument(help="The program and its arguments, after `--`.")],
    session: Session = None,
    as_json: Json = False,
) -> None:
    """Run a command, keep its output, and print a digest.

    The command runs without a shell, and its exit status is passed on.

    \b
    Examples:
      ice run -- pytest -x
      ice run -- sh -c 'make && make test'  # Pipes and && need a shell
    """
    signals: list[int] = []
    run = cache(lambda: _run(command, signals))
    with interruptible("The command had not started."):
        is_kept = _keep(Path(command[0]).name, shlex.join(command), run, session, as_json)
    if signals and is_kept:
        terminal.note("Interrupted. All that the command printed is kept.", "yellow")
    raise typer.Exit(run()[1])


def record_command(
    tool: Annotated[str, typer.Option(metavar="NAME", help="The tool that gave this output.")],
    session: Session = None,
    exit_code: Annotated[int | None, typer.Option(help="Its exit status; any but 0 means that it failed.")] = None,
    as_json: Json = False,
) -> None:
    """Keep a tool's output from stdin, and print a digest.

    \b
    Examples:
      make 2>&1 | ice record --tool make
    """
    with interruptible("The output was not kept."):
        is_kept = _keep(tool, "", cache(lambda: (_read(sys.stdin.buffer), exit_code)), session, as_json)
    if not is_kept:
        raise typer.Exit(1)


def _run(command: list[str], signals: list[int]) -> tuple[bytes, int]:
    """Run a command, and return its output and a shell's status: 127 if it is missing, 128 + N for signal N.

    The signals that are passed on to the command are added to `signals`.
    """
    terminal.end_progress()
    try:
        process = subprocess.Popen(runnable(command), stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    except OSError as error:
        return f"{command[0]}: {error.strerror}\n".encode(errors="replace"), 127 if error.errno == 2 else 126

    def pass_on(received: int, _: object) -> None:
        """Forward the signal, so that the command ends and its output so far is kept."""
        if process.returncode is None:
            signals.append(received)
            if not IS_WINDOWS:  # There, the console itself gives Ctrl-C to the command.
                process.send_signal(received)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, pass_on)
    with LiveTail(shlex.join(command)) as tail, process:
        assert process.stdout
        output = _read(process.stdout, tail.add)
    if signal.SIGINT in signals:
        terminal.leave_ctrl_c()
    return output, process.returncode if process.returncode >= 0 else 128 - process.returncode


def _read(stream: IO[bytes], on_data: Callable[[bytes], None] = lambda _: None) -> bytes:
    """Read a stream to its end. If it is over the limit, keep only its start and its end."""
    head, tail, dropped = bytearray(), bytearray(), 0
    while more := cast(BufferedIOBase, stream).read1(_END_BYTES):
        on_data(more)
        room = OUTPUT_BYTES - len(head)
        head += more[:room]
        tail += more[room:]
        dropped += max(0, len(tail) - _END_BYTES)
        del tail[:-_END_BYTES]
    if dropped:
        head += f"\n[… {dropped:,} bytes past the limit are not kept]\n".encode()
    return bytes(head + tail)


def _keep(
    tool: str, arguments: str, outcome: Callable[[], tuple[bytes, int | None]], session: str | None, as_json: bool
) -> bool:
    """Record a tool call and print its digest. If the vault fails, print the whole output and return False."""
    try:
        with open_vault(create=True) as vault:
            handle = vault.start_call(tool, arguments, session=session).handle
            output, status = outcome()
            call = vault.finish_call(handle, output, exit_code=status)
    except IceError as error:
        terminal.out_bytes(outcome()[0])
        terminal.warn(f"The output could not be kept, so it is printed whole. {error}")
        return False
    terminal.out_json(call) if as_json else terminal.out(call.text)
    return True


if TYPE_CHECKING:
    from rich.console import Console

_LINES = 8
_LINE_CHARS = 1000
_KEPT_BYTES = 16_384
_QUIET_SECONDS = 0.3  # A quicker command draws nothing.
_FRAME_SECONDS = 0.1
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_HIDE, _SHOW, _SAVE, _RESTORE = "\x1b[?25l", "\x1b[?25h", "\x1b7", "\x1b8"  # The cursor.
_DOWN, _ERASE_BELOW = "\x1bD", "\x1b[J"


class LiveTail:
    """Shows a running command's last lines and elapsed time on a terminal, and erases them when the block ends."""

    def __init__(self, command: str) -> None:
        self._command = command
        self._output = b""
        self._started = time.monotonic()
        self._ended = threading.Event()
        self._painter = threading.Thread(target=self._paint, daemon=True)

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            self._painter.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        if self._painter.is_alive():
            self._painter.join()

    def add(self, data: bytes) -> None:
        self._output = (self._output + data[-_KEPT_BYTES:])[-_KEPT_BYTES:]

    def _paint(self) -> None:
        if self._ended.wait(_QUIET_SECONDS):
            return
        from rich.console import Console

        console, has_drawn = Console(stderr=True), False
        if not console.is_interactive or console.legacy_windows:
            return
        while not self._ended.wait(_FRAME_SECONDS):
            if _is_free():
                _write(_beneath_the_cursor(self._rows(console)))
                has_drawn = True
        if has_drawn and _is_free():
            _write(_ERASE_BELOW)

    def _rows(self, console: "Console") -> list[str]:
        from rich.text import Text

        seconds = time.monotonic() - self._started
        spinner = _SPINNER[int(seconds / _FRAME_SECONDS) % len(_SPINNER)]
        title = Text.assemble((spinner, "cyan"), f" {elapsed(seconds)}  {printable(one_line(self._command))}")
        lines = last_lines(self._output, min(_LINES, max(1, console.height - 3)))
        with console.capture() as styled:
            for row in (title, *(Text(f"  {line}", style="dim") for line in lines)):
                console.print(row, no_wrap=True, overflow="ellipsis")
        return styled.get().removesuffix("\n").split("\n")


def _beneath_the_cursor(rows: list[str]) -> str:
    """Draw rows below the cursor without moving it, so that a prompt from ssh or sudo is never overwritten.

    Room is made first, since a scroll would move the place to which the cursor goes back.
    """
    room = _DOWN * len(rows) + f"\x1b[{len(rows)}A"
    drawn = "".join(f"\r\n{row}" for row in rows)
    return f"{_HIDE}{_ERASE_BELOW}{room}{_SAVE}{drawn}{_RESTORE}{_SHOW}"


def _write(codes: str) -> None:
    """Write in one piece, so that the command's own output cannot come in between."""
    with suppress(OSError):  # The terminal has closed.
        sys.stderr.write(codes)
        sys.stderr.flush()


def last_lines(output: bytes, number: int) -> list[str]:
    """Return the last lines without escape codes, secrets, or text that a carriage return overwrote."""
    lines = output.decode("utf-8", "replace").rstrip().split("\n")[-number:] if output.strip() else []
    latest = (line.rstrip("\r").rpartition("\r")[2][:_LINE_CHARS] for line in lines)
    return [printable(redact(without_escapes(line))).expandtabs() for line in latest]


def elapsed(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes}m {rest:02}s" if minutes else f"{rest}s"


def _is_free() -> bool:
    """Tell whether we may draw: not in a background job, nor while the command reads keys and draws for itself."""
    if sys.platform == "win32":
        return True
    import termios

    with suppress(OSError):  # Only a process's controlling terminal has jobs.
        if os.tcgetpgrp(sys.stderr.fileno()) != os.getpgrp():
            return False
    try:
        return bool(termios.tcgetattr(sys.stderr)[3] & termios.ICANON)
    except termios.error:
        return False  # The terminal has closed.
