"""An error names the arguments of the interface that it reaches. Only the command line hears of flags."""

import ast
import re

import pytest
from helpers import ROOT, ice, post, serving
from mcp.server.mcpserver.exceptions import ToolError

from icecli import IceError
from icecli.base.errors import BadArgument
from icecli.hooks.mcp_server import Tools

COMMAND = re.compile(r"`[^`]*(?:`|$)")  # A whole command is for a person to run, wherever they read it.
FLAG = re.compile(r"(?<![\w-])--[a-z]")
NOT_OURS = ("--abort", "--extra-index-url")  # Those of git and pip.


def sentences_of(call):
    """The texts that a call is given by position, each with its formatted values left out."""
    for argument in call.args:
        parts = argument.values if isinstance(argument, ast.JoinedStr) else [argument]
        text = "".join(part.value for part in parts if isinstance(part, ast.Constant) and isinstance(part.value, str))
        if text.endswith("."):
            yield text


def test_no_message_below_the_command_line_names_a_flag():
    sentences = [
        (path.name, text)
        for path in (ROOT / "icecli").rglob("*.py")
        if path.relative_to(ROOT).parts[1] != "cli"
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call)
        for text in sentences_of(node)
    ]
    ours = [(name, text) for name, text in sentences if not any(flag in text for flag in NOT_OURS)]
    assert len(ours) > 300
    assert [(name, text) for name, text in ours if FLAG.search(COMMAND.sub("", text))] == []


@pytest.mark.parametrize(
    ("action", "arguments", "words", "argument", "flag"),
    [
        ("context", {"query": "x", "budget": 5}, ["x", "--budget", "5"], "`budget`", "--budget"),
        ("remember", {"text": "x", "paths": ["web/**"]}, ["x", "--in", "web/**"], "`paths`", "--in"),
        (
            "remember",
            {"text": "x", "rule": True, "kind": "task"},
            ["x", "--rule", "--kind", "task"],
            "`kind`",
            "--kind",
        ),
        ("remember", {"text": "x", "replaces": "zzzz"}, ["x", "--replaces", "zzzz"], "Search for it", "ice list"),
    ],
)
def test_each_interface_names_its_own_arguments(vault, provider, action, arguments, words, argument, flag):
    vault.remember("Never deploy on Fridays.", rule=True)
    with pytest.raises(IceError) as in_python:
        getattr(vault, action)(**arguments)
    with pytest.raises(ToolError) as over_mcp:
        getattr(Tools(None), action)(**arguments)
    with serving("--upstream", provider.url) as url:
        over_http = post(f"{url}/v1/{action}", json=arguments).json()["error"]["message"]
    for message in (str(in_python.value), str(over_mcp.value), over_http):
        assert argument in message and "--" not in message
    on_the_command_line = ice(action, *words, status=2 if isinstance(in_python.value, BadArgument) else 1).stderr
    assert flag in on_the_command_line and argument not in on_the_command_line
