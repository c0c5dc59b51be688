"""The async client and `ice serve`, on the real Ollama and llama-server."""

import asyncio
import json
from contextlib import ExitStack

import openai
import pytest
from helpers import PATIENCE, filler, ledger, serving, texts
from servers.running import MODEL, Ollama

from icecli import IceError
from icecli.sdk import init

pytestmark = [
    pytest.mark.extra,
    pytest.mark.parametrize(
        ("route", "front"),
        [
            *((route, front) for route in ("ollama", "ollama-v1", "llama-server") for front in ("client", "model")),
            ("ollama-v1", "upstream"),
            ("llama-server", "upstream"),
        ],
        indirect=["route"],
    ),
]

FACT, QUESTION = "The staging database listens on port 6543.", "Which port does the staging database listen on?"
FAILURES = (IceError, openai.APIError)


@pytest.fixture
def connect(route, front, vault, window):
    """Gives a function that sends a request to a model, and adds each chunk, or the whole reply, to a list."""

    def through_client(name):
        async def send(received, request):
            async with await init(vault=vault.path) as client:
                model = f"{route.provider}:{name}"
                reply = await client.chat.completions.create(model=model, x_session_id="s1", **request)
                if request.get("stream"):
                    async for chunk in reply:
                        received.append(chunk)
                else:
                    received.append(reply)

        return lambda received, **request: asyncio.run(send(received, request))

    def through_proxy(name):
        # An upstream's window is for the user to give.
        upstream = ("--upstream", f"{route.url}/v1", "--max-input-tokens", window * 3 // 4)
        url = stack.enter_context(
            serving(*(upstream if front == "upstream" else ("--model", f"{route.provider}:{name}")))
        )
        options = {"api_key": "none", "max_retries": 0, "timeout": PATIENCE, "default_headers": {"X-Session-Id": "s1"}}
        client = stack.enter_context(openai.OpenAI(base_url=f"{url}/v1", **options))

        def send(received, **request):
            reply = client.chat.completions.create(model=name, **request)
            for each in reply if request.get("stream") else [reply]:
                received.append(each.to_dict())

        return send

    with ExitStack() as stack:
        yield through_client if front == "client" else through_proxy


def talk(*said):
    return [{"role": ("user", "assistant")[number % 2], "content": text} for number, text in enumerate(said)]


def whole(send, **request):
    send(received := [], **request)
    return received[0]


def pieces(chunks):
    return [text for chunk in chunks for choice in chunk["choices"] if (text := choice["delta"].get("content"))]


def test_a_stream_a_schema_and_a_cap(connect, front, vault):
    vault.remember(FACT)
    send, chunks = connect(MODEL), []
    send(chunks, messages=talk(QUESTION), stream=True, max_tokens=24)
    assert len(pieces(chunks)) > 1 and "6543" in "".join(pieces(chunks))
    assert texts(ledger(vault)[0]) == [QUESTION, "".join(pieces(chunks)).strip()]

    colour = {"type": "string", "enum": ["red", "blue"]}
    schema = {"type": "object", "properties": {"colour": colour}, "required": ["colour"], "additionalProperties": False}
    shape = {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
    [choice] = whole(send, messages=talk("Name a colour."), response_format=shape, max_tokens=60)["choices"]
    assert json.loads(choice["message"]["content"]) in ({"colour": "red"}, {"colour": "blue"})
    assert choice["finish_reason"] == "stop"

    # Ollama's /v1 ignores the newer name, and an upstream gets a request as it came.
    cap = {"max_tokens" if front == "upstream" else "max_completion_tokens": 3}
    reply = whole(send, messages=talk("Tell me a long story about a dragon."), **cap)
    assert (reply["choices"][0]["finish_reason"], reply["usage"]["completion_tokens"]) == ("length", 3)


def test_a_history_longer_than_the_window_is_paged_out_and_kept(connect, vault, window):
    said = [*(filler(number).strip() for number in range(10)), (filler(10) * 4).strip()]
    reply = whole(connect(MODEL), messages=talk(*said), max_tokens=2)
    assert window / 2 < reply["usage"]["prompt_tokens"] < window - 2
    assert texts(ledger(vault)[0])[:-1] == said


def test_a_missing_model_is_named(connect, route, vault):
    request = {"messages": talk(QUESTION), "max_tokens": 2}
    if isinstance(route.server, Ollama):
        with pytest.raises((IceError, openai.NotFoundError), match=r"absent.*not found"):
            whole(connect("absent"), **request)
    else:  # It answers to any name.
        assert whole(connect("absent"), **request)["usage"]["completion_tokens"] == 2
    assert texts(ledger(vault)[0])[0] == QUESTION


def test_a_killed_server_is_an_error_and_what_it_said_is_kept(tripwire, connect, vault):
    vault.remember(FACT)
    send, chunks = connect(MODEL), []
    with pytest.raises(FAILURES, match="broke off"):
        send(chunks, messages=talk(QUESTION), stream=True, max_tokens=24)
    assert pieces(chunks) and texts(ledger(vault)[0]) == [QUESTION, "".join(pieces(chunks)).strip()]
    tripwire.restart_target()
    assert whole(send, messages=talk("Go on."), max_tokens=2)["usage"]["completion_tokens"] == 2
