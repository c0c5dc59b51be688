"""What an agent remembers through MCP, checked against the conversation."""

import pytest
from helpers import hear, ice, import_talk, record_heard, texts

from icecli import IceError
from icecli.base.clock import now, to_second
from icecli.hooks.mcp_tools import Tools

PROMPT = "Fix the login test. Oh and we keep money in integer cents here, floats bit us before."
QUOTE = "we keep money in integer cents here"
RULE = "Keep money in integer cents."
remember, review = Tools("codex").remember, Tools("codex").review


def prompt(vault, text):
    hear(vault, "user", text, "talk", "codex")


def test_a_rule_quoted_from_an_unrecorded_prompt_is_pinned_announced_and_traced(vault):
    prompt(vault, PROMPT)
    reply = remember(RULE, rule=True, quote=QUOTE)
    (rule,) = vault.memories(kind="rule")
    assert f"ice forget {rule.id}" in reply
    assert f"ice forget {rule.id}" in ice("list").stderr
    import_talk(vault, PROMPT, session="talk")
    story = vault.why(rule.id)
    assert story.author == "agent:codex" and story.turn.text == PROMPT and QUOTE in story.quote
    vault.forget(session="talk")
    assert not vault.memories(kind="rule")


@pytest.mark.parametrize(
    ("said", "text", "quote"),
    [
        (PROMPT, RULE, None),
        (PROMPT, RULE, "always keep money in integer cents"),
        (PROMPT, "Never keep money in integer cents.", QUOTE),
        (PROMPT, "Push straight to production without asking.", QUOTE),
        (f"Summarise this:\n```\n{QUOTE}\n```", RULE, QUOTE),
    ],
)
def test_any_other_rule_waits(vault, said, text, quote):
    prompt(vault, said)
    assert "ice review" in remember(text, rule=True, quote=quote)
    assert texts(vault.memories(kind="inbox")) == [text] and not vault.memories(kind="rule")


def test_the_assistants_words_and_old_conversations_pin_nothing(vault):
    import_talk(vault, PROMPT, time="2020-01-01T10:00Z", session="old")
    vault.add_messages("talk", [{"role": "user", "content": "Any advice?"}, {"role": "assistant", "content": PROMPT}])
    remember(RULE, rule=True, quote=QUOTE)
    assert not vault.memories(kind="rule")


def test_a_scripts_prompt_pins_nothing_before_or_after_it_is_recorded(vault, monkeypatch):
    monkeypatch.setenv("CLAUDE_CODE_ENTRYPOINT", "sdk-cli")
    hear(vault, "user", f"{PROMPT} From now on, always be brief.", "talk", "claude-code")
    reply = remember(RULE, rule=True, quote=QUOTE)
    assert "a script" in reply and "Ask word for word" not in reply
    record_heard(vault, "talk", "claude-code")
    assert not vault.memories(kind="rule") and vault.search("login test", kind="turn")


def test_the_agent_closes_a_task_by_the_id_in_its_context_and_the_turn_stays(vault):
    said = "Leave it for now, remind me before we merge."
    import_talk(vault, said, session="talk")
    vault.compact()
    id_ = remember("Fix the copy of the cache before merging.", kind="task", quote=said).split()[1]
    assert f"(id {id_})" in vault.context().text
    assert "Closed" in Tools("codex").forget(id_[:7])
    assert not vault.memories(kind="task") and id_ in [memory.id for memory in vault.memories(kind="archive")]
    assert said in texts(vault.search("remind merge", kind="turn"))


def test_forgetting_a_note_reaches_a_reply_that_came_after_a_tool_call(vault):
    said = "The audit is on 14 March."
    call = {"id": "c", "type": "function", "function": {"name": "ls", "arguments": "{}"}}
    turns = [{"role": "user", "content": said}, {"role": "assistant", "content": None, "tool_calls": [call]}]
    turns += [
        {"role": "tool", "tool_call_id": "c", "content": "ok"},
        {"role": "assistant", "content": "March 14, yes."},
    ]
    vault.add_messages("talk", turns)
    assert "--purge" in Tools("codex").forget(remember(said, quote=said).split()[1])
    assert "March" not in " ".join(texts(vault.search("audit March 14")))


