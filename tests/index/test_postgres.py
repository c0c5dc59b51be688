import os
import random
import shutil

import psycopg
import pytest
from helpers import ask, ice, import_talk, jsonl, ledger, serving_process, talk, texts, write

from icecli import IceError, Vault
from icecli.hooks.capture import import_transcript
from icecli.index import refresh

pytestmark = pytest.mark.extra


def machine(tmp_path, name):
    return Vault.open(tmp_path / name / ".icevault", create=True)


def test_a_workspace_is_searchable_from_a_machine_that_lacks_it(one_tenant, tmp_path):
    write(tmp_path, {"a/net.py": "def retry_backoff():\n    return 2\n", "b/own.txt": "hello\n"})
    with machine(tmp_path, "a") as first, machine(tmp_path, "b") as second:
        first.ingest(tmp_path / "a")
        first.remember("A note that has not been synced.")
        shutil.rmtree(tmp_path / "a")
        second.ingest()
        assert "return 2" in second.context("retry_backoff").text and second.show("net.py:2").text == "    return 2"
        assert not second.search("synced", depth="fast")


def test_raw_sql_sees_one_tenant_or_nothing(database, tmp_path, monkeypatch):
    for tenant in ("one", "two"):
        monkeypatch.setenv("ICE_TENANT", tenant)
        write(tmp_path, {f"{tenant}/a.py": "x = 1\n"})
        with machine(tmp_path, tenant) as vault:
            vault.remember("A note."), import_talk(vault, "Hello there."), vault.ingest(tmp_path / tenant)
    with psycopg.connect(os.environ["ICE_DATABASE_URL"], autocommit=True) as app:
        listing = "SELECT relname, relforcerowsecurity FROM pg_class WHERE relkind = 'r'"
        listing += " AND relnamespace = 'ice'::regnamespace"
        tables = dict(app.execute(listing).fetchall())

        def tenants():
            return {tenant for table in tables for (tenant,) in app.execute(f"SELECT tenant FROM ice.{table}")}

        assert len(tables) > 15 and all(tables.values()) and tenants() == set()
        with app.transaction():
            app.execute("SELECT set_config('ice.tenant', 'one', true), set_config('ice.user_id', '-', true)")
            assert tenants() == {"one"}
            with pytest.raises(psycopg.errors.InsufficientPrivilege), app.transaction():
                app.execute("INSERT INTO ice.meta VALUES ('k', 'v', 'two', '-')")
        assert tenants() == set()


def test_a_role_that_bypasses_security_is_refused(database, vault):
    for command in (["serve", "--upstream", "http://127.0.0.1:1"], ["search", "x"]):
        assert "row-level security" in ice(*command, env={"ICE_DATABASE_URL": database}, status=1).stderr
    assert ice("db", "setup", database).stdout.startswith("postgresql://ice@")


def test_a_small_tenant_beside_a_large_one_gets_its_full_top_k(database, tmp_path, monkeypatch):
    chance, query = random.Random(1), bytes([99]) * 384
    for tenant, size, near in (("large", 9000, 300), ("small", 3100, 0)):
        monkeypatch.setenv("ICE_TENANT", tenant)
        with machine(tmp_path, tenant) as vault, vault._store.index.writing():
            index = vault._store.index
            index._db.many("INSERT INTO chunks VALUES (?, ?, ?, ?, ?)", [(n, 0, 1, 1, "") for n in range(size)])
            index.files.vectors.add([(n, query[:near] + chance.randbytes(384 - near)) for n in range(size)])
            found = index.files.vectors.nearest(query, 100)
    assert len(found) == 100 and max(found.values()) < 0.4


def test_the_ledger_is_copied_in_and_back_out(one_tenant, tmp_path, monkeypatch):
    url = os.environ["ICE_DATABASE_URL"]
    with monkeypatch.context() as local:
        local.delenv("ICE_DATABASE_URL")
        with machine(tmp_path, "a") as first, first.for_user("ann") as ann:
            import_talk(first, "A zebra ran.", "So it did."), import_talk(ann, "Ann's own.")
            handle = first.finish_call(first.start_call("t").handle, "x" * 9999).handle
            before = ledger(first)
    assert ["5 turns" in ice("--vault", tmp_path / "a", "db", "copy-in").stdout for _ in range(2)] == [True, False]
    machine(tmp_path, "b").close()
    assert "4 turns" in ice("--vault", tmp_path / "b", "db", "copy-out", env={"ICE_DATABASE_URL": url}).stdout
    monkeypatch.delenv("ICE_DATABASE_URL")
    with machine(tmp_path, "b") as second:
        assert ledger(second) == before and second.tool_output(handle) == b"x" * 9999


