"""Each provider is sent options, images, schemas and its window in its own form, or refuses them by name."""

import enum
import json
import re

import pytest
from provider_replies import CLEAN, HELLO, PROVIDERS, anthropic_model, ask, error, ollama, ollama_model, open_model
from pydantic import BaseModel

from icecli.models.language import Call, ModelFailed, reply_message

PIXELS = "iVBORw0KGgoAAAANSUhEUg=="
AGE = {"type": "object", "properties": {"age": {"type": "integer", "minimum": 0}}, "required": ["age"]}
FORCED = {"type": "function", "function": {"name": "clean"}}
NEEDS_RESPONSES = (
    "Function tools with reasoning_effort are not supported for big in /v1/chat/completions. "
    "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
)


def saying(part):
    return [{"role": "user", "content": [{"type": "text", "text": "What is this?"}, part]}]


def image(url=f"data:image/png;base64,{PIXELS}"):
    return saying({"type": "image_url", "image_url": {"url": url}})


def listing(**entry):
    return {"/v1/models": {"object": "list", "data": [{"object": "model", **entry}]}}


@pytest.mark.parametrize(
    ("name", "facts", "window"),
    [
        ("ollama", {"/api/show": ollama_model(8192)}, 8192),
        ("ollama", {"/api/show": ollama_model(131_072)}, 16_000),
        ("anthropic", {"/v1/models/big": anthropic_model(8000)}, 8000),
        ("gemini", {"/v1/models/big": {"name": "models/big", "inputTokenLimit": 8000}}, 8000),
        ("openai", listing(id="big", owned_by="vllm", max_model_len=4096), 4096),
        ("openai", listing(id="other", owned_by="vllm", max_model_len=4096), 16_000),
        ("openai", listing(id="a.gguf", owned_by="llamacpp", meta={"n_ctx": 1024, "n_ctx_train": 8192}), 1024),
        (
            "openai",
            {**listing(id="a", owned_by="llamacpp"), "/props": {"default_generation_settings": {"n_ctx": 2048}}},
            2048,
        ),
        (
            "openai",
            {**listing(id="big:latest"), "/api/ps": {"models": [{"name": "big:latest", "context_length": 4096}]}},
            4096,
        ),
        ("openai", {"/v1/models": {"data": "nonsense"}}, 16_000),
        *((name, {}, 16_000) for name in PROVIDERS),
    ],
)
def test_the_window_is_the_smaller_of_the_models_and_the_setting(provider, name, facts, window):
    provider.facts = facts
    model = open_model(name)
    assert model.window == window and ask(model)[0] == "Noted."


def test_ollama_is_asked_for_the_models_own_window_and_to_drop_nothing(provider):
    provider.facts, provider.replies = {"/api/show": ollama_model(11)}, [ollama({"content": "So"}, end="length")]
    assert ask("ollama")[2].is_window_full
    [request] = provider.requests
    assert (request["options"]["num_ctx"], request["truncate"], request["shift"]) == (11, False, False)


def test_a_prompt_that_the_server_cut_to_its_window_is_no_success(provider):
    provider.facts = listing(id="big", max_model_len=9)  # As many as the mock says that it has read.
    finish = ask("openai")[2]
    assert finish.cut_off and finish.is_window_full


def test_tools_that_llama_server_would_drop_are_refused_if_they_are_needed(provider):
    caps = {"chat_template_caps": {"supports_tools": False}}
    provider.facts = {**listing(id="a", owned_by="llamacpp"), "/props": caps}
    assert ask("openai", tools=[CLEAN], tools_are_optional=True)[0] == "Noted." and "tools" not in provider.last
    with pytest.raises(ModelFailed, match="cannot take tools"):
        ask("openai", tools=[CLEAN])


def test_a_reply_is_never_asked_to_be_longer_than_the_model_allows(provider):
    provider.facts = {"/v1/models/big": anthropic_model(longest_reply=4096)}
    ask("anthropic", max_tokens=32_000)
    assert provider.requests[0]["max_tokens"] == 4096


@pytest.mark.parametrize("name", PROVIDERS)
def test_a_system_message_or_a_prefill_after_the_question_is_kept(provider, name):
    late = [{"role": "system", "content": "Be brief."}, {"role": "developer", "content": "Use French."}]
    ask(name, [*HELLO, *late, {"role": "assistant", "content": "Bonjour"}])
    assert all(text in provider.last for text in ("Hello.", "Be brief.", "Use French.", "Bonjour"))
    turns = provider.requests[0].get("messages") or provider.requests[0]["contents"]
    assert "Use French." in str(turns[-2]) and turns[-1]["role"] in ("assistant", "model")


