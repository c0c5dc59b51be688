import json
import shutil

import pytest
from helpers import TOKEN, every_byte, has_vault, ice, import_talk, jsonl, ledger, talk, texts, write

from icecli import IceError

MESSAGES = talk("Le café ouvre à huit heures.", "Noted.", time="2023-05-08T13:56:00Z")


def test_a_growing_file_gives_each_turn_once(vault, project, notices):
    whole = jsonl(talk("ok", "One.", "ok", "Two.", "Three."))
    added = []
    for size in (5, whole.index("One."), whole.index("Three"), len(whole), len(whole)):
        write(project, {"t.jsonl": whole[:size]})
        added.append(vault.import_transcripts("t.jsonl").turns)
    assert added == [0, 1, 3, 1, 0]
    assert [texts(turns) for turns in ledger(vault)] == [["ok", "One.", "ok", "Two.", "Three."]]
    assert notices == []


def test_two_files_of_one_name_stay_apart_even_if_they_open_alike(vault, project):
    write(project, {"a/chat.jsonl": jsonl(talk("hi", "Apples.")), "b/chat.jsonl": jsonl(talk("hi", "Pears."))})
    for _ in range(2):
        vault.import_transcripts("a", "b")
        assert sorted(texts(turns) for turns in ledger(vault)) == [["hi", "Apples."], ["hi", "Pears."]]


def test_ids_survive_a_move_a_rewind_and_a_rebuilt_index(vault, project):
    write(project, {"t.jsonl": jsonl(talk("One.", "Two.", "Three."))})
    vault.import_transcripts("t.jsonl")
    ids = [turn.id for turn in ledger(vault)[0]]
    shutil.copy("t.jsonl", "moved.jsonl")
    shutil.rmtree(vault.path / "cache")
    assert vault.import_transcripts("moved.jsonl").turns == 0
    write(project, {"t.jsonl": jsonl(talk("One.", "Two.", "Other."))})
    assert vault.import_transcripts("t.jsonl").turns == 1
    assert [turn.id for turn in ledger(vault)[0]][:3] == ids
    assert vault.search("three")[0].id == ids[2]


@pytest.mark.parametrize(
    "variant",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.encode("cp1252"),
        lambda text: "\n\n" + text.replace("\n", "\n \n"),
        lambda text: text.replace('"user"', '"Human"').replace('"assistant"', '"ASSISTANT"'),
        lambda text: "[" + text.strip().replace("\n", ",\n") + "]",
        *(
            lambda text, time=time: text.replace('"2023-05-08T13:56:00Z"', json.dumps(time))
            for time in (1683554160, 1683554160000, "2023-05-08 15:56+02:00", "1:56 pm on 8 May, 2023")
        ),
    ],
)
def test_other_spellings_give_the_same_turns(vault, project, variant):
    clean = "".join(json.dumps(message, ensure_ascii=False) + "\n" for message in MESSAGES)
    write(project, {"clean": clean, "variant": variant(clean)})
    vault.import_transcripts("clean")
    report = vault.import_transcripts("variant")
    assert (report.turns, report.known, report.problems) == (0, 2, 0)


def test_broken_records_are_reported_with_their_lines(vault, project, notices):
    lines = jsonl(MESSAGES).split("\n")
    odd = ["{oops", lines[0], "[1]", '{"role": "narrator", "content": "x"}', '{"role": "user", "tool_calls": 3}']
    write(project, {"t.jsonl": "\n".join([*odd, *lines[1:]])})
    report = vault.import_transcripts("t.jsonl")
    assert (report.turns, report.problems) == (2, 4)
    assert [notice.split("line ")[1][0] for notice in notices] == ["1", "3", "4", "5"]


def test_a_cut_off_array_keeps_what_it_has_and_says_so(vault, project, notices):
    write(project, {"t.json": json.dumps(MESSAGES, indent=1)[:-20]})
    assert vault.import_transcripts("t.json").turns == 1
    assert "cut off" in notices[0]


def test_an_array_is_read_across_buffers(vault, project, monkeypatch):
    monkeypatch.setattr("icecli.conversations.inputs._READ_CHARS", 7)
    write(project, {"t.json": json.dumps({"count": 1234567890123, "messages": MESSAGES * 20}, indent=1)})
    report = vault.import_transcripts("t.json")
    assert (report.turns, report.problems) == (40, 0)


