"""A slow request holds up nobody else, and a client that leaves takes its upstream call with it."""

import json
import select
import socket
import threading
from contextlib import ExitStack
from urllib.parse import urlsplit

import provider as providers
import pytest
from helpers import PATIENCE, ask, eventually, ledger, serving

from icecli import Vault
from icecli.sdk.gateway import Gateway

CHUNK = providers.openai("word word ", None)[1][1].encode()


def send(url, stream=False, user=None):
    """A request on a socket of its own, left unanswered for now."""
    body = json.dumps({"model": "big", "stream": stream, "messages": [{"role": "user", "content": "Count."}]})
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {len(body)}\r\n"
    client = socket.create_connection(("127.0.0.1", urlsplit(url).port), PATIENCE)
    client.sendall("".join((head, f"X-User-Id: {user}\r\n" if user else "", "\r\n", body)).encode())
    return client


@pytest.mark.parametrize(
    ("option", "stream", "upstream_says"),
    [
        ("--upstream", False, "nothing"),
        ("--upstream", False, "its headers"),
        ("--upstream", True, "nothing"),
        ("--upstream", True, "one word"),
        ("--upstream", True, "words without end"),
        ("--model", False, "words without end"),
        ("--model", True, "words without end"),
    ],
)
def test_a_client_that_hangs_up_closes_its_upstream_call(vault, provider, monkeypatch, option, stream, upstream_says):
    called, closed, test_ended = threading.Event(), threading.Event(), threading.Event()

    def never_finish(handler):
        is_stream = json.loads(handler.rfile.read(int(handler.headers["Content-Length"])))["stream"]
        if upstream_says != "nothing":
            kind = "text/event-stream" if is_stream else "application/json"
            handler.wfile.write(f"HTTP/1.0 200 OK\r\nContent-Type: {kind}\r\n\r\n".encode() + CHUNK)
        called.set()
        while not select.select([handler.connection], [], [], 0.02)[0]:
            if test_ended.is_set():
                return
            if upstream_says == "words without end":
                handler.wfile.write(CHUNK)
        closed.set()

    monkeypatch.setattr(providers.Handler, "do_POST", never_finish)
    is_mid_stream = stream and "word" in upstream_says
    with serving(option, provider.url if option == "--upstream" else "openai:big") as url, ExitStack() as ending:
        ending.callback(test_ended.set)
        with send(url, stream) as client, client.makefile("rb") as reply:
            assert called.wait(PATIENCE)
            if is_mid_stream:
                assert any(b"word" in line for line in reply)
        assert closed.wait(PATIENCE)
        if is_mid_stream:
            assert eventually(lambda: ledger(vault)[0][1:])[0].text.startswith("word")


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
