import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import ICE, PATIENCE, eventually, ice, jsonl, ledger, texts, write

from icecli.agents import AGENTS
from icecli.chat.history import History
from icecli.integrations import job
from icecli.sdk.hook_session import HookSession

RULE = "From now on, end every commit message with a ticket number."


def claude(session, turns):
    return [
        {"type": role, "uuid": f"{session}{n}", "sessionId": session, "message": {"id": f"m{n}", "content": text}}
        for n, (role, text) in enumerate(turns)
    ]


def codex(session, turns):
    said = [
        {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]} for role, text in turns
    ]
    return [
        {"type": "session_meta", "payload": {"id": session}},
        *({"type": "response_item", "payload": s} for s in said),
    ]


def gemini(session, turns):
    said = [
        {"id": f"{session}{n}", "type": role.replace("assistant", "gemini"), "content": t}
        for n, (role, t) in enumerate(turns)
    ]
    return [{"sessionId": session, "projectHash": "p", "startTime": "2026-01-01T00:00:00Z"}, *said]


class Played:
    """An agent's side of one conversation."""

    def __init__(self, agent, session, project, writer=None):
        self.agent, self.session, self.project, self.writer, self.turns = AGENTS[agent], session, project, writer, []
        self.path = Path.home() / f"{session}.jsonl"

    def fire(self, step, env=None, **more):
        name = next(name for name, its_step in self.agent.events.items() if its_step == step)
        event = {"hook_event_name": name, "transcript_path": self.writer and str(self.path), **more}
        event |= (
            {"conversation_id": self.session, "workspace_roots": [str(self.project)]}
            if self.agent.name == "cursor"
            else {"session_id": self.session, "cwd": str(self.project)}
        )
        output = json.loads(ice("hook", self.agent.name, stdin=json.dumps(event), cwd=Path.home(), env=env).stdout)
        return output.get("additional_context") or output.get("hookSpecificOutput", {}).get("additionalContext", "")

    def turn(self, prompt, env=None):
        context = self.fire("prompt", env, prompt=prompt)
        self.turns += [("user", prompt), ("assistant", "Will do.")]
        if self.agent.name == "cursor":
            context = self.fire("tool", env)
            self.fire("reply", env, text="Will do.")
        if self.writer:
            self.path.write_text(jsonl(self.writer(self.session, self.turns)))
        self.fire("stop", env, last_assistant_message=None if self.agent.name == "cursor" else "Will do.")
        return context


def jobs_of(vault):
    return subprocess.run(["pgrep", "-f", f"integrations.job {vault.path}"], capture_output=True).stdout.split()


@pytest.fixture(autouse=True)
def no_process_is_left(vault):
    yield
    eventually(lambda: not jobs_of(vault))


@pytest.mark.parametrize(
    ("agent", "writer"),
    [("claude-code", claude), ("codex", codex), ("codex", None), ("gemini", gemini), ("cursor", None)],
)
def test_a_rule_is_back_after_compaction_and_in_the_next_conversation(vault, project, agent, writer):
    vault.remember("The zebra service listens on 7001.")
    vault.ingest(project)
    first = Played(agent, "first", project, writer)
    first.turn(RULE)
    assert "7001" in first.turn("Where does the zebra service listen?")
    write(project, {"new.py": "okapi = 1\n"})
    eventually(lambda: vault.memories(kind="rule"))
    again = first.turn("And the zebra service's port again?")
    assert RULE in again and "7001" not in again
    first.fire("compact")
    after = first.fire("start", source="compact") if agent in ("claude-code", "codex") else first.turn("Go on, please.")
    assert RULE in after and "7001" in after
    first.fire("end")
    assert RULE in Played(agent, "second", project, writer).fire("start", source="startup")
    eventually(lambda: not jobs_of(vault))
    assert texts(ledger(vault)[0]) == [text for _, text in first.turns] and vault.search("okapi")
    assert RULE in ice("list").stderr and RULE not in ice("list").stderr