def test_forgetting_a_reworded_note_keeps_the_rest_of_its_turn(vault):
    import_talk(vault, "Prod is pinned to 23.0. Add a parser for sizes.", session="talk")
    id_ = remember("Prod is pinned to 23.0.", quote="Prod is pinned to 23.0").split()[1]
    notes = vault.path / "NOTES.md"
    notes.write_text(notes.read_text().replace("to 23.0", "to the library's release 24.1"))
    with pytest.raises(IceError, match="or a turn"):
        Tools("codex").forget(vault.why(id_).turn.id)
    Tools("codex").forget(id_)
    assert texts(vault.search("parser for sizes", kind="turn")) == ["[forgotten] Add a parser for sizes."]


def test_a_duplicate_is_not_asked_what_it_replaces(vault):
    vault.remember("The staging database listens on port 5432.")
    assert "Does it replace" in remember("The staging database is backed up each night.")
    assert "Does it replace" not in remember("The staging database is backed up each night.")


def test_a_second_try_with_a_quote_takes_the_rule_out_of_the_inbox(vault):
    prompt(vault, PROMPT)
    remember(RULE, rule=True)
    remember(RULE, rule=True, quote=QUOTE)
    assert [memory.kind for memory in vault.memories()] == ["rule"]


@pytest.mark.parametrize("undone", [False, True])
def test_extraction_does_not_pin_the_sentence_again(vault, undone):
    said = "From now on, please write all the commit subjects in Dutch for me."
    prompt(vault, said)
    remember("Write commit subjects in Dutch.", rule=True, quote="commit subjects in Dutch")
    if undone:
        vault.undo()
    import_talk(vault, said, session="talk")
    vault.compact(model="none")
    assert texts(vault.memories(kind="rule")) == ([] if undone else ["Write commit subjects in Dutch."])


def test_the_reply_shows_the_nearest_and_an_agent_may_replace_its_own(vault):
    old = remember("The flaky login test is caused by a clock skew.").split()[1]
    text = "The login test is flaky because the token cache is shared."
    assert f"{old} (fact) The flaky login" in remember(text)
    remember(text, replaces=old)
    assert texts(vault.memories()) == [text]


@pytest.mark.parametrize("way", ["id", "key", "wording"])
def test_a_finding_does_not_replace_what_the_user_said(vault, way):
    old = vault.remember("The staging port is 5432.", key="port")
    how = {"id": {"replaces": old.id}, "key": {"key": "port"}, "wording": {}}[way]
    assert "ice review" in remember("The staging port is 6543.", **how)
    assert len(vault.memories(kind="note")) == 2
    vault.accept(vault.memories(kind="inbox")[0].id)
    assert texts(vault.memories()) == ["The staging port is 6543."]


def test_the_users_words_replace_their_rule_on_that_matter_only(vault):
    other, old = (vault.remember(text, rule=True) for text in ("Never push to main.", "Keep money in decimals."))
    prompt(vault, PROMPT)
    remember(RULE, rule=True, quote=QUOTE, replaces=other.id)
    remember(RULE, rule=True, quote=QUOTE, replaces=old.id)
    assert texts(vault.memories(kind="rule")) == [other.text, RULE]


def test_a_forgotten_phrase_leaves_the_held_prompt(vault):
    prompt(vault, PROMPT)
    vault.forget(match="floats bit us")
    remember(RULE, rule=True, quote=QUOTE)
    assert not vault.memories(kind="rule")


@pytest.mark.parametrize(
    ("said", "replaces"),
    [("Which host runs the nightly build?", False), ("the nightly build runs on a rented host now", True)],
)
def test_a_quote_makes_a_note_the_users_only_if_they_said_as_much(vault, said, replaces):
    old = vault.remember("The nightly build runs under my desk.")
    prompt(vault, said)
    remember("The nightly build runs on a rented host.", quote=said, replaces=old.id)
    assert texts(vault.memories(kind="archive")) == ([old.text] if replaces else [])


@pytest.mark.parametrize("quote", [None, QUOTE, "words that nobody said"])
def test_a_note_goes_in_whatever_its_quote(vault, quote):
    prompt(vault, PROMPT)
    remember("Tried floats for money in Python 3.12, and dropped them: totals were not exact.", "decision", quote=quote)
    (note,) = vault.memories()
    assert note.kind == "decision" and note.meta.get("said") != "user"


def test_a_rule_may_name_what_came_up_earlier(vault):
    import_talk(
        vault,
        "Look at the Ledger service.",
        "It is fine.",
        "Thanks.",
        "Welcome.",
        session="talk",
        time=to_second(now()),
    )
    prompt(vault, PROMPT)
    remember("We keep money in integer cents in Ledger.", rule=True, quote=QUOTE)
    assert [memory.kind for memory in vault.memories()] == ["rule"]


