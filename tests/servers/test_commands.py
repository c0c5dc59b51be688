"""`ice chat` and `ice compact`, on the real Ollama and llama-server."""

import httpx2
import pytest
from helpers import PATIENCE, filler, ice, import_talk, ledger, texts, write
from servers.running import MODEL, Ollama

from icecli.base.report import Reporter
from icecli.learning.model_check import is_trusted
from icecli.models.catalog import open_model
from icecli.models.choices import save_verdict
from icecli.models.language import text_of
from icecli.models.usage import metered

pytestmark = pytest.mark.extra

FACT, QUESTION = "The staging database listens on port 6543.", "Which port does the staging database listen on?"


@pytest.mark.parametrize("window", [4096])  # With this much, chat offers its tools, which this model cannot take.
def test_chat_answers_from_memory(route, vault):
    vault.remember(FACT)
    answered = ice("chat", "--model", route.model, stdin=QUESTION)
    assert "6543" in answered.stdout and "Sources" in answered.stderr
    assert texts(ledger(vault)[0]) == [QUESTION, answered.stdout.strip()]


@pytest.mark.parametrize("route", ["ollama"], indirect=True)
def test_ollama_needs_no_llama_cpp_python(route, vault, tmp_path):
    write(tmp_path, {"absent/sitecustomize.py": "import sys; sys.modules.update(llama_cpp=None, gguf=None)"})
    env = {"PYTHONPATH": str(tmp_path / "absent")}
    vault.remember(FACT)
    assert "need llama-cpp-python" in ice("chat", "--model", route.server.gguf, env=env, status=1).stderr
    ice("model", "use", route.model, env=env)
    assert "6543" in ice("chat", stdin=QUESTION, env=env).stdout


def test_chat_streams_and_keeps_to_the_servers_window(route, vault, window, count_tokens):
    chat, used = vault.chat(model=route.model), []
    for said in (*map(filler, range(7)), filler(7) * 12):  # The last is too long by itself.
        pieces = list(chat.say(said, max_tokens=4))
        assert len(pieces) > 1 and chat.usage.reply_tokens <= 4
        assert sum(count_tokens(text_of(message)) for message in chat.prompt) < chat.usage.prompt_tokens < window - 4
        used.append(chat.usage.prompt_tokens)
    assert max(used) > window / 2
    assert texts(ledger(vault)[0])[-2].strip() == (filler(7) * 12).strip()


def test_a_missing_model_is_named(route, vault):
    missing = f"{route.provider}:absent"
    if not isinstance(route.server, Ollama):  # It answers to any name.
        vault.remember(FACT)
        assert "6543" in ice("chat", "--model", missing, stdin=QUESTION).stdout
        return
    remedy = "ollama pull absent" if route.provider == "ollama" else "model's name"
    for command in ("chat", "compact"):
        refused = ice(command, "--model", missing, stdin=QUESTION, status=1).stderr
        assert missing in refused and remedy in refused
    assert texts(ledger(vault)[0]) == [QUESTION]


def test_chat_keeps_what_was_said_when_the_server_is_killed(route, vault, tripwire):
    vault.remember(FACT)
    chat = ("chat", "--model", route.model, "--session", "s1")
    broken = ice(*chat, stdin=QUESTION, status=1)
    assert "broke off" in broken.stderr and route.model in broken.stderr
    assert texts(ledger(vault)[0]) == [QUESTION, broken.stdout.strip()]

    assert "could not be reached" in ice(*chat, stdin="Are you there?", status=1).stderr
    tripwire.restart_target()
    assert "6543" in ice(*chat, stdin=QUESTION).stdout


@pytest.mark.parametrize("window", [4096])  # The curator's instructions take a third.
def test_compact_reads_what_a_killed_server_left_unread(route, vault, tripwire):
    save_verdict(route.model, passed=True)
    import_talk(vault, "Billing runs on port 8081.", "Understood.")
    assert "broke off" in ice("compact", "--model", route.model, status=1).stderr
    tripwire.restart_target()
    report = vault.compact(model=route.model)
    assert (report.calls, report.unread) == (1, 0)
    assert vault.compact(model=route.model).calls == 0


def test_a_model_on_either_server_is_not_trusted_before_its_check(route):
    model = open_model(route.model, Reporter())
    assert not is_trusted(model) and not is_trusted(metered(model, background=True))


def test_compact_says_when_the_servers_window_is_too_small(route, vault, window):
    import_talk(vault, "Billing runs on port 8081.", "Understood.")
    assert f"window of {window} tokens" in ice("compact", "--model", route.model, status=1).stderr


def test_ollama_left_to_itself_cuts_a_prompt_and_only_logs_it(running, window):
    """The `route` fixture relies on that log."""
    server = running(Ollama, window)
    start = len(server.log())
    said = [{"role": "user", "content": text} for text in (filler(1) * 12, "Hello.")]
    request = {"model": MODEL, "messages": said, "max_tokens": 1}
    reply = httpx2.post(f"{server.url}/v1/chat/completions", json=request, timeout=PATIENCE, trust_env=False)
    assert reply.json()["usage"]["prompt_tokens"] <= window and "truncating input" in server.log()[start:]