def test_a_dropped_connection_is_retried_or_reported_and_no_turn_is_doubled(database, vault, project, monkeypatch):
    def drop(*_):
        with psycopg.connect(database, autocommit=True) as admin:
            admin.execute("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = 'ice'")

    write(project, {"chat.jsonl": jsonl(talk("A zebra ran.", "So it did."))})
    assert vault.sessions() == [] and not drop() and vault.sessions() == []
    with monkeypatch.context() as patch, pytest.raises(IceError, match="was lost"):
        index = refresh._index
        patch.setattr(refresh, "_index", lambda *arguments: drop() or index(*arguments))
        vault.import_transcripts("chat.jsonl")
    vault.import_transcripts("chat.jsonl")
    assert texts(ledger(vault)[0]) == ["A zebra ran.", "So it did."]


def test_rules_still_come_out_when_the_server_is_down(database, vault):
    vault.remember("Be brief.", rule=True)
    done = ice("context", "zebra", env={"ICE_DATABASE_URL": os.environ["ICE_DATABASE_URL"] + "_gone"})
    assert "Be brief." in done.stdout and "cannot be reached" in done.stderr


def test_status_and_run_are_of_use_when_the_server_is_down(database, vault, project):
    vault.ingest(project)
    down = {"ICE_DATABASE_URL": os.environ["ICE_DATABASE_URL"] + "_gone"}
    status = ice("status", env=down).stdout
    assert "cannot be opened" in status and "ice ingest" not in status
    ran = ice("run", "--", "sh", "-c", "echo hi; echo once >> ran; exit 3", env=down, status=3)
    assert ran.stdout == "hi\n" and "could not be kept" in ran.stderr and (project / "ran").read_text() == "once\n"


def test_replacing_another_projects_index_is_pointed_out(one_tenant, tmp_path):
    write(tmp_path, {"shop/till.py": "total = 1\n", "copy/till.py": "total = 1\n", "blog/post.py": "title = 1\n"})
    said = []
    for name in ("shop", "copy", "blog"):
        with Vault.open(tmp_path / name / ".icevault", create=True, on_notice=said.append) as vault:
            vault.ingest(tmp_path / name)
        assert any("ICE_TENANT" in notice for notice in said) == (name == "blog")


def test_two_servers_carry_one_conversation(one_tenant, tmp_path, provider):
    with (
        serving_process("--vault", tmp_path / "a", "--upstream", provider.url) as first,
        serving_process("--vault", tmp_path / "b", "--upstream", provider.url) as second,
    ):
        for url, text in ((first, "One."), (second, "Two."), (first, "Three.")):
            ask(url, text, session_id="s", user_id="ann").raise_for_status()
        assert [message["content"] for message in provider.requests[-1]["messages"][::2]] == ["One.", "Two.", "Three."]
        ask(second, "Four.", session_id="s", user_id="bob")
    assert "One." not in provider.last


def test_another_machines_import_does_not_bring_forgotten_turns_back(one_tenant, tmp_path):
    write(tmp_path, {"chat.jsonl": jsonl(talk("The codename is Quillfeather.", "Noted.", "Lunch is at noon."))})
    with machine(tmp_path, "a") as first, machine(tmp_path, "b") as second:
        first.import_transcripts(tmp_path / "chat.jsonl")
        first.forget(match="Quillfeather", purge=True)
        assert second.import_transcripts(tmp_path / "chat.jsonl").turns == 0
        assert not first.search("Quillfeather", depth="fast") and first.search("lunch", depth="fast")


def test_nor_does_it_bring_back_a_sentence_that_was_cut_from_a_turn(one_tenant, tmp_path):
    write(tmp_path, {"chat.jsonl": jsonl(talk("Good morning. Never deploy on Quillfeather days.", "Noted."))})
    with machine(tmp_path, "a") as first, machine(tmp_path, "b") as second:
        first.import_transcripts(tmp_path / "chat.jsonl")
        first.forget(first.compact().kept[0].id)
        second.import_transcripts(tmp_path / "chat.jsonl")
        said = texts(ledger(first)[0])[0]
        assert "Good morning" in said and "Quillfeather" not in said


def test_copying_in_brings_back_no_forgotten_or_paused_turn(one_tenant, tmp_path, monkeypatch):
    chat, paused = tmp_path / "chat.jsonl", tmp_path / "paused.jsonl"
    write(tmp_path, {chat.name: jsonl(talk("The codename is Quillfeather.", "Noted."))})
    write(tmp_path, {paused.name: jsonl(talk("Off the record."))})
    with monkeypatch.context() as local:
        local.delenv("ICE_DATABASE_URL")
        with machine(tmp_path, "b") as second:
            second.import_transcripts(chat)
            import_transcript(second._store, "s", "codex", paused, paused=True)
    with machine(tmp_path, "a") as first, machine(tmp_path, "b") as second:
        first.import_transcripts(chat)
        first.forget(match="Quillfeather", purge=True)
        assert second.copy_ledger("in") == 0
        assert second.import_transcripts(paused).turns == 0
