"""What `ice run` shows on a terminal's stderr while its command works: the last lines, and the time elapsed."""

import os
import sys
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Self

from icecli.base.encoding import one_line, printable, without_escapes
from icecli.base.secrets import redact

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
    """It is erased when the block ends. Without a terminal it does nothing."""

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
    """The cursor stays where it was, so a prompt that ssh or sudo writes there is never drawn over.

    Room is made first, since a scroll would move the place to which the cursor goes back.
    """
    room = _DOWN * len(rows) + f"\x1b[{len(rows)}A"
    drawn = "".join(f"\r\n{row}" for row in rows)
    return f"{_HIDE}{_ERASE_BELOW}{room}{_SAVE}{drawn}{_RESTORE}{_SHOW}"


def _write(codes: str) -> None:
    """In one piece, so that nothing of the command's comes between."""
    with suppress(OSError):  # The terminal has closed.
        sys.stderr.write(codes)
        sys.stderr.flush()


def last_lines(output: bytes, number: int) -> list[str]:
    """As plain text: without escape codes, what a carriage return wrote over, and secrets."""
    lines = output.decode("utf-8", "replace").rstrip().split("\n")[-number:] if output.strip() else []
    latest = (line.rstrip("\r").rpartition("\r")[2][:_LINE_CHARS] for line in lines)
    return [printable(redact(without_escapes(line))).expandtabs() for line in latest]


def elapsed(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes}m {rest:02}s" if minutes else f"{rest}s"


def _is_free() -> bool:
    """Not in a background job, nor while the command reads single keys, and so draws the screen itself."""
    if os.name != "posix":
        return True
    import termios

    with suppress(OSError):  # Only a process's controlling terminal has jobs.
        if os.tcgetpgrp(sys.stderr.fileno()) != os.getpgrp():
            return False
    try:
        return bool(termios.tcgetattr(sys.stderr)[3] & termios.ICANON)
    except termios.error:
        return False  # The terminal has closed.
