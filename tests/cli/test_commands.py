import json
import os
import pty
import re
import subprocess
import sys

import pytest
from helpers import ICE, PATIENCE, ROOT, ice, ice_process, write

from icecli.cli.app import MODULES

NAMES = list(MODULES)


@pytest.fixture
def repo(vault, project):
    write(project, {"a.py": "def zebra():\n    return '日本 " + "long " * 60 + "'\n"})
    vault.ingest(project)
    vault.remember("Never shout.", rule=True)


def test_piped_output_is_plain_utf8_in_any_locale(repo):
    env = {"LC_ALL": "C", "PYTHONIOENCODING": "ascii", "FORCE_COLOR": "1"}
    done = ice_process("context", "zebra", "--explain", env=env)
    assert "日本 " + "long " * 60 in done.stdout and "\x1b" not in done.stdout
    assert "defines zebra" in done.stderr


def test_reports_come_as_json(repo):
    hit = json.loads(ice("search", "zebra", "--json").stdout)[0]
    assert hit.keys() >= {"id", "kind", "source", "path", "start_line", "end_line", "text", "score"}
    assert json.loads(ice("status", "--json").stdout)["vectors"] == 1
    assert json.loads(ice("list", "--json").stdout)[0]["text"] == "Never shout."
    assert json.loads(ice("log", "--json").stdout)[0]["name"] == "remember"


def test_stdin_is_read_only_for_a_dash(repo):
    assert "def zebra" in ice_process("context", "-", stdin="zebra").stdout
    with subprocess.Popen([*ICE, "context"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
        assert process.wait(PATIENCE) == 0


def test_a_closed_pipe_is_no_error(repo):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*ICE, "context", "zebra"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (0, b"")


def test_exit_codes(repo):
    assert ice("search", "qqqq", "--depth", "fast").stdout == ""
    assert "ice list" in ice("forget", "zzz", status=1).stderr
    assert "does not exist" in ice("ingest", "nowhere", status=1).stderr
    ice("context", "--depth", "bottomless", status=2)


@pytest.mark.parametrize(("command", "expected"), [("search", r"\x1b\[1;33mzebra"), ("context", "█.*/4,000")])
def test_a_terminal_gets_highlights_and_a_bar(repo, command, expected):
    ours, theirs = pty.openpty()
    subprocess.run([*ICE, command, "zebra"], stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"})
    os.close(theirs)
    assert re.search(expected, os.read(ours, 65536).decode())
    os.close(ours)


def test_a_fast_read_loads_nothing_heavy(repo):
    command = [sys.executable, "-X", "importtime", "-m", "icecli", "context", "zebra", "--depth", "fast"]
    imported = {
        line.split("|")[-1].strip()
        for line in subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    }
    assert "apsw" in imported
    assert not imported & {"numpy", "onnxruntime", "huggingface_hub", "rich", "pyzstd", "icecli.vault.repository"}


@pytest.mark.parametrize("name", NAMES)
def test_every_command_and_flag_is_documented(name):
    reference = (ROOT / "docs/commands.md").read_text()
    assert f"`ice {name}" in reference
    for flag in set(re.findall(r"--[a-z][a-z-]+", ice(name, "--help").stdout)) - {"--help"}:
        assert flag in reference
