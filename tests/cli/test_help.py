import os
import pty
import re
import shlex
import subprocess
import sys

import pytest
import typer
from helpers import ICE, ice

from icecli.cli.app import build_app
from icecli.cli.main import take_vault
from icecli.cli.manual import EXAMPLES, FIRST_STEPS, SUMMARIES


def walk(command, name=""):
    yield name, command
    for word, below in getattr(command, "commands", {}).items():
        yield from walk(below, f"{name} {word}".strip())


EVERY = dict(walk(typer.main.get_command(build_app())))


def calls_in(line):
    """The arguments of each `ice` in a line of shell."""
    lexer = shlex.shlex(re.sub(r'^eval "\$\((.*)\)"$', r"\1", line), posix=True, punctuation_chars="|<")
    lexer.whitespace_split = True
    commands = re.split(r"\0[|<]\0", "\0".join(lexer))
    return [command.split("\0")[1:] for command in commands if command.split("\0")[0] == "ice"]


def parse(arguments):
    """The name of the command, once it has taken its arguments. Nothing is run."""
    arguments = take_vault(arguments)
    name = " ".join(arguments[:2]) if " ".join(arguments[:2]) in EVERY else arguments[0]
    EVERY[name].make_context(name, arguments[len(name.split()) :], typer.Context(EVERY[""], info_name="ice"))
    return name


@pytest.mark.parametrize("name", EVERY)
def test_each_page_is_whole_at_80_columns_and_has_no_python_in_it(name):
    done = ice(*name.split(), "--help")
    page = done.stdout
    assert not done.stderr and page == ice("help", *name.split()).stdout == ice(*name.split(), "-h").stdout
    assert max(map(len, page.splitlines())) <= 80
    assert not re.search(r"<\w|\b(str|bool|int|None|True|False)\b|list\[|[a-z]\.\.\.|…|\x1b| $", page, re.M)
    for parameter in EVERY[name].params:
        if parameter.param_type_name == "option":
            assert parameter.help and all(flag in page for flag in parameter.opts + parameter.secondary_opts)
        assert " ".join((parameter.help or "").split()) in " ".join(page.split())
    for below in getattr(EVERY[name], "commands", ()):
        assert re.search(rf"^  {below} +{re.escape(SUMMARIES[f'{name} {below}'.strip()])}$", page, re.M)


@pytest.mark.parametrize("name", EVERY)
def test_each_page_has_examples_that_parse(name, monkeypatch):
    monkeypatch.setenv("ICE_VAULT", "put back afterwards")
    lines = re.findall(r"^  \$ (.*)", ice("help", *name.split()).stdout, re.M)
    called = [parse(arguments) for line in lines for arguments in calls_in(line)]
    assert len(called) == len(lines) > 0
    assert all(each.startswith(name) for each in called)


def test_the_manual_has_no_page_for_a_command_that_is_gone():
    assert set(SUMMARIES) == set(EXAMPLES) == set(EVERY) - {""}


def test_bare_ice_starts_with_what_a_newcomer_needs():
    page = ice().stdout
    assert page.split("\n\n")[1].startswith("GET STARTED\n  ice ingest .")
    assert len(page.splitlines()) < 24 and max(map(len, page.splitlines())) <= 80
    assert all(re.search(rf"\b{name}\b", page) for name in EVERY[""].commands)
    assert all(parse(*calls_in(step)) for step in FIRST_STEPS)
    assert ice("model").stdout == ice("model", "--help").stdout


def test_help_runs_nothing(project):
    assert ice("help", "run", "touch", "made").stdout == ice("run", "--help").stdout
    assert os.listdir(project) == [".git"]


@pytest.mark.parametrize(("env", "is_bold"), [({}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)])
def test_a_terminal_gets_the_same_page_with_bold_headings(env, is_bold):
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm", "NO_COLOR": "", "COLUMNS": "120"} | env
    subprocess.run([*ICE, "help", "help"], stdout=theirs, env=env, check=True)
    os.close(theirs)
    shown = os.read(ours, 65536).decode().replace("\r\n", "\n")
    os.close(ours)
    assert ("\x1b[1mUSAGE\x1b[0m" in shown) == is_bold
    assert re.sub(r"\x1b\[[01]m", "", shown) == ice("help", "help").stdout


def test_the_list_of_commands_names_completion_and_imports_no_command():
    done = subprocess.run([sys.executable, "-X", "importtime", *ICE[1:], "--help"], capture_output=True, text=True)
    assert "ice help completion" in done.stdout
    assert "icecli.sdk" not in done.stderr and "icecli.cli.completion" not in done.stderr
