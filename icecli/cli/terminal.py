"""All printing: messages, progress, tables and paging. Results go to stdout, and a pipe gets plain text."""

import os
import shutil
import sys
import textwrap
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal, NoReturn

from icecli.base.clock import from_iso, local_date
from icecli.base.encoding import one_line, plain, printable, to_json, without_escapes

if TYPE_CHECKING:
    from rich.console import Console, RenderableType
    from rich.progress import Progress
    from rich.table import Table

Cell = str | tuple[str, str]  # Text, or text with a style of its own.

_COLUMN_STYLES = {"id": "cyan", "time": "dim", "updated": "dim", "latest": "dim", "expires": "dim", "agent": "dim"}
_NUMBER_COLUMNS = ("turns", "files", "size")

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


def say(text: str) -> None:
    """Print a result that is prose. A terminal gets it wrapped."""
    out(wrap(text) if is_tty() else text)


def out_bytes(data: bytes) -> None:
    """Print bytes exactly to a pipe. A terminal gets their control codes escaped."""
    if sys.stdout.isatty():
        out(data.decode("utf-8", "surrogateescape"), end="")
    else:
        sys.stdout.buffer.write(data)


def out_json(value: object) -> None:
    out(to_json(plain(value)))


def note(message: str, style: str = "dim") -> None:
    """Print to stderr. A terminal gets it wrapped, except for indented lines, which are commands to copy or rows."""
    end_progress()
    if not sys.stderr.isatty():
        sys.stderr.write(printable(message) + "\n")
        return
    screen = console(stderr=True)
    for line in printable(message).split("\n"):
        screen.print(line if line.startswith(" ") else wrap(line, screen.width), style=style)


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
    """Exit quietly after a broken pipe: `ice context | head -1` is not an error."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    raise SystemExit(0)


def console(stderr: bool = False) -> "Console":
    from rich.console import Console

    end_progress()
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def is_tty() -> bool:
    return sys.stdout.isatty()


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


def width() -> int:
    return shutil.get_terminal_size().columns


def wrap(text: str, columns: int | None = None) -> str:
    """Wrap each line beneath its own start. A long word, such as a path, stays whole so that it can be copied."""
    wrapper = textwrap.TextWrapper(columns or width(), break_long_words=False, break_on_hyphens=False)
    lines = []
    for line in printable(text).split("\n"):
        wrapper.subsequent_indent = " " * min(len(line) - len(line.lstrip()), wrapper.width // 2)
        lines.append(wrapper.fill(line) if len(line) > wrapper.width else line)
    return "\n".join(lines)


def cut(line: str, columns: int) -> str:
    from rich.text import Text

    text = Text(printable(line))
    text.truncate(columns, overflow="ellipsis")
    return text.plain


def fit(line: str) -> str:
    """Cut a line to the terminal's width. A pipe gets it whole."""
    return cut(line, width()) if is_tty() else line


def local_time(time: str | None) -> str:
    """Format a stored time in the local zone, to the minute. A bare date stays as it is."""
    moment = from_iso(time) if time and time[10:] not in ("", "T00:00:00Z") else None
    try:
        return f"{local_date(time)} {moment.astimezone():%H:%M}" if moment else local_date(time)
    except (OverflowError, ValueError):
        return local_date(time)  # At the very edge of the calendar.


def table(titles: Sequence[str], rows: Sequence[Sequence[Cell]], shrink: str) -> "Table":
    """Make a table with one line for each row. The column `shrink` is cut to fit, and empty columns are left out."""
    from rich.table import Table
    from rich.text import Text

    def text_of(cell: Cell) -> Text:
        words, style = (cell, "") if isinstance(cell, str) else cell
        return Text(printable(one_line(words)), style, no_wrap=True)

    shown = {at: title for at, title in enumerate(titles) if any(row[at] for row in rows)}
    grid = Table(box=None, pad_edge=False, header_style="dim")
    for title in shown.values():
        justify: Literal["left", "right"] = "right" if title in _NUMBER_COLUMNS else "left"
        grid.add_column(title.upper(), style=_COLUMN_STYLES.get(title), justify=justify, no_wrap=title != shrink)
    for row in rows:
        grid.add_row(*(text_of(row[at]) for at in shown))
    return grid


def fields(rows: Sequence[tuple[str, str]], styles: Mapping[str, str] | None = None) -> "Table":
    """Make a list of names and values, in which a repeated name is shown once. `styles` are by name."""
    from rich.table import Column, Table
    from rich.text import Text

    grid, last = Table.grid(Column(no_wrap=True), Column(overflow="fold"), padding=(0, 2)), ""
    for name, value in rows:
        grid.add_row(Text("" if name == last else name, (styles or {}).get(name, "bold")), Text(printable(value)))
        last = name
    return grid


def page(*parts: "RenderableType") -> None:
    """Print each part on lines of its own, through the pager if they do not fit on the screen."""
    if not is_tty():
        out("\n".join(map(str, parts)))
        return
    from rich.segment import Segment, Segments

    screen = console()
    with screen.capture() as styled:
        for part in parts:  # A string goes as it is: rich would turn tabs into spaces, and is slow on much text.
            screen.print(Segments([Segment(printable(part) + "\n")]) if isinstance(part, str) else part)
    write_paged(styled.get())


def write_paged(text: str) -> None:
    """Write text that is already safe to print, through $PAGER if it is long and a person can quit the pager."""
    pager = os.environ.get("PAGER", "less -FRX").strip()
    has_reader = sys.stdin and sys.stdin.isatty() and os.environ.get("TERM", "") not in ("", "dumb")
    if has_reader and pager and _overflows(text) and shutil.which(os.path.expanduser(pager.split()[0].strip("'\""))):
        import pydoc

        os.environ["LESS"] = f"-R {os.environ.get('LESS', '-FX')}"  # Without -R, less spells colours out.
        pydoc.pipepager(text, pager)
    else:
        sys.stdout.write(text)
        sys.stdout.flush()


def _overflows(text: str) -> bool:
    columns, height = os.get_terminal_size(sys.stdout.fileno())
    if not (columns and height):
        return False  # A program made this terminal, so nobody would quit a pager.
    lines = text.removesuffix("\n").split("\n", height)[:height]
    return sum(1 + max(0, len(without_escapes(line)) - 1) // columns for line in lines) >= height
