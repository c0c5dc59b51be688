import json

import pytest
from helpers import every_byte, git, import_talk, recalled

from icecli.base.turn import ASSISTANT, CALL, RESULT, USER, Turn
from icecli.context.seen import fingerprints, is_unchanged
from icecli.conversations.handoff import Handoff, Line, make_handoff
from icecli.conversations.live import History
from icecli.conversations.requests import asks_where_we_left_off, is_request
from icecli.conversations.sessions import session_header
from icecli.learning.digest import write_handoff

QUESTION = "Where did we leave off?"
WORK = (
    "Add retries to the uploader in src/upload.py",
    "Let me read it.\n\nI added three retries with backoff. The timeout test still fails.\n\n"
    "## Next steps\n- Document the flag",
)


def turns(*said):
    return [Turn(str(at), (USER, ASSISTANT)[at % 2], text) for at, text in enumerate(said)]


def texts(lines):
    return [line.text for line in lines]


def say(vault, session, *said):
    history = History(vault._store, session_header(vault._store.ledger, session, "chat"))
    history.add(*({"role": turn.role, "content": turn.text} for turn in turns(*said)))


def switch(project, branch):
    git(project, "init", "-q")
    git(project, "symbolic-ref", "HEAD", f"refs/heads/{branch}")


@pytest.mark.parametrize(
    "text",
    [
        *("hi", "Thanks, that's all for today!", "yes", "ok go ahead", "continue", "commit this", "commit and push"),
        *("yes, all 3", "perfect, that works", "/compact", "create a PR", "gracias", "2", QUESTION),
    ],
)
def test_what_goes_around_a_request_is_none(text):
    assert not is_request(text)


@pytest.mark.parametrize(
    "text", ["fix login", "thanks, now add a test", "why did the push fail?", "修复登录错误", "revert the last commit"]
)
def test_a_short_request_is_one(text):
    assert is_request(text)


def test_the_question_is_told_from_its_lookalikes():
    asking = "where were we", "What was I working on?", "pick up where we left off", "recap the last session"
    others = "where were we setting the timeout?", "where did we put the config?", "what's next to the button?"
    assert all(map(asks_where_we_left_off, asking)) and not any(map(asks_where_we_left_off, others))


def test_the_handoff_looks_past_chores_and_thanks():
    said = turns("hi", "Hello!", *WORK, "commit this", "Committed as `ab12cd3`.", "thanks!", "You're welcome.")
    handoff = make_handoff(said, [])
    assert handoff.request.text == WORK[0]
    assert texts(handoff.done) == ["I added three retries with backoff.", "Committed as `ab12cd3`."]
    assert texts(handoff.open) == ["The timeout test still fails.", "Document the flag"]


def test_an_offer_is_open_until_it_is_taken_up():
    asked = "Why is the export slow?", "It sorts the rows twice. Shall I remove the second sort?"
    assert texts(make_handoff(turns(*asked), []).open) == ["Shall I remove the second sort?"]
    after = make_handoff(turns(*asked, "yes", "Removed the second sort."), [])
    assert after.agreed.text == "Shall I remove the second sort?" and not after.open


def test_what_the_user_puts_off_is_next():
    handoff = make_handoff(turns(*WORK, "Thanks. Tomorrow we'll migrate the billing tables.", "Sounds good."), [])
    assert handoff.request.text == WORK[0] and "billing tables" in handoff.open[0].text


def test_edited_files_come_once_each_and_relative(project):
    calls = [
        ("Edit", json.dumps({"file_path": f"{project}/a.py"})),
        ("Read", json.dumps({"file_path": f"{project}/only_read.py"})),
        ("edit", json.dumps({"filePath": f"{project}/web/b.js"})),
        ("apply_patch", "*** Begin Patch\n*** Update File: ./a.py\n*** Add File: docs/c d.md\n*** End Patch"),
        ("Write", json.dumps({"file_path": "/home/me/.claude/plans/plan.md"})),
        ("Edit", json.dumps({"file_path": "refused.py"})),
    ]
    said = [Turn(f"c{at}", CALL, text, speaker=tool, call_id=str(at)) for at, (tool, text) in enumerate(calls)]
    refusal = Turn("r", RESULT, "No.", call_id="5", status="failed")
    handoff = make_handoff([*turns(WORK[0]), *said, refusal], [project])
    assert texts(handoff.files) == ["a.py", "docs/c d.md", "web/b.js"]


def test_the_question_is_answered_before_any_compaction(vault):
    import_talk(vault, *WORK, session="a", time="2026-01-01")
    import_talk(vault, "hello", "Hi! How can I help?", QUESTION, "I do not know.", session="b", time="2026-01-02")
    for text in (vault.context().text, vault.context(QUESTION).text, vault.context("where were we?").text):
        assert f"Last request: {WORK[0]}" in text and "Files: src/upload.py" in text and "do not know" not in text
    items = recalled(vault, QUESTION)
    assert WORK[0] in texts(items) and is_unchanged(vault._store, fingerprints(items))


def test_each_branch_has_its_own(vault, project):
    switch(project, "main")
    say(vault, "a", "hi", "Hello.")
    switch(project, "retries")
    say(vault, "a", *WORK)
    switch(project, "docs")
    say(vault, "b", "Rewrite the install guide", "Rewrote the guide for Windows.")
    assert "Last request: Rewrite the install guide" in vault.context().text
    assert f"Last request: {WORK[0]}" in vault.context("where did we leave off with the uploader?").text
    switch(project, "retries")
    text = vault.context().text
    assert f"Last request: {WORK[0]}" in text and "on branch docs: Rewrite the install guide" in text


def curate(vault):
    import_talk(vault, *WORK, session="a")
    (session,) = vault.sessions()
    asked, reply = vault._store.ledger.turns(session.id)
    for done in ("A first try.", "Uploads survive Zanzibarquux outages."):
        with vault._store.changing("compact") as change:
            write_handoff(change, session.id, Handoff(Line("Retry uploads.", asked), (Line(done, reply),)), reply)
    return reply


def test_a_models_handoff_holds_until_the_conversation_goes_on(vault):
    curate(vault)
    import_talk(vault, *WORK, "thanks", "Any time.", session="a")
    text = vault.context(QUESTION).text
    assert "Done: Uploads survive" in text and "first try" not in text
    import_talk(vault, *WORK, "thanks", "Any time.", "Rename the flag", "Renamed it to --tries.", session="a")
    text = vault.context(QUESTION).text
    assert "Done: Renamed it" in text and "Uploads survive" not in text


def test_a_purged_turn_takes_its_lines_along(vault):
    vault.forget(curate(vault).id, purge=True)
    assert "backoff" not in vault.context(QUESTION).text and b"Zanzibarquux" not in every_byte(vault.path)


def test_what_comes_next_is_open_without_a_comma():
    said = turns("Add retries to the sender", "I added retries to the sender. Next we need to add jitter.")
    assert texts(make_handoff(said, []).open) == ["Next we need to add jitter."]
