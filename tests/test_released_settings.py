"""Each setting and ICE_* variable of 474f635 still has its effect.

The database's are in test_released_postgres.py, and ICE_CAPTURE is in test_format_1.py.
"""

import json
import os
from pathlib import Path

import httpx2
import pytest
from helpers import ice, serving, texts, write

from icecli import IceError, Vault
from icecli.sdk import models

DEFAULTS = {
    "model": "local",
    "local_model": "hf:unsloth/Qwen3-4B-Instruct-2507-GGUF/Qwen3-4B-Instruct-2507-Q4_K_M.gguf",
    "database_url": "",
    "tenant": "default",
    "window": 16000,
    "local_window": 8192,
    "encoder": "Xenova/all-MiniLM-L6-v2",
    "encoder_file": "onnx/model_quantized.onnx",
}


@pytest.fixture(params=["settings.yaml", "variable"])
def choose(request, monkeypatch):
    """Sets a user's settings, in one of the two ways. The file also names every other, which must all be known."""

    def set_them(**settings):
        in_file = DEFAULTS | settings if request.param == "settings.yaml" else DEFAULTS
        lines = [f"{name}: {json.dumps(value)}\n" for name, value in in_file.items()]
        write(os.environ["ICE_HOME"], {"settings.yaml": "".join(lines)})
        if request.param == "variable":
            for name, value in settings.items():
                monkeypatch.setenv(f"ICE_{name.upper()}", str(value))

    return set_them


def model_in_use():
    return next(model.name for model in models.available() if model.in_use)


def test_model_and_local_model(choose):
    choose(local_model="hf:owner/small")
    assert model_in_use() == "hf:owner/small"
    choose(model="ollama:qwen3")
    assert model_in_use() == "ollama:qwen3"


def test_window(choose, vault, provider):
    message = "Read this list. " + "apple pear plum " * 1000
    list(vault.chat("roomy", model="openai:big").say(message))
    assert message.strip() in provider.last
    choose(window=2000)
    list(vault.chat("tight", model="openai:big").say(message))
    assert message.strip() not in provider.last


@pytest.mark.extra
def test_local_window(choose, vault, gguf):
    vault.remember("Know this list: " + "apple pear plum " * 200, rule=True)
    list(vault.chat(model=str(gguf)).say("Hello.", max_tokens=1))
    choose(local_window=512)  # llama.cpp rounds a window up to a multiple of 256.
    with pytest.raises(IceError, match="window"):
        list(vault.chat(model=str(gguf)).say("Hello."))


def test_encoder_and_encoder_file(choose, vault, tmp_path):
    from huggingface_hub import hf_hub_download

    (tmp_path / "encoder").mkdir()
    for name, original in (("mine.onnx", DEFAULTS["encoder_file"]), ("tokenizer.json", "tokenizer.json")):
        cached = hf_hub_download(DEFAULTS["encoder"], original, local_files_only=True)
        (tmp_path / "encoder" / name).symlink_to(cached)
    choose(encoder=str(tmp_path / "encoder"), encoder_file="mine.onnx")
    write(".", {"net.py": "def retry_call():\n    return 2\n"})
    assert vault.ingest(".", embed="all").vectors and "encoder/mine.onnx" in vault.status().encoder


def test_the_vaults_own_settings(vault):
    assert vault.context().budget == 4000
    write(vault.path, {"config.yaml": "format: 1\nbudget: 777\nembed_seconds: 5\n"})
    assert vault.context().budget == 777


def test_ice_home():
    ice("remember", "--global", "Tabs are four wide.")
    assert "Tabs are four wide." in Path(os.environ["ICE_HOME"], "vault/NOTES.md").read_text()


def test_ice_vault_and_the_flag_that_overrides_it(vault, tmp_path, monkeypatch):
    monkeypatch.setenv("ICE_VAULT", str(tmp_path / "named"))
    with Vault.discover(create=True) as named:
        assert named.path == tmp_path / "named"
    ice("remember", "Tabs are four wide.", "--vault", vault.path)
    assert texts(vault.memories()) == ["Tabs are four wide."]


def test_ice_session(vault, monkeypatch):
    ice("record", "--tool", "api", stdin="ok")
    monkeypatch.setenv("ICE_SESSION", "nightly")
    ice("record", "--tool", "api", stdin="ok")
    assert {session.name for session in vault.sessions()} == {"terminal", "nightly"}


def test_ice_upstream_key_and_the_tokens_file(vault, provider, tmp_path, monkeypatch):
    token = "a-token-for-this-test"
    write(tmp_path, {"tokens": f"user-1 {token}\n"})
    monkeypatch.setenv("ICE_UPSTREAM_KEY", "upstream-key")
    with serving("--upstream", f"{provider.url}/v1", "--tokens", tmp_path / "tokens") as url:
        assert httpx2.get(f"{url}/v1/models").status_code == 401
        assert httpx2.get(f"{url}/v1/models", headers={"X-Ice-Token": token}).status_code == 200
        assert httpx2.get(f"{url}/v1/models", headers={"Authorization": f"Bearer {token}"}).status_code == 200
    assert provider.headers[-1]["Authorization"] == "Bearer upstream-key"
