"""What is recalled for, and what is given back of, a conversation that does not end on the user's words."""

import asyncio
import json

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from icecli.integrations.langchain import IceChatMessageHistory
from icecli.sdk import init

PREFILL = {"role": "assistant", "content": "It is in"}
NOTE = {"role": "system", "content": "The date has changed."}


@pytest.mark.parametrize("session", [None, "s"])
@pytest.mark.parametrize(
    "after",
    [[NOTE], [{**NOTE, "role": "developer"}], [PREFILL], [NOTE, PREFILL]],
    ids=["system", "developer", "prefill", "both"],
)
def test_recall_is_for_the_question_and_what_follows_it_stays(vault, provider, session, after):
    async def ask():
        async with await init(vault=vault.path) as client:
            question = {"role": "user", "content": "Where does the zebra live?"}
            await client.chat.completions.create(model="openai:big", messages=[question, *after], x_session_id=session)

    vault.remember("The zebra lives in pen 4.")
    asyncio.run(ask())
    question, *rest = provider.requests[-1]["messages"][-len(after) - 1 :]
    assert question["role"] == "user" and "pen 4" in json.dumps(question)
    assert rest == [{**each, "role": each["role"].replace("developer", "system")} for each in after]


def test_langchain_gets_back_calls_that_wait_for_their_results(vault):
    calls = [{"name": "look", "args": {"q": animal}, "id": animal} for animal in ("zebra", "okapi")]
    said = [HumanMessage("Find them."), AIMessage("Looking.", tool_calls=calls)]
    said += [ToolMessage("pen 4", tool_call_id="zebra"), ToolMessage("pen 5", tool_call_id="okapi")]
    said += [AIMessage("", tool_calls=[{"name": "feed", "args": {}, "id": "feed"}])]
    history = IceChatMessageHistory(vault, "s")
    for number, message in enumerate(said, 1):
        history.add_message(message)
        assert history.messages == said[:number]
    history.add_user_message("Never mind.")  # Providers refuse a history with a call that was given up.
    assert history.messages == [*said[:-1], HumanMessage("Never mind.")]
