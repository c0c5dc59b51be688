import asyncio
import json
import re

import pytest
from helpers import texts, write
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from icecli.integrations.langchain import IceChatMessageHistory, IceRetriever
from icecli.sdk import Agent, init


def test_the_client_as_documented(project, provider):
    write(project, {"repo/net.py": "def retry_backoff():\n    return 42\n"})
    asked = [{"role": "user", "content": "What does retry_backoff return?"}]

    async def use():
        async with await init(max_input_tokens=16000) as client:
            await client.ingest(file_path="./repo", session_id="s1", x_user_id="u1")
            create = client.chat.completions.create
            reply = await create(model="llama3:8b", messages=asked, x_session_id="s1", x_user_id="u1")
            assert reply["choices"][0]["message"]["content"] == "Noted."
            assert "return 42" in provider.last and provider.requests[-1]["model"] == "llama3:8b"
            chunks = await create(model="anthropic:big", messages=asked, x_user_id="u2", stream=True)
            assert "".join([chunk["choices"][0]["delta"]["content"] async for chunk in chunks]) == "Noted."
            assert "return 42" not in provider.last

    asyncio.run(use())


def test_langchains_history_and_retriever(vault):
    call = {"name": "look", "args": {"q": "zebra"}, "id": "c1"}
    said = [HumanMessage("Find the zebra."), AIMessage("", tool_calls=[call]), ToolMessage("pen 4", tool_call_id="c1")]
    history = IceChatMessageHistory(vault, "s")
    history.add_messages(said)
    assert IceChatMessageHistory(vault, "s").messages == said
    document = IceRetriever(vault=vault, kind="turn").invoke("zebra")[0]
    assert document.page_content == "Find the zebra." and document.metadata["kind"] == "turn"
    history.clear()
    history.add_user_message("Find the zebra.")
    assert history.messages == said[:1]


def test_a_value_from_step_two_is_used_at_step_twenty(vault, provider, count_tokens):
    shipped = []
    agent = Agent(vault, model="openai:big", window=8000)

    @agent.tool
    def fetch(page: int) -> dict:
        """Fetch a page of orders."""
        rows = [{"row": n, "note": f"filler {page} {n} " * 4} for n in range(40)]
        return {"rows": rows, **({"shipment_id": "ZX-4471"} if page == 2 else {})}

    @agent.tool
    def ship(shipment_id: str) -> str:
        shipped.append(shipment_id)
        return "shipped"

    def ship_what_is_in_the_prompt(request):
        return "ship", {"shipment_id": re.search(r"shipment_id\W+([\w-]+)", json.dumps(request["messages"]))[1]}

    provider.replies = [*(("fetch", {"page": n}) for n in range(1, 20)), ship_what_is_in_the_prompt, "Done."]
    outcome = agent.run("Ship the shipment named in the orders.")
    assert (shipped, outcome.answer, outcome.succeeded, len(outcome.steps)) == (["ZX-4471"], "Done.", True, 20)
    assert (
        max(count_tokens("".join(m["content"] or "" for m in request["messages"])) for request in provider.requests)
        < 6000
    )


def test_repeats_are_refused_and_the_steps_run_out(vault, provider):
    calls = []

    def count(n: int) -> int:
        calls.append(n)
        return n

    provider.replies, provider.default = [("count", {"n": "many"})], ("count", {"n": 1})
    outcome = Agent(vault, model="openai:big", tools=[count], max_steps=4).run("Count the zebras.")
    assert [step.status for step in outcome.steps] == ["failed", "succeeded", "refused", "refused"] and calls == [1]
    assert "no progress" in provider.last and not outcome.succeeded and "did not work" in outcome.procedure.text


def test_a_procedure_is_recalled_and_weighed_by_outcome(vault, provider):
    def restart(service: str) -> str:
        return "ok"

    agent, weights = Agent(vault, model="openai:big", tools=[restart]), []
    for service, answer in (("billing", "Done."), ("search", "Done."), ("billing", "FAILED")):
        provider.replies = [("restart", {"service": service}), answer]
        agent.run(f"Restart the {service} service safely.")
        weights += [int(m.meta["weight"]) for m in vault.memories(kind="procedure") if "this worked" in m.text]
    assert weights == [5, 6, 5] and "this worked" in provider.requests[2]["messages"][0]["content"]
    assert len(texts(vault.memories(kind="procedure"))) == 2


@pytest.mark.extra
def test_a_real_model_is_held_to_the_tools_by_a_grammar(vault, gguf):
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    outcome = Agent(vault, model=gguf, tools=[add], max_steps=1, window=1200).run("Add 2 and 3.")
    assert outcome.answer or outcome.steps
    assert all(step.tool in ("add", "search_memory", "show_memory") for step in outcome.steps)