@pytest.mark.parametrize("name", ["anthropic", "gemini"])
def test_a_late_system_message_changes_nothing_before_it_and_parts_no_call_from_its_result(provider, name):
    said = [{"role": "system", "content": "Be kind."}, *HELLO, reply_message("", [Call("c1", "clean", "{}")])]
    result = {"role": "tool", "tool_call_id": "c1", "content": "Cleaned."}
    ask(name, [*said, {"role": "system", "content": "Be brief."}, result])
    [request] = provider.requests
    system, turns = str(request.get("system") or request["systemInstruction"]), request.get("messages")
    assert "Be kind." in system and "Be brief." not in system
    assert re.search("Hello.*Cleaned.*Be brief", str(turns or request["contents"]))


def test_a_template_that_wants_its_system_message_first_gets_it_there(provider):
    provider.replies = [error("openai", 400, "System message must be at the beginning.")]
    ask("openai", [*HELLO, {"role": "system", "content": "Be brief."}])
    assert provider.requests[1]["messages"] == [{"role": "system", "content": "Be brief."}, *HELLO]


@pytest.mark.parametrize("name", PROVIDERS)
def test_an_image_is_sent(provider, name):
    ask(name, image())
    assert PIXELS in provider.last and ("image_url" in provider.last) == (name == "openai")


@pytest.mark.parametrize(
    ("name", "messages", "options", "named"),
    [
        ("anthropic", saying({"type": "input_audio", "input_audio": {}}), {}, "input_audio"),
        ("gemini", saying({"type": "file", "file": {"file_id": "f1"}}), {}, "'file'"),
        ("gemini", image("photo.png"), {}, "image_url"),
        ("ollama", image("https://example.com/photo.png"), {}, "image by its address"),
        ("ollama", image(), {}, "images"),
        ("ollama", HELLO, {"tools": [CLEAN], "tool_choice": FORCED}, "tool_choice"),
        ("anthropic", HELLO, {"tools": [{"type": "custom", "custom": {"name": "a"}}]}, "custom"),
        ("anthropic", HELLO, {"schema": {"type": "object", "properties": {"a": {"type": "object"}}}}, "schema"),
        ("anthropic", HELLO, {"schema": {"type": "object", "properties": {"a": {}}}}, "schema"),
        ("command:cat", image(), {}, "image_url"),
        ("command:cat", HELLO, {"tools": [CLEAN]}, "tools"),
        ("command:cat", HELLO, {"temperature": 0}, "temperature"),
    ],
)
def test_what_cannot_be_passed_on_is_refused_by_name(provider, name, messages, options, named):
    provider.facts = {"/api/show": ollama_model()}
    with pytest.raises(ModelFailed, match=f"cannot take .*{named}") as raised:
        ask(name, messages, **options)
    assert raised.value.status == 400 and not provider.requests


@pytest.mark.parametrize(
    ("name", "options", "sent"),
    [
        ("openai", {"json_object": True}, '"response_format": {"type": "json_object"}'),
        ("openai", {"schema": AGE, "strict": True}, f'"schema": {json.dumps(AGE)}, "strict": true'),
        ("anthropic", {"json_object": True}, "one JSON object"),
        ("gemini", {"json_object": True}, '"responseMimeType": "application/json"'),
        ("gemini", {"schema": AGE}, f'"responseJsonSchema": {json.dumps(AGE)}'),
        ("ollama", {"json_object": True}, '"format": "json"'),
        ("ollama", {"schema": AGE}, f'"format": {json.dumps(AGE)}'),
        ("openai", {"tools": [CLEAN], "tool_choice": FORCED}, f'"tool_choice": {json.dumps(FORCED)}'),
        ("anthropic", {"tools": [CLEAN], "tool_choice": FORCED}, '"tool_choice": {"type": "tool", "name": "clean"}'),
        ("anthropic", {"tools": [CLEAN], "parallel_tool_calls": False}, '"disable_parallel_tool_use": true'),
        ("gemini", {"tools": [CLEAN], "tool_choice": FORCED}, '"allowedFunctionNames": ["clean"]'),
        ("gemini", {"top_p": 0.5}, '"topP": 0.5'),
        *((name, {"top_p": 0.5}, '"top_p": 0.5') for name in ("openai", "anthropic", "ollama")),
        *((name, {"temperature": 0.25}, '"temperature": 0.25') for name in PROVIDERS),
    ],
)
def test_an_option_goes_in_the_providers_own_form(provider, name, options, sent):
    ask(name, **options)
    assert sent in provider.last


