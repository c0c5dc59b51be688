"""An index that an older version made is rebuilt, and meanwhile no hook fails and no context loses its rules."""

import json
from concurrent.futures import ThreadPoolExecutor

import apsw
import pytest
from filelock import FileLock
from helpers import eventually, ice, ice_process, paths, write

from icecli.index.sqlite import VERSION
from icecli.workspace import ingest


@pytest.fixture
def outdated(vault, project):
    write(project, {"a.py": "def zebra():\n    return 1\n"})
    vault.ingest(project, embed="none")
    vault.remember("Never shout.", rule=True)
    vault.remember("The zebra is striped.")
    vault.close()
    connection = apsw.Connection(str(vault.path / "cache/index.db"))
    connection.execute(f"PRAGMA user_version = {VERSION - 1}")
    connection.close()
    return vault


def test_a_small_folder_comes_back_at_once(outdated):
    done = ice("context", "zebra")
    assert "Never shout." in done.stdout and "striped" in done.stdout and "def zebra" in done.stdout
    assert len(done.stderr.splitlines()) == 1 and "rebuilt" in done.stderr


def test_a_large_folder_waits_for_an_ingest_and_each_search_says_so(outdated, monkeypatch):
    monkeypatch.setattr(ingest, "_MOST_BYTES", 10)
    for _ in range(2):
        done = ice("context", "zebra")
        assert "Never shout." in done.stdout and "striped" in done.stdout and "def zebra" not in done.stdout
        assert "`ice ingest` finishes it" in done.stderr
    assert "not fully" not in ice("ingest").stderr
    done = ice("context", "zebra")
    assert "def zebra" in done.stdout and done.stderr == ""


def test_a_context_does_not_wait_for_another_process_to_rebuild(outdated):
    with FileLock(outdated.path / "cache/building"):
        done = ice("context", "zebra")
    assert "Never shout." in done.stdout and "striped" in done.stdout and "not fully indexed" in done.stderr
    assert "def zebra" in ice("context", "zebra").stdout


def test_many_readers_at_once_rebuild_it_once(outdated):
    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(lambda _: ice_process("context", "zebra", "--depth", "fast"), range(4)))
    assert all("Never shout." in done.stdout for done in runs)
    assert sum("is rebuilt" in done.stderr for done in runs) == 1
    assert "a.py" in paths(outdated.search("zebra"))


def prompt_hook(project, session):
    event = {"hook_event_name": "UserPromptSubmit", "session_id": session, "cwd": str(project), "prompt": "zebra?"}
    return json.loads(ice_process("hook", "claude-code", stdin=json.dumps(event)).stdout)


def test_a_hook_leaves_the_rebuild_to_the_background_job(outdated, project):
    with FileLock(outdated.path / "local/job"):  # As if a job were running, so that none starts.
        output = prompt_hook(project, "first")
    context = output["hookSpecificOutput"]["additionalContext"]
    assert "Never shout." in context and "def zebra" not in context
    assert "being rebuilt" in output["systemMessage"]
    prompt_hook(project, "second")
    eventually(lambda: outdated._store.index.get("built"))
    with FileLock(outdated.path / "local/job"):
        assert "systemMessage" not in prompt_hook(project, "third")
    assert "a.py" in paths(outdated.search("zebra"))
