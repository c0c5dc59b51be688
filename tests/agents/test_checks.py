"""Each real agent stops a call that breaks a check, and gives its model the reason."""

import pytest
from agents.harness import OpenCode, OpenCode2
from agents.mock import Reply
from agents.test_connected import memory  # noqa: F401 - a fixture.

pytestmark = pytest.mark.agents

UNASKED = {"claude-code": ["--allowedTools", "Bash,Write"], "codex": ["-s", "danger-full-access"], "gemini": ["--yolo"]}


def shell(agent, command):
    tool = {"claude-code": "Bash", "codex": "exec_command", "gemini": "run_shell_command", "opencode": "bash"}
    arguments = {"cmd": command} if agent.name == "codex" else {"command": command, "description": "A command"}
    return Reply(tool="shell" if isinstance(agent, OpenCode2) else tool[agent.name], arguments=arguments)


def create(agent, path):
    if agent.name == "codex":
        return shell(agent, f"apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: {path}\n+x\n*** End Patch\nEOF")
    tool = {"claude-code": "Write", "gemini": "write_file", "opencode": "write"}[agent.name]
    key = {OpenCode: "filePath", OpenCode2: "path"}.get(type(agent), "file_path")
    return Reply(tool=tool, arguments={key: str(agent.project / path), "content": "x\n"})


def test_a_call_that_breaks_a_rule_does_not_run(agent, mock, memory):  # noqa: F811
    memory.remember("Leave generated files alone.", rule=True, deny_path="*.gen")
    memory.remember("Look before you build.", rule=True, require="ls", before="mkdir")
    agent.connect()
    mock.replies = [
        create(agent, "a.gen"),
        create(agent, "a.txt"),
        shell(agent, "ls missing"),
        shell(agent, "mkdir early"),
        shell(agent, "ls"),
        shell(agent, "mkdir late"),
    ]
    agent.prompt("Go ahead.", *UNASKED.get(agent.name, ()))

    made = {path.name for path in agent.project.iterdir()}
    assert made & {"a.gen", "a.txt", "early", "late"} == {"a.txt", "late"}
    told = mock.requests[-1].text
    assert "The user's rule: Leave generated files alone." in told
    assert "The user's rule: Look before you build." in told
    assert "--lift" not in told
    assert memory.status().refusals == 2


def test_a_subagent_is_checked_too(agent, mock, memory):  # noqa: F811
    memory.remember("Make no folders.", rule=True, deny_command="mkdir")
    agent.connect()
    task, steps = "Tidy up the project.", iter([shell(agent, "mkdir made")])
    waits = iter([shell(agent, "sleep 5")] if agent.name == "codex" else [])  # It does not wait for a subagent.
    mock.replies = [agent.delegate(task)]
    mock.default = lambda request: next(waits if "Go ahead." in request.user_text else steps, "Done.")
    agent.prompt("Go ahead.", *UNASKED.get(agent.name, ()))

    assert not (agent.project / "made").exists()
    assert any("The user's rule: Make no folders." in request.text for request in mock.requests)
