"""Thinking never starves an answer, and goes back to its provider as it came."""

import json

import pytest
from provider_replies import (
    CLEAN,
    HELLO,
    PROVIDERS,
    anthropic,
    anthropic_call,
    anthropic_model,
    ask,
    error,
    gemini,
    ollama,
    ollama_model,
    open_model,
    openai,
    openai_call,
)

from icecli.models.language import PROVIDER_STATE, reply_message
from icecli.models.providers.base import THINKING_ROOM

SIGNATURE = "c2lnbmVkLWJ5LXRoZW0="
THOUGHT = (
    {"type": "thinking", "thinking": "", "signature": ""},
    [{"type": "thinking_delta", "thinking": "Look first."}, {"type": "signature_delta", "signature": SIGNATURE}],
)
SEALED = {"type": "redacted_thinking", "data": "sealed"}
EXTRA = {"google": {"thought_signature": SIGNATURE}}
REPLIES = {
    "anthropic": anthropic(THOUGHT, "On it.", (SEALED, []), anthropic_call("{}"), end="tool_use"),
    "openai": openai(
        {"reasoning_content": "Look "}, {"reasoning_content": "first."}, openai_call("{}", extra_content=EXTRA)
    ),
    "gemini": gemini(
        {"functionCall": {"id": "g1", "name": "clean", "args": {}}, "thoughtSignature": SIGNATURE},
        {"functionCall": {"name": "clean", "args": {}}},
    ),
    "ollama": ollama({"thinking": "Look first."}, {"tool_calls": [{"function": {"name": "clean", "arguments": {}}}]}),
}


def loop_of(provider, name):
    """A call and its result, as they are after being stored."""
    provider.replies = [REPLIES[name]]
    text, calls, finish = ask(name, tools=[CLEAN])
    results = [{"role": "tool", "tool_call_id": call.id, "content": "Done."} for call in calls]
    return json.loads(json.dumps([*HELLO, reply_message(text, calls, finish.provider_state), *results]))


def sent_back(provider, name):
    ask(name, loop_of(provider, name), tools=[CLEAN])
    assert PROVIDER_STATE not in provider.last
    return (provider.requests[-1].get("messages") or provider.requests[-1]["contents"])[1:]


def cap_of(request):
    settings = {**request, **request.get("options", {}), **request.get("generationConfig", {})}
    return settings.get("max_tokens") or settings.get("num_predict") or settings["maxOutputTokens"]


def test_anthropic_gets_its_blocks_back_in_their_order(provider):
    assert sent_back(provider, "anthropic")[0]["content"] == [
        {"type": "thinking", "thinking": "Look first.", "signature": SIGNATURE},
        {"type": "text", "text": "On it."},
        SEALED,
        {"type": "tool_use", "id": "toolu_1", "name": "clean", "input": {}},
    ]


def test_a_server_like_openai_gets_its_reasoning_and_signatures_back(provider):
    reply = sent_back(provider, "openai")[0]
    assert (reply["reasoning_content"], reply["tool_calls"][0]["extra_content"]) == ("Look first.", EXTRA)


def test_gemini_gets_its_signatures_back_and_only_the_ids_that_it_gave(provider):
    reply, results = sent_back(provider, "gemini")
    assert [part.get("thoughtSignature") for part in reply["parts"]] == [SIGNATURE, None]
    assert [part["functionCall"].get("id") for part in reply["parts"]] == ["g1", None]
    assert [part["functionResponse"].get("id") for part in results["parts"]] == ["g1", None]


def test_ollama_gets_its_thinking_back(provider):
    assert sent_back(provider, "ollama")[0]["thinking"] == "Look first."


@pytest.mark.parametrize("name", PROVIDERS)
def test_no_other_model_is_sent_that_state(provider, name):
    loop = loop_of(provider, name)
    for other in [f"{name}:small", *(set(PROVIDERS) - {name})]:
        ask(other, loop, tools=[CLEAN])
        assert not any(text in provider.last for text in (PROVIDER_STATE, SIGNATURE, "Look first."))


