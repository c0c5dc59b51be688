import json
import shlex
import sys

import pytest
import typer
from helpers import has_vault, ice

from icecli.cli.app import build_app

ECHO = [sys.executable, "-c", "import sys; print(sys.argv[1:])"]


@pytest.mark.parametrize(
    ("line", "problem", "command"),
    [
        ("serch x", "Did you mean 'search'", "ice"),
        ("model lst", "Did you mean 'list'", "ice model"),
        ("search x --limt 3", "--limit", "ice search"),
        ("list --vault", "--vault", "ice list"),
        ("record", "--tool", "ice record"),
        ("context x --depth deeep", "deeep", "ice context"),
        ("context x --budget 0k", "--budget", "ice context"),
        ("connect agents-md --global", "AGENTS.md belongs to a project", "ice connect"),
    ],
)
def test_wrong_usage_exits_2_and_names_the_help(project, line, problem, command):
    done = ice(*shlex.split(line), status=2)
    first, second = done.stderr.splitlines()
    assert first.startswith("Error: ") and problem in first and second == f"See `{command} --help`."
    assert not done.stdout and not has_vault(project)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("list --kind rules", "Did you mean rule?"),
        ("search x --kind cod", "Did you mean code?"),
        ("review --accept {id} --kind law", "Unknown kind"),
        ("remember --ttl tomorrow x", "such as 2d"),
        ("remember --rule --kind fact x", "not both"),
        ("remember --in web x", "Only a rule"),
        ("remember --rule --in '' x", "empty glob"),
        ("remember --session s --key k x", "cannot replace"),
        ("search x --as-of someday", "is no date"),
        ("context x --as-of someday", "is no date"),
        ("forget --match e", "almost anything"),
        ("show {id} --lines top", "FIRST-LAST"),
        ("chat --model gpt", "names no model"),
        ("model use agent:nobody", "names no agent"),
        ("serve --port 0 --upstream nowhere", "is no base URL"),
    ],
)
def test_a_wrong_value_exits_2_wherever_it_is_found_out(vault, line, said):
    memory = vault.remember("Keep me.")
    assert said in ice(*shlex.split(line.format(id=memory.id)), status=2).stderr
    assert vault.memories() == [memory]


def test_a_wrong_setting_is_not_wrong_usage():
    assert "names no model" in ice("model", "list", env={"ICE_MODEL": "gpt"}, status=1).stderr


def test_a_mistyped_word_cannot_drive_the_terminal():
    assert "\x1b" not in ice("\x1b[2J", status=2).stderr + ice("list", "--\x1b[2J", status=2).stderr


@pytest.mark.parametrize(
    ("given", "budget"), [("--budget 2k", 2000), ("--budget=1.5K", 1500), ("--budget 3,000", 3000)]
)
def test_a_number_may_be_written_as_people_do(vault, given, budget):
    done = ice("context", "2k", "--depth", "fast", "--explain", *given.split())
    assert f"of {budget:,}" in done.stderr and done.stdout.endswith("\n2k\n")


def test_json_is_a_format_of_context(vault):
    asked = ("context", "--depth", "fast", "x")
    assert ice(*asked, "--json").stdout == ice(*asked, "--format", "json").stdout
    assert ice(*asked, "--", "--json").stdout.endswith("x --json\n")


@pytest.mark.parametrize("before", [[], ["--"], ["--session", "s"], ["--session=s", "--json"]])
def test_what_follows_the_command_of_run_is_that_commands(vault, project, before):
    printed = ice("run", *before, *ECHO, "--vault", "X", "--vault=Y", "--help").stdout
    assert "['--vault', 'X', '--vault=Y', '--help']" in printed
    assert not (project / "X").exists() and not (project / "Y").exists()


def test_run_takes_a_vault_before_its_command(project, tmp_path):
    assert "[]" in ice("run", "--session", "s", "--vault", tmp_path / "X", *ECHO).stdout
    assert (tmp_path / "X/NOTES.md").exists() and not has_vault(project)


def test_take_vault_knows_each_flag_of_run_that_has_a_value():
    parameters = typer.main.get_group(build_app(["run"])).commands["run"].params
    assert [each.opts for each in parameters if each.param_type_name == "option" and not each.is_flag] == [
        ["--session"]
    ]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["review this", "-"], "review this\n\nPATCH"),
        (["-", "review", "this"], "PATCH\n\nreview this"),
        (["-"], "PATCH"),
        (["slow", "-", "why?"], "slow - why?"),
    ],
)
def test_a_request_holds_both_its_words_and_stdin(vault, words, expected):
    printed = ice("context", *words, "--depth", "fast", "--format", "json", stdin="PATCH\n").stdout
    assert json.loads(printed)["request"] == expected


def test_search_and_remember_take_stdin_with_words_too(vault):
    ice("remember", "The plan:", "-", stdin="Feed the zebra.\n")
    assert [memory.text for memory in vault.memories()] == ["The plan:\n\nFeed the zebra."]
    assert "Feed" in ice("search", "qqqq", "-", "--depth", "fast", stdin="zebra").stdout
