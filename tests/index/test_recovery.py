import shutil
import socket

import apsw
import pytest
from helpers import ice, ice_process, paths, texts, write

from icecli.models.encoder import installed_encoder


@pytest.fixture
def filled(vault, project):
    write(project, {"a.py": "def zebra():\n    return 1\n"})
    vault.ingest(project)
    vault.remember("Never shout.", rule=True)
    vault.remember("The zebra is striped.")
    vault.close()
    return vault


def scribble(path):
    data = path.read_bytes()
    path.write_bytes(data[:32768] + b"\xa5" * (len(data) - 32768))


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: shutil.rmtree(path.parent),
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:20000]),
        lambda path: path.write_bytes(b"garbage" * 1000),
        scribble,
    ],
)
def test_a_lost_index_is_rebuilt_with_one_line(filled, damage):
    damage(filled.path / "cache/index.db")
    done = ice("context", "zebra")
    assert "striped" in done.stdout and "def zebra" in done.stdout
    assert len(done.stderr.splitlines()) == 1 and "rebuilt" in done.stderr
    assert ice("context", "zebra").stderr == ""


@pytest.mark.parametrize("lock", ["BEGIN IMMEDIATE", "PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE"])
def test_hand_edits_show_while_the_index_is_locked(filled, lock):
    holder = apsw.Connection(str(filled.path / "cache/index.db"))
    holder.execute(lock).fetchall()
    write(filled.path, {"NOTES.md": "- The zebra is spotted.\n"})
    text = ice_process("context", "zebra").stdout
    assert "Never shout." in text and "spotted" in text and "striped" not in text
    ice_process("remember", "Saved all the same.")
    holder.close()
    assert texts(filled.search("saved", limit=1)) == ["Saved all the same."]


def test_an_open_vault_notices_that_its_index_was_deleted(filled):
    filled.search("zebra")
    shutil.rmtree(filled.path / "cache")
    assert set(paths(filled.search("zebra"))) >= {"a.py", "NOTES.md"}
    assert (filled.path / "cache/index.db").exists()


def test_vectors_of_two_encoders_are_never_mixed(filled, tmp_path, monkeypatch, notices):
    _, model, vocabulary = installed_encoder()
    write(tmp_path / "other", {"model.onnx": model.read_bytes(), "tokenizer.json": vocabulary.read_bytes()})
    monkeypatch.setenv("ICE_ENCODER", str(tmp_path / "other"))
    monkeypatch.setenv("ICE_ENCODER_FILE", "model.onnx")
    assert filled.status().vectors == 0
    assert "meaning" not in filled.search("zebra", kind="code")[0].why
    assert filled.ingest().vectors == 1
    assert sum("encoder has changed" in notice for notice in notices) == 1


def test_an_encoder_of_another_width_replaces_the_vectors(filled, monkeypatch):
    class Narrow:
        def encode(self, texts, max_tokens=0):
            return [bytes([len(text) % 100 + 1] * 16) for text in texts]

        def encode_query(self, text):
            return self.encode([text])[0]

    monkeypatch.setattr("icecli.index.store.Store.encoder", lambda _: ("narrow", Narrow()))
    assert filled.ingest().vectors == 1
    assert "meaning 1.00" in filled.search("zebra", kind="code")[0].why


def test_with_no_encoder_words_work_and_it_is_said_once(project, tmp_path):
    write(project, {"a.py": "def zebra(): pass\n"})
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        env = {"HF_HUB_CACHE": str(tmp_path / "empty"), "HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}"}
        assert ice_process("ingest", ".", env=env).stderr.count("words only") == 1
        assert ice_process("remember", "x", env=env).stderr == ""
        done = ice_process("context", "zebra", env=env)
    assert "def zebra" in done.stdout and done.stderr == ""


def test_each_call_repairs_its_text_and_sees_hand_edits(vault):
    saved = vault.remember("The caf\udce9 opens at nine.", key="caf\udce9")
    assert (saved.text, saved.meta["key"]) == ("The café opens at nine.", "café")
    notes = vault.path / "NOTES.md"
    notes.write_text(notes.read_text("utf-8").replace("nine", "ten"), "utf-8")
    assert vault.why(saved.id).memory.text == "The café opens at ten."
    assert vault.forget(match="caf\udce9").memories
