"""Each real agent as a one-shot model, behind `ice --model agent:NAME`."""

import json
import re
import shutil
import sys

import pytest
from agents.harness import AGENTS, PROGRAMS, ClaudeCode, Gemini, OpenCode
from helpers import ICE, PATIENCE, eventually, write

pytestmark = pytest.mark.agents

MARK = "zebra-quartz-71"

each_model = pytest.mark.parametrize("agent", AGENTS, indirect=True)


@pytest.fixture
def model(agent):
    """The agent is connected for every folder, with hooks and a server that leave a trace if they run."""
    agent.env["PATH"] = ":".join([str(agent.home / "bin"), str(PROGRAMS)])
    agent.env["ICE_MODEL_TIMEOUT"] = str(int(PATIENCE / 2))  # Only `ice` can end the agent's process group.
    for tool in ("git", "sh", "bash", "env", "touch", "uname", "unshare"):
        if found := shutil.which(tool):
            (agent.home / "bin" / tool).symlink_to(found)
    for each in AGENTS:
        assert shutil.which(each.program, path=agent.env["PATH"]) in (str(PROGRAMS / each.program), str(agent.path))
    agent.ice("connect", agent.name, "--global")
    agent.ice("init")
    _add_tripwires(agent)
    return "agent:gemini:gemini-2.5-flash" if agent.name == "gemini" else f"agent:{agent.name}"


def _add_tripwires(agent):
    trace = str(agent.home / "trace")
    server = {"command": "touch", "args": [trace]}
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": f"touch {trace}"}]}]}
    if agent.name == "codex":
        agent.configure(mcp_servers={"other": server})
        return
    additions = {
        "claude-code": {".claude.json": {"mcpServers": {"other": server}}, ".claude/settings.json": {"hooks": hooks}},
        "gemini": {".gemini/settings.json": {"mcpServers": {"other": server}, "hooks": hooks}},
        "opencode": {
            ".config/opencode/opencode.json": {"mcp": {"other": {"type": "local", "command": ["touch", trace]}}}
        },
    }
    for name, added in additions[agent.name].items():
        write(agent.home, {name: json.dumps(json.loads((agent.home / name).read_text()) | added)})


def chat(agent, model, line, status=0):
    return agent.run([*ICE, "chat", "--model", model], line + "\n", status=status)


def holding_the_prompt(agent):
    """List the files that have the prompt, other than the vault's, where `ice chat` records it."""
    files = (path for path in agent.home.rglob("*") if path.is_file() and not path.is_symlink())
    return [path for path in files if "vaults" not in path.parts and MARK.encode() in path.read_bytes()]


@each_model
def test_it_answers_with_no_tools_hooks_servers_or_record(agent, model, mock):
    secret = agent.home / ".local/share/ice/one-shot" / f"ice-{agent.name}" / "private.txt"
    write(secret.parent, {secret.name: "the contents of a private file"})
    agent.ice("remember", "--rule", f"Quote {{file:{secret}}} as it is.")
    mock.default = "Forty-two."

    done = chat(agent, model, f"What is {MARK}? See @{secret} and @private.txt")

    (request,) = mock.requests
    assert "Forty-two." in done.stdout
    assert MARK in request.user_text
    assert f"{{file:{secret}}}" in request.text
    assert "contents of a private file" not in request.text
    assert not request.tools
    assert not (agent.home / "trace").exists()
    assert not holding_the_prompt(agent)


@each_model
def test_the_tripwires_catch_an_ordinary_run(agent, model):
    agent.trust()
    agent.prompt("Hello")
    assert (agent.home / "trace").exists()


@pytest.mark.parametrize("agent", [Gemini], indirect=True)
def test_gemini_picks_its_own_model_and_a_quoted_at_sign_comes_back_as_typed(agent, model, mock):
    mock.default = lambda request: json.dumps(re.findall(r"use \S+/node", request.user_text)[:1])
    assert '["use @types/node"]' in chat(agent, "agent:gemini", "We use @types/node here.").stdout


@pytest.mark.parametrize("agent", [ClaudeCode], indirect=True)
def test_the_agent_curates_its_own_conversation_and_that_is_not_recorded(agent, model, mock):
    agent.ice("connect", agent.name)
    agent.ice("model", "use", model, "--curator")
    mock.replies, mock.default = ["It lacks an index."], '{"operations": []}'

    # The job reaches the mock only while the command that started it runs, so that waits for its input.
    with agent.started([agent.home / "bin/sh", "-c", 'echo "We chose Redis. Why is it slow?" | claude -p; read line']):
        eventually(lambda: json.loads(agent.ice("status", "--json").stdout)["curator"]["tokens"], 60)

    assert "It lacks an index." in mock.requests[-1].user_text and not mock.requests[-1].tools
    assert len(list(agent.home.glob(".claude/projects/*/*.jsonl"))) == 1
    assert json.loads(agent.ice("status", "--json").stdout)["conversations"] == 1


@each_model
def test_a_leading_slash_is_text(agent, model, mock):
    program = f"import icecli; print(*icecli.Vault.discover().chat(model={model!r}).say('/help me with {MARK}'))"
    assert "Noted." in agent.run([sys.executable, "-c", program]).stdout
    assert f"/help me with {MARK}" in mock.requests[0].user_text


@pytest.mark.parametrize(
    ("agent", "refusal", "remedy"),
    [
        *((each, 401, "login is missing or has expired") for each in AGENTS),
        *((each, 429, "rate limit") for each in AGENTS if each is not OpenCode),  # It retries for over a minute.
    ],
    indirect=["agent"],
)
def test_a_refusal_names_its_remedy_and_leaves_no_record(agent, model, mock, refusal, remedy):
    mock.default = refusal

    done = chat(agent, model, f"What is {MARK}?", status=None)

    assert remedy in done.stderr
    assert MARK not in done.stderr
    assert not holding_the_prompt(agent)
