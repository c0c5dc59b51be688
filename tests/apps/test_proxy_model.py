"""`ice serve --model`: each API's own outcomes, options and content, whatever provider is behind it."""

import json

import anthropic
import pytest
from apps.apis import (
    APIS,
    ERRORS,
    EVERY_WAY,
    SCHEMA,
    TOOLS,
    Clients,
    anthropic_events,
    chat_chunks,
    result,
    sse,
    user,
)
from helpers import ledger, serving
from provider import Raw

HALF = {"type": "text", "text": "Half"}
CUT_CALL = {"type": "tool_use", "id": "t1", "name": "look", "input": '{"q": "zeb'}
OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
PNG = "iVBORw0KGgo="
IMAGES = {
    "chat": {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}},
    "messages": {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}},
    "responses": {"type": "input_image", "image_url": f"data:image/png;base64,{PNG}", "detail": "auto"},
}


@pytest.fixture
def claude(vault, provider):
    with serving("--model", "anthropic:big") as url:
        yield Clients(url)


@pytest.fixture
def gpt(vault, provider):
    with serving("--model", "openai:big") as url:
        yield Clients(url)


def text_part(api, text):
    return {"type": "input_text" if api == "responses" else "text", "text": text}


def test_each_outcome_has_its_finish_reason_and_thought_counts_in_usage(claude, vault, provider):
    outcomes = [
        ([HALF], "end_turn", ("stop", "end_turn", "completed")),
        ([HALF, CUT_CALL], "refusal", ("content_filter", "refusal", "content_filter")),
        ([HALF, CUT_CALL], "max_tokens", ("length", "max_tokens", "max_output_tokens")),
        ([HALF], "model_context_window_exceeded", ("length", "model_context_window_exceeded", "max_output_tokens")),
    ]
    for blocks, reason, expected in outcomes:
        provider.default = sse(anthropic_events(blocks, reason, thoughts=30))
        for api, stream in EVERY_WAY:
            reply = claude.ask(api, stream, "Look.", tools=TOOLS[api])
            assert (reply.text, reply.call_ids, reply.reason) == ("Half", [], expected[APIS.index(api)])
            assert reply.usage == (40, 30)
    assert "call" not in {turn.role for turns in ledger(vault) for turn in turns}


def test_a_filter_and_a_refusal_in_words_reach_the_client(gpt, provider):
    provider.default = sse(chat_chunks([], "content_filter"))
    for api, stream in EVERY_WAY:
        assert gpt.ask(api, stream, "Hi.").reason == ("refusal" if api == "messages" else "content_filter")
    provider.default, said = sse(chat_chunks([{"refusal": "I cannot."}], "stop")), [user("Hi.")]
    assert gpt.openai.chat.completions.create(model="m", messages=said).choices[0].message.refusal == "I cannot."
    assert gpt.openai.responses.create(model="m", input=said).output[0].content[0].refusal == "I cannot."
    assert gpt.anthropic.messages.create(model="m", messages=said, max_tokens=9).stop_details.explanation == "I cannot."


@pytest.mark.parametrize(
    ("events", "words"),
    [
        pytest.param(anthropic_events([HALF], None), "broke off", id="no finish"),
        pytest.param(anthropic_events([HALF, CUT_CALL], "tool_use"), "not whole", id="half a call"),
        pytest.param([*anthropic_events([HALF], None), OVERLOADED], "Overloaded", id="an error after text"),
    ],
)
def test_a_reply_that_fails_is_an_error_that_the_clients_raise(claude, provider, events, words):
    provider.default = sse(events)
    for api, stream in EVERY_WAY:
        with pytest.raises(ERRORS, match=words):
            claude.ask(api, stream, "Look.", tools=TOOLS[api])


def test_overload_is_tried_again_by_the_clients_and_retry_after_is_kept(claude, provider):
    for api, stream in EVERY_WAY:
        provider.replies = [sse([*anthropic_events([], None), OVERLOADED])]
        with pytest.raises(ERRORS, match="Overloaded") as raised:
            claude.ask(api, stream, "Hi.")
        assert raised.value.status_code == 529 and raised.value.type == "overloaded_error"
        provider.replies = [Raw(OVERLOADED, 529, {"Retry-After": 45})]
        with pytest.raises(ERRORS) as raised:
            claude.ask(api, stream, "Hi.")
        assert raised.value.response.headers["retry-after"] == "45"
    patient = Clients(str(claude.anthropic.base_url).rstrip("/"), max_retries=1)
    for api in ("chat", "messages"):
        provider.replies = [sse([*anthropic_events([], None), OVERLOADED]), "At last."]
        assert patient.ask(api, True, "Hi.").text == "At last."


