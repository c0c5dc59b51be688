import asyncio
import json
import re

import pytest
from apps.apis import TOOLS, anthropic_events, result, sse, user
from helpers import texts, write
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from icecli import IceError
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


@pytest.mark.parametrize("stream", [False, True])
def test_the_client_has_the_proxys_outcomes_and_refusals(vault, provider, stream):
    vault.remember("The zebra is called Zed.")
    thinking = {"type": "thinking", "thinking": "Pens first.", "signature": "sig1"}
    half, call = {"type": "text", "text": "Half"}, {"type": "tool_use", "id": "t1", "name": "look", "input": "{}"}

    async def finish_reason(said, **options):
        async with await init(vault=vault.path) as client:
            reply = await client.chat.completions.create(
                model="anthropic:big", messages=said, stream=stream, x_session_id="s", tools=TOOLS["chat"], **options
            )
            return ([chunk async for chunk in reply][-1] if stream else reply)["choices"][0]["finish_reason"]

    def ask(said, blocks=(half,), reason="end_turn", **options):
        provider.replies = [sse(anthropic_events(blocks, reason))]
        return asyncio.run(finish_reason(said, **options))

    question = [user("What is the zebra called?"), {"role": "system", "content": "Be brief."}]
    assert ask(question, [thinking, call], "tool_use", tool_choice="required") == "tool_calls"
    assert all(part in provider.last for part in ("Zed", "Be brief.", '"tool_choice": {"type": "any"}'))
    assert ask([user("Wicked.")], reason="refusal") == "content_filter"
    assert ask([user("Find the lion.")], [thinking, call | {"id": "t2"}], "tool_use") == "tool_calls"
    assert ask([result("chat", "t2", "pen 4")], [half, call | {"input": '{"q'}], "max_tokens") == "length"
    assert "sig1" in provider.last and "Wicked" not in provider.last
    with pytest.raises(IceError, match="broke off"):
        ask([user("Go on.")], reason=None)
    with pytest.raises(IceError, match="`logprobs`"):
        ask([user("Go on.")], logprobs=True)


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


def test_an_async_tool_works_inside_a_loop_and_a_repeat_of_it_is_no_failure(vault, provider):
    async def restart() -> str:
        return "ok"

    async def run():
        return Agent(vault, model="openai:big", tools=[restart]).run("Restart it.")

    provider.replies = [("restart", {}), ("restart", {}), "Done."]
    outcome = asyncio.run(run())
    assert [step.status for step in outcome.steps] == ["succeeded", "refused"] and outcome.succeeded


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
