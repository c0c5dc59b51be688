"""Forgotten text is found in any form, leaves every store, and does not come back."""

import json
import shutil

import pytest
from helpers import every_byte, git, hear, ice, import_talk, ledger, texts, write
from learning.test_curator import MODEL, curate, op
from workspace.test_documents import docx, paragraph, pdf

from icecli import IceError, Vault
from icecli.base.report import log_fault, recent_faults
from icecli.conversations.handoff import Handoff, Line
from icecli.learning.digest import write_handoff
from icecli.memory import forget as forgetting
from icecli.memory import purge as rewrite
from icecli.models import usage
from icecli.vault.phrase import Phrase, blank

NOTE = "The door code word is zebrafish."
WRAPPED = [
    "> The client is Acme\n> Rockets in Ohio.",
    "1. > Acme\r\n   > Rockets",
    "- Acme\n- Rockets",
    "**Acme** _Rockets_",
    "[Acme](https://example.org) Rockets",
    "Acme&nbsp;&#82;ockets",
    "\x1b[1mAcme\x1b[0m Rock\x1b[31mets",
    "Acme<br>Rock<b>ets</b>",
    "ACME%20ROCKETS",
    "Acme\\nRock\\u0065ts",
    "Ａｃｍｅ\u00a0Rock\u00adets",
]


def purge(vault, phrase="zebrafish", sign=b"zebraf"):
    assert vault.forget(match=phrase, purge=True).purged
    assert sign not in every_byte(vault.path).lower().replace(b"\0", b"")


@pytest.mark.parametrize("text", WRAPPED)
def test_a_phrase_is_found_and_blanked_however_it_is_wrapped(text):
    phrase = Phrase.of("Acme Rockets")
    blanked = blank(f"Before it.\n{text}\nAfter it.", phrase.search)
    assert phrase.search(text) and not phrase.search(blanked) and "ets" not in blanked.lower()
    assert blanked.startswith("Before it.\n") and blanked.endswith("\nAfter it.")


@pytest.mark.parametrize(
    ("phrase", "text", "is_held"),
    [
        ("Zoë Müller", "ZOE\u0308 MU\u0308LLER", True),
        ("Straße", "STRASSE", True),
        ("istanbul", "İSTANBUL", True),
        ("O'Brien", "O’Brien", True),
        ("秘密計画", "秘密\n計画", True),
        (".env", "the environment", False),
        ("C++", "a cat", False),
        ("got", "[forgotten]", False),
    ],
)
def test_forms_of_a_phrase(phrase, text, is_held):
    assert Phrase.of(phrase).search(text) == is_held


def test_a_purge_reaches_old_versions_of_any_page(vault):
    pages = {f"notes/{n}.md": text.encode() for n, text in enumerate(WRAPPED)}
    openings = ("format: A4 paper", "# Ids of forgotten things", "/local/bin")
    pages |= {f"notes/o{n}.md": f"{each}\n\nIt is Acme Rockets.\n" for n, each in enumerate(openings)}
    pages |= {f"notes/{c}.md": "Café Acme Rockets.\n\nKept.\n".encode(c) for c in ("utf-16", "utf-16-be", "cp1252")}
    write(vault.path, pages | {"NOTES.md": WRAPPED[0]})
    vault.remember("Lunch is at noon.")
    vault.forget(
        next(memory.id for memory in vault.memories() if memory.path == "notes/o0.md" and "Acme" in memory.text)
    )
    vault.forget(vault.memories()[0].id)
    purge(vault, "Acme Rockets", b"acme")
    assert texts(vault.memories()).count("Kept.") == 3 and "format: A4 paper" in texts(vault.memories())


def test_a_purge_reaches_the_names_of_pages_and_messages_written_by_hand(vault):
    write(vault.path, {"notes/strawberry.md": "Plans.\n", "notes/On Strawberry/a.md": "More plans.\n"})
    git(vault.path, "add", "notes"), git(vault.path, "commit", "-qm", "add: strawberry")
    purge(vault, "strawberry", b"strawb")


def test_both_unicode_forms_go(vault):
    vault.remember("The client is Zoe\u0308 Mu\u0308ller.")
    purge(vault, "Zoë Müller", b"the client is")


