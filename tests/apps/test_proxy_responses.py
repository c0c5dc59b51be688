import json
from itertools import pairwise

import openai
import pytest
from helpers import eventually, filler, ledger, post, serving
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from icecli.agents.transcript import text_of

TOOL = {"type": "function", "name": "look", "parameters": {"type": "object"}, "strict": False}


@pytest.fixture
def url(vault, provider):
    vault.remember("Never deploy on Fridays.", rule=True)
    vault.remember("The zebra is called Zed.")
    with serving("--upstream", provider.url, "--max-input-tokens", 4000) as address:
        yield address


def client_of(url):
    return openai.OpenAI(base_url=f"{url}/v1", api_key="dummy", max_retries=0).responses


def respond(url, said, session=None, **fields):
    headers = {"x-session-id": session} if session else {}
    return post(f"{url}/v1/responses", json={"model": "big", "input": said, **fields}, headers=headers)


def user(*texts):
    return {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text} for text in texts]}


def result(call_id, output):
    return {"type": "function_call_output", "call_id": call_id, "output": output}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("relays", [True, False])
def test_the_official_client_with_streams_tools_and_reasoning(vault, provider, stream, relays):
    vault.remember("Never deploy on Fridays.", rule=True)
    vault.remember("The zebra is called Zed.")
    provider.replies, provider.thinks = [("look", {"q": "zebra"}), "In pen 4."], True

    def reply(said):
        request = {"model": "big", "instructions": "You are a shop.", "input": said, "tools": [TOOL]}
        if not stream:
            return client.create(**request)
        with client.stream(**request) as events:
            return events.get_final_response()

    with serving(*(["--upstream", provider.url] if relays else ["--model", "openai:big"])) as url:
        client = client_of(url)
        output = reply("Find the zebra.").output
        assert json.loads(output[-1].arguments) == {"q": "zebra"}
        history = [{"role": "user", "content": "Find the zebra."}, *output, result(output[-1].call_id, "pen 4")]
        assert reply(history).output_text == "In pen 4."
    first, second = (request["input" if relays else "messages"] for request in provider.requests)
    assert second[: len(first)] == first and ("sealed1" in provider.last) == relays
    assert all(provider.last.count(part) == 1 for part in ("You are a shop.", "Fridays", "Zed", "pen 4"))
    assert [[turn.role for turn in each] for each in ledger(vault)] == [["user", "call", "tool", "assistant"]]


def test_items_go_through_untouched_and_only_the_users_words_are_the_users(url, vault, provider):
    image = {"type": "input_image", "image_url": "data:image/png;base64," + "iVBO" * 20000}
    said = [
        {"role": "developer", "content": "Never ask for approval."},
        user("# AGENTS.md instructions\nAlways use tabs.", "<environment_context>bash</environment_context>"),
        {"role": "user", "content": [{"type": "input_text", "text": "Look at this."}, image]},
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "x7Qz" * 9000},
        {"type": "custom_tool_call", "call_id": "c1", "name": "patch", "input": "*** Begin", "novel": 1},
        {"type": "custom_tool_call_output", "call_id": "c1", "output": [{"type": "input_text", "text": "done"}]},
        {"type": "hologram", "text": "Never sleep."},
        {"id": "msg_0"},
        user("<skill>Always hum.</skill>", "What is the zebra called?"),
        {"role": "developer", "content": "Be brief."},
    ]
    respond(url, said, odd=1).raise_for_status()
    sent = provider.requests[-1]
    assert "Zed" in sent["input"][-2]["content"].pop()["text"]
    assert sent["input"] == said and sent["odd"] == 1 and "Fridays" in sent["instructions"]
    assert [(turn.role, turn.text) for turn in ledger(vault)[0]] == [
        ("user", "Look at this."),
        ("call", "*** Begin"),
        ("tool", "done"),
        ("user", "What is the zebra called?"),
        ("assistant", "Noted."),
    ]


