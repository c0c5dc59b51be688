"""Fits text to a terminal, which by itself would break a line in the middle of a word."""

import re
import shutil

from icecli.base.encoding import printable

_UNSPACED = "\u0e00-\u0eff\u2e80-\u9fff\uff00-\uffef"  # Thai, Lao, Chinese and Japanese break anywhere.
_QUOTED = r"`ice [^`\n]*`|`[^`\n]{1,30}`"
_UNBROKEN = re.compile(rf"(\s*)(/\S*|(?:{_QUOTED}|(?<=-\d\d) \d\d:|[^\s{_UNSPACED}])+|\S)")


def width() -> int:
    return shutil.get_terminal_size().columns


def wrap(text: str, room: int, hang: int = 0) -> list[str]:
    """A word, a path, a time or a `command` is never broken, so that it can be copied.

    Each line after the first is indented by `hang`.
    """
    from rich.cells import cell_len

    lines = [""]
    for gap, word in _UNBROKEN.findall(printable(text).strip()):
        gap = " " if gap.strip(" ") else gap  # A run of spaces aligns columns.
        if lines[-1] and cell_len(lines[-1] + gap + word) > room:
            lines.append(" " * hang + word)
        else:
            lines[-1] += gap + word
    return lines


def fold(text: str, room: int, hang: int = 0) -> str:
    """A line that is too long goes on beneath its own start, or `hang` columns further in. The others are kept."""
    from rich.cells import cell_len

    lines = []
    for line in printable(text).split("\n"):
        indent = " " * min(len(line) - len(line.lstrip()), room // 2)
        is_long = cell_len(line) > room
        lines += [indent + row for row in wrap(line, room - len(indent), hang)] if is_long else [line]
    return "\n".join(lines)


def cut(line: str, room: int) -> str:
    from rich.cells import cell_len, set_cell_size

    line = printable(line)
    return line if cell_len(line) <= room else set_cell_size(line, room - 1) + "…"
