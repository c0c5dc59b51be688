"""`command:` and `agent:` models, their use, and the background curator. The real agents are in tests/agents."""

import json
import os
import shlex
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from types import SimpleNamespace

import pytest
from helpers import eventually, ice, import_talk, post, serving, write

from icecli import IceError
from icecli.base.clock import now
from icecli.base.report import Reporter
from icecli.learning import background
from icecli.models import catalog, usage
from icecli.models.language import Options
from icecli.sdk import models

NOTHING_FOUND = "print('{\"operations\": []}')"


def command(code, *arguments):
    return "command:" + shlex.join([sys.executable, "-c", code, *map(str, arguments)])


def ask(model, text="Hello", **options):
    opened = catalog.open_model(model, Reporter()) if isinstance(model, str) else model
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": text}]
    return "".join(piece for piece in opened.stream(messages, Options(**options)) if isinstance(piece, str))


def test_a_command_gets_the_prompt_and_the_schema_and_no_shell():
    reply = ask("command:cat", "é" * 200_000, schema={"type": "object"})
    assert reply.startswith("Be brief.\n\n" + "é" * 200_000) and reply.endswith('{"type": "object"}')
    assert ask("command:echo $HOME '; ls' > x.gguf") == "$HOME ; ls > x.gguf"


@pytest.mark.parametrize(
    ("model", "remedy"),
    [
        ("command:./absent", "Install it"),
        ("command: ", "Give command:PROGRAM"),
        ("command:cat 'x", "Close its quotes"),
        ("command:true", "reply was empty"),
        ("agent:cursor", "claude-code, codex, gemini, opencode"),
        (command("exit('Error: 429 Too Many Requests')"), "wait, and try again"),
        (command("exit('Not logged in')"), "Sign in again"),
    ],
)
def test_a_failure_names_its_remedy(model, remedy):
    with pytest.raises(IceError, match=remedy):
        ask(model)


def test_an_agent_that_is_not_installed_cannot_be_chosen(tmp_path):
    refused = ice("model", "use", "agent:codex", env={"PATH": str(tmp_path)}, status=1)
    assert "needs `codex`" in refused.stderr and catalog.ready_name() is None


def test_a_timeout_ends_the_programs_children_too(tmp_path, monkeypatch):
    monkeypatch.setenv("ICE_MODEL_TIMEOUT", "1")
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    with pytest.raises(IceError, match="model_timeout"):
        ask(f"command:sh -c '(echo started; sleep 600) > {pipe} & wait'")
    os.set_blocking(reader, True)
    with open(reader) as lines:
        assert lines.read() == "started\n"  # The end comes only once no process holds the pipe.


def test_a_chosen_command_works_from_any_folder(vault, project, monkeypatch):
    write(project, {"model.py": "print('Forty-two.')"})
    ice("model", "use", f"command:{sys.executable} model.py")
    assert "model.py" in ice("model", "list").stdout
    write(project, {"inner/model.py": "print('An impostor.')"})
    assert "Forty-two." in ice("chat", stdin="Hello\n", cwd=project / "inner").stdout


def test_a_vault_cannot_name_a_program(vault, tmp_path):
    import_talk(vault, "We chose Redis for the queue.")
    line = f'model: "command:touch {tmp_path / "ran"}"\n'
    write(vault.path, {"settings.yaml": line})
    ice("compact")
    write(vault.path, {"config.yaml": "format: 1\n" + line})
    assert "unknown setting 'model'" in ice("compact", status=1).stderr
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("route", ["chat/completions", "messages", "responses"])
def test_a_request_cannot_name_a_program(vault, tmp_path, route):
    said = {"input": "Hi"} if route == "responses" else {"messages": [{"role": "user", "content": "Hi"}]}
    with serving("--model", "command:echo Chosen by the user") as url:
        reply = post(f"{url}/v1/{route}", json={"model": f"command:touch {tmp_path / 'ran'}", **said})
    assert "Chosen by the user" in reply.text and not (tmp_path / "ran").exists()


