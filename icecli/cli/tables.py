"""Lists and long output in a terminal. A command asks `wanted()` first: a pipe gets its own plain lines."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from icecli.base.clock import from_iso, local_date
from icecli.base.encoding import one_line, printable
from icecli.cli import pager, terminal
from icecli.cli.wrapping import cut, width, wrap

if TYPE_CHECKING:
    from rich.segment import Segments
    from rich.text import Text

Cell = str | tuple[str, str]  # Text, or text with a style of its own.

_GAP = "  "
_NARROWEST = 12


@dataclass(frozen=True)
class Column:
    """Only a column that `shrinks` is cut to fit, so an id never is. `style` is one of rich's, such as "cyan"."""

    title: str
    style: str = ""
    shrinks: bool = False
    right: bool = False


def wanted() -> bool:
    return sys.stdout.isatty()


def table(columns: Sequence[Column], rows: Sequence[Sequence[Cell]]) -> "Text":
    """A header and one line for each row, for `page`. A column with nothing in it is left out."""
    from rich.text import Text

    def text_of(cell: Cell, column: Column) -> Text:
        words, style = (cell, column.style) if isinstance(cell, str) else cell
        return Text.assemble((printable(one_line(words)), style))

    filled = {}
    for at, column in enumerate(columns):
        cells = [text_of(row[at], column) for row in rows]
        if any(cells):
            filled[at] = [Text.assemble((column.title.upper(), "dim underline")), *cells]
    widths = {at: max(cell.cell_len for cell in cells) for at, cells in filled.items()}
    _shrink(widths, [at for at in filled if columns[at].shrinks])
    for at, cells in filled.items():
        for cell in cells:
            cell.truncate(widths[at], overflow="ellipsis")
            cell.align("right" if columns[at].right else "left", widths[at])
    lines = [Text(_GAP).join(cells) for cells in zip(*filled.values(), strict=True)]
    for line in lines:
        line.rstrip()
    return Text("\n").join(lines)


def _shrink(widths: dict[int, int], shrinking: list[int]) -> None:
    """The widest gives way first. Where even that is not enough, the terminal wraps the line."""
    room = width()
    for at in shrinking:
        widths[at] = min(widths[at], room)
    while shrinking and sum(widths.values()) + len(_GAP) * (len(widths) - 1) > room:
        widest = max(shrinking, key=widths.__getitem__)
        if widths[widest] <= _NARROWEST:
            return
        widths[widest] -= 1


def fields(rows: Sequence[tuple[str, str]], styles: Mapping[str, str] | None = None) -> "Text":
    """Names on the left, each said once, and beside them values that wrap. `styles` are by name."""
    from rich.text import Text

    margin, lines, last = max(len(name) for name, _ in rows) + len(_GAP), [], ""
    for name, value in rows:
        for line in wrap(value, width() - margin):
            lines.append(Text.assemble(("" if name == last else name, (styles or {}).get(name, "bold"))))
            lines[-1].align("left", margin)
            lines[-1].append(line)
            last = name
    return Text("\n").join(lines)


def fit(line: str) -> str:
    """Cut to the terminal's width. A pipe gets it whole."""
    return cut(line, width()) if wanted() else line


def local_time(time: str | None) -> str:
    """A stored time on the clock here, to the minute. A bare date stays one."""
    moment = from_iso(time) if time and time[10:] not in ("", "T00:00:00Z") else None
    try:
        return f"{local_date(time)} {moment.astimezone():%H:%M}" if moment else local_date(time)
    except (OverflowError, ValueError):
        return local_date(time)  # At the very edge of the calendar.


def page(*parts: "str | Text") -> None:
    """Print each part on lines of its own: through the pager, if they are more than the terminal shows at once."""
    if not wanted():
        terminal.out("\n".join(map(str, parts)))
        return
    console = terminal.console()
    with console.capture() as styled:
        for part in parts:
            console.print(_verbatim(printable(part)) if isinstance(part, str) else part)
    pager.write(styled.get())


def _verbatim(text: str) -> "Segments":
    """Rich would turn tabs into spaces, and is slow to lay out much text."""
    from rich.segment import Segment, Segments

    return Segments([Segment(text + "\n")])