@pytest.mark.parametrize("word", ["old", "remember", "budget", "user", "2026"])
def test_a_word_that_ice_uses_itself_harms_nothing(vault, word):
    import_talk(vault, "Good morning.")
    vault.remember("Lunch is at noon.")
    assert vault.forget(match=word, purge=True).purged
    assert texts(vault.memories()) == ["Lunch is at noon."] and not git(vault.path, "status", "--porcelain")
    assert vault.undo("remember").added


def test_what_is_removed_is_what_is_blocked(vault):
    said = ["Two zebrafishes swim.", "A ZEBRAFISH_tank.", "A zebra fish."]
    import_talk(vault, *said)
    vault.forget(match="zebrafish")
    import_talk(vault, *(f"Again: {each}" for each in said))
    assert sorted(turn.text for turns in ledger(vault) for turn in turns) == sorted(
        opening + text for text in said if "zebrafishes" in text or text == said[2] for opening in ("", "Again: ")
    )


def test_a_purge_does_not_claim_what_it_has_not_done(vault):
    vault.remember(NOTE)
    write(vault.path, {"notes/copy.txt": NOTE.encode("utf-16")})
    git(vault.path, "gc", "-q")
    (keep := next(vault.path.glob(".git/objects/pack/*.pack")).with_suffix(".keep")).touch()
    said = ice("forget", "--match", "zebrafish", "--purge", "--yes", status=1).stdout
    assert "purged the history" not in said and "copy.txt" in said and "the git object" in said
    keep.unlink(), (vault.path / "notes/copy.txt").unlink()
    purge(vault)


def test_undoing_another_operation_brings_nothing_back(vault):
    vault.remember("The staging port is 5432.")
    vault.remember("The staging port is 6543.")
    second = vault.log()[0].id
    vault.forget(match="5432")
    report = ice("undo", second).stdout
    assert "- NOTES.md: The staging port is 6543." in report and "is 5432" not in report
    assert not any("is 5432" in path.read_text() for path in vault.path.glob("*.md"))


@pytest.mark.parametrize(("name", "kind"), [("NOTES.md", {}), ("CONSTRAINTS.md", {"kind": "rule"})])
def test_a_stale_save_brings_nothing_back(vault, notices, name, kind):
    vault.remember(NOTE, **kind)
    old = (vault.path / name).read_text()
    purge(vault)
    write(vault.path, {name: f"{old}\n- Typed since, about Zebrafish food.\n"})
    shown = ice("context", "door code word").stdout + " ".join(texts([*vault.search("door"), *vault.memories()]))
    assert "zebrafish" not in shown.lower() and any("was forgotten" in notice for notice in notices)
    vault.remember("Lunch is at noon.")
    assert "Typed since, about [forgotten] food." in texts(vault.memories())
    assert b"zebraf" not in every_byte(vault.path).lower()


def test_what_was_remembered_again_survives_hand_edits(vault):
    vault.remember(NOTE)
    purge(vault)
    vault.remember(NOTE)
    write(vault.path, {"NOTES.md": (vault.path / "NOTES.md").read_text() + "\n- Typed.\n"})
    vault.remember("Lunch is at noon.")
    assert NOTE in texts(vault.memories()) and NOTE in texts(vault.search("door code"))


@pytest.mark.parametrize("step", [(rewrite, "drop_leftovers"), (forgetting, "_clean_ledger")])
def test_the_next_change_finishes_a_killed_purge(vault, notices, monkeypatch, step):
    def killed(*_):
        (vault.path / ".git/packed-refs.new").touch(), (vault.path / ".git/packed-refs.lock").touch()
        raise KeyboardInterrupt

    vault.remember(NOTE), import_talk(vault, NOTE, "Soup.")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(*step, killed)
        vault.forget(match="zebrafish", purge=True)
    vault.search("door")
    assert "purge has not ended" in " ".join(notices)
    vault.remember("Lunch is at noon.")
    assert "Finished a purge" in " ".join(notices) and not list(vault.path.glob(".git/packed-refs.*"))
    assert b"zebraf" not in every_byte(vault.path).lower() and texts(ledger(vault)[0]) == ["Soup."]


