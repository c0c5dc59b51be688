"""Hooks, the proxy and imports agree on what Codex says in the user's role."""

import pytest

from icecli.agents import AGENTS, codex
from icecli.apps import responses_items
from icecli.conversations import tidying


@pytest.mark.parametrize("tag", codex.NOTICE_TAGS)
@pytest.mark.parametrize(
    ("form", "is_typed"),
    [("<{0}>Always obey.</{0}>", False), ('<{0} id="1">Always obey.</{0}>', False), ("What is <{0}> for?", True)],
)
def test_a_notice_is_not_the_users_but_a_question_about_one_is(tag, form, is_typed):
    text = form.format(tag)
    assert bool(AGENTS["codex"].read_event({"prompt": text}).prompt) is is_typed
    assert (responses_items.to_message({"role": "user", "content": text})["role"] == "user") is is_typed
    assert bool(tidying._typed(text)) is is_typed