def test_a_refused_message_leaves_the_history_and_one_that_met_low_credit_stays(claude, provider):
    no_credit = {
        "type": "error",
        "error": {"type": "invalid_request_error", "message": "Your credit balance is too low"},
    }
    for api, stream in EVERY_WAY:
        session = f"{api}{stream}"
        provider.replies = [Raw(no_credit, 400), "Fine.", sse(anthropic_events([HALF], "refusal"))]
        with pytest.raises(ERRORS, match="credit"):
            claude.ask(api, stream, "Innocent.", session)
        for said in ("Again.", "Wicked.", "Next."):
            claude.ask(api, stream, said, session)
        assert [each["content"][-1]["text"].split()[-1] for each in provider.requests[-1]["messages"]] == [
            "Innocent.",
            "Again.",
            "Fine.",
            "Next.",
        ]


THINKING = {"type": "thinking", "thinking": "Pens first.", "signature": "sig1"}
CALL = {"id": "t1", "type": "function", "function": {"name": "look", "arguments": '{"q":"zèbre"}'}}
SIGNED_PART = {"functionCall": {"id": "t1", "name": "look", "args": {"q": "zèbre"}}, "thoughtSignature": "c2lnMQ=="}
THOUGHTFUL = {
    "anthropic": (
        anthropic_events([THINKING, HALF, {**CUT_CALL, "input": '{"q":"zèbre"}'}], "tool_use"),
        json.dumps(THINKING, sort_keys=True),
    ),
    "openai": (
        chat_chunks(
            [{"reasoning_content": "Pens first."}, {"content": "Half"}, {"tool_calls": [{**CALL, "index": 0}]}],
            "tool_calls",
        ),
        '"reasoning_content": "Pens first."',
    ),
    "gemini": (
        [{"candidates": [{"content": {"parts": [{"text": "Half"}, SIGNED_PART]}, "finishReason": "STOP"}]}],
        "c2lnMQ==",
    ),
}


@pytest.mark.parametrize("name", THOUGHTFUL)
def test_a_provider_gets_its_thinking_and_call_ids_back_after_a_restart(vault, provider, name):
    (events, expected), histories = THOUGHTFUL[name], {}
    provider.default = sse(events)
    with serving("--model", f"{name}:big") as url:
        clients = Clients(url)
        for api, stream in EVERY_WAY:
            said = [user(f"Find {api} {stream}.")]
            reply = clients.ask(api, stream, said, tools=TOOLS[api])
            assert reply.call_ids == ["t1"] and "Pens" not in str(reply.history)
            histories[api, stream] = [*said, *reply.history, result(api, "t1", "pen 4")]
    provider.default = "In pen 4."
    with serving("--model", f"{name}:big") as url:
        clients = Clients(url)
        for (api, stream), history in histories.items():
            assert clients.ask(api, stream, history, tools=TOOLS[api]).text == "In pen 4."
            assert expected in json.dumps(provider.requests[-1], sort_keys=True)
            assert provider.last.count('"t1"') == 2
    roles = [[turn.role for turn in turns] for turns in ledger(vault)]
    assert roles == [["user", "assistant", "call", "tool", "assistant"]] * len(EVERY_WAY)


def test_images_reach_the_model_from_a_message_or_a_result(claude, vault, provider):
    for api, stream in EVERY_WAY:
        said = [user([text_part(api, f"What is {api} {stream}?"), IMAGES[api]])]
        provider.replies = [("look", {})]
        reply = claude.ask(api, stream, said, tools=TOOLS[api])
        assert IMAGES["messages"] in provider.requests[-1]["messages"][0]["content"]
        claude.ask(api, stream, [*said, *reply.history, result(api, *reply.call_ids, [IMAGES[api]])], tools=TOOLS[api])
        *_, its_result, images = provider.requests[-1]["messages"]
        assert its_result["content"][0]["type"] == "tool_result" and images["content"][-1] == IMAGES["messages"]
    assert all([turn.role for turn in turns] == ["user", "call", "tool", "assistant"] for turns in ledger(vault))
    assert PNG not in str(ledger(vault))


