"""What a cold call keeps to start sooner changes nothing that it prints, and may be lost or damaged."""

import subprocess
import sys

import pytest

from icecli.models import hub
from icecli.models.encoder import Encoder, installed_encoder

SLOW_TO_LOAD = {"tokenizers", "numpy", "yaml"}
CALL = """
import sys
from icecli import Vault
print(Vault.discover().context("how is the café invoice rounded", depth="fast").text)
print(*sys.modules)
"""


def cold_context():
    done = subprocess.run([sys.executable, "-X", "utf8", "-c", CALL], capture_output=True, check=True, encoding="utf-8")
    text, _, modules = done.stdout.rstrip().rpartition("\n")
    return text, set(modules.split())


@pytest.fixture
def filled(vault, project):
    (project / "invoice.py").write_text('def round_invoice():\n    """The café rounds down."""\n', "utf-8")
    vault.ingest(project, embed="none")
    vault.remember("Never round an invoice twice — ask Zoë.", kind="rule")
    return vault


def test_a_second_call_loads_nothing_slow(filled):
    first, _ = cold_context()
    second, modules = cold_context()
    assert first == second and "café rounds down" in second and "Zoë" in second
    assert not modules & SLOW_TO_LOAD


@pytest.mark.parametrize("codec", ["cp1252", "utf-16"])
def test_files_saved_again_in_another_encoding_read_the_same(filled, project, codec):
    before = filled.context("café invoice", depth="fast").text
    for path in (project / "invoice.py", project / ".icevault" / "CONSTRAINTS.md"):
        path.write_bytes(path.read_text("utf-8").encode(codec))
    assert [filled.context("café invoice", depth="fast").text for _ in range(2)] == [before, before]


@pytest.fixture
def own_model(tmp_path, monkeypatch):
    """The encoder's two files, in a cache of this test's own."""
    _, model, vocabulary = installed_encoder()
    monkeypatch.setenv("HF_HUB_CACHE", str(cache := tmp_path / "hub"))
    cache.mkdir()
    (cache / "model.onnx").symlink_to(model)
    return cache / "model.onnx", vocabulary


def test_the_optimised_encoder_gives_the_same_vectors_and_is_mended(own_model, tmp_path):
    model, vocabulary = own_model
    texts = ["how is the invoice rounded", "retry with backoff " * 40, "é"]
    (outside := tmp_path / "model.onnx").symlink_to(model)
    expected = Encoder(outside, vocabulary).encode(texts)
    assert not (tmp_path / ".ice").exists()

    assert Encoder(model, vocabulary).encode(texts) == expected
    [copy] = hub.derived_folder(model).iterdir()
    with copy.open("r+b") as file:
        file.seek(copy.stat().st_size // 2)
        file.write(damage := b"damage" * 200_000)
    assert Encoder(model, vocabulary).encode(texts) == expected
    [copy] = hub.derived_folder(model).iterdir()
    assert damage not in copy.read_bytes()


def test_the_encoder_loads_where_no_copy_can_be_saved(own_model):
    hub.derived_folder(own_model[0]).touch()
    assert len(Encoder(*own_model).encode(["invoice"])[0]) == 384
