import shutil

import pytest
from helpers import every_byte, ice, import_talk, jsonl, ledger, talk, texts, write

from icecli import IceError

SAID = [
    "Remember our codename is Zanzibarquux. I prefer short answers.",
    "Got it, Zanzibarquux.",
    "What is for lunch?",
    "Soup.",
]


def everything(vault):
    found = [*vault.memories(), *vault.memories(kind="archive"), *vault.search("codename Zanzibarquux", limit=50)]
    return " ".join(texts([*found, *(turn for turns in ledger(vault) for turn in turns)]))


@pytest.fixture
def compacted(vault, project):
    output = {"role": "tool", "tool_call_id": "1", "content": "line\n" * 900 + "zanzibarquux\n" + "line\n" * 900}
    write(project, {"chat.jsonl": jsonl([*talk(*SAID), output])})
    vault.import_transcripts("chat.jsonl")
    vault.compact()
    return vault.memories(kind="fact")[0]


def test_a_forgotten_phrase_does_not_come_back(vault, compacted):
    assert "--yes" in ice("forget", "--match", "zanzibarquux", status=1).stderr
    assert "Zanzibarquux" in everything(vault)
    assert "3 turns" in ice("forget", "--match", "zanzibarquux", "--yes").stdout
    shutil.rmtree(vault.path / "cache")
    vault.import_transcripts("chat.jsonl"), vault.import_transcripts("chat.jsonl", session="again")
    vault.compact()
    assert "zanzibarquux" not in everything(vault).lower() and "Soup" in everything(vault)
    assert not list((vault.path / "local/outputs").iterdir())


def test_forgetting_one_memory_keeps_the_rest_of_its_turn(vault, compacted):
    vault.forget(compacted.id)
    vault.import_transcripts("chat.jsonl")
    vault.compact()
    assert "Zanzibarquux" not in texts(ledger(vault)[0])[0] + texts(ledger(vault)[0])[1]
    assert "Zanzibarquux" not in " ".join(texts(vault.memories()))
    assert vault.why(vault.memories(kind="preference")[0].id).quote == "I prefer short answers."


def test_forgetting_a_conversation(vault, compacted):
    kept = vault.remember("Typed by hand.")
    vault.forget(session=vault.sessions()[0].id)
    vault.import_transcripts("chat.jsonl")
    assert texts(vault.memories()) == [kept.text]
    assert vault.sessions() == [] and not list(vault.path.glob("sessions/*"))


def test_a_line_deleted_by_hand_is_not_extracted_again(vault, compacted):
    notes = vault.path / "NOTES.md"
    notes.write_text("".join(line for line in notes.read_text().splitlines(True) if "codename" not in line))
    shutil.rmtree(vault.path / "local/state")
    assert vault.compact().turns and "codename" not in notes.read_text()


def test_a_purge_leaves_no_byte(vault, compacted, project):
    write(vault.path, {"notes/Zanzibarquux.md": "Plans.\n", "notes/a.md": "# On ZANZIBARQUUX\n\nKept.\n"})
    old = vault.remember("The Zanzibarquux port is 1.")
    vault.remember("The Zanzibarquux port is 2.")
    vault.remember("For Zanzibarquux, be brief.", session="s")
    vault.search("Zanzibarquux")
    vault.forget(old.id)
    said = ice("forget", "--match", "Zanzibarquux", "--purge", "--yes").stdout
    assert b"zanzibarq" not in every_byte(vault.path).lower()
    assert str(project / "chat.jsonl") in said and "remote" in said
    assert "Kept." in texts(vault.memories()) and vault.search("lunch") and len(vault.log()) > 5
    with pytest.raises(IceError, match="purge"):
        vault.undo()


def test_a_purge_by_id_reaches_what_was_forgotten_before(vault):
    memory = vault.remember("My PIN hint is Zanzibarquux.")
    vault.forget(memory.id)
    assert b"Zanzibarquux" in every_byte(vault.path)
    vault.forget(memory.id, purge=True)
    assert b"zanzibarq" not in every_byte(vault.path).lower()


def test_undo_and_remembering_again_lift_the_block(vault):
    vault.remember("The codename is Zanzibarquux.")
    vault.forget(match="Zanzibarquux")
    assert import_talk(vault, "Zanzibarquux again").turns == 0
    vault.undo()
    assert import_talk(vault, "Zanzibarquux again").turns == 1 and vault.memories()


@pytest.mark.parametrize("arguments", [["--match", " "], ["--match", "e"], ["--session", "none"], ["nothing"]])
def test_a_forget_that_makes_no_sense_changes_nothing(vault, arguments):
    vault.remember("Keep me.")
    ice("forget", *arguments, "--yes", status=2 if "--match" in arguments else 1)
    assert texts(vault.memories()) == ["Keep me."]