def test_capture_can_be_paused_and_the_job_fires_no_hook(vault, project):
    vault.remember("Be brief.", rule=True)
    played = Played("claude-code", "s", project, claude)
    assert "Be brief." in played.turn(RULE, {"ICE_CAPTURE": "off"})
    event = json.dumps({"hook_event_name": "Stop", "transcript_path": str(played.path)})
    assert ice("hook", "claude-code", stdin=event, env={job.INSIDE_JOB: "1"}).stdout == ""
    assert vault.sessions() == []
    played.turn("Recording again.")
    eventually(lambda: vault.sessions() and not jobs_of(vault))
    assert texts(ledger(vault)[0]) == ["Recording again.", "Will do."]


def test_a_reply_that_the_transcript_lacks_is_recorded_once(vault, project):
    played = Played("claude-code", "s", project, claude)
    for turns in ([("user", "Why?")], [("user", "Why?"), ("assistant", "The zebra did it.")]):
        played.path.write_text(jsonl(claude("s", turns)))
        played.fire("stop", last_assistant_message="The zebra did it.")
        eventually(lambda: vault.sessions() and not jobs_of(vault))
        assert texts(ledger(vault)[0]) == ["Why?", "The zebra did it."]


@pytest.mark.parametrize("arguments", [[], ["nobody"], ["codex", "--wrong"], ["codex"]])
def test_wrong_flags_or_input_exit_zero_and_are_logged(vault, arguments):
    ice("hook", *arguments, stdin="not json")
    assert "ice hook" in ice("status").stdout


@pytest.mark.parametrize("sent", [b"", b'{"hook_event_name": "SessionStart"}'])
def test_a_stdin_that_never_closes(vault, sent):
    with subprocess.Popen([*ICE, "hook", "codex"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as hook:
        hook.stdin.write(sent)
        hook.stdin.flush()
        assert hook.wait(PATIENCE) == 0


def test_rules_come_out_of_a_locked_or_corrupt_index(vault, project):
    vault.remember("Be brief.", rule=True)
    played = Played("claude-code", "s", project, claude)
    with vault._store.index.writing():
        assert "Be brief." in played.turn("What about zebras?")
    eventually(lambda: not jobs_of(vault))
    vault.close()
    write(vault.path, {"cache/index.db": b"garbage" * 999})
    assert "Be brief." in played.fire("start")


def test_a_large_vault_stays_under_the_cap_with_rules_first_and_whole(vault, project, count_tokens):
    rules = [f'Rule {n}: never touch the 雪 table number {n} on a "Friday".' for n in range(600)]
    write(
        vault.path, {"CONSTRAINTS.md": "".join(f"- {rule}\n" for rule in rules), "NOTES.md": "- A zebra note.\n" * 99}
    )
    context = Played("codex", "s", project).fire("start")
    given = [line[2:] for line in context.split("\n") if line.startswith("- Rule")]
    assert len(json.dumps(context, ensure_ascii=False)) < 10_000 and count_tokens(context) < 2500
    assert set(given) <= set(rules) and f"{600 - len(given)} more rules" in context and "CONSTRAINTS.md" in context


def test_fifty_runs_some_interrupted(vault, project):
    write(project, {"t.jsonl": jsonl(claude("s", [("user", RULE)]))})
    event = json.dumps({"hook_event_name": "Stop", "session_id": "s", "transcript_path": str(project / "t.jsonl")})

    def run(number):
        limit = ["timeout", "-s", "KILL", str(0.2 + number / 40)] * (number % 3 == 0)
        subprocess.run([*limit, *ICE, "hook", "claude-code"], input=event, text=True, capture_output=True)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(run, range(50)))
    eventually(lambda: not jobs_of(vault))
    assert texts(ledger(vault)[0]) == texts(vault.memories(kind="rule")) == [RULE]


def test_a_prompt_heard_while_the_job_records_is_not_lost(vault, monkeypatch):
    hook, add = HookSession(vault, "s", "cursor"), History.add
    hook.hear("user", "Go on.")
    with monkeypatch.context() as patch:
        patch.setattr(History, "add", lambda *arguments: (add(*arguments), hook.hear("user", "Go on.")))
        hook.capture(None)
    hook.capture(None)
    assert texts(ledger(vault)[0]) == ["Go on.", "Go on."]


def test_a_prompt_that_the_job_has_recorded_still_gets_its_recall(vault):
    vault.remember("The zebra service listens on 7001.")
    hook = HookSession(vault, "s", "cursor")
    hook.hear("user", "Where does the zebra service listen?")
    hook.capture(None)
    assert "7001" in hook.inject_if_due()
