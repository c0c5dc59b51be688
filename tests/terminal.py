"""Runs `ice` on a pseudo-terminal of a given size."""

import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import sys
import termios
import time
from dataclasses import dataclass

from helpers import PATIENCE

# A pager and Ctrl-C need the terminal to be the controlling one, which only the child itself can arrange.
_START = """
import fcntl, signal, termios
fcntl.ioctl(2, termios.TIOCSCTTY, 0)
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job, as pytest may be, ignores it.
from icecli.cli.main import main
main()
"""
_ESCAPE = re.compile(r"\x1b(?:\[[0-9;?]*[A-Za-z]|[=>])")


@dataclass
class Screen:
    """All that was written to the terminal, stdout and stderr together."""

    raw: str

    @property
    def text(self):
        """With no colours, and without what a progress bar drew and then erased."""
        kept = re.sub(r"(?s)\x1b\[\?25l.*?\x1b\[\?25h", "", self.raw)
        return _ESCAPE.sub("", kept).replace("\r", "")

    @property
    def lines(self):
        return self.text.splitlines()

    @property
    def is_coloured(self):
        return bool(re.search(r"\x1b\[(?:\d+;)*(?:3\d|9[0-7])(?:;\d+)*m", self.raw))


def in_terminal(*arguments, width=80, height=24, keys=(), cwd=None, env=None, status=0, setup=""):
    """Run the command, and check its exit status and that it shows no traceback.

    `keys` are pairs: once the first has been printed, the second is typed. There is no pager unless `env` names one;
    None in `env` unsets a variable. `setup` is Python that runs first.
    """
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", height, width, 0, 0))
    unset = dict.fromkeys(("COLUMNS", "LINES", "NO_COLOR", "FORCE_COLOR", "LESS"))
    settings = os.environ | unset | {"TERM": "xterm", "PAGER": "cat"} | (env or {})
    with subprocess.Popen(
        [sys.executable, "-c", f"{setup}\n{_START}", *map(str, arguments)],
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        cwd=cwd,
        env={name: value for name, value in settings.items() if value is not None},
        start_new_session=True,
    ) as process:
        os.close(theirs)
        try:
            screen = Screen(_converse(ours, list(keys)).replace("\r\n", "\n"))
            process.wait(PATIENCE)
        finally:
            process.kill()
            os.close(ours)
    assert "Traceback" not in screen.text and process.returncode == status, (process.returncode, screen.text)
    return screen


def _converse(terminal, keys):
    printed, answered, deadline = b"", 0, time.monotonic() + PATIENCE
    while True:
        assert select.select([terminal], [], [], max(0, deadline - time.monotonic()))[0], printed
        try:
            more = os.read(terminal, 65536)
        except OSError:  # Linux's way to say that the other side has closed.
            more = b""
        if not more:
            assert not keys, (f"{keys[0][0]!r} was never printed", printed)
            return printed.decode(errors="replace")
        printed += more
        if keys and keys[0][0] in _ESCAPE.sub("", printed[answered:].decode(errors="replace")):
            if "\x03" in keys[0][1]:
                time.sleep(0.5)  # Python misses a signal that comes between printing a prompt and reading the answer.
            os.write(terminal, keys.pop(0)[1].encode())
            answered = len(printed)