def test_an_ambiguous_date_is_not_guessed(vault, notices):
    import_talk(vault, "Hello there.", time="01/02/2024")
    assert "either way round" in notices[0]


@pytest.mark.parametrize("content", ["Just prose.\n", '{"name": "package"}', b"\x89PNG\0\0{", "[1, 2]"])
def test_an_unknown_format_lists_the_known_ones(vault, project, content):
    write(project, {"t.json": content})
    for path in ("t.json", "."):
        with pytest.raises(IceError, match=r"aider.*ChatGPT.*Codex"):
            vault.import_transcripts(path)


def test_secrets_and_our_own_contexts_are_not_kept(vault):
    vault.remember("Zebras sleep standing.", rule=True)
    echoes = [vault.context("the question", format=form).text for form in ("markdown", "xml", "json")]
    import_talk(vault, f"use {TOKEN} to push", *echoes)
    assert texts(ledger(vault)[0]) == ["use [redacted] to push", *["the question"] * 3]
    assert TOKEN.lower().encode() not in every_byte(vault.path).lower()


def test_a_session_name_is_never_a_path(vault, tmp_path):
    import_talk(vault, "Hello there.", session="../../../x")
    assert [session.name for session in vault.sessions()] == ["../../../x"]
    assert not list(tmp_path.rglob("x*"))


def test_a_line_cut_by_a_crash_is_dropped_by_the_next_write(vault):
    import_talk(vault, "One.", session="s")
    with next((vault.path / "local/turns").iterdir()).open("ab") as file:
        file.write(b'{"id": "half')
    import_talk(vault, "Two.", session="s")
    assert texts(ledger(vault)[0]) == ["One.", "Two."]


def test_sessions_and_show(vault):
    import_talk(vault, *(f"Turn {n}." for n in range(7)))
    session = ice("sessions").stdout.split()[0]
    assert ice("show", session[:6]).stdout.count("Turn") == 7
    shown = ice("show", ledger(vault)[0][3].id).stdout
    assert [n for n in range(7) if f"Turn {n}." in shown] == [1, 2, 3, 4, 5]


def test_conversations_with_one_opening_are_told_apart_without_comparing_each_pair(vault, project, monkeypatch):
    def chats(*talks):
        turns = ([{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(each)] for each in talks)
        return "".join(json.dumps({"messages": each}) + "\n" for each in turns)

    ledger_type, reads = type(vault._store.ledger), []
    read = ledger_type.read
    monkeypatch.setattr(ledger_type, "read", lambda *given: reads.append(None) or read(*given))
    talks = [("hi", f"answer {n}") for n in range(40)]
    longer = [("hi", "answer 7", "and then?"), ("hi", "answer 7", "why?"), ("hi", "answer 7", "and then?")]
    (project / "a.jsonl").write_text(chats(*talks, talks[3]))
    (project / "b.jsonl").write_text(chats(*reversed(talks), *longer))
    assert vault.import_transcripts("a.jsonl", embed="none").turns == 80
    assert len(reads) < 3 * len(talks)
    assert vault.import_transcripts("a.jsonl", embed="none").turns == 0
    assert vault.import_transcripts("b.jsonl", embed="none").turns == 1 + 3
    assert len(vault.sessions()) == 41


@pytest.mark.parametrize(
    ("files", "status", "said"),
    [
        ({}, 0, "Found no coding agent's history"),
        ({"new.jsonl": ""}, 0, "Found no turns"),
        ({"chat.json": "{broken"}, 1, "cut off or broken"),
        ({"export.zip": b"PK\x03\x04cut"}, 1, "cannot be unpacked"),
        ({"web/package.json": '{"name": "web"}'}, 1, "web holds no transcript"),
    ],
)
def test_an_import_of_nothing_makes_no_vault(project, files, status, said):
    write(project, files)
    done = ice("import", "--json", *(name.split("/")[0] for name in files), status=status)
    assert said in done.stderr and not has_vault(project)
    assert status or json.loads(done.stdout)["turns"] == 0


def test_one_readable_file_makes_the_vault(project):
    write(project, {"bad.json": "{broken", "good.jsonl": jsonl(MESSAGES)})
    assert "New turns: 2" in ice("import", "bad.json", "good.jsonl", "--embed", "none", status=1).stderr
    assert len(json.loads(ice("sessions", "--json").stdout)) == 1
