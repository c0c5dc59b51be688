import os
import re
import shlex

import pytest
import typer
from helpers import ice

from icecli.cli.app import build_app
from icecli.cli.main import take_vault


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
def test_each_command_has_help_with_examples_that_parse(name, monkeypatch):
    monkeypatch.setenv("ICE_VAULT", "put back afterwards")
    page = ice("help", *name.split()).stdout
    assert page == ice(*name.split(), "-h").stdout and page.startswith(f"Usage: ice {name}")
    lines = [line.partition("  #")[0] for line in re.findall(r"^    (\S.*)", page, re.M) if line[0] != "#"]
    called = [parse(arguments) for line in lines for arguments in calls_in(line)]
    assert len(called) == len(lines) and all(each.startswith(name) for each in called)
    assert called or name in ("vaults", "model", "model list", "db")


def test_a_group_alone_lists_its_commands_with_whole_summaries():
    for name in ("", "model", "db"):
        listed = ice(*name.split()).stdout.partition("Commands:\n")[2].splitlines()
        assert [line.split()[0] for line in listed] == list(EVERY[name].commands)
        assert not [line for line in listed if line.endswith("...")]


def test_help_runs_nothing(project):
    assert ice("help", "run", "touch", "made").stdout == ice("run", "--help").stdout
    assert os.listdir(project) == [".git"]