def test_llama_server_gets_a_schema_for_json_of_any_shape(provider):
    provider.facts = listing(id="a", owned_by="llamacpp")
    ask("openai", json_object=True)
    assert provider.requests[0]["response_format"]["json_schema"]["schema"] == {"type": "object"}


def test_anthropic_gets_a_schema_that_it_accepts(provider):
    ask("anthropic", schema=AGE)
    schema = provider.requests[0]["output_config"]["format"]["schema"]
    assert schema["additionalProperties"] is False
    assert schema["properties"] == {"age": {"type": "integer", "description": "{minimum: 0}"}}


def test_ollama_is_told_each_parameters_type_and_each_results_tool(provider):
    class Folder(BaseModel):
        path: str
        inside: "list[Folder]"

    class Parameters(BaseModel):
        days: int | None
        mode: enum.Enum("Mode", {"FAST": "fast", "SAFE": "safe"})
        folder: Folder
        anything: object

    tool = {"type": "function", "function": {"name": "clean", "parameters": Parameters.model_json_schema()}}
    call = {"id": "c1", "type": "function", "function": {"name": "clean", "arguments": "{}"}}
    loop = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "c1", "content": "Done."}]
    ask("ollama", [*HELLO, *loop], tools=[tool])
    sent = provider.requests[0]["tools"][0]["function"]["parameters"]["properties"]
    assert (sent["days"]["type"], sent["mode"]["enum"]) == (["integer", "null"], ["fast", "safe"])
    assert sent["folder"]["properties"]["path"]["type"] == "string" and "string" in sent["anything"]["type"]
    assert "$ref" not in provider.last and provider.requests[0]["messages"][-1]["tool_name"] == "clean"


@pytest.mark.parametrize(
    ("name", "refusal"),
    [
        ("openai", "max_tokens is too large: {}. This model supports at most 16384 completion tokens."),
        ("openai", "This model's maximum context length is 20000 tokens. (9 in the messages, {} in the completion)."),
        ("openai", "Invalid max_tokens value, the valid range of max_tokens is [1, 16384]"),
        ("anthropic", "max_tokens: {} > 16384, which is the maximum allowed number of output tokens"),
    ],
)
def test_a_cap_that_is_too_large_is_lowered_and_never_left_out(provider, name, refusal):
    def reply(request):
        return error(name, 400, refusal.format(request["max_tokens"])) if request["max_tokens"] > 16384 else "Noted."

    provider.default = reply
    assert ask(name, max_tokens=128_000)[0] == "Noted."
    assert [request["max_tokens"] for request in provider.requests] == [128_000, 64_000, 32_000, 16_000]


@pytest.mark.parametrize(
    "refusal",
    [
        "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens'.",
        "max_tokens and max_completion_tokens cannot both be set",
    ],
)
def test_the_cap_goes_by_both_its_names_until_a_server_refuses_one(provider, refusal):
    provider.replies = [error("openai", 400, refusal)]
    model = open_model("openai")
    ask(model, max_tokens=7)
    ask(model, max_tokens=7)
    caps = [(request.get("max_tokens"), request["max_completion_tokens"]) for request in provider.requests]
    assert caps == [(7, 7), (None, 7), (None, 7)]


def test_a_model_that_takes_tools_only_through_the_responses_api_is_asked_there(provider):
    provider.thinks, provider.replies = True, [error("openai", 400, NEEDS_RESPONSES), ("clean", {"folder": "a"})]
    model = open_model("openai")
    text, [call], finish = ask(model, tools=[CLEAN])
    result = {"role": "tool", "tool_call_id": call.id, "content": "Done."}
    assert (
        ask(model, [*HELLO, reply_message(text, [call], finish.provider_state), result], tools=[CLEAN])[0] == "Noted."
    )
    _, reasoning, asked, answered = provider.requests[2]["input"]
    assert reasoning["encrypted_content"].startswith("sealed2") and asked["call_id"] == answered["call_id"] == call.id


def test_without_the_responses_api_such_a_model_is_asked_not_to_reason(provider):
    provider.replies = [error("openai", 400, NEEDS_RESPONSES), 404]
    assert ask("openai", tools=[CLEAN])[0] == "Noted."
    assert provider.paths[-1] == "/v1/chat/completions" and provider.requests[-1]["reasoning_effort"] == "none"
