import os

import pytest
from helpers import git

from icecli import Vault
from icecli.models.encoder import download_encoder
from icecli.models.ruler import download_ruler, load_ruler


@pytest.fixture(scope="session", autouse=True)
def real_models():
    download_encoder()
    download_ruler()


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch, real_models):
    """A home of its own for each test; only the model cache is shared."""
    from icecli.models.hub import _cache_root

    monkeypatch.setenv("HF_HUB_CACHE", str(_cache_root()))
    for name in [name for name in os.environ if name.startswith(("ICE_", "GIT_", "XDG_"))]:
        monkeypatch.delenv(name)
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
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
def ruler(real_models):
    return load_ruler()
