"""Every call has a timeout and bounded retries, and its error has the true status and a remedy."""

import json
import threading
import time

import pytest
from provider import Raw
from provider_replies import CLEAN, PROVIDERS, anthropic, ask, data, error, ollama, open_model

from icecli.models.language import ModelFailed

NO_AUTO_TOOLS = '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'
OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}


def failure_of(name, **options):
    with pytest.raises(ModelFailed) as raised:
        ask(name, **options)
    return raised.value


@pytest.mark.parametrize("name", PROVIDERS)
def test_a_passing_fault_is_tried_three_times(provider, name):
    provider.replies = [503, 429, "Hi.", 503, 503, 503]
    assert ask(name)[0] == "Hi."
    assert failure_of(name).status == 503 and len(provider.requests) == 6


@pytest.mark.parametrize("name", PROVIDERS)
def test_a_long_wait_is_left_to_the_caller(provider, name):
    provider.replies = [error(name, 429, "Slow down.", {"Retry-After": "90"}, "rate_limit_error")]
    failure = failure_of(name)
    assert (failure.status, failure.retry_after, len(provider.requests)) == (429, "90", 1)


@pytest.mark.parametrize("name", PROVIDERS)
def test_a_silent_server_is_given_up_on(provider, monkeypatch, name):
    monkeypatch.setenv("ICE_MODEL_TIMEOUT", "1")
    has_ended = threading.Event()
    provider.default = lambda _: has_ended.wait(120) and "Late."
    failure = failure_of(name)
    has_ended.set()
    assert failure.status == 504 and "model_timeout" in failure.remedy and len(provider.requests) <= 1


@pytest.mark.parametrize(
    ("name", "keep_alive"),
    [
        ("openai", ": PROCESSING\n\n"),
        ("anthropic", 'event: ping\ndata: {"type": "ping"}\n\n'),
        ("gemini", "\n"),
        ("ollama", "\n"),
    ],
)
def test_a_server_that_sends_only_keep_alives_is_given_up_on(provider, monkeypatch, name, keep_alive):
    class Endless(list):
        def __iter__(self):
            for _ in range(1200):
                time.sleep(0.05)
                yield keep_alive

    monkeypatch.setenv("ICE_MODEL_TIMEOUT", "1")
    provider.default = Raw(Endless())
    assert failure_of(name).status == 504


@pytest.mark.parametrize(
    ("name", "sent", "message", "status", "remedy", "blames_message"),
    [
        ("gemini", 400, "API key not valid. Please pass a valid API key.", 401, "GEMINI_API_KEY", False),
        ("anthropic", 401, "invalid x-api-key", 401, "ANTHROPIC_API_KEY", False),
        ("anthropic", 400, "Your credit balance is too low to access the Anthropic API.", 400, "Add credit", False),
        ("anthropic", 400, "prompt is too long: 208310 tokens > 200000 maximum", 400, "Send less", True),
        ("openai", 400, "request (1221 tokens) exceeds the available context size (1024 tokens)", 400, "less", True),
        ("openai", 400, "Your prompt was flagged as violating our usage policy.", 400, "another way", True),
        ("openai", 400, "Unsupported parameter: 'top_p' is not supported with this model.", 400, "Change", False),
        ("ollama", 400, "the input length exceeds the context length", 400, "Send less", True),
        ("ollama", 404, "model 'big' not found", 404, "ollama pull big", False),
    ],
)
def test_an_error_names_its_remedy_and_what_is_at_fault(provider, name, sent, message, status, remedy, blames_message):
    provider.replies = [error(name, sent, message)]
    failure = failure_of(name)
    assert (failure.status, failure.blames_message, len(provider.requests)) == (status, blames_message, 1)
    assert message.rstrip(".") in failure.problem and remedy in failure.remedy


@pytest.mark.parametrize(
    ("name", "events", "status"),
    [
        ("anthropic", [*anthropic("So", end=None).body, f"event: error\ndata: {json.dumps(OVERLOADED)}\n\n"], 529),
        ("openai", data({"error": {"message": "Oops.", "type": "server_error"}}).body, 500),
        ("openai", data({"error": {"message": "Busy.", "code": 503}}).body, 503),
        ("openai", data({"choices": ["nonsense"]}).body, 502),
        ("gemini", data({"candidates": []}, {"error": {"code": 503, "message": "Busy."}}).body, 503),
        ("ollama", [*ollama({"content": "So"}, end=None).body, '{"error": "the runner stopped"}\n'], 500),
    ],
)
def test_an_error_inside_a_stream_has_its_true_status_and_the_reply_is_not_begun_again(provider, name, events, status):
    provider.replies = [Raw(events)]
    assert failure_of(name).status == status and len(provider.requests) == 1


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("openai", NO_AUTO_TOOLS),
        ("ollama", "library/big:latest does not support tools"),
        ("gemini", "Function calling is not enabled for models/big"),
    ],
)
def test_a_server_that_takes_no_tools_is_asked_without_them_unless_they_are_needed(provider, name, message):
    provider.default = lambda request: error(name, 400, message) if "tools" in request else "Hi."
    model = open_model(name)
    assert [ask(model, tools=[CLEAN], tools_are_optional=True)[0] for _ in range(2)] == ["Hi.", "Hi."]
    assert len(provider.requests) == 3
    failure = failure_of(model, tools=[CLEAN])
    assert (failure.status, failure.blames_message) == (400, False) and "cannot take these tools" in failure.problem
