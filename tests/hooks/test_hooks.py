import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import ICE, PATIENCE, eventually, hear, ice, jsonl, ledger, record_heard, texts, write

from icecli.agents import AGENTS
from icecli.base.settings import NO_HOOKS
from icecli.conversations.live import History
from icecli.hooks import capture, job
from icecli.hooks.window import Window, mark_delivered
from icecli.sdk.operations import run_changing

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
        printed = ice("hook", self.agent.name, stdin=json.dumps(event), cwd=Path.home(), env=env).stdout
        assert (printed == "") is ((self.agent.name, step) == ("claude-code", "compact"))
        output = json.loads(printed or "{}")
        return output.get("additional_context") or output.get("hookSpecificOutput", {}).get("additionalContext", "")

    def turn(self, prompt, env=None):
        context = self.fire("prompt", env, prompt=prompt)
        self.turns += [("user", prompt), ("assistant", "Will do.")]
        if self.agent.name == "cursor":
            self.fire("reply", env, text="Will do.")
        if self.writer:
            self.path.write_text(jsonl(self.writer(self.session, self.turns)))
        self.fire("stop", env, last_assistant_message=None if self.agent.name == "cursor" else "Will do.")
        return context


def jobs_of(vault):
    return subprocess.run(["pgrep", "-f", f"hooks.job {vault.path}"], capture_output=True).stdout.split()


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
    assert (first.turn(RULE) + first.turn("Where does the zebra service listen?")).count("7001") == 1
    write(project, {"new.py": "okapi = 1\n"})
    eventually(lambda: vault.memories(kind="rule"))
    again = first.turn("And the zebra service's port again?")
    assert "7001" not in again and RULE not in first.turn("Thanks.")
    first.fire("compact")
    after = first.fire("start", source="compact") if agent in ("claude-code", "codex") else first.turn("Go on, please.")
    assert RULE in after and "7001" in after
    first.fire("end")
    second = Played(agent, "second", project, writer)
    assert RULE in second.fire("prompt" if agent == "gemini" else "start")
    eventually(lambda: not jobs_of(vault))
    assert texts(ledger(vault)[0]) == [text for _, text in first.turns] and vault.search("okapi")
    assert RULE in ice("list").stderr and RULE not in ice("list").stderr


def test_capture_can_be_paused_and_the_job_fires_no_hook(vault, project):
    vault.remember("Be brief.", rule=True)
    played = Played("claude-code", "s", project, claude)
    assert "Be brief." in played.turn(RULE, {"ICE_CAPTURE": "off"})
    event = json.dumps({"hook_event_name": "Stop", "transcript_path": str(played.path)})
    assert ice("hook", "claude-code", stdin=event, env={NO_HOOKS: "1"}).stdout == ""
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
    add = History.add
    hear(vault, "user", "Go on.")
    with monkeypatch.context() as patch:
        patch.setattr(History, "add", lambda *arguments: (add(*arguments), hear(vault, "user", "Go on.")))
        record_heard(vault)
    record_heard(vault)
    assert texts(ledger(vault)[0]) == ["Go on.", "Go on."]


def test_cursor_finds_the_vault_in_any_root_of_its_workspace(vault, project, tmp_path_factory):
    vault.remember("The zebra service listens on 7001.")
    event = {"hook_event_name": "beforeSubmitPrompt", "prompt": "Where does the zebra service listen?"}
    event["workspace_roots"] = [str(tmp_path_factory.mktemp("no-vault")), str(project)]
    output = json.loads(ice("hook", "cursor", stdin=json.dumps(event), cwd=Path.home()).stdout)
    assert output["continue"] and "7001" in output["additional_context"]


def test_a_change_to_the_rules_is_told_once(vault, project):
    write(vault.path, {"CONSTRAINTS.md": "- Be brief.\n- Use tabs.\n- Sign commits.\n"})
    played = Played("claude-code", "s", project)
    assert "Be brief." in played.fire("start")
    write(vault.path, {"CONSTRAINTS.md": "- Be brief.\n- Use spaces.\n"})
    assert played.fire("start", source="resume") == ""
    told = [line for line in played.fire("prompt", prompt="Hi.").split("\n") if line.startswith("- ")]
    assert told == ["- Use spaces.", "- No longer a rule: Use tabs.", "- No longer a rule: Sign commits."]
    assert played.fire("prompt", prompt="Hi.") == ""


def test_a_proposal_that_was_shown_comes_again_as_a_rule(vault, project):
    proposal = vault.remember("Format strings only with f-strings.", rule=True, by="codex")
    played = Played("claude-code", "s", project)
    assert "## Unreviewed" in played.fire("prompt", prompt="Format the strings of the report with f-strings.")
    vault.accept(proposal.id)
    assert f"## Rules\n- {proposal.text}" in played.fire("prompt", prompt="Go on.")


def test_a_note_that_was_shown_comes_again_as_a_rule(vault, project):
    note = vault.remember("Strings are formatted with f-strings.")
    played = Played("claude-code", "s", project)
    assert note.text in played.fire("start")
    vault.remember(note.text, rule=True, replaces=note.id)
    assert f"## Rules\n- {note.text}" in played.fire("prompt", prompt="Go on.")


def test_a_purged_rule_is_withdrawn_without_its_words(vault, project):
    vault.remember("Be brief.", rule=True)
    secret = vault.remember("Never mention the okapi merger.", rule=True)
    played = Played("claude-code", "s", project)
    played.fire("start")
    vault.forget(secret.id, purge=True)
    assert not any(b"okapi" in path.read_bytes() for path in (vault.path / "local").rglob("*.json"))
    told = played.fire("prompt", prompt="Hi.")
    assert "erased" in told and "Be brief." in told and "okapi" not in told
    assert played.fire("prompt", prompt="Hi.") == ""