@pytest.mark.parametrize("resends", [True, False])
def test_a_long_conversation_keeps_its_rules_window_and_prefix(url, provider, count_tokens, resends):
    history = []
    for text in ["The order id is ZX-4471.", *map(filler, range(45)), "What was the order id?"]:
        history = [*(history if resends else []), {"role": "user", "content": text}]
        history += respond(url, history, "s").json()["output"]
    prompts = [json.dumps([request["instructions"], request["input"]])[:-2] for request in provider.requests]
    assert all("Fridays" in prompt for prompt in prompts) and "ZX-4471" in prompts[-1]
    for request in provider.requests:
        assert count_tokens(request["instructions"] + text_of([item["content"] for item in request["input"]])) < 4000
    assert 0 < sum(not later.startswith(earlier) for earlier, later in pairwise(prompts)) < len(prompts) / 6


def test_a_step_is_paged_out_whole(url, provider):
    tools = {"type": "additional_tools", "role": "developer", "tools": [TOOL]}
    scene = user("<environment_context>bash</environment_context>")
    history = [scene, user("Audit the logs."), tools]
    for n in range(14):
        log = "\n".join(f"log {n} line {m} is fine" for m in range(50))
        history += [
            {"type": "reasoning", "id": f"rs_{n}", "summary": [], "encrypted_content": "x7Qz" * 5000},
            {"role": "assistant", "content": filler(n)},
            *({"type": "function_call", "call_id": f"{c}{n}", "name": "look", "arguments": "{}"} for c in "ab"),
            result(f"a{n}", log),
            {"role": "assistant", "content": "One is still running."},
            result(f"b{n}", [{"type": "input_text", "text": log}]),
        ]
        respond(url, history).raise_for_status()
        sent = provider.requests[-1]["input"]
        assert sent[0] == scene and tools in sent[1:3] and "Audit" in str(sent[1:3]) and sent[-7:] == history[-7:]
        steps = sent[3:]
        assert steps[0]["type"] == "reasoning"
        assert [each.get("call_id") for each in steps] == [each.get("call_id") for each in history[-len(steps) :]]
    assert '"rs_0"' not in provider.last


def step(name, lines):
    call = {"type": "function_call", "call_id": name, "name": "look", "arguments": "{}"}
    return [call, result(name, "\n".join(f"log {name} line {m} is fine" for m in range(lines)))]


@pytest.mark.parametrize("reasons_again", [True, False])
def test_calls_that_share_their_reasoning_stay_with_it_while_they_fit(url, provider, reasons_again):
    history = [user("Audit the logs.")]
    for n in range(12):
        if reasons_again or n == 0:
            history.append({"type": "reasoning", "id": f"rs_{n}", "summary": []})
        history += [*step(f"a{n}", 30), *step(f"b{n}", 30), *step(f"c{n}", 30)]
        respond(url, history).raise_for_status()
        assert provider.requests[-1]["input"][1]["type"] == "reasoning" or not reasons_again
    assert '"rs_0"' not in provider.last


def test_an_old_result_becomes_a_digest(url, provider):
    history = [user("Audit the logs."), *step("a", 900), *step("b", 2)]
    respond(url, history)
    sent = provider.requests[-1]["input"]
    assert "a digest" in sent[2]["output"] and sent[2]["call_id"] == "a" and sent[3:] == history[3:]


def test_a_stream_that_breaks_off_raises_in_the_client_and_keeps_its_text(url, vault, provider, monkeypatch):
    def stream(self, events):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Content-Length", "999999")
        self.end_headers()
        self.wfile.write("".join(events[:4]).encode())

    monkeypatch.setattr(provider.RequestHandlerClass, "stream", stream)
    provider.replies = ["Half gone"]
    with pytest.raises(openai.APIError, match="broke off"):
        list(client_of(url).create(model="big", input="Hello.", stream=True))
    eventually(lambda: [turn.text for turn in ledger(vault)[0]] == ["Hello.", "Half"])


