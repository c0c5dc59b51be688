"""Real processes, killed or starved at bad moments."""

import os
import random
import resource
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import ICE, git, ice, ice_process, jsonl, ledger, talk, texts, write


def kill_at_random(arguments, seed):
    """With its git and its workers, as a power cut would."""
    with subprocess.Popen(
        [*ICE, *arguments], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
    ) as process:
        time.sleep(random.Random(seed).uniform(0.3, 1.3))
        os.killpg(process.pid, signal.SIGKILL)
        return process.stdout.read().decode()


def test_killed_ingests_resume(vault, project):
    write(project, {f"m{n}.py": f"def zebra_{n}():\n    return {n}\n" * 40 for n in range(1500)})
    for seed in range(4):
        kill_at_random(["ingest", ".", "--embed", "none"], seed)
    ice("ingest", ".", "--embed", "none")
    assert vault.check() == [] and vault.status().files == 1500


def test_killed_imports_and_compactions_keep_each_turn_and_rule_once(vault, project):
    for n in range(40):
        said = [f"Never touch the {'x' * n}_table.", *(f"Line {m} of talk {n}" for m in range(99))]
        write(project, {f"chats/{n}.jsonl": jsonl(talk(*said))})
    for command in (["import", "chats", "--embed", "none"], ["compact"]):
        for seed in range(4):
            kill_at_random(command, seed)
        ice(*command)
    assert [len(turns) for turns in ledger(vault)] == [100] * 40
    rules = texts(vault.memories(kind="rule"))
    assert len(rules) == len(set(rules)) == 40 and vault.check() == []


def test_what_a_killed_remember_confirmed_is_kept(vault):
    confirmed = [n for n in range(12) if "Remembered" in kill_at_random(["remember", f"Entry {n} is here."], n)]
    ice("remember", "After all that.")
    assert {f"Entry {n} is here." for n in confirmed} <= set(texts(vault.memories()))
    assert all(line.endswith("-->") for line in (vault.path / "NOTES.md").read_text().split("\n") if line[:1] == "-")
    assert not git(vault.path, "status", "--porcelain") and "error" not in git(vault.path, "fsck")


@pytest.mark.parametrize("command", [["remember", "word " * 4000], ["import", "chat.jsonl"], ["ingest", "."]])
def test_a_full_disk_is_an_error_that_loses_nothing(vault, project, command):
    def no_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192))

    vault.remember("Kept.")
    write(project, {"chat.jsonl": jsonl(talk("word " * 4000))})
    done = subprocess.run([*ICE, *command], preexec_fn=no_room, capture_output=True, text=True)
    assert done.returncode == 1 and "Error" in done.stderr and "Traceback" not in done.stderr
    assert texts(vault.memories()) == ["Kept."]
    ice(*command)
    assert vault.check() == []


def test_twenty_writers_beside_a_watcher_and_readers(vault, project):
    write(project, {"a.py": "zebra = 1\n"})
    vault.ingest(project)
    vault.remember("Be brief.", rule=True)
    commands = [["remember", f"Writer {n} was here."] for n in range(20)] + [
        ["context", "zebra", "--depth", "fast"]
    ] * 5
    with subprocess.Popen([*ICE, "watch"], stderr=subprocess.DEVNULL) as watcher, ThreadPoolExecutor(25) as pool:
        try:
            outputs = [done.stdout for done in pool.map(lambda command: ice_process(*command), commands)]
        finally:
            watcher.terminate()
    assert all("Be brief." in output and "zebra = 1" in output for output in outputs[20:])
    assert (
        len(vault.search("writer", limit=50, depth="fast"))
        == git(vault.path, "show", "HEAD:NOTES.md").count("Writer")
        == 20
    )


def test_context_answers_while_an_ingest_holds_the_index(vault, project):
    write(project, {"a.py": "zebra = 1\n"})
    vault.ingest(project)
    write(vault.path, {"NOTES.md": "The zebra is striped.\n"})
    with vault._store.index.writing():
        output = ice_process("context", "zebra").stdout
    assert "striped" in output and "zebra = 1" in output


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM chunks",
        "UPDATE notes SET text = 'x'",
        "UPDATE turns SET text = 'x'",
        "UPDATE files SET digest = 'x'",
    ],
)
def test_check_finds_and_repairs_a_wrong_index(vault, project, damage):
    write(project, {"a.py": "zebra = 1\n", ".iceignore": "*.jsonl\n", "chat.jsonl": jsonl(talk("A zebra ran."))})
    vault.remember("The zebra is striped.")
    vault.import_transcripts("chat.jsonl")
    vault.ingest(project)
    before = texts(vault.search("zebra", depth="fast"))
    vault._store.index._db.rows(damage)
    assert "agrees" not in ice("status", "--check").stdout and "agrees" in ice("status", "--check").stdout
    assert texts(vault.search("zebra", depth="fast")) == before
