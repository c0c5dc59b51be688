import io
import re

import pytest
from helpers import TOKEN, ice
from terminal import in_terminal

from icecli.cli import tools
from icecli.cli.tools import elapsed, last_lines

# The words are put together by the child, since the command itself is on the screen too.
WAITS = r"printf '\033[2J\033]0;title\007\033[?1049ho%s\n' ne; read answer; echo tw''o"


def test_a_terminal_sees_the_tail_and_the_time_and_then_only_the_digest(vault):
    screen = in_terminal("run", "--", "sh", "-c", WAITS, keys=[("  one", "\n")])
    drawn, _, after = screen.raw.rpartition("\x1b[?25h")
    assert re.search(r" \d+s  sh -c", drawn) and after.lstrip("\n").startswith("\x1b[J")
    assert not re.search(r"\x1b\[2J|\x1b\]|\x1b\[\?1049h|\x07", screen.raw)
    assert screen.lines[-2] == "two" and screen.lines[-1].startswith("[sh succeeded, exit 0, 2 lines")


def test_ctrl_c_ends_the_command_and_keeps_its_output(vault):
    screen = in_terminal("run", "--", "sh", "-c", "echo o''ne; exec cat", keys=[("  one", "\x03")], status=130)
    assert screen.lines[-1] == "Interrupted. All that the command printed is kept."
    assert vault.tool_output(re.search(r"ice show (\w+)", screen.text)[1]) == b"one\n"


def test_nothing_is_drawn_over_a_prompt(vault):
    asks = "echo o''ne; read go; printf 'Su''re? ' > /dev/tty; echo tw''o; read answer"
    screen = in_terminal("run", "--", "sh", "-c", asks, keys=[("  one", "\n"), ("  two", "yes\n")])
    frames = re.findall(r"(?s)\x1b\[\?25l(.*?)\x1b\[\?25h", screen.raw)
    assert "Sure? yes\n" in screen.text and len(frames) > 1
    for frame in frames:  # Down, as far up again, the rows beneath, and back.
        down, up, rows = re.fullmatch(r"(?s)\x1b\[J((?:\x1bD)+)\x1b\[(\d+)A\x1b7(\r\n.*)\x1b8", frame).groups()
        assert down.count("D") == int(up) == rows.count("\n")


def test_a_digest_has_no_colour_codes_nor_a_secret_that_they_split(vault):
    coloured = f"\x1b[31mred\x1b[0m\n{TOKEN[:6]}\x1b[1m{TOKEN[6:]}\n"
    digest = ice("record", "--tool", "grep", stdin=coloured).stdout
    assert digest.startswith("red\n") and "x1b" not in digest and TOKEN not in digest
    assert vault.tool_output(re.search(r"ice show (\w+)", digest)[1]).startswith(b"\x1b[31mred")


def test_a_pipe_gets_only_the_digest(vault):
    done = ice("run", "--", "sh", "-c", "echo one; sleep 0.6")
    assert re.fullmatch(r"one\n\[sh succeeded, exit 0, 1 line; whole output: ice show \w+\]\n", done.stdout)
    assert done.stderr == ""


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        pytest.param(b"", [], id="nothing"),
        pytest.param(b"a\nb\r\nc\n", ["b", "c"], id="last"),
        pytest.param(b"10%\r50%\r", ["50%"], id="written-over"),
        pytest.param(b"\x1b[31mred\x1b[0m \x1b]8;;file:///a\x07link\x1b]8;;\x07", ["red link"], id="codes"),
        pytest.param("\x9b2J\0[b]".encode() + b"\xff", ["\\x9b2J\\x00[b]\ufffd"], id="controls"),
    ],
)
def test_last_lines(output, expected):
    assert last_lines(output, 2) == expected


def test_a_secret_is_not_shown():
    (line,) = last_lines(f"using {TOKEN}".encode(), 1)
    assert line.startswith("using ") and TOKEN not in line


def test_elapsed():
    assert [elapsed(seconds) for seconds in (0.4, 59.9, 65)] == ["0s", "59s", "1m 05s"]


def test_past_the_limit_the_start_and_the_end_are_kept(monkeypatch):
    monkeypatch.setattr(tools, "OUTPUT_BYTES", 6)
    monkeypatch.setattr(tools, "_END_BYTES", 4)
    assert tools._read(io.BytesIO(b"0123456789")) == b"0123456789"
    assert tools._read(io.BytesIO(b"0123456789abc")).decode() == "012345\n[… 3 bytes past the limit are not kept]\n9abc"
