"""What an agent remembers through MCP, checked against the conversation."""

import pytest
from helpers import hear, ice, import_talk, texts

from icecli.hooks.mcp_server import Tools

PROMPT = "Fix the login test. Oh and we keep money in integer cents here, floats bit us before."
QUOTE = "we keep money in integer cents here"
RULE = "Keep money in integer cents."
remember = Tools("codex").remember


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
    assert f"{old} (note) The flaky login" in remember(text)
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
