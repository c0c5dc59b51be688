import compileall
import os

import psycopg
import pytest
from helpers import ROOT, SMALL_MODEL, git
from postgres import running_server
from provider import Provider

from icecli import Vault
from icecli.index.postgres_setup import set_up_for_application
from icecli.models.encoder import download_encoder
from icecli.models.tokens import download_tokenizer, load_token_counter
from icecli.sdk import models


def pytest_addoption(parser):
    parser.addoption("--extras", action="store_true", help="also run the tests that need optional parts")
    parser.addoption("--agents", action="store_true", help="also run the tests that need the real coding agents")
    parser.addoption("--steps", type=int, help="about how many steps the state machine runs, with no shrinking")
    parser.addoption("--seed", type=int, default=1, help="the state machine's seed")


def pytest_sessionstart(session):
    """Where PYTHONDONTWRITEBYTECODE is set, as in many containers, each process would compile `ice` anew."""
    compileall.compile_dir(ROOT / "icecli", quiet=1)


def pytest_collection_modifyitems(config, items):
    """Those tests are run or left out, and never skipped: a missing part fails them."""
    for marker, option in (("extra", "--extras"), ("agents", "--agents")):
        if not config.getoption(option):
            config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker(marker)])
            items[:] = [item for item in items if not item.get_closest_marker(marker)]


@pytest.fixture(scope="session", autouse=True)
def real_models():
    download_encoder()
    download_tokenizer()


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch, real_models):
    """A home of its own for each test; only the model cache is shared."""
    from icecli.models.hub import _cache_root

    monkeypatch.setenv("HF_HUB_CACHE", str(_cache_root()))
    for name in [
        name
        for name in os.environ
        if name.startswith(("ICE_", "GIT_", "XDG_", "OPENAI_", "ANTHROPIC_", "CLAUDE_", "CODEX_"))
    ]:
        monkeypatch.delenv(name)
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name, folder in {"USERPROFILE": "", "APPDATA": "AppData/Roaming"}.items():  # The same, on Windows.
        monkeypatch.setenv(name, str(tmp_path / "home" / folder))
    monkeypatch.setenv("ICE_HOME", str(tmp_path / "home" / "ice"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def project(tmp_path, monkeypatch):
    root = tmp_path / "project"
    root.mkdir()
    git(root, "init", "-q")
    monkeypatch.chdir(root)
    return root


@pytest.fixture
def notices():
    return []


@pytest.fixture
def vault(project, notices):
    with Vault.open(project / ".icevault", create=True, on_notice=notices.append) as opened:
        notices.clear()
        yield opened


@pytest.fixture(scope="session")
def count_tokens(real_models):
    return load_token_counter()


@pytest.fixture
def provider(monkeypatch):
    """Every provider's SDK is pointed at one loopback server."""
    server = Provider()
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    for name in ("ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL", "OLLAMA_HOST"):
        monkeypatch.setenv(name, server.url)
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"):
        monkeypatch.setenv(name, "test-key")
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture(scope="session")
def gguf(tmp_path_factory):
    """A real model, converted from the hub's safetensors."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ICE_HOME", str(tmp_path_factory.mktemp("models")))
        return models.pull(SMALL_MODEL).path


@pytest.fixture(scope="session")
def postgres():
    with running_server() as url:
        yield url


@pytest.fixture
def database(postgres, monkeypatch):
    """A new database that ice is set to use. The value is its administrator's URL."""
    name = f"test_{os.urandom(4).hex()}"
    with psycopg.connect(f"{postgres}/postgres", autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
    monkeypatch.setenv("ICE_DATABASE_URL", set_up_for_application(f"{postgres}/{name}", "ice", pytest.fail))
    return f"{postgres}/{name}"


@pytest.fixture
def one_tenant(database, monkeypatch):
    """All vaults share a tenant, as those of one team on several machines do."""
    monkeypatch.setenv("ICE_TENANT", "team")
