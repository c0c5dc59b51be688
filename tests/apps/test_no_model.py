"""With no model chosen, the user is told what is at hand."""

import socket

import pytest
from helpers import has_vault, ice, write

from icecli import IceError
from icecli.sdk import Agent


@pytest.fixture(autouse=True)
def bare_machine(tmp_path, monkeypatch):
    monkeypatch.setattr("icecli.models.catalog._file", lambda _: None)  # The developer may have pulled the default.
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("A connection was made."))
    for name in ("GEMINI_API_KEY", "GOOGLE_API_KEY"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize("setting", ["", "none"])
def test_chat_lists_what_is_installed_without_running_it(project, tmp_path, setting):
    for program in ("claude", "ollama"):
        write(tmp_path, {f"bin/{program}": f"#!/bin/sh\necho > {tmp_path}/ran\n"})
        (tmp_path / "bin" / program).chmod(0o755)
    env = {"PATH": str(tmp_path / "bin"), "ANTHROPIC_API_KEY": "test-key", "ICE_MODEL": setting}
    told = ice("chat", stdin="hello\n", env=env, status=1).stderr
    lines = [line.split(maxsplit=4) for line in told.splitlines() if line.startswith("  ice chat --model ")]
    offered = {words[3]: words[4] for words in lines}
    assert list(offered) == [
        "agent:claude-code",
        "ollama:NAME",
        "openai:NAME",
        "anthropic:NAME",
        "gemini:NAME",
        "local",
    ]
    assert offered["ollama:NAME"].startswith("installed")
    assert (offered["anthropic:NAME"], offered["openai:NAME"]) == ("ANTHROPIC_API_KEY is set", "needs OPENAI_API_KEY")
    assert max(map(len, told.splitlines())) <= 80 and "compil" not in told and "test-key" not in told
    assert not (tmp_path / "ran").exists() and not has_vault(project)


def test_python_is_told_which_models_it_can_use(vault):
    for begin in (vault.chat, lambda: Agent(vault)):
        with pytest.raises(IceError, match=r"(?s)Name a model.*ollama:NAME"):
            begin()


def test_a_chosen_model_that_is_missing_is_named_instead(vault):
    told = ice("chat", stdin="hello\n", env={"ICE_MODEL": "gone.gguf"}, status=1).stderr
    assert "No language model is chosen" not in told and ("gone.gguf" in told or "llama-cpp-python" in told)
