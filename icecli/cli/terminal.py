"""All printing. Results go to stdout and the rest to stderr; a pipe gets plain text."""

import os
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn

from icecli.base.encoding import plain, printable, to_json

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress

_bar: "Progress | None" = None
_stage = ""
_skipped: list[str] = []
_listeners: list[Callable[[str], None]] = []


def out(text: str, end: str = "\n") -> None:
    end_progress()
    try:
        sys.stdout.write(printable(text) + end)
        sys.stdout.flush()
    except BrokenPipeError:
        reader_has_gone()


def say(sentence: str, *, hang: int = 0) -> None:
    """A result in words, which a terminal gets wrapped."""
    if not sys.stdout.isatty():
        out(sentence)
        return
    from icecli.cli import wrapping

    out(wrapping.fold(sentence, wrapping.width(), hang))


def out_bytes(data: bytes) -> None:
    """A pipe gets exactly these bytes. A terminal must not be driven by them."""
    if sys.stdout.isatty():
        out(data.decode("utf-8", "surrogateescape"), end="")
    else:
        sys.stdout.buffer.write(data)


def out_json(value: object) -> None:
    out(to_json(plain(value)))


def note(message: str, style: str = "dim", hang: int = 0) -> None:
    """A terminal gets it wrapped, except for an indented line, which is a command to copy or a row of a list."""
    end_progress()
    if not sys.stderr.isatty():
        sys.stderr.write(printable(message) + "\n")
        return
    from icecli.cli.wrapping import fold

    screen = console(stderr=True)
    lines = [
        line if line.startswith(" ") else fold(line, screen.width, hang) for line in printable(message).split("\n")
    ]
    screen.print("\n".join(lines), style=style)


def leave_ctrl_c() -> None:
    """Start a new line, after the ^C that the terminal has echoed."""
    if sys.stderr.isatty():
        note("")


def warn(message: str) -> None:
    if message in _skipped:
        return
    note(message, "yellow")
    for listener in _listeners:
        listener(message)


@contextmanager
def reporting_warnings(listener: Callable[[str], None]) -> Iterator[None]:
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


@contextmanager
def skipping_warnings(shown: Collection[str]) -> Iterator[None]:
    _skipped.extend(shown)
    try:
        yield
    finally:
        _skipped.clear()


def fail(problem: str, remedy: str) -> None:
    note(f"Error: {problem}", "red")
    note(remedy, "")


def reader_has_gone() -> NoReturn:
    """`ice context | head -1` is no error."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    raise SystemExit(0)


def console(stderr: bool = False) -> "Console":
    from rich.console import Console

    end_progress()
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def is_interactive() -> bool:
    return bool(sys.stdin) and sys.stdin.isatty() and sys.stderr.isatty()


def progress(stage: str, done: int, total: int) -> None:
    global _bar, _stage
    if not sys.stderr.isatty():
        return
    if _bar is None or stage != _stage:
        from rich import progress as bars
        from rich.console import Console

        end_progress()
        name = bars.TextColumn("{task.description}", markup=False)
        counted = (bars.BarColumn(), bars.TaskProgressColumn(), bars.TimeRemainingColumn()) if total else ()
        _bar = bars.Progress(bars.SpinnerColumn(), name, *counted, console=Console(stderr=True), transient=True)
        _bar.add_task(printable(stage), total=total or None)
        _bar.start()
        _stage = stage
    _bar.update(_bar.task_ids[0], completed=done, total=total or None)


def end_progress() -> None:
    global _bar
    if _bar:
        _bar.stop()
        _bar = None