@pytest.mark.parametrize("state", ['{"known": [], "since": 0, "due": false}', "{broken"])
def test_a_released_or_lost_state_sends_the_rules(vault, project, state):
    vault.remember("Be brief.", rule=True)
    played = Played("codex", "s", project)
    played.fire("start")
    (path,) = (vault.path / "local").rglob("hook/*.json")
    path.write_text(state)
    assert "Be brief." in played.fire("prompt", prompt="Hi.")


def test_rules_that_were_not_delivered_are_sent_again(vault):
    vault.remember("Be brief.", rule=True)
    window = Window.of(vault._store, AGENTS["codex"].read_event({"session_id": "s"}))
    assert "Be brief." in window.context().text
    mark_delivered(vault._store, "s", reply := window.context())
    assert "Be brief." in reply.text and window.context().text == ""


def test_scoped_rules_come_once_a_window_however_a_path_is_met(vault, project):
    for name in ("web", "api", "db", "docs"):
        vault.remember(f"Take care in {name}.", rule=True, paths=f"{name}/**")
    write(project, {"db/zebra.py": "def feed_the_zebra():\n    return 'hay'\n"})
    vault.ingest(project)
    played = Played("codex", "s", project)
    assert "Take care" not in played.fire("start")
    assert "care in docs" in played.fire("prompt", prompt="Open docs/a.md")
    assert "care in db" in played.fire("prompt", prompt="Where is feed_the_zebra?")
    patch = "*** Begin Patch\n*** Update File: api/a.py\n+# See web/a.js\n*** End Patch"
    told = played.fire("tool", tool_input={"command": patch})
    assert "care in api" in told and "care in web" not in told
    read = {"cmd": "cat a.js ../db/zebra.py", "workdir": "web"}
    with ThreadPoolExecutor(3) as pool:
        told = "".join(pool.map(lambda _: played.fire("tool", tool_input=read), range(3)))
    assert told.count("care in web") == told.count("Take care") == 1
    assert "care in web" in played.fire("tool", tool_input=read, agent_id="helper")


def test_a_notice_gets_no_recall_and_is_not_recorded(vault, project):
    played = Played("claude-code", "s", project)
    played.fire("start")
    vault.remember("The zebra service listens on 7001.")
    assert played.turn("<task-notification>Where does the zebra service listen?</task-notification>") == ""
    eventually(lambda: not job.has_work(vault.path))
    assert [texts(turns) for turns in ledger(vault)] == [["Will do."]]


def test_gemini_is_told_again_only_after_a_real_compression(vault, project):
    vault.remember("Be brief.", rule=True)
    vault.remember("Use tabs.", rule=True, paths="web/**")
    played, read = Played("gemini", "s", project, gemini), {"file_path": "web/a.js"}
    assert played.fire("start") == "" and "Be brief." in played.fire("prompt", prompt="Hi.")
    played.fire("compact", trigger="auto")
    assert played.fire("tool") == ""
    played.path.write_text(jsonl(gemini("s", [("assistant", "Got it. Thanks for the additional context!")])))
    assert "Be brief." in played.fire("tool") and played.fire("tool") == ""
    played.fire("before tool", tool_name="invoke_agent", tool_input={"prompt": "Look."})
    assert "Use tabs." in played.fire("tool", tool_input=read)
    played.fire("tool", tool_name="invoke_agent")
    assert "Use tabs." in played.fire("tool", tool_input=read)  # It was the subagent that had it.


@pytest.mark.parametrize("left", ["task.taken", "unfinished"])
def test_the_next_hook_takes_up_a_killed_job(vault, project, left):
    earlier = Played("claude-code", "one", project, claude)
    earlier.path.write_text(jsonl(claude("one", [("user", "The kiln is fired on Mondays.")])))
    task = {"session": "one", "agent": "claude-code", "transcript": str(earlier.path), "model": False}
    write(vault.path, {f"local/queue/{left}": json.dumps(task)})
    Played("claude-code", "two", project, claude).fire("prompt", prompt="Good morning.")
    eventually(lambda: not job.has_work(vault.path))
    assert len(vault.sessions()) == (left == "task.taken")


def test_only_the_ends_of_a_huge_prompt_are_searched(vault, project):
    vault.remember("The billing webhook times out after 17 seconds.")
    prompt = f"Why does the billing webhook time out?\n{'0f' * 2_000_000}"
    assert "17 seconds" in Played("claude-code", "one", project, claude).fire("prompt", prompt=prompt)


def test_the_job_reads_only_the_last_turn_again_unless_it_was_rewound(vault, project):
    path = project / "live.jsonl"

    def say(number, parent, prompt):
        for role, text in (("user", prompt), ("assistant", f"Answer {number}.")):
            record = {"type": role, "uuid": f"{role}{number}", "parentUuid": parent, "sessionId": "s"}
            with path.open("a") as file:
                file.write(jsonl([record | {"message": {"content": text}}]))
            parent = record["uuid"]
        run_changing(vault._store, capture.record, vault._store, "s", "claude-code", path)
        return [turn.text for turn in ledger(vault)[0] if turn.role == "user" and not turn.status]

    say(1, None, "First.")
    say(2, "assistant1", "Second.")
    path.write_text(path.read_text().replace("First.", "Other."))  # A read of the whole file would find this.
    assert say(3, "assistant2", "Third.") == ["First.", "Second.", "Third."]
    path.write_text(path.read_text().replace("Other.", "First."))
    assert say(4, "assistant1", "Fourth.") == ["First.", "Fourth."]
    path.write_text("")
    assert say(5, None, "Fifth.")[-1] == "Fifth."