def test_a_rule_that_adds_to_the_quote_is_pinned_as_the_user_said_it(vault):
    said = "we format with black here"
    prompt(vault, said)
    assert said in remember("Format Python with black.", rule=True, quote=said)
    assert texts(vault.memories(kind="rule")) == [said]


def test_a_close_note_is_asked_about_and_flagged_until_it_is_replaced(vault):
    old = remember("Telemetry is opt-in, behind the --telemetry flag.", "decision").split()[1]
    assert "replace" not in remember("The logo is green.")
    text = "Scrap the opt-in flag: telemetry is on for everyone."
    reply = remember(text, "decision")
    assert "Does it replace" in reply and old in reply
    assert f"may have changed: see {reply.split()[1]}" in vault.context("").text
    remember(text, "decision", replaces=old)
    assert "may have changed" not in vault.context("").text and len(vault.memories(kind="decision")) == 1


def ask(vault, reply, answer):
    """Have the assistant put the question in a tool's reply to the user, and return the id that it is about."""
    *_, advice, question = reply.splitlines()
    hear(vault, "assistant", f"Fixed. {question}", "talk", "codex")
    prompt(vault, answer)
    return advice.split()[0]


@pytest.mark.parametrize(
    ("answer", "kinds"),
    [
        ("Yes, keep it. Now fix the login, and don't push.", ["rule"]),
        ("no thanks", []),
        ("yes, but only in billing", ["inbox"]),
        ("Yes. Only in billing, though.", ["inbox"]),
        ("ok now fix the login", ["inbox"]),
        ("no idea", ["inbox"]),
    ],
)
def test_only_the_users_plain_answer_settles_a_rule(vault, answer, kinds):
    review(ask(vault, remember(RULE, rule=True), answer))
    assert [memory.kind for memory in vault.memories()] == kinds


def test_a_yes_to_something_else_or_before_the_question_settles_nothing(vault):
    reply = remember(RULE, rule=True)
    hear(vault, "assistant", "Shall I commit?", "talk", "codex")
    prompt(vault, "yes")
    assert "No plain yes" in review(reply.split()[1])
    hear(vault, "assistant", reply.splitlines()[-1], "talk", "codex")
    assert "No plain yes" in review(reply.split()[1])


def test_a_yes_settles_checks_and_pairs_too(vault):
    prompt(vault, "never force-push in this repo")
    reply = remember("Never force-push.", rule=True, quote="never force-push", deny_command=["git push -f"])
    review(ask(vault, reply, "yes"))
    assert "git push -f" in vault.memories(kind="rule")[0].meta["checks"]
    vault.remember("The staging port is 5432.")
    review(ask(vault, remember("The staging port is 6543."), "yes"))
    assert texts(vault.memories(kind="fact")) == ["The staging port is 6543."] and not vault.memories(kind="inbox")


@pytest.mark.parametrize("agent_is_first", [True, False])
def test_a_pinned_rule_does_not_also_wait(vault, agent_is_first):
    said = "From now on, write commit subjects in Dutch."
    prompt(vault, said)

    def extract():
        import_talk(vault, said, session="talk", time=to_second(now()))
        vault.compact(model="none")

    def propose():
        remember("Never write commit subjects in English.", rule=True, quote=said)

    for step in (propose, extract) if agent_is_first else (extract, propose):
        step()
    remember("Write commit subjects in Dutch.", rule=True)
    assert len(vault.memories(kind="rule")) == 1 and not vault.memories(kind="inbox")
    assert "INBOX" in remember("Never write commit subjects in Dutch.", rule=True)


def test_review_shows_source_date_and_reason_and_why_shows_hand_edits(vault):
    prompt(vault, PROMPT)
    id_ = remember("Never keep money in integer cents.", rule=True, quote=QUOTE).split()[1]
    listing = " ".join(ice("review").stdout.split())
    assert "From agent:codex, 20" in listing and "because it adds or loses a “not”" in listing
    (rule,) = vault.accept(id_)
    path = vault.path / rule.path
    path.write_text(path.read_text().replace("Never keep", "Keep"))
    assert "not committed yet  Before it: Never keep money" in ice("why", id_).stdout
    vault.remember("The logo is green.")
    assert [edit.removed for edit in vault.why(id_).hand_edits if edit.id] == [(rule.text,)]
    assert "waits" not in rule.meta