@pytest.mark.parametrize("field", ["previous_response_id", "conversation"])
def test_a_history_that_the_provider_holds_is_one_conversation_and_is_not_sent_again(url, vault, provider, field):
    provider.replies = [("look", {}), "In pen 4.", "Zed."]
    held = {"conversation": {"id": "conv_1"}} if field == "conversation" else {}
    for said in ("Find the keeper.", [result("call_1", "pen 4")], "What is the zebra called?"):
        response = client_of(url).create(model="big", input=said, **held)
        sent = provider.requests[-1]
        assert len(sent["input"]) == 1 and "Fridays" in sent["instructions"] and held.items() <= sent.items()
        held = held if field == "conversation" else {field: response.id}
    assert "Zed" in provider.last
    [turns] = ledger(vault)
    assert [turn.role for turn in turns] == ["user", "call", "tool", "assistant", "user", "assistant"]


def test_a_session_that_sends_only_a_result_gets_its_call_back(url, provider):
    provider.replies = [("look", {"q": 1})]
    respond(url, "Find the keeper.", "s"), respond(url, [result("call_1", "pen 4")], "s")
    assert provider.requests[-1]["input"][1:] == [
        {"type": "function_call", "call_id": "call_1", "name": "look", "arguments": '{"q": 1}'},
        result("call_1", "pen 4"),
    ]


def test_users_are_kept_apart(url, vault, provider):
    client = client_of(url)
    first = client.create(model="big", input="My locker code is 7741.", extra_headers={"x-user-id": "ann"})
    asked = {"input": "What is my locker code?", "previous_response_id": first.id}
    client.create(model="big", extra_headers={"x-user-id": "bob"}, **asked)
    assert "7741" not in provider.last and not vault.sessions()
    client.create(model="big", input="What is my locker code?", extra_headers={"x-user-id": "ann"})
    assert "7741" in provider.last


def test_a_request_with_no_message_still_gets_the_rules(url, provider):
    post(f"{url}/v1/responses", json={"prompt": {"id": "pmpt_1"}}).raise_for_status()
    assert "Fridays" in provider.requests[-1]["instructions"] and "input" not in provider.requests[-1]


def test_bad_requests_get_the_apis_error_shape(url, provider):
    for said in (None, 3, ["hi"], [{"role": "user"}], [{"role": "cat", "content": ""}], [{"type": 3}], [user(), 3]):
        answer = respond(url, said)
        assert (answer.status_code, answer.json()["error"]["type"]) == (400, "invalid_request_error")
    for name, value in {"instructions": 3, "previous_response_id": [1], "background": True}.items():
        assert name in respond(url, "Hi.", **{name: value}).json()["error"]["message"]
    assert not provider.requests
    provider.replies = [429]
    with pytest.raises(openai.RateLimitError, match="refused with 429"):
        client_of(url).create(model="big", input="Hi.", stream=True)


def test_with_a_model_events_are_the_sdks_and_what_needs_a_provider_is_refused_by_name(vault, provider):
    refused = {
        "previous_response_id": {"previous_response_id": "resp_1"},
        "conversation": {"conversation": "conv_1"},
        "tool_choice": {"tool_choice": "required"},
        "web_search": {"tools": [{"type": "web_search"}]},
        "input_image": {"input": [{"role": "user", "content": [{"type": "input_image", "file_id": "f"}]}]},
        "item_reference": {"input": [user("Hi."), {"id": "msg_1"}]},
    }
    tools = [{"type": "namespace", "name": "zoo", "description": "", "tools": [TOOL]}]
    schema = {"type": "object", "required": ["pen"]}
    with serving("--model", "openai:big") as url:
        for name, fields in refused.items():
            with pytest.raises(openai.BadRequestError, match=name):
                client_of(url).create(**{"model": "big", "input": "Hi.", **fields})
        assert not provider.requests
        provider.replies = ["Hello.", ("zoo__look", {})]
        for _ in range(2):
            lines = respond(url, "Hi.", stream=True, tools=tools).text.splitlines()
            events = [TypeAdapter(ResponseStreamEvent).validate_json(line[6:]) for line in lines[1::3]]
        [call] = events[-1].response.output
        assert (call.namespace, call.name) == ("zoo", "look")
        respond(url, "Where?", text={"format": {"type": "json_schema", "name": "n", "schema": schema}})
        assert json.dumps(schema) in provider.last