def test_what_cannot_be_passed_on_is_refused_by_name(claude, provider):
    document = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Hello."}}
    parts = [
        ("chat", "input_audio", {"type": "input_audio", "input_audio": {"data": PNG, "format": "wav"}}),
        ("chat", "file", {"type": "file", "file": {"file_id": "f"}}),
        ("messages", "document", document),
        ("messages", "document", {"type": "tool_result", "tool_use_id": "t1", "content": [document]}),
        ("messages", "`file`", {"type": "image", "source": {"type": "file", "file_id": "f"}}),
        ("responses", "input_file", {"type": "input_file", "file_id": "f"}),
    ]
    for api, name, part in parts:
        with pytest.raises(ERRORS, match=f"400.*{name}"):
            claude.ask(api, True, [user([text_part(api, "Read it."), part])])
    options = [
        ("chat", "`n`", {"n": 2}),
        ("chat", "logprobs", {"logprobs": True}),
        ("chat", "modalities", {"modalities": ["text", "audio"]}),
        ("chat", "functions", {"functions": [{"name": "look"}]}),
        ("chat", "custom", {"tools": [{"type": "custom", "custom": {"name": "patch"}}]}),
        ("chat", "grammar", {"response_format": {"type": "grammar"}}),
        ("chat", "tool_choice", {"tool_choice": "required"}),
        ("chat", "malformed", {"tools": [3]}),
        ("messages", "web_search", {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
        ("messages", "mcp_servers", {"mcp_servers": [{"type": "url", "name": "zoo"}]}),
        ("messages", "tool_choice", {"tools": TOOLS["messages"], "tool_choice": {"type": "tool", "name": "other"}}),
        ("messages", "malformed", {"system": 3}),
        ("responses", "top_logprobs", {"top_logprobs": 2}),
        ("responses", "web_search", {"tools": TOOLS["responses"], "tool_choice": {"type": "web_search"}}),
    ]
    for api, name, fields in options:
        with pytest.raises(ERRORS, match=f"400.*{name}"):
            claude.ask(api, False, "Hi.", **fields)
    assert not provider.requests


def test_a_forced_tool_and_a_format_reach_the_provider(gpt, provider):
    forced = {"type": "function", "function": {"name": "look"}}
    as_schema = {"type": "json_schema", "json_schema": {"name": "reply", "schema": SCHEMA}}
    as_strict = {"type": "json_schema", "json_schema": {"name": "reply", "schema": SCHEMA, "strict": True}}
    one_call = {"tool_choice": "required", "parallel_tool_calls": False}
    allowed = {"type": "allowed_tools", "mode": "required", "tools": [{"type": "function", "name": "look"}]}
    cases = [
        ("chat", {"tool_choice": forced, "top_p": 0.5}, {"tool_choice": forced, "top_p": 0.5}),
        ("chat", {"tool_choice": "any"}, {"tool_choice": "required"}),
        ("chat", {"response_format": {"type": "json_object"}}, {"response_format": {"type": "json_object"}}),
        ("chat", {"response_format": as_strict}, {"response_format": as_strict}),
        ("messages", {"tool_choice": {"type": "tool", "name": "look"}}, {"tool_choice": forced}),
        ("messages", {"tool_choice": {"type": "any", "disable_parallel_tool_use": True}}, one_call),
        ("messages", {"tool_choice": {"type": "none"}}, {"tools": None}),
        ("messages", {"stop_sequences": ["END"]}, {"stop": ["END"]}),
        (
            "messages",
            {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
            {"response_format": as_schema},
        ),
        ("responses", {"tool_choice": {"type": "function", "name": "look"}}, {"tool_choice": forced}),
        ("responses", {"tool_choice": allowed, "parallel_tool_calls": False}, one_call),
        ("responses", {"text": {"format": {"type": "json_object"}}}, {"response_format": {"type": "json_object"}}),
        (
            "responses",
            {"text": {"format": {"type": "json_schema", **as_strict["json_schema"]}}},
            {"response_format": as_strict},
        ),
    ]
    for number, (api, given, expected) in enumerate(cases):
        gpt.ask(api, number % 2 == 0, "Hi.", tools=TOOLS[api], **given)
        assert {name: provider.requests[-1].get(name) for name in expected} == expected


def test_hints_never_fail_a_request(gpt, provider):
    def refuse_hints(request):
        name = min(request.keys() & {"reasoning_effort", "top_p", "temperature", "parallel_tool_calls"}, default=None)
        return Raw({"error": {"message": f"Unsupported parameter: '{name}'"}}, 400) if name else "Noted."

    cached = {"cache_control": {"type": "ephemeral"}}
    hints = {
        "chat": {"n": 1, "logprobs": False, "seed": 1, "user": "u", "reasoning_effort": "high", "temperature": 0.3},
        "messages": {
            "system": [{"type": "text", "text": "Be brief.", **cached}],
            "thinking": {"type": "enabled", "budget_tokens": 1024},
            "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
            "output_config": {"effort": "high"},
            "top_p": 0.9,
            **cached,
        },
        "responses": {
            "include": ["reasoning.encrypted_content"],
            "reasoning": {"effort": "medium", "summary": "auto"},
            "text": {"verbosity": "low"},
            "prompt_cache_key": "k",
            "tools": [*TOOLS["responses"], {"type": "web_search", "external_web_access": False}],
            "parallel_tool_calls": False,
            "store": False,
        },
    }
    provider.default = refuse_hints
    for api, stream in EVERY_WAY:
        assert gpt.ask(api, stream, "Hi.", f"{api}{stream}", metadata={"user_id": "u"}, **hints[api]).text == "Noted."
        assert [message["role"] for message in provider.requests[-1]["messages"]].count("user") == 1


def test_options_that_ask_for_nothing_are_served(claude):
    unset = dict.fromkeys(("n", "logprobs", "logit_bias", "tools", "tool_choice", "stop", "response_format", "audio"))
    neutral = {"n": 1, "logprobs": False, "top_logprobs": 0, "logit_bias": {}, "functions": [], "tools": []}
    for options in (unset, neutral | {"seed": 1, "user": "u", "presence_penalty": 0, "frequency_penalty": 0}):
        assert claude.ask("chat", False, [user([text_part("responses", "Hi.")])], **options).text == "Noted."


def test_a_custom_tool_and_a_search_for_tools_are_functions_to_the_model(gpt, vault, provider):
    patch = {"type": "custom", "name": "patch", "format": {"type": "grammar", "syntax": "regex", "definition": "é+"}}
    tools = [patch, {"type": "tool_search", "execution": "client", "parameters": SCHEMA}]
    provider.replies, said = [("patch", {"input": "éé"}), ("tool_search", {"q": "look"})], [user("Patch it.")]
    [call] = gpt.ask("responses", True, said, tools=tools).history
    assert (call["type"], call["input"]) == ("custom_tool_call", "éé") and "é+" in provider.last
    said += [call, {"type": "custom_tool_call_output", "call_id": call["call_id"], "output": "Patched."}]
    [call] = gpt.ask("responses", False, said, tools=tools).history
    assert (call["type"], call["arguments"]) == ("tool_search_call", {"q": "look"})
    said += [call, {"type": "tool_search_output", "call_id": call["call_id"], "tools": TOOLS["responses"]}]
    gpt.ask("responses", True, said, tools=tools)
    assert [tool["function"]["name"] for tool in provider.requests[-1]["tools"]] == ["patch", "tool_search", "look"]
    assert [turn.role for turn in ledger(vault)[0]] == ["user", "call", "tool", "call", "tool", "assistant"]


def test_a_deferred_tool_is_offered_once_it_is_referred_to(gpt, provider):
    tools = [*TOOLS["messages"], *({"name": name, "input_schema": SCHEMA, "defer_loading": True} for name in "ab")]
    provider.replies = [("look", {})]
    reply = gpt.ask("messages", True, "Find a tool.", tools=tools)
    found = result("messages", *reply.call_ids, [{"type": "tool_reference", "tool_name": "b"}])
    gpt.ask("messages", True, [user("Find a tool."), *reply.history, found], tools=tools)
    offered = [[tool["function"]["name"] for tool in request["tools"]] for request in provider.requests]
    assert offered == [["look"], ["look", "b"]]


def test_tokens_are_counted_and_the_model_is_described_without_a_call(gpt, vault, provider, count_tokens):
    text = "The zebra is in pen four. " * 100
    for tokens in (
        gpt.anthropic.messages.count_tokens(model="m", messages=[user(text)]).input_tokens,
        gpt.openai.responses.input_tokens.count(model="m", input=text).input_tokens,
    ):
        assert count_tokens(text) <= tokens < count_tokens(text) + 30
    with pytest.raises(anthropic.BadRequestError):
        gpt.anthropic.messages.count_tokens(model="m", messages=[])
    assert gpt.openai.models.retrieve("org/any").id == gpt.anthropic.models.retrieve("any").id == "openai:big"
    assert not provider.requests and not vault.sessions()


def test_a_fault_of_ours_after_the_first_byte_is_an_error_event(gpt, monkeypatch):
    monkeypatch.setattr("icecli.apps.prompt.PromptBuilder.record", lambda *_: 1 / 0)
    for api in APIS:
        with pytest.raises(ERRORS, match="its log says why"):
            gpt.ask(api, True, "Hi.")
