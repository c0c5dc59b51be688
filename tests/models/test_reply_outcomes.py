"""A reply has one outcome, and only whole calls come out of it."""

import pytest
from provider_replies import (
    CLEAN,
    HELLO,
    anthropic,
    anthropic_call,
    ask,
    data,
    gemini,
    ollama,
    open_model,
    openai,
    openai_call,
)

from icecli.models.language import Call, ModelFailed, Options, explain, read_json

HALF = '{"folder":"/var/log","keep_days": 3'
GEMINI_CALL = {"functionCall": {"name": "clean", "args": {"folder": "/var"}}}
OLLAMA_CALL = {"tool_calls": [{"function": {"name": "clean", "arguments": {"folder": "/var"}}}]}
DECLINED = {"type": "refusal", "category": "cyber", "explanation": "It could do harm."}
FAILURES = {
    "anthropic-cut-call": (anthropic(anthropic_call(HALF), end="max_tokens"), "cut_off", "limit of tokens"),
    "anthropic-refused-call": (anthropic(anthropic_call(HALF), end="refusal"), "refused", "refused"),
    "anthropic-half-call": (anthropic(anthropic_call(HALF), end="tool_use"), "failed", "clean was not whole"),
    "anthropic-refusal": (anthropic(end="refusal", stop_details=DECLINED), "refused", "It could do harm"),
    "anthropic-window": (anthropic("So", end="model_context_window_exceeded"), "cut_off", "window is full"),
    "anthropic-schema": (anthropic("{", end="schema_enforcement_failed"), "failed", "schema_enforcement_failed"),
    "anthropic-empty": (anthropic(), "failed", "empty"),
    "openai-cut-call": (openai(openai_call(HALF), end="length"), "cut_off", "limit of tokens"),
    "openai-call-cut-before-its-arguments": (openai(openai_call(""), end="length"), "cut_off", "limit of tokens"),
    "openai-half-call": (openai(openai_call(HALF), end="tool_calls"), "failed", "clean was not whole"),
    "openai-refusal": (openai({"refusal": "I can't "}, {"refusal": "help."}), "refused", "I can't help"),
    "openai-filter": (openai({"content": "So"}, end="content_filter"), "refused", "content_filter"),
    "openai-empty-and-cut": (openai(end="length"), "cut_off", "limit of tokens"),
    "openai-blank": (openai({"content": " \n"}), "failed", "empty"),
    "openai-only-thinking": (openai({"content": "<think>Hm.</think>"}), "failed", "empty"),
    "gemini-cut-call": (gemini(GEMINI_CALL, end="MAX_TOKENS"), "cut_off", "limit of tokens"),
    "gemini-blocked": (gemini(end=None, promptFeedback={"blockReason": "BLOCKLIST"}), "refused", "BLOCKLIST"),
    "gemini-safety": (gemini({"text": "So"}, end="SAFETY"), "refused", "SAFETY"),
    "gemini-malformed": (gemini(end="MALFORMED_FUNCTION_CALL"), "failed", "MALFORMED_FUNCTION_CALL"),
    "ollama-cut-call": (ollama(OLLAMA_CALL, end="length"), "cut_off", "limit of tokens"),
    "ollama-empty": (ollama(), "failed", "empty"),
}


@pytest.mark.parametrize("case", FAILURES)
def test_a_reply_that_is_no_success_has_no_calls_and_says_why(provider, case):
    reply, outcome, words = FAILURES[case]
    provider.replies = [reply]
    _, calls, finish = ask(case.partition("-")[0], tools=[CLEAN])
    assert (finish.outcome, calls, finish.provider_state) == (outcome, [], None)
    assert words in explain("big", finish).problem
    assert explain("big", finish).blames_message == (outcome == "refused")


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("anthropic", anthropic(anthropic_call(HALF + "}"), end=None)),
        ("openai", openai(openai_call(HALF + "}"), end=None)),
        ("gemini", gemini(GEMINI_CALL, end=None)),
        ("ollama", ollama(OLLAMA_CALL, end=None)),
    ],
)
def test_a_stream_that_just_ends_is_an_error_and_gives_no_call(provider, name, reply):
    provider.replies, seen = [reply], []
    with pytest.raises(ModelFailed, match="broke off"):
        seen.extend(open_model(name).stream(HELLO, Options(tools=[CLEAN])))
    assert seen == []


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("anthropic", anthropic(anthropic_call('{"folder": "/var"}'), end="tool_use", thought_tokens=30)),
        ("openai", openai(openai_call('{"folder": "/var"}'), end="stop", thought_tokens=30)),
        ("gemini", gemini(GEMINI_CALL, thought_tokens=30)),
    ],
)
def test_a_whole_call_is_passed_on_and_thinking_counts_as_reply(provider, name, reply):
    provider.replies = [reply]
    _, [call], finish = ask(name, tools=[CLEAN])
    assert (call.name, call.arguments, finish.outcome) == ("clean", '{"folder": "/var"}', "wants_tools")
    assert (finish.prompt_tokens, finish.reply_tokens, finish.thought_tokens) == (9, 32, 30)


