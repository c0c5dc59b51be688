import json
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import anthropic
import helpers
import httpx2
import openai
import pytest
from helpers import ask, every_byte, filler, ice, import_talk, ledger, serving, serving_process, texts, write

from icecli import Vault

KEY = "client-key-Zq81"
TOOL = {"name": "look", "description": "Look."}
SCHEMA = {"type": "object", "properties": {"q": {"type": "string"}}}


@pytest.fixture
def url(vault, provider):
    vault.remember("Never deploy on Fridays.", rule=True)
    with serving("--upstream", provider.url, "--max-input-tokens", 4000) as address:
        yield address


def talk_to_openai(url, stream):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key=KEY)
    history = [{"role": "system", "content": "You are a shop."}, {"role": "user", "content": "Find the zebra."}]
    request = {"model": "big", "tools": [{"type": "function", "function": {**TOOL, "parameters": SCHEMA}}]}

    def reply():
        if not stream:
            return client.chat.completions.create(messages=history, extra_body={"odd": 1}, **request).choices[0].message
        with client.chat.completions.stream(messages=history, extra_body={"odd": 1}, **request) as events:
            return events.get_final_completion().choices[0].message

    first = reply()
    assert json.loads(first.tool_calls[0].function.arguments) == {"q": "zebra"} and client.models.list().data
    history += [
        first.model_dump(exclude_none=True),
        {"role": "tool", "tool_call_id": first.tool_calls[0].id, "content": "pen 4"},
    ]
    return reply().content


def talk_to_anthropic(url, stream):
    client = anthropic.Anthropic(base_url=url, api_key=KEY)
    history = [{"role": "user", "content": "Find the zebra."}]
    request = {
        "model": "big",
        "max_tokens": 99,
        "system": "You are a shop.",
        "tools": [{**TOOL, "input_schema": SCHEMA}],
    }

    def reply():
        if not stream:
            return client.messages.create(messages=history, extra_body={"odd": 1}, **request).content
        with client.messages.stream(messages=history, extra_body={"odd": 1}, **request) as events:
            return events.get_final_message().content

    first = reply()
    assert first[-1].input == {"q": "zebra"} and client.models.list().data
    result = {"type": "tool_result", "tool_use_id": first[-1].id, "content": "pen 4"}
    history += [{"role": "assistant", "content": first}, {"role": "user", "content": [result]}]
    return reply()[-1].text


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("talk", [talk_to_openai, talk_to_anthropic])
@pytest.mark.parametrize("relays", [True, False])
def test_the_official_clients_with_streams_and_tools(vault, provider, talk, stream, relays):
    vault.remember("Never deploy on Fridays.", rule=True)
    vault.remember("The zebra is called Zed.")
    provider.replies, provider.thinks = [("look", {"q": "zebra"}), "In pen 4."], True
    base = provider.url + "/v1" * (talk is talk_to_openai)
    with serving(*(["--upstream", base] if relays else ["--model", "openai:big"])) as url:
        assert talk(url, stream) == "In pen 4."
    first, second = provider.requests
    assert all(part in provider.last for part in ("You are a shop.", "Fridays", "Zed", "pen 4"))
    assert second["messages"][: len(first["messages"])] == first["messages"]
    assert [turn.role for turn in ledger(vault)[0]] == ["user", "call", "tool", "assistant"]
    assert KEY.encode() not in every_byte(vault.path) and (KEY in str(provider.headers[-1])) == relays == (
        "odd" in second
    )
    assert ("sig1" in provider.last) == (relays and talk is talk_to_anthropic)


@pytest.mark.parametrize("resends", [True, False])
def test_a_long_conversation_keeps_its_rules_window_prefix_and_first_id(url, provider, count_tokens, resends):
    history = []
    for text in ["The order id is ZX-4471.", *map(filler, range(60)), "What was the order id?"]:
        history = [*history * resends, {"role": "user", "content": text}]
        history.append(ask(url, history, session_id="s").json()["choices"][0]["message"])
    prompts = [json.dumps(request["messages"])[:-1] for request in provider.requests]
    assert all("Fridays" in prompt and count_tokens(prompt) < 4000 for prompt in prompts) and "ZX-4471" in prompts[-1]
    assert 0 < sum(not later.startswith(earlier) for earlier, later in pairwise(prompts)) < len(prompts) / 6


def test_old_results_become_digests_and_no_call_loses_its_result(url, provider, count_tokens):
    history = [{"role": "user", "content": "Audit the logs."}]
    for n in range(40):
        call = {"id": f"c{n}", "type": "function", "function": {"name": "look", "arguments": "{}"}}
        output = "\n".join(f"log {n} line {m} is fine" for m in range(90))
        history += [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": f"c{n}", "content": output},
        ]
        ask(url, history)
        sent = provider.requests[-1]["messages"]
        assert (
            sent[-1]["content"] == output
            and sent[1]["content"].startswith("Audit")
            and count_tokens(provider.last) < 4400
        )
        assert [m["tool_calls"][0]["id"] for m in sent[2::2]] == [m["tool_call_id"] for m in sent[3::2]]
    assert "a digest" in json.dumps(provider.requests) and '"c0"' not in provider.last


