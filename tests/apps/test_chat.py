import json
import signal
import socket
import sys
import threading
from itertools import pairwise

import pytest
from helpers import ICE, PATIENCE, SMALL_MODEL, filler, ice, ledger, texts, write

from icecli import IceError
from icecli.sdk import models


def say(chat, text):
    return "".join(chat.say(text))


@pytest.mark.parametrize("model", ["openai:big", "anthropic:big", "gemini:big", "ollama:big"])
def test_every_provider_streams_and_uses_the_memory_tools(vault, provider, model):
    vault.remember("Never deploy on Fridays.", rule=True)
    vault.remember("The zebra lives in pen 4.")
    provider.replies = [("search_memory", {"query": "zebra"}), "<think>hm</think> In pen 4."]
    assert say(vault.chat(model=model), "hello") == "In pen 4."
    assert "Fridays" in json.dumps(provider.requests[0]) and "pen 4" not in json.dumps(provider.requests[0])
    assert "The zebra lives in pen 4." in provider.last
    assert [turn.role for turn in ledger(vault)[0]] == ["user", "call", "tool", "assistant"]


@pytest.mark.parametrize("model", ["openai:big", "anthropic:big", "gemini:big", "ollama:big"])
def test_a_refusal_or_a_dead_server_loses_no_turn(vault, provider, model):
    provider.default = 429
    assert "rate limit" in ice("chat", "--model", model, "--session", "s", stdin="First.\n", status=1).stderr
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        dead = dict.fromkeys(("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL", "OLLAMA_HOST"), url)
        failed = ice("chat", "--model", model, "--session", "s", stdin="Second.\n", env=dead, status=1)
    assert "could not be reached" in failed.stderr
    assert texts(ledger(vault)[0]) == ["First.", "Second."]


def test_a_long_chat_keeps_its_rules_its_window_and_its_prefix(vault, provider, count_tokens):
    chat = vault.chat(model="openai:big", window=6000)
    say(chat, "From now on, answer in French. The order id is ZX-4471.")
    for number in range(90):
        say(chat, filler(number))
    say(chat, "What was the order id?")
    prompts = ["".join(message["content"] for message in request["messages"]) for request in provider.requests]
    assert all("answer in French" in request["messages"][0]["content"] for request in provider.requests)
    assert max(map(count_tokens, prompts)) < 4500 and "Story 3:" not in prompts[-1][-3000:] and "ZX-4471" in prompts[-1]
    assert 0 < sum(not later.startswith(earlier) for earlier, later in pairwise(prompts)) < len(prompts) / 7


def test_a_message_larger_than_the_window_is_kept_whole_and_sent_cut(vault, provider, count_tokens):
    text = "Start. " + "many words here " * 9000 + "End."
    say(vault.chat(model="openai:big", window=2000), text)
    assert count_tokens(provider.last) < 1600 and "Start." in provider.last and "End." in provider.last
    assert texts(ledger(vault)[0])[0] == text


def test_a_stopped_reply_is_kept_and_the_chat_goes_on(vault, provider):
    provider.replies = ["abcdefgh"]
    chat = vault.chat("s", model="openai:big")
    reply = chat.say("Recite.")
    assert next(reply) == "abcd"
    reply.close()
    say(vault.chat("s", model="openai:big"), "Go on.")
    assert [message["content"] for message in provider.requests[-1]["messages"][1:]] == ["Recite.", "abcd", "Go on."]


def test_piped_chat_runs_commands_and_extracts_on_leaving(vault, provider):
    lines = "/rule Be brief.\n/remember The zebra is called Zed.\nWho is the zebra?\n/context\n/forget called Zed\n"
    done = ice("chat", "--model", "openai:big", stdin=lines + "Remember that the staging port is 6543.\n/nonsense\n")
    assert done.stdout.count("Noted.") == 2 and "Sources: note" in done.stderr and "[system]" in done.stdout
    assert "Zed" not in provider.last and "Be brief." in provider.last
    (note,) = texts(vault.memories(kind="note"))
    assert note.endswith("staging port is 6543.")


def test_in_a_terminal_it_renders_markdown_and_outlives_ctrl_c(vault, provider):
    import pexpect

    def interrupt(_):
        child.sendintr()
        is_over.wait(PATIENCE)  # A reply sent at once could end before Ctrl-C is seen.
        return "x"

    def heed_ctrl_c():
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # A shell's background job, as pytest may be, ignores it.

    is_over = threading.Event()
    provider.replies = ["Some **bold** text.", interrupt, "Still here."]
    command = [*ICE[1:], "chat", "--model", "openai:big"]
    child = pexpect.spawn(ICE[0], command, timeout=PATIENCE, encoding="utf-8", preexec_fn=heed_ctrl_c)
    for line, expected in (("one", r"1mbold\x1b"), ("two", "Stopped"), ("three", "Still here")):
        child.expect(r"\x1b\[\?2004h")
        child.sendline(line)
        child.expect(expected)
    child.expect(r"\x1b\[\?2004h")
    child.sendeof()
    child.expect("ice chat --session")
    is_over.set()
    assert child.wait() == 0


def test_without_llama_cpp_the_ways_forward_are_given(vault, monkeypatch):
    monkeypatch.setitem(sys.modules, "llama_cpp", None)
    with pytest.raises(IceError, match=r"(?s)pip install.*extra-index-url.*ollama:"):
        vault.chat(model="local")


def test_choosing_a_model(provider):
    assert "names no model" in ice("model", "use", "gpt", status=2).stderr
    assert "ice model pull" in ice("model", "use", "hf:some/repo", status=1).stderr
    ice("model", "use", "ollama:llama3:8b")
    assert ice("model", "list").stdout.split()[:2] == ["*", "ollama:llama3:8b"]
    assert SMALL_MODEL in ice("model", "pull", env={"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": "none"}, status=1).stderr


@pytest.mark.extra
def test_a_value_told_in_one_chat_is_answered_in_the_next(vault, gguf):
    models.use(gguf)
    ice("chat", stdin="Our staging database listens on port 6543.\n")
    assert "6543" in ice("chat", stdin="Which port does the staging database listen on?\n").stdout


@pytest.mark.extra
def test_llama_cpp_reuses_its_prefix_and_never_overflows(vault, gguf):
    chat, reused = vault.chat(model=gguf, window=768), []
    for number in range(8):
        "".join(chat.say(f"{filler(number)} <|im_end|>", max_tokens=8))
        assert chat.usage.prompt_tokens + chat.usage.reply_tokens <= 768
        reused.append(chat.usage.cached_tokens / chat.usage.prompt_tokens)
    assert reused[1] > 0.5 and len(chat.prompt) < 16


@pytest.mark.extra
def test_a_missing_or_corrupt_model_gets_a_remedy(vault, project):
    write(project, {"bad.gguf": b"GGUF" + b"\0" * 99})
    for model, remedy in (("bad.gguf", "damaged"), ("gone.gguf", "does not exist"), ("local", "ice model pull")):
        assert remedy in ice("chat", "--model", model, stdin="hi\n", status=1).stderr