def test_a_call_with_no_arguments_is_whole(provider):
    provider.replies = [anthropic(anthropic_call(""), end="tool_use"), openai(openai_call(""), end="tool_calls")]
    assert ask("anthropic")[1] == [Call("toolu_1", "clean", "{}")]
    assert ask("openai")[1] == [Call("call_1", "clean", "{}")]


def test_azures_chunks_with_no_delta_are_passed_over(provider):
    filtered = {"index": 0, "finish_reason": None, "content_filter_results": {"hate": {"filtered": False}}}
    annotations = data({"choices": [], "prompt_filter_results": []}, {"choices": [filtered]}).body
    reply = openai({"content": "Hi."})
    reply.body = annotations + reply.body + annotations
    provider.replies = [reply]
    text, _, finish = ask("openai")
    assert (text, finish.outcome) == ("Hi.", "finished")


@pytest.mark.parametrize(
    "marks",
    [
        pytest.param([{"id": "a"}, {"id": "b"}], id="no-index"),
        pytest.param([{"id": ""}, {"id": ""}], id="no-index-or-id"),
        pytest.param([{"id": "a", "index": 0}, {"id": "b", "index": 0}], id="one-index"),
    ],
)
def test_parallel_calls_stay_apart(provider, marks):
    arguments = ['{"folder": "a"}', '{"folder": "b"}']
    parts = [{**m, "function": {"name": "clean", "arguments": a}} for m, a in zip(marks, arguments, strict=True)]
    provider.replies = [data({"choices": [{"delta": {"tool_calls": parts}, "finish_reason": "stop"}]})]
    calls = ask("openai", tools=[CLEAN])[1]
    assert [call.arguments for call in calls] == arguments and len({call.id for call in calls} - {""}) == 2


@pytest.mark.parametrize(
    ("reply", "is_streamed", "answer"),
    [
        ("<think>Two and two.</think>\n\nFour.", True, "Four."),
        ("Okay, so two and two.\n</think>\n\nFour.", True, "Four."),
        ("Two and two.</think>Four.", False, "Four."),
        ("Okay, so it is four.", True, None),
        ("Close it with `</think>`, or </think> alone.", False, None),
        ("Write <think>a</think> first.", False, None),
        ('{"quote": "a.</think>b"}', False, None),
        ("<", True, None),
    ],
)
def test_thinking_in_the_text_is_dropped_and_a_tag_that_is_only_named_stays(provider, reply, is_streamed, answer):
    provider.replies = [openai(*({"content": character} for character in reply))]
    assert ask("openai", is_streamed=is_streamed)[0] == (answer or reply)


def test_a_model_that_has_closed_a_tag_it_never_opened_is_waited_for_from_then_on(provider):
    provider.default = openai({"content": "Two and two."}, {"content": "</think>Four."})
    model = open_model("openai")
    ask(model)
    assert ask(model)[0] == "Four."


def test_an_ordinary_answer_is_not_held_back(provider):
    provider.replies = [openai({"content": "I need to"}, {"content": " know more."})]
    assert list(open_model("openai").stream(HELLO, Options()))[:-1] == ["I need to", " know more."]


def test_a_stop_sequence_may_come_before_any_text(provider):
    provider.replies = [anthropic(end="stop_sequence"), openai()]
    assert [ask(name, stop=["\n"])[2].outcome for name in ("anthropic", "openai")] == ["finished"] * 2


def test_json_may_quote_a_think_tag():
    assert read_json('<think>{}</think>{"quote": "<think> opens it"}') == {"quote": "<think> opens it"}
