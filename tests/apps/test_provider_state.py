"""Thinking and signatures go back to their provider as they came, and nowhere else."""

import asyncio
import json

import pytest
from endings import ANTHROPIC, DONE, GEMINI, MODELS, OLLAMA, OPENAI, SIGNATURE, streamed
from helpers import TOKEN, ask, every_byte, ice, ice_process, serving

from icecli.sdk import init

THOUGHT = "The quagga may be meant, so I should search."
SEARCH = ("search_memory", '{"query":"zebra"}')


def say(vault, model, text, **options):
    return "".join(vault.chat("s", model=model, **options).say(text))


def thinking(model, thought=THOUGHT):
    return [streamed(model, DONE[model], call=SEARCH, thinking=thought), "In pen 4."]


def has_state(model, request):
    sent = json.dumps(request)
    return (model == GEMINI or THOUGHT in sent) and (model in (OPENAI, OLLAMA) or SIGNATURE in sent)


@pytest.mark.parametrize("model", MODELS)
def test_it_goes_back_in_a_tool_loop_and_after_a_restart(vault, provider, notices, model):
    provider.replies = thinking(model)
    assert say(vault, model, "Where is the zebra?", window=4096) == "In pen 4."  # Far smaller than the signature.
    ice_process("chat", "--model", model, "--session", "s", "--window", 4096, stdin="Thanks.\n")
    _, in_loop, restarted = provider.requests
    assert has_state(model, in_loop) and has_state(model, restarted) and "ice_provider_state" not in provider.last
    field = "contents" if model == GEMINI else "messages"
    assert restarted[field][: len(in_loop[field])] == in_loop[field] and not notices
    found = [hit.text for hit in vault.search("quagga")] + [vault.context("quagga").text, str(vault.messages("s"))]
    assert not any("may be meant" in text for text in found)


def test_a_client_that_resends_its_history_need_not_know_of_it(vault, provider):
    async def converse():
        async with await init(vault=vault.path) as client:
            said = [{"role": "user", "content": "Where is the zebra?"}]
            reply = (await client.chat.completions.create(model=GEMINI, messages=said))["choices"][0]["message"]
            reply["tool_calls"][0]["function"]["arguments"] = '{ "query" : "zebra" }'
            said += [reply, {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": "pen 4"}]
            await client.chat.completions.create(model=GEMINI, messages=said)

    provider.replies = thinking(GEMINI)
    asyncio.run(converse())
    assert has_state(GEMINI, provider.requests[1])


def test_neither_another_model_nor_an_upstream_gets_it(vault, provider):
    provider.replies = thinking(OPENAI)
    say(vault, OPENAI, "Where is the zebra?")
    say(vault, OLLAMA, "Thanks.")
    with serving("--upstream", f"{provider.url}/v1") as url:
        ask(url, "Thanks again.", session_id="s")
    assert all("In pen 4." in sent and THOUGHT not in sent for sent in map(json.dumps, provider.requests[-2:]))


@pytest.mark.parametrize(("model", "is_kept"), [(ANTHROPIC, False), (GEMINI, True)])
def test_thinking_that_is_signed_with_its_prompt_goes_when_that_changes(vault, provider, model, is_kept):
    provider.replies = thinking(model)
    say(vault, model, "Where is the zebra?")
    vault.remember("Never deploy on Fridays.", rule=True)
    say(vault, model, "Thanks.")
    assert has_state(model, provider.requests[-1]) == is_kept and "In pen 4." in provider.last


@pytest.mark.parametrize("how", ["id", "phrase", "purge", "session"])
def test_forgetting_leaves_no_thinking(vault, provider, how):
    note = vault.remember("The zebra is a quagga.")
    provider.replies = thinking(OPENAI)
    say(vault, OPENAI, "hello")
    assert THOUGHT.encode() in every_byte(vault.path)
    phrase = ["--match", "may be meant"]
    named = {"id": [note.id], "phrase": phrase, "purge": [*phrase, "--purge"], "session": ["--session", "s"]}
    ice("forget", *named[how], "--yes")
    say(vault, OPENAI, "Thanks.")
    assert THOUGHT.encode() not in every_byte(vault.path) and THOUGHT not in provider.last


def test_what_is_forgotten_before_or_during_a_reply_is_not_saved_in_its_thinking(vault, provider):
    def forget_meanwhile(_):
        vault.forget(note.id)
        return thinking(OPENAI, "It has stripes, the note says.")[0]

    note = vault.remember("The zebra is black and white.")
    vault.forget(match="quagga")
    provider.replies = [*thinking(OPENAI), forget_meanwhile, "Striped."]
    say(vault, OPENAI, "hello")
    assert THOUGHT.encode() not in every_byte(vault.path)
    assert say(vault, OPENAI, "What colour is the zebra?") == "Striped."
    assert b"It has stripes" not in every_byte(vault.path)


@pytest.mark.parametrize(
    ("said", "secret"), [("hello", TOKEN), ("Connect to postgres://app:Zq8vLm2Kp9@db.internal/app", "Zq8vLm2Kp9")]
)
def test_a_secret_is_not_saved_in_thinking(vault, provider, said, secret):
    provider.replies = thinking(OPENAI, f"I could try {secret} here.")
    assert say(vault, OPENAI, said) == "In pen 4."
    assert secret.encode() not in every_byte(vault.path)