@pytest.mark.parametrize(
    ("name", "message", "stand_in"),
    [
        ("anthropic", "messages.1.content.0: Invalid `signature` in `thinking` block", "On it."),
        ("gemini", "Function call is missing a thought_signature.", "skip_thought_signature_validator"),
    ],
)
def test_a_signature_that_is_no_longer_accepted_does_not_end_the_conversation(provider, name, message, stand_in):
    loop, model = loop_of(provider, name), open_model(name)
    provider.replies = [error(name, 400, message)]
    assert ask(model, loop)[0] == "Noted." and SIGNATURE not in provider.last and stand_in in provider.last
    ask(model, loop)
    assert SIGNATURE in provider.last


@pytest.mark.parametrize(
    ("name", "facts", "sent"),
    [
        ("ollama", {"/api/show": ollama_model(131_072, "thinking")}, '"think": false'),
        ("anthropic", {"/v1/models/big": anthropic_model(thinking=["adaptive", "disabled"])}, '{"type": "disabled"}'),
        ("anthropic", {"/v1/models/big": anthropic_model(thinking=["adaptive", "between_tools"])}, '"between_tools"'),
        ("openai", {}, '"reasoning_effort": "none"'),
        ("openai", {"/v1/models": {"data": [{"id": "big", "owned_by": "vllm"}]}}, '"enable_thinking": false'),
        ("gemini", {}, 'udget": 0'),
    ],
)
def test_thinking_is_turned_off_on_request(provider, name, facts, sent):
    provider.facts = facts
    ask(name, thinking=False, max_tokens=100)
    assert sent in provider.last and cap_of(provider.requests[0]) == 100


@pytest.mark.parametrize(
    ("name", "facts", "thinking"),
    [
        ("ollama", {"/api/show": ollama_model(131_072, "thinking")}, None),
        ("anthropic", {"/v1/models/big": anthropic_model(thinking=["adaptive", "disabled"])}, None),
        ("anthropic", {"/v1/models/big": anthropic_model(thinking=["adaptive"])}, False),
        ("gemini", {"/v1/models/big": {"name": "models/big", "thinking": True}}, False),
        ("openai:gpt-5", {}, None),
    ],
)
def test_thinking_that_stays_on_gets_room_of_its_own(provider, name, facts, thinking):
    provider.facts = facts
    ask(name, thinking=thinking, max_tokens=100)
    assert cap_of(provider.requests[0]) == 100 + THINKING_ROOM and "disabled" not in provider.last


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("anthropic", '"thinking.type.disabled" is not supported for this model.'),
        ("gemini", "Budget 0 is invalid. This model only works in thinking mode."),
        ("openai", "Unsupported value: 'reasoning_effort' does not support 'none' with this model."),
    ],
)
def test_a_model_that_will_not_stop_thinking_is_left_to_think(provider, name, message):
    provider.replies = [error(name, 400, message)]
    assert ask(name, thinking=False)[0] == "Noted."
    assert "thinking" not in provider.last and "reasoning_effort" not in provider.last


@pytest.mark.parametrize(
    ("starved", "is_streamed"),
    [
        (openai(end="length", thought_tokens=98), True),
        (openai({"content": "<think>On and on"}, end="length"), True),
        (openai({"content": '{"half'}, end="length", thought_tokens=98), False),
    ],
)
def test_an_answer_that_thinking_starved_is_asked_for_again_with_room(provider, starved, is_streamed):
    provider.replies, model = [starved], open_model("openai")
    text, _, finish = ask(model, max_tokens=100, is_streamed=is_streamed)
    assert (text, finish.outcome, finish.prompt_tokens) == ("Noted.", "finished", 18)
    provider.replies = [starved]
    assert ask(model, max_tokens=100, is_streamed=is_streamed)[2].cut_off
    assert [cap_of(request) for request in provider.requests] == [100, 100 + THINKING_ROOM, 100 + THINKING_ROOM]


def test_the_room_fits_the_window_and_is_not_for_the_answer(provider):
    provider.facts = {"/v1/models": {"data": [{"id": "big", "max_model_len": 2000}]}}
    provider.replies = [openai(*[{"content": " word"}] * 200)]
    text, _, finish = ask("openai", thinking=True, max_tokens=20)
    assert 1900 < cap_of(provider.requests[0]) < 2000 and finish.cut_off and len(text.split()) <= 26
