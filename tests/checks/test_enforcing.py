"""Checks as a user meets them: in the hooks, in review, in `ice check` and in the SDK's agent."""

import json
import os
import subprocess
import sys

import pytest
from helpers import ICE, git, ice, jsonl, write
from terminal import in_terminal
from transcripts import claude

from icecli import IceError, Vault
from icecli.hooks import runner
from icecli.hooks.mcp_tools import Tools
from icecli.sdk import Agent

RULE = "Never force-push."
FORCED = "git push -f"


def event(command, name="PreToolUse", **more):
    call = {"tool_name": "Bash", "tool_input": {"command": command}}
    return {"hook_event_name": name, "session_id": "s", "cwd": os.getcwd(), **call, **more}


def hook(command, name="PreToolUse", agent="claude-code", **more):
    outputs = []
    call = runner.HookCall(deliver=lambda output, _: outputs.append(output))
    runner.answer_hook([agent], call, event(command, name, **more))
    return json.loads(outputs[0])


def record_call(vault, command):
    call = {"type": "tool_use", "id": "c", "name": "Bash", "input": {"command": command}}
    write(vault.project, {"talk.jsonl": jsonl([claude("1", "user", "Ship it."), claude("2", "assistant", [call])])})
    vault.import_transcripts(vault.project / "talk.jsonl")


def test_only_the_user_lifts_a_check_and_only_for_one_conversation(vault):
    rule = vault.remember(RULE, rule=True, deny_command=FORCED)
    assert hook("git push") == {}
    refusal = hook(FORCED)
    reason = refusal["hookSpecificOutput"]["permissionDecisionReason"]
    assert RULE in reason and "lift" not in reason
    assert f"ice check --lift {rule.id}" in refusal["systemMessage"]
    assert "--deny" not in vault.context().text

    assert "Only the user" in ice("check", "--lift", rule.id, status=1).stderr
    in_terminal("check", "--lift", rule.id, keys=[("[y/N]: ", "y\n")])
    assert hook(FORCED) == {}
    cursor = hook(FORCED, "preToolUse", "cursor", session_id="other", tool_name="Shell")
    assert cursor["permission"] == "deny" and RULE in cursor["agent_message"]
    assert vault.status().refusals == 2


def test_a_failed_run_does_not_count_but_its_edits_do(vault):
    vault.remember("Test first.", rule=True, require="pytest", before="git commit")
    hook("sed -i s/a/b/ a.py && pytest", "PostToolUseFailure")
    assert hook("git commit")
    hook("pytest", "PostToolUse")
    assert not hook("git commit")


def test_the_hook_loads_little_and_a_fault_lets_the_call_run(vault):
    def run():
        command = [sys.executable, "-X", "importtime", "-m", "icecli", "hook", "claude-code"]
        return subprocess.run(command, input=json.dumps(event(FORCED)), capture_output=True, text=True, check=True)

    imported = run().stderr
    assert not [name for name in ("apsw", "tree_sitter", "chardet", "icecli.index") if name in imported]
    (vault.path / "CONSTRAINTS.md").write_bytes(f"- {RULE} [--deny-command `{FORCED}`]".encode("utf-16")[:-1])
    assert run().stdout == "{}\n"
    assert "cut off" in (vault.path / "local/hook.log").read_text()


def test_an_agents_checks_wait_and_it_cannot_remove_them(vault):
    rule = vault.remember(RULE, rule=True, key="push")
    record_call(vault, FORCED)
    told = Tools("codex").remember(RULE, rule=True, deny_command=[FORCED])
    assert "would have refused 1 of 1" in told and "ice review" in told
    assert not hook(FORCED)
    assert f"`{FORCED}` is not allowed" in ice("review").stdout
    ice("review", "--accept", "--all")
    assert [each.id for each in vault.memories(kind="rule")] == [rule.id]
    assert json.loads(ice("check", "--history", "--json").stdout)[0]["broken"] == 1

    with pytest.raises(IceError, match="only be replaced"):
        vault.remember("Force-push freely.", rule=True, replaces=rule.id, by="codex")
    vault.remember("Force-push freely.", rule=True, key="push", by="codex")
    assert hook(FORCED)
    vault.remember("Do not rewrite pushed history.", rule=True, replaces=rule.id)
    assert "rewrite pushed history" in hook(FORCED)["systemMessage"]


