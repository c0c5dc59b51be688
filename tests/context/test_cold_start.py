"""What a call from a new process loads and reads."""

import subprocess
import sys

import pytest

from icecli.base.errors import IceError
from icecli.models import tokens

SLOW_TO_LOAD = {"git", "numpy", "onnxruntime", "psycopg", "yaml"}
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


def test_a_damaged_tokenizer_is_reported(tmp_path):
    (damaged := tmp_path / "tokenizer.json").write_text('{"model":')
    with pytest.raises(IceError, match="cannot be loaded"):
        tokens._load(damaged)
