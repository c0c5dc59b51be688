"""Sends what is longer than the terminal through $PAGER."""

import math
import os
import shutil
import signal
import sys

from icecli.base.encoding import without_escapes


def write(text: str) -> None:
    """`text` is safe to print already, and may have colours."""
    if not (_has_reader() and _overflows(text) and _through_pager(text)):
        sys.stdout.write(text)
        sys.stdout.flush()


def _has_reader() -> bool:
    """An agent may give its commands a terminal to write to, and would wait for ever on a pager there."""
    return bool(sys.stdin) and sys.stdin.isatty() and os.environ.get("TERM", "") not in ("", "dumb")


def _overflows(text: str) -> bool:
    """A terminal that has no size is a program's, and nobody would quit a pager there."""
    from rich.cells import cell_len

    try:
        columns, height = os.get_terminal_size(sys.stdout.fileno())
    except OSError:
        return False  # This is a worker, and its caller does the paging.
    if not (columns and height):
        return False
    lines = [without_escapes(line) for line in text.removesuffix("\n").split("\n", height)[:height]]
    return sum(max(1, math.ceil(cell_len(line.expandtabs()) / columns)) for line in lines) >= height


def _through_pager(text: str) -> bool:
    """False if there is none to use. PAGER is a shell command, as it is for git and man."""
    import subprocess

    command = os.environ.get("PAGER", "less -FRX").strip()
    if command in ("", "cat"):
        return False
    if not shutil.which(os.path.expanduser(command.split()[0].strip("'\""))):
        return False
    options = {"LESS": f"-R {os.environ.get('LESS', '-FX')}"}  # Without -R, less spells colours out.
    before = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is the pager's, which would be left on the screen.
    try:
        subprocess.run(command, shell=True, input=text.encode(errors="replace"), env=os.environ | options, check=False)
    finally:
        signal.signal(signal.SIGINT, before)
    return True