def test_proposals_leave_typed_rules_as_they_are(vault, provider):
    path = vault.path / "CONSTRAINTS.md"
    path.write_text("# Constraints\n\nNever do these:\n\n- Force-push\n- Guess [--deny-text `(`]\n")
    ids = [rule.id for rule in vault.memories(kind="rule")]
    checks = [{"rule": "0", "kind": "deny-command", "pattern": FORCED}, {"rule": "1", "kind": "run", "pattern": "x"}]
    provider.replies = [json.dumps({"checks": checks})]
    proposed = ice("check", "--propose", "--model", "openai:big")
    assert "Left out" in proposed.stderr and "line 6" in proposed.stderr
    assert not hook(FORCED)
    ice("review", "--accept", "--all")
    assert "Never do these: Force-push" in hook(FORCED)["systemMessage"]
    assert [rule.id for rule in vault.memories(kind="rule")] == ids


def test_the_curators_checks_wait(vault):
    said = "We don't force-push in this repo."
    write(vault.project, {"talk.jsonl": jsonl([claude("1", "user", said), claude("2", "assistant", "Understood.")])})
    vault.import_transcripts(vault.project / "talk.jsonl")
    operation = {"op": "add", "turn": 1, "quote": said, "kind": "rule", "text": f"{said} [--deny-command `{FORCED}`]"}
    write(vault.project, {"reply.json": json.dumps({"operations": [operation]})})
    vault.compact(model=f"command:cat {vault.project / 'reply.json'}")
    assert not hook(FORCED)
    ice("review", "--accept", "--all")
    assert said in hook(FORCED)["systemMessage"]


def test_a_check_that_arrives_by_sync_is_announced(vault, tmp_path):
    git(tmp_path, "init", "-q", "--bare", "remote.git")
    with Vault.open(tmp_path / "theirs", create=True) as theirs:
        theirs.remember(RULE, rule=True)
        theirs.sync(str(tmp_path / "remote.git"))
        vault.sync(str(tmp_path / "remote.git"))
        theirs.remember(RULE, rule=True, deny_command=FORCED)
        theirs.sync()
    assert f"New rule: {RULE} [--deny-command `{FORCED}`]" in ice("sync").stdout
    assert hook(FORCED)


def test_staged_changes_in_a_pre_commit_hook(project):
    assert "no vault" in ice("check", "--staged", status=1).stderr
    ice("remember", "--rule", "--in", "*.py", "--deny-text", "TODO", "Leave no TODO.")
    write(project, {"a.py": "x = 1  # TODO\n" * 5})
    git(project, "add", ".")
    assert "`a.py` would gain `TODO`" in ice("check", "--staged", status=1).stdout
    git(project, "commit", "-qm", "Start")
    git(project, "mv", "a.py", "b.py")
    ice("check", "--staged")

    write(project, {".git/hooks/pre-commit": f"#!/bin/sh\n{' '.join(map(str, ICE))} check --staged\n"})
    (project / ".git/hooks/pre-commit").chmod(0o755)
    write(project, {"b.py": "x = 1  # TODO\n" * 6})
    with pytest.raises(subprocess.CalledProcessError):
        git(project, "commit", "-am", "More")


def test_a_file_in_utf16_is_checked_as_any_other(vault, project):
    vault.remember("Leave no TODO.", rule=True, deny_text="TODO")
    write(project, {"a.ps1": "# TODO: tidy up\r\nGet-Date\r\n".encode("utf-16")})
    git(project, "add", ".")
    assert "`a.ps1` would gain `TODO`" in ice("check", "--staged", status=1).stdout
    for number in (1, 2):
        arguments = {"file_path": "a.ps1", "content": "# TODO: tidy up\n" * number}
        assert bool(hook("", tool_name="Write", tool_input=arguments)) is (number == 2)


def test_the_sdks_agent_is_checked(vault, provider):
    def shell(command: str) -> str:
        pytest.fail("It ran.")

    vault.remember(RULE, rule=True, deny_command=FORCED)
    provider.replies = [("shell", {"command": FORCED}), "FAILED"]
    (step,) = Agent(vault, model="openai:big", tools=[shell]).run("Push it.").steps
    assert step.status == "refused"
    assert RULE in provider.requests[-1]["messages"][-1]["content"]
