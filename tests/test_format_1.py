"""A vault as 474f635 wrote it, which every release must open whole. fixtures/format_1.py shows how it was filled."""

import json
import shutil
import subprocess

import pytest
from fixtures import format_1
from fixtures.format_1 import BEFORE_PAUSE, DURING_PAUSE, HELD_PROMPT, claude_transcript, wait_for_job
from helpers import ICE, commits, eventually, git, import_talk, jsonl, ledger, texts, write

from icecli import Vault

MEMORIES = {
    "Never deploy on Fridays.": "rule",
    "From now on, never push to main.": "rule",
    "The staging port is 6543.": "fact",
    "Answer tersely.": "fact",
    "Releases are cut from the main branch.": "fact",
    "I prefer short answers.": "preference",
    "retry_call tries twice.\nIt never waits <!-- at all -->.": "decision",
    "Rotate the keys.": "task",
    "Don't touch the billing tables.": "inbox",
    "[[Dispatch]] owns the carrier list.": "note",
}


@pytest.fixture
def old(project):
    with Vault.open(format_1.unpack(project)) as vault:
        yield vault


@pytest.fixture(params=["with its cache", "without its cache"])
def either(request, project):
    root = format_1.unpack(project)
    if request.param == "without its cache":
        for cache in list(root.rglob("cache")):
            shutil.rmtree(cache)
    with Vault.open(root) as vault:
        yield vault


def kinds(vault):
    return {memory.text: memory.kind for memory in vault.memories() if memory.kind != "digest"}


def said(vault, session):
    return [message["content"] for message in vault.messages(session)]


def hook(agent, **event):
    """Plays one event, and waits for what it sets off."""
    subprocess.run([*ICE, "hook", agent], input=json.dumps(event), capture_output=True, text=True, check=True)
    with Vault.discover() as vault:
        wait_for_job(vault.path)


def assert_opens_whole(vault):
    assert kinds(vault) == MEMORIES
    ids = {memory.text: memory.id for memory in vault.memories()}
    assert texts(vault.why(ids["The staging port is 6543."]).replaced) == ["The staging port is 5432."]
    assert vault.why(ids["I prefer short answers."]).turn.text == format_1.FIRST[0]["content"]
    assert {session.name: session.turns for session in vault.sessions()} == {"first": 4, "paused": 2, "background": 2}
    first = next(turns for turns in ledger(vault) if len(turns) == 4)
    assert [turn.role for turn in first] == ["user", "assistant", "call", "tool"]
    assert vault.tool_output(first[-1].id) == format_1.OUTPUT.encode()
    assert BEFORE_PAUSE[1] in texts(vault.search("outbox folder"))
    context = vault.context("retry_call", session="first").text
    for part in ("Never deploy on Fridays.", "skip the slow tests", "Rotate the keys.", "tries twice", "return 2"):
        assert part in context
    assert "Answer tersely." in vault.context("tersely", agent="codex").text
    assert "Answer tersely." not in vault.context("tersely").text
    assert vault.compact().turns == 0
    status = vault.status()
    assert (status.stale, status.faults, list(status.sources)) == ({}, (), [str(vault.path.parent)])


def assert_has_the_served_user(vault):
    with vault.for_user("user-1") as user:
        assert texts(user.memories()) == ["My locker is number 58."]
        assert said(user, "parcel") == ["Where is parcel 7731?", "Noted."]
        context = user.context("locker and parcel").text
        assert all(part in context for part in ("number 58", "parcel 7731", "Never deploy on Fridays."))
    with vault.for_user("user-2") as stranger:
        for outsider in (vault, stranger):
            context = outsider.context("locker and parcel").text
            assert "number 58" not in context and "7731" not in context


def assert_keeps_the_pause(vault):
    after = ["Who signs them?", "The finance lead."]
    vault.import_transcripts(claude_transcript("../paused.jsonl", "paused", BEFORE_PAUSE + DURING_PAUSE + after))
    assert said(vault, "paused") == BEFORE_PAUSE + after


def assert_has_the_held_prompt(vault):
    """Cursor has no transcript, so a prompt waits in the hook's state until its turn ends."""
    hook("cursor", hook_event_name="afterAgentResponse", conversation_id="open", text="The cache is cold.")

    def recorded():
        hook("cursor", hook_event_name="stop", conversation_id="open")
        return said(vault, "open")

    assert eventually(recorded) == [HELD_PROMPT, "The cache is cold."]  # A hook may run out of time, by design.


def test_it_opens_whole(either):
    before = commits(either)
    assert_opens_whole(either)
    assert commits(either) == before and git(either.path, "status", "--porcelain") == ""
    either.ingest()
    assert either.check() == []


def test_a_served_users_vault(either):
    assert_has_the_served_user(either)


def test_undo_takes_back_the_users_last_operation_and_not_the_background_ones(old):
    assert old.undo().added == ("NOTES.md: Releases are cut from the main branch.",)
    assert MEMORIES.keys() - kinds(old).keys() == {"Releases are cut from the main branch."}
    assert old.undo().name == "forget"
    assert "The old proxy is called gatehouse." in kinds(old)


def test_undo_of_an_early_operation_keeps_the_later_ones(old):
    replacement = next(each for each in old.log() if "NOTES.md: The staging port is 6543." in each.added)
    old.undo(replacement.id)
    assert kinds(old).keys() ^ MEMORIES.keys() == {"The staging port is 6543.", "The staging port is 5432."}


def test_undo_in_a_served_users_vault(old):
    with old.for_user("user-1") as user:
        user.undo()
        assert user.memories() == []
    assert kinds(old) == MEMORIES


def test_what_was_said_in_a_pause_stays_out(either):
    assert_keeps_the_pause(either)


def test_ice_capture_still_pauses(old, monkeypatch):
    monkeypatch.setenv("ICE_CAPTURE", "off")
    everything = [*BEFORE_PAUSE, *DURING_PAUSE, "The cake is lemon.", "Also quiet."]
    transcript = claude_transcript("../paused.jsonl", "paused", everything)
    hook("claude-code", hook_event_name="Stop", session_id="paused", transcript_path=str(transcript))
    assert said(old, "paused") == BEFORE_PAUSE


def test_a_prompt_that_a_hook_held_is_recorded(old):
    assert_has_the_held_prompt(old)


def test_a_rule_pinned_in_the_background_is_announced_once(old):
    assert texts(old.announcements()) == ["From now on, never push to main."]
    assert old.announcements() == []


def test_agents_md_is_still_kept_current(old, project):
    begin = "<!-- ice:begin (kept by `ice connect agents-md`; edit the vault's CONSTRAINTS.md) -->"
    write(project, {"AGENTS.md": f"Mine.\n\n{begin}\n## Rules\n\n- Never deploy on Fridays.\n<!-- ice:end -->\n"})
    old.remember("Never skip the review.", rule=True)
    text = (project / "AGENTS.md").read_text()
    assert text.startswith("Mine.\n") and text.count("Fridays") == 1 and "Never skip the review." in text


def test_forgotten_text_does_not_come_back(either, tmp_path):
    write(tmp_path, {"first.jsonl": jsonl(format_1.FIRST)})
    assert either.import_transcripts(tmp_path / "first.jsonl", session="first").turns == 0
    for phrase in ("Zanzibarquux", "gatehouse"):
        assert import_talk(either, f"It was {phrase} again.").turns == 0
        assert not any(phrase in text for text in texts(either.search(phrase)))
    assert import_talk(either, "It was something else.").turns == 1