def test_background_calls_stop_at_the_cap_until_the_next_day(monkeypatch):
    monkeypatch.setenv("ICE_DAILY_CALLS", "3")
    model = catalog.open_model("command:cat", Reporter())
    with ThreadPoolExecutor(8) as pool:
        calls = [pool.submit(ask, usage.metered(model, background=True)) for _ in range(8)]
    assert sum(isinstance(call.exception(), usage.CapReached) for call in calls) == 5
    assert ask(usage.metered(model, background=False))
    day = usage.today()
    assert (day.calls, day.background_calls) == (4, 3) and day.tokens > 0
    monkeypatch.setattr(usage, "now", lambda: now() + timedelta(days=1))
    assert usage.calls_left() == 3


@pytest.fixture
def wait(monkeypatch):
    """Moves the curator's clock on."""

    def by(minutes):
        later = background.time.time() + 60 * minutes
        monkeypatch.setattr(background, "time", SimpleNamespace(time=lambda: later, monotonic=time.monotonic))

    return by


def ended(vault, session, has_ended=True):
    import_talk(
        vault, f"Why is the {session} queue slow? We chose Redis for it.", "It lacks an index.", session=session
    )
    background.schedule(vault.path, session, "codex", has_ended=has_ended)


def test_the_curator_is_off_until_chosen(vault):
    ended(vault, "one")
    assert vault.status().curator.waiting == 0 and "Curator   off" in ice("status").stdout


@pytest.mark.parametrize(("code", "shown"), [("exit('Not logged in')", "Sign in again"), ("print('Sorry.')", "JSON")])
def test_a_failed_conversation_is_tried_again_ever_later(vault, monkeypatch, wait, code, shown):
    models.use(command(code), curator_for=vault)
    ended(vault, "one")
    for minutes, is_tried in [(0, True), (9, False), (2, True), (19, False)]:
        wait(minutes)
        before = usage.today().calls
        background.curate(vault._store, 60)
        assert (usage.today().calls > before) == is_tried
    assert shown in ice("status").stdout.partition("Last failure")[2]
    models.use(command(NOTHING_FOUND), curator_for=vault)
    wait(2)
    background.curate(vault._store, 60)
    assert (vault.status().curator.waiting, vault.status().curator.failure) == (0, None)


def test_a_quiet_conversation_is_read_later_and_the_cap_leaves_the_rest_waiting(vault, monkeypatch, wait):
    models.use(command(NOTHING_FOUND), curator_for=vault)
    monkeypatch.setenv("ICE_DAILY_CALLS", "1")
    ended(vault, "one", has_ended=False)
    ended(vault, "two", has_ended=False)
    assert not background.is_due(vault.path)
    wait(21)
    background.curate(vault._store, 60)
    assert "1 conversation will be read tomorrow" in ice("status").stdout


def test_the_end_of_a_conversation_has_a_job_call_the_model_outside_the_vault(vault, project, tmp_path):
    seen = tmp_path / "seen"
    code = f"import os, sys; open(sys.argv[1], 'w').write(os.getcwd() + sys.stdin.read()); {NOTHING_FOUND}"
    ice("model", "use", command(code, seen), "--curator")
    for name in ("UserPromptSubmit", "SessionEnd"):
        event = {
            "hook_event_name": name,
            "session_id": "s",
            "cwd": str(project),
            "prompt": "We chose Redis for queues.",
        }
        ice("hook", "codex", stdin=json.dumps(event))
    eventually(lambda: usage.today().tokens and not background.count_waiting(vault.path))
    assert seen.read_text().startswith(os.environ["ICE_HOME"]) and "Redis" in seen.read_text()


def test_connect_offers_the_curator_until_a_choice_is_made(vault, tmp_path, monkeypatch):
    write(tmp_path, {"bin/codex": "#!/bin/sh\n"})
    (tmp_path / "bin/codex").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    assert "`ice model use agent:codex --curator`" in ice("connect", "codex").stdout
    assert catalog.ready_name() is None
    ice("model", "use", "none", "--curator")
    assert "model use" not in ice("connect", "codex").stdout


def test_a_wrong_model_in_the_settings_is_named_with_its_line(vault):
    write(os.environ["ICE_HOME"], {"settings.yaml": "window: 4000\nmodel: gpt\n"})
    assert "settings.yaml, line 2: 'gpt' names no model" in ice("model", "list", status=1).stderr
    assert "ICE_MODEL: 'big' names no model" in ice("model", "list", env={"ICE_MODEL": "big"}, status=1).stderr
