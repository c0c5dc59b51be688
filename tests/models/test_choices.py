"""Conversations go only to the model that was chosen for them, at the address where it was chosen."""

import os

import pytest
from helpers import ice, write
from provider import Provider

from icecli import IceError, Vault
from icecli.learning import background
from icecli.models.choices import save_verdict
from icecli.sdk import models

VARIABLES = ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL", "OLLAMA_HOST")
MODELS = ["openai:big", "anthropic:big", "gemini:big", "ollama:big"]
SAID = "The Zorblax deal closes in March, so rename the billing tenant before then."


@pytest.fixture
def other(provider):
    with Provider() as server:
        yield server
        server.shutdown()


def point_at(server, monkeypatch):
    for variable in VARIABLES:
        monkeypatch.setenv(variable, server.url)


def talk(vault):
    vault.add_messages("s", [{"role": "user", "content": SAID}, {"role": "assistant", "content": "I renamed it."}])


def test_the_chat_model_is_sent_no_other_conversation(vault, provider, monkeypatch):
    models.use("openai:big")
    monkeypatch.setenv("ICE_MODEL", "openai:big")
    talk(vault)
    background.schedule(vault.path, "s", "codex", has_ended=True)
    background.curate(vault._store, 60)
    assert vault.compact().model == "none" and vault.status().curator.model is None
    vault.dream()
    assert not provider.requests


def test_a_curator_is_chosen_for_one_project_and_is_not_the_chat_model(vault, provider, tmp_path):
    provider.default = '{"operations": []}'
    assert provider.url in ice("model", "use", "openai:big", "--curator").stdout
    with Vault.open(tmp_path / "second", create=True) as second:
        talk(second)
        assert second.compact().model == "none" and not provider.requests
    talk(vault)
    assert vault.compact().model == "openai:big" and "Zorblax" in provider.last
    assert "No language model is chosen" in ice("chat", stdin="Hello.\n", status=1).stderr


@pytest.mark.parametrize("flags", [["--curator"], []])
def test_none_turns_the_curator_off(vault, provider, flags):
    models.use("openai:big", curator_for=vault)
    ice("model", "use", "none", *flags)
    talk(vault)
    assert vault.compact().model == "none" and not provider.requests


@pytest.mark.parametrize("model", MODELS)
def test_only_the_saved_address_is_called(vault, provider, other, monkeypatch, model):
    save_verdict(model, passed=True)
    models.use(model)
    models.use(model, curator_for=vault)
    point_at(other, monkeypatch)
    assert "".join(vault.chat().say(SAID)) == "".join(vault.chat(model=model).say(SAID)) == "Noted."
    assert vault.compact().calls
    assert len(provider.requests) > 2 and not other.paths


@pytest.mark.parametrize("model", MODELS)
def test_a_choice_with_no_address_is_not_called_until_it_is_made_again(vault, provider, model):
    write(os.environ["ICE_HOME"], {"settings.yaml": f'model: "{model}"\n'})
    with pytest.raises(IceError, match=f"ice model use {model}"):
        vault.chat()
    assert not provider.paths
    models.use(model)
    assert "".join(vault.chat().say("Hello.")) == "Noted."


def test_thinking_before_a_lone_closing_tag_is_neither_printed_nor_kept(vault, provider):
    provider.default = "It could be 1111, but that is a guess, and I should not say so.\n</think>\n\nI do not know."
    assert ice("chat", "--model", "openai:big", stdin="Which port?\n").stdout.strip() == "I do not know."
    assert vault.messages(vault.sessions()[0].id)[-1]["content"] == "I do not know."
