"""What `ice run` shows on a terminal's stderr while its command works: the last lines, and the time elapsed."""

import os
import re
import sys
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Self, cast

from icecli.base.encoding import one_line, printable
from icecli.base.secrets import redact

if TYPE_CHECKING:
    from rich.console import RenderableType

_LINES = 8
_LINE_CHARS = 1000
_KEPT_BYTES = 16_384
_QUIET_SECONDS = 0.3  # A quicker command draws nothing.
_FRAME_SECONDS = 0.1
_TITLE_OR_LINK = re.compile(r"\x1b\][^\x07\x1b]*\x07")  # Rich knows only the other way to end one.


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
        from rich.console import Console, Group
        from rich.live import Live
        from rich.spinner import Spinner
        from rich.text import Text

        console, spinner = Console(stderr=True), Spinner("dots", style="cyan")
        if not console.is_interactive:
            return

        def frame() -> "RenderableType":
            title = Text.assemble(cast(Text, spinner.render(time.monotonic())), " ")
            title.append(f"{elapsed(time.monotonic() - self._started)}  {printable(one_line(self._command))}")
            lines = last_lines(self._output, min(_LINES, max(1, console.height - 3)))
            rows = [title, *(Text(f"  {line}", style="dim") for line in lines)]
            for row in rows:
                row.no_wrap, row.overflow = True, "ellipsis"
            return Group(*rows)

        live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False)
        try:
            while not self._ended.wait(_FRAME_SECONDS):
                if _is_free():
                    live.start()
                    live.update(frame(), refresh=True)
        finally:
            live.stop()


def last_lines(output: bytes, number: int) -> list[str]:
    """As plain text: without escape codes, what a carriage return wrote over, and secrets."""
    from rich.text import Text

    lines = output.decode("utf-8", "replace").rstrip().split("\n")[-number:] if output.strip() else []
    latest = (line.rstrip("\r").rpartition("\r")[2][:_LINE_CHARS] for line in lines)
    return [printable(redact(Text.from_ansi(_TITLE_OR_LINK.sub("", line)).plain)).expandtabs() for line in latest]


def elapsed(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes}m {rest:02}s" if minutes else f"{rest}s"


def _is_free() -> bool:
    """Not in a background job, nor while the command asks for a password, which a new frame would hide."""
    if os.name != "posix":
        return True
    import termios

    with suppress(OSError):  # Only a process's controlling terminal has jobs.
        if os.tcgetpgrp(sys.stderr.fileno()) != os.getpgrp():
            return False
    try:
        return bool(termios.tcgetattr(sys.stderr)[3] & termios.ECHO)
    except termios.error:
        return False  # The terminal has closed.
