"""A slow request holds up nobody else, and a client that leaves takes its upstream call with it."""

import json
import select
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import urlsplit

import provider as providers
import pytest
from helpers import PATIENCE, ask, eventually, ledger, serving

from icecli import IceError, Vault
from icecli.apps.gateway import Gateway
from icecli.base.report import Reporter
from icecli.models import catalog
from icecli.models.language import Options
from icecli.models.providers.connection import Cancellation

WORDS = "word word "
OPENINGS = {  # Of each provider's stream, up to its first words.
    "openai": providers.openai(WORDS, None)[1][1],
    "anthropic": "".join(providers.anthropic(WORDS, None, 1, False)[1][:4]),
    "gemini": providers.gemini(WORDS, None)[1][0],
    "ollama": providers.ollama(WORDS, None)[1][0],
}
SILENCES = [(False, "nothing"), (False, "one word"), (True, "nothing"), (True, "one word")]


def send(url, stream=False, user=None):
    """A request on a socket of its own, left unanswered for now."""
    body = json.dumps({"model": "big", "stream": stream, "messages": [{"role": "user", "content": "Count."}]})
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {len(body)}\r\n"
    client = socket.create_connection(("127.0.0.1", urlsplit(url).port), PATIENCE)
    client.sendall("".join((head, f"X-User-Id: {user}\r\n" if user else "", "\r\n", body)).encode())
    return client


@pytest.mark.parametrize(
    ("model", "stream", "upstream_says"),
    [
        *((model, *silence) for model in (None, *OPENINGS) for silence in SILENCES),
        (None, True, "words without end"),
        ("openai", False, "words without end"),
        ("openai", True, "words without end"),
    ],
)
def test_a_client_that_hangs_up_closes_its_upstream_call(vault, provider, monkeypatch, model, stream, upstream_says):
    called, closed, test_ended = threading.Event(), threading.Event(), threading.Event()
    chunk = OPENINGS[model or "openai"].encode()

    def never_finish(handler):
        is_stream = json.loads(handler.rfile.read(int(handler.headers["Content-Length"]))).get("stream", True)
        if upstream_says != "nothing":
            kind = "text/event-stream" if is_stream else "application/json"
            handler.wfile.write(f"HTTP/1.0 200 OK\r\nContent-Type: {kind}\r\n\r\n".encode() + chunk)
        called.set()
        while not select.select([handler.connection], [], [], 0.02)[0]:
            if test_ended.is_set():
                return
            if upstream_says == "words without end":
                handler.wfile.write(chunk)
        closed.set()

    monkeypatch.setattr(providers.Handler, "do_POST", never_finish)
    is_mid_stream = stream and "word" in upstream_says
    option = ("--model", f"{model}:big") if model else ("--upstream", provider.url)
    with serving(*option) as url, ExitStack() as ending:
        ending.callback(test_ended.set)
        with send(url, stream) as client, client.makefile("rb") as reply:
            assert called.wait(PATIENCE)
            if is_mid_stream:
                assert any(b"word" in line for line in reply)
        assert closed.wait(PATIENCE)
        if is_mid_stream:
            assert eventually(lambda: ledger(vault)[0][1:])[0].text.startswith("word")


@pytest.mark.parametrize("name", OPENINGS)
def test_a_cancelled_call_ends_untried_again_though_the_provider_keeps_connections(provider, monkeypatch, name):
    """The first answer invites the client to use its connection again."""

    def stream(handler, events):
        data = "".join(events).encode()
        head = f"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Length: {len(data)}\r\n\r\n"
        handler.wfile.write(head.encode() + data)
        handler.close_connection = False

    def call(cancellation):
        with ThreadPoolExecutor(1, initializer=cancellation.attach) as worker:
            return worker.submit(list, model.stream([{"role": "user", "content": "Count."}], Options())).result()

    def cancel_and_stay_silent(_):
        second.cancel()
        has_ended.wait(PATIENCE)
        return "Late."

    monkeypatch.setattr(providers.Handler, "stream", stream)
    model, first, second = catalog.open_model(f"{name}:big", Reporter()), Cancellation(), Cancellation()
    has_ended = threading.Event()
    provider.replies = ["Early.", cancel_and_stay_silent]
    call(first)
    with pytest.raises(IceError):
        call(second)
    has_ended.set()
    first.cancel()
    assert len(provider.requests) == 2


@pytest.mark.parametrize("slow_at", ["making the vault", "the prompt", "the provider"])
def test_slow_requests_stall_neither_another_user_nor_health(vault, provider, monkeypatch, slow_at):
    waiting, release = [], threading.Event()
    requests = 1 if slow_at == "the provider" else 45  # More than a shared pool has threads.

    def wait():
        waiting.append(None)
        release.wait()
        return "Late."

    def slowed(method):
        def call(self, first, *rest):
            if first == "slow" or (rest and rest[0].user == "slow"):
                wait()
                raise TimeoutError
            return method(self, first, *rest)

        return call

    if slow_at == "the provider":
        provider.replies = [lambda _: wait()]
    else:
        owner, name = (Vault, "for_user") if slow_at == "making the vault" else (Gateway, "prepare")
        monkeypatch.setattr(owner, name, slowed(getattr(owner, name)))
    with serving("--upstream", provider.url) as url, ExitStack() as ending:
        ending.callback(release.set)
        for _ in range(requests):
            ending.enter_context(send(url, user="slow"))
        eventually(lambda: len(waiting) == requests)
        assert ask(url, "Hello.", user_id="quick").json()["choices"][0]["message"]["content"] == "Noted."
        with socket.create_connection(("127.0.0.1", urlsplit(url).port), PATIENCE) as client:
            client.sendall(b"GET /health HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")
            assert client.recv(100).startswith(b"HTTP/1.1 200")
