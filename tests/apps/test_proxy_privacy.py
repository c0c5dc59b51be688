"""One end user's words never reach another, and no message is cut on its way to the model."""

import asyncio
import json

import httpx2
import pytest
from helpers import filler, ledger, serving

from icecli.sdk import init

HOME = "Remember that my address is 12 Elm Street. From now on, always call me Captain Zog."
QUESTION = "What is my address?"
LONG = "".join(map(filler, range(400))) + "The buyer forfeits a zebra." + "".join(map(filler, range(400, 800)))
ROUTES = ["chat/completions", "responses", "messages"]


def post(url, said, route="chat/completions", headers=None, **fields):
    said = [{"role": "user", "content": said}] if isinstance(said, str) else said
    body = {"model": "big", "input" if route == "responses" else "messages": said, **fields}
    return httpx2.post(f"{url}/v1/{route}", json=body, headers=headers, timeout=60)


def is_told(provider):
    return "Elm Street" in provider.last or "Zog" in provider.last


def test_each_field_that_names_a_user_gives_them_their_own_memory(vault, provider):
    namings = [
        ("chat/completions", lambda name: {"user": name}),
        ("responses", lambda name: {"safety_identifier": name}),
        ("messages", lambda name: {"metadata": {"user_id": name}}),
    ]
    with serving("--upstream", provider.url) as url:
        for route, naming in namings:
            post(url, HOME, route, **naming(f"ann {route}"))
            for fields, knows in [(naming(f"ann {route}"), True), (naming("bob"), False), ({}, False)]:
                post(url, QUESTION, route, **fields).raise_for_status()
                assert is_told(provider) == knows
        assert post(url, QUESTION, user=["ann"]).status_code == 400


def test_what_nobody_taught_reaches_no_named_user(vault, provider):
    vault.remember("Never promise a refund.", rule=True)
    with serving("--upstream", provider.url) as url:
        post(url, HOME)
        httpx2.post(f"{url}/v1/remember", json={"text": "Parcels go to Elm Street.", "rule": True}).raise_for_status()
        items = httpx2.post(f"{url}/v1/context", json={}).json()["items"]
        assert items and not any("source" in item for item in items)  # It would hold whole files and turns.
        vault.compact()
        post(url, QUESTION, user="bob")
        assert not is_told(provider) and "refund" in provider.last
        post(url, QUESTION)
        assert "Zog" in provider.last and "Parcels go to" in provider.last
    with vault.for_user("bob") as bob:
        assert "Elm" not in bob.context().text + str(bob.search("address Elm Street", depth="deep"))


def test_a_token_cannot_name_another_tokens_user_in_the_body(vault, provider, tmp_path):
    (tmp_path / "tokens").write_text(f"ann {'a' * 16}\nshop {'s' * 16}\n")
    ann, shop = {"X-Ice-Token": "a" * 16}, {"X-Ice-Token": "s" * 16}
    with serving("--upstream", provider.url, "--tokens", tmp_path / "tokens") as url:
        post(url, HOME, headers=ann)
        post(url, HOME, headers=shop, user="cy")
        for user, knows in [("ann", False), ("cy", True)]:
            post(url, QUESTION, headers=shop, user=user).raise_for_status()
            assert is_told(provider) == knows


def test_claude_codes_session_id_names_no_user(vault, provider):
    with serving("--upstream", provider.url) as url:
        post(url, HOME, "messages", metadata={"user_id": json.dumps({"device_id": "d", "session_id": "1"})})
        post(url, QUESTION, "messages", metadata={"user_id": f"user_{'0' * 64}_account__session_2"})
    assert is_told(provider) and len(vault.sessions()) == 2


def test_the_client_honours_user_and_cuts_nothing(vault, provider):
    async def talk():
        async with await init(vault=vault.path) as client:
            for user, text in [("ann", HOME), ("bob", f"{QUESTION} {LONG}")]:
                said = [{"role": "user", "content": text}]
                await client.chat.completions.create(model="openai:big", messages=said, user=user)

    asyncio.run(talk())
    assert not is_told(provider) and "forfeits a zebra" in provider.last and not vault.sessions()


@pytest.mark.parametrize("route", ROUTES)
def test_a_long_message_goes_whole_with_the_rules_and_without_older_turns(vault, provider, route):
    vault.remember("Never promise a refund.", rule=True)
    earlier = [{"role": "user", "content": "Good morning."}, {"role": "assistant", "content": "Hello."}]
    with serving("--upstream", provider.url, "--max-input-tokens", 2000) as url:
        post(url, [*earlier, {"role": "user", "content": LONG}], route).raise_for_status()
    assert json.dumps(LONG)[1:-1] in provider.last and "refund" in provider.last and "morning" not in provider.last


def test_a_system_prompt_over_the_limit_leaves_room_for_recent_turns(vault, provider):
    said = [("system", LONG), ("user", "Good morning."), ("assistant", "Hello."), ("user", "And now?")]
    said = [{"role": role, "content": text} for role, text in said]
    with serving("--upstream", provider.url) as url:
        post(url, said).raise_for_status()
    assert provider.requests[-1]["messages"] == said


@pytest.mark.parametrize(
    "facts",
    [
        {"/v1/models": {"data": [{"id": "big", "max_model_len": 3000}]}},
        {
            "/v1/models": {"data": [{"id": "big:latest", "owned_by": "library"}]},
            "/api/ps": {"models": [{"name": "big:latest", "context_length": 3000}]},
        },
        {
            "/v1/models": {"data": [{"id": "a.gguf", "owned_by": "llamacpp"}]},
            "/props": {"default_generation_settings": {"n_ctx": 3000}},
        },
    ],
    ids=["vllm", "ollama", "llama-server"],
)
def test_an_upstream_that_tells_its_window_is_never_overfilled(vault, provider, count_tokens, facts):
    provider.facts = facts
    history = [{"role": ("user", "assistant")[n % 2], "content": filler(n)} for n in range(121)]
    assert count_tokens(json.dumps(history)) > 3000
    with serving("--upstream", f"{provider.url}/v1") as url:
        post(url, history, headers={"Authorization": "Bearer dummy"}).raise_for_status()
        assert all(headers["Authorization"] == "Bearer dummy" for headers in provider.headers)
        refused = post(url, LONG)
    assert count_tokens(provider.last) < 3000 and len(provider.requests) == 1
    assert refused.status_code == 400 and "3,000" in refused.text


def test_a_relayed_replys_thinking_is_not_recorded_even_when_it_is_sent_back(vault, provider):
    code = "The template ends so:\n```\n</think>\n```"
    provider.replies = ["Perhaps 1111.\n</think>\nI do not know.", code]
    said = [{"role": "user", "content": "Which port?"}]
    with serving("--upstream", provider.url) as url:
        reply = post(url, said).json()["choices"][0]["message"]
        post(url, [*said, reply, {"role": "user", "content": "Why?"}])
    assert [turn.text for turn in ledger(vault)[0]] == ["Which port?", "I do not know.", "Why?", code]