def test_a_sync_brings_nothing_back(tmp_path):
    git(tmp_path, "init", "-q", "--bare", "remote.git")
    with Vault.open(tmp_path / "a", create=True) as a, Vault.open(tmp_path / "b", create=True) as b:
        edited = a.remember("The gate opens with a walrus.")
        a.sync(str(tmp_path / "remote.git")), b.sync(str(tmp_path / "remote.git"))
        write(b.path, {"NOTES.md": (b.path / "NOTES.md").read_text().replace("a walrus", "a walrus on Mondays")})
        b.remember(NOTE), b.remember("Lunch is at noon."), b.sync()
        a.forget(edited.id), a.forget(match="zebrafish"), a.sync()
        assert set(texts([*a.memories(), *a.memories(kind="inbox")])) == {
            "Lunch is at noon.",
            "[forgotten] on Mondays.",
        }


@pytest.mark.extra
def test_a_phrase_is_blocked_on_each_machine_of_its_user(one_tenant, tmp_path):
    with Vault.open(tmp_path / "a", create=True) as a, Vault.open(tmp_path / "b", create=True) as b:
        a.forget(match="zebrafish")
        assert import_talk(b, NOTE).turns == 0
        a.undo()
        assert import_talk(b, NOTE).turns == 1
        assert a.forget(match="zebrafish", purge=True).purged
        b.remember("zebrafish")
        assert import_talk(a, "Feed the zebrafish.").turns == 1


def test_a_purge_reaches_passages_and_handoffs(vault):
    import_talk(vault, "We talked of many things that day. " * 80 + NOTE, "Noted.")
    turn, index = ledger(vault)[0][1], vault._store.index
    with vault._store.changing("compact") as change:
        write_handoff(change, vault.sessions()[0].id, Handoff(Line(NOTE, turn)), turn)
    assert len(index.turns.passages) and NOTE in texts(vault.memories(kind="digest"))
    purge(vault)
    assert not len(index.turns.passages) and not len(index.turns.passages.vectors)


def test_a_purge_reaches_commits_and_the_text_of_documents(vault, project):
    write(project, {"a.pdf": pdf(NOTE), "b.docx": docx(paragraph(NOTE)), "c.pdf": pdf("Lunch is at noon.")})
    git(project, "add", "c.pdf"), git(project, "commit", "-qm", "Feed the zebrafish")
    vault.ingest(project)
    assert len(vault.search("zebrafish", depth="fast")) >= 2
    purge(vault)
    vault.ingest(project)
    shutil.rmtree(vault.path / "cache")
    assert vault.search("lunch", depth="fast") and b"zebraf" not in every_byte(vault.path).lower()


def test_a_purge_reaches_what_hooks_hold_and_the_logs(vault):
    hear(vault, "user", NOTE)
    log_fault(vault.path, f"Could not keep {NOTE}"), log_fault(None, NOTE), log_fault(vault.path, "Another fault.")
    usage.record_failure(IceError(f"The model said {NOTE}", "Try again."))
    write(vault.path, {"local/state/hook/.1.ice-tmp": json.dumps(NOTE)})
    purge(vault)
    assert usage.last_failure() is None and [line.split(" ", 1)[1] for line in recent_faults(vault.path)] == [
        "Another fault."
    ]


def test_hooks_hold_no_forgotten_phrase(vault):
    purge(vault)
    hear(vault, "user", NOTE)
    assert b"zebraf" not in every_byte(vault.path)


def test_the_answers_that_a_model_gave_are_kept_without_text(vault, provider):
    import_talk(vault, NOTE, "Noted.")
    curate(vault, provider, op(1, NOTE, "fact", NOTE))
    vault.remember("The door is green.")
    provider.replies = ['{"replace": []}']
    vault.dream(model=MODEL)
    assert len(provider.requests) == 2 and NOTE in json.dumps(provider.requests[1])
    purge(vault)


def test_a_purge_reaches_a_coloured_output(vault):
    ice("record", "--tool", "grep", stdin="The word is zebraf\x1b[1;31mish\x1b[0m.\n")
    purge(vault)