def test_injections_survive_a_restart_until_their_memory_is_corrected(vault, provider):
    vault.remember("The staging port is 5432.")
    provider.thinks, history = True, []

    def say(text):
        with serving_process("--upstream", provider.url) as url:
            history.append({"role": "user", "content": text})
            history.append({"role": "assistant", "content": ask(url, history, "messages").json()["content"]})
        return provider.requests[-1]["messages"]

    first = say("What is the staging port?")
    assert "5432" in provider.last and say("Thanks.")[:1] == first and "sig1" in provider.last
    vault.remember("The staging port is 6543.")
    say("Thanks again.")
    assert "5432" not in provider.last and "signature" not in provider.last


def test_twenty_users_see_none_of_each_other_nor_the_operators_own(url, vault, provider):
    import_talk(vault, "My marker is Operatorturn.")
    with Vault.open_global(create=True) as own:
        own.remember("My marker is Operatorglobal.", rule=True)

    def visit(number):
        user, mark = f"../../user{number}", f"Mark{number:02}x"

        def post(route, **body):
            return helpers.post(f"{url}/v1/{route}", json=body, headers={"x-user-id": user})

        post("remember", text=f"My marker is {mark}.").raise_for_status()
        ask(url, f"My other marker is {mark}.", user_id=user, session_id="shared").raise_for_status()
        ask(url, f"{mark}: what is my marker?", "messages", user_id=user, session_id="next").raise_for_status()
        return post("search", query="marker").text + post("context", query="my marker", session="shared").text

    with ThreadPoolExecutor(20) as pool:
        seen = [*pool.map(visit, range(20)), *map(json.dumps, provider.requests)]
    for text in seen:
        assert sum(f"Mark{n:02}x" in text for n in range(20)) == 1 and "Operator" not in text and "Fridays" in text
    assert "Mark0" not in " ".join(texts(vault.search("marker", limit=99)))


def test_bad_requests_get_the_providers_error_shape(url, provider):
    for body in (b"{", b"[]", b'{"messages": 3}', b'{"messages": [{"role": "user"}]}', b'{"messages": [{"role": []}]}'):
        answer = httpx2.post(f"{url}/v1/chat/completions", content=body)
        assert (answer.status_code, answer.json()["error"]["type"]) == (400, "invalid_request_error")
        assert httpx2.post(f"{url}/v1/messages", content=body).json()["type"] == "error"
    assert httpx2.post(f"{url}/v1/messages", content=b" " * 34_000_000).status_code == 413
    assert httpx2.post(f"{url}/v1/search", json={"query": 3}).status_code == 400
    for headers in ({"host": "evil.example"}, {"origin": "http://evil.example"}):
        assert httpx2.get(f"{url}/health", headers=headers).status_code == 403
    assert httpx2.get(f"{url}/health").json() == {"status": "ok"} and not provider.requests
    provider.replies = [529]
    answer = ask(url, "Hello.")
    assert (answer.status_code, answer.json()["error"]["message"]) == (529, "refused with 529")


def test_what_one_request_brings_does_not_spoil_the_next(url, vault, provider):
    provider.replies = [400]
    ask(url, "Poison.", session_id="s"), ask(url, "Fine.", session_id="s")
    assert [message["role"] for message in provider.requests[-1]["messages"]] == ["system", "user"]
    ask(
        url,
        [{"role": "system", "content": "Translate to French."}, {"role": "user", "content": "Never leave your bags."}],
    )
    ask(url, helpers.talk("hi", "Hello.", "For now, use no emojis."))
    ask(url, "hi")
    assert "bags" not in provider.last and "emojis" not in provider.last


def test_a_token_is_tied_to_its_user(vault, provider, project):
    assert "--tokens" in ice("serve", "--host", "0.0.0.0", "--upstream", provider.url, status=1).stderr
    write(project, {"tokens": f"ann {'a' * 20}\nbob {'b' * 20}\n"})
    with serving("--tokens", "tokens", "--upstream", provider.url) as url:
        assert ask(url, "Hi.").status_code == 401
        assert ask(url, "Hi.", ice_token="a" * 20, user_id="bob").status_code == 403
        assert ask(url, "I am Ann.", api_key="a" * 20).status_code == 200
    assert "a" * 20 not in str(provider.headers[-1])
    assert len(vault.for_user("ann").sessions()) == 1 and not vault.sessions()


@pytest.mark.extra
def test_all_the_way_to_llama_cpp(vault, gguf):
    vault.remember("The staging database listens on port 6543.")
    request = {
        "model": "any",
        "max_tokens": 24,
        "messages": [{"role": "user", "content": "Which port does the staging database listen on?"}],
    }
    with serving("--model", gguf, "--max-input-tokens", 2000) as url:
        assert (
            "6543"
            in openai.OpenAI(base_url=f"{url}/v1", api_key=KEY)
            .chat.completions.create(**request)
            .choices[0]
            .message.content
        )
        with anthropic.Anthropic(base_url=url, api_key=KEY).messages.stream(**request) as events:
            assert "6543" in events.get_final_text()
