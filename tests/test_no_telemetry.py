"""No dependency reports home. Real processes run under network_guard/, which allows only the test's own server.

The guard sees what goes through Python's sockets. Native code goes round it, so onnxruntime is held to its opt-out.
"""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ICE, ROOT, ice_process, write
from mcp import Client, StdioServerParameters
from provider import Provider


@pytest.fixture
def logged(provider, tmp_path, monkeypatch):
    """Guards new processes. The value gives what they logged of one kind: allowed, refused or imported."""
    for name in [name for name in os.environ if name.upper().endswith(("_PROXY", "TELEMETRY", "_TRACK", "_OFFLINE"))]:
        monkeypatch.delenv(name)  # The opt-outs must be ice's own.
    log = tmp_path / "guard.jsonl"
    log.touch()
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests/network_guard"))
    monkeypatch.setenv("GUARD_ALLOWS", provider.url.removeprefix("http://"))
    monkeypatch.setenv("GUARD_LOG", str(log))
    monkeypatch.setenv("HF_ENDPOINT", provider.url)
    return lambda kind: {value for its, value in map(json.loads, log.read_text().splitlines()) if its == kind}


def test_the_guard_refuses_and_logs_a_connection_that_a_library_would_hide(logged):
    with Provider() as other:
        program = f"import urllib.request\ntry: urllib.request.urlopen({other.url!r})\nexcept OSError: pass"
        subprocess.run([sys.executable, "-c", program], check=True)
        other.shutdown()
    assert logged("refused") == {str(other.server_address)} and not other.paths


def test_local_work_opens_no_connection(project, logged):
    async def ask_over_mcp():
        server = StdioServerParameters(command=ICE[0], args=[*ICE[1:], "mcp"], env=dict(os.environ))
        async with Client(server) as client:
            return (await client.call_tool("context", {"query": "zebra"})).content[0].text

    write(project, {"a.py": "def zebra(): pass\n"})
    ice_process("ingest", ".")
    ice_process("remember", "The zebra is striped.")
    assert "def zebra" in ice_process("context", "zebra", "--depth", "deep").stdout
    assert "striped" in asyncio.run(ask_over_mcp())
    assert not logged("refused") and not logged("allowed")
    assert logged("imported") == {"onnxruntime with ORT_DISABLE_TELEMETRY=1"}
    assert set(os.listdir(Path.home())) <= {"ice"}  # No device id, and no events kept to send later.


@pytest.mark.parametrize(
    ("model", "paths"),
    [
        ("openai:big", ["/v1/models", "/v1/chat/completions"]),
        ("anthropic:big", ["/v1/models/big", "/v1/messages"]),
        ("gemini:big", ["/v1/models/big", "/v1/models/big:streamGenerateContent?alt=sse"]),
        ("ollama:big", ["/api/show", "/api/chat"]),
    ],
)
def test_a_providers_sdk_asks_for_the_window_and_the_reply_and_nothing_else(vault, provider, logged, model, paths):
    assert "Noted." in ice_process("chat", "--model", model, stdin="Hello.\n").stdout
    assert provider.paths == paths and logged("allowed") and not logged("refused")


def test_the_hubs_client_asks_only_for_model_files(project, provider, logged, tmp_path):
    write(project, {"a.py": "zebra = 1\n"})
    ice_process("ingest", ".", env={"HF_HUB_CACHE": str(tmp_path / "empty")})
    assert provider.paths and all("/resolve/main/" in path for path in provider.paths)
    assert logged("imported") == {"huggingface_hub with HF_HUB_DISABLE_TELEMETRY=1"} and not logged("refused")
