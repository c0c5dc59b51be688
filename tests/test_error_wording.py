"""An error has the same words on the command line, in Python, over MCP and over HTTP."""

import pytest
from helpers import ice, post, serving

from icecli import IceError
from icecli.base.errors import BadArgument
from icecli.hooks.mcp_tools import run_tool


@pytest.mark.parametrize(
    ("action", "arguments", "words"),
    [
        ("context", {"query": "x", "budget": 5}, ["x", "--budget", "5"]),
        ("remember", {"text": "x", "paths": ["web/**"]}, ["x", "--in", "web/**"]),
        ("remember", {"text": "x", "rule": True, "kind": "task"}, ["x", "--rule", "--kind", "task"]),
        ("remember", {"text": "x", "replaces": "zzzz"}, ["x", "--replaces", "zzzz"]),
    ],
)
def test_each_interface_gives_the_same_remedy(vault, provider, action, arguments, words):
    vault.remember("Never deploy on Fridays.", rule=True)
    with pytest.raises(IceError) as in_python:
        getattr(vault, action)(**arguments)
    _, over_mcp = run_tool(None, action, arguments)
    with serving("--upstream", provider.url) as url:
        over_http = post(f"{url}/v1/{action}", json=arguments).json()["error"]["message"]
    on_the_command_line = ice(action, *words, status=2 if isinstance(in_python.value, BadArgument) else 1).stderr
    for message in (over_mcp, over_http, on_the_command_line):
        assert in_python.value.remedy in message
