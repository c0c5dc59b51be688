import errno
import shutil
import signal
import subprocess
import threading
from contextlib import contextmanager

import pytest
from helpers import ICE, PATIENCE, eventually, git, ice, paths, write
from watchdog import events as watchdog_events

from icecli.workspace import watch


def found(vault, word):
    """Straight from the index, since a search would itself mend what is stale."""
    files = vault._store.index.files
    return sorted(file.path for file in files.by_id(files.file_words.holding([word], 9999)).values())


@contextmanager
def watching(vault, notices, **options):
    stop = threading.Event()
    thread = threading.Thread(target=vault.watch, args=(stop,), kwargs=options)
    thread.start()
    try:
        eventually(lambda: any("Watching" in notice for notice in notices))
        yield
    finally:
        stop.set()
        thread.join()


@pytest.fixture
def ingested(vault, project):
    write(
        project,
        {"src/a.py": "zebra = 1\n", ".gitignore": "out/\n", "out/x.py": "yak\n", "node_modules/m/i.js": "yak\n"},
    )
    vault.ingest(project, embed="none")
    return project


@pytest.mark.parametrize("poll", [False, True])
def test_saves_renames_and_deletions_are_followed(vault, ingested, notices, poll):
    write(ingested, {"before.py": "gnu\n"})
    with watching(vault, notices, poll=poll):
        assert found(vault, "gnu") == ["before.py"]
        write(ingested, {"src/.a.py.tmp": "okapi = 1\n", "new/deep/b.py": "okapi = 2\n"})
        (ingested / "src/.a.py.tmp").replace(ingested / "src/a.py")
        eventually(lambda: found(vault, "okapi") == ["new/deep/b.py", "src/a.py"] and not found(vault, "zebra"))
        (ingested / "new").rename(ingested / "moved")
        eventually(lambda: found(vault, "okapi") == ["moved/deep/b.py", "src/a.py"])
        shutil.rmtree(ingested / "src")
        write(ingested, {"moved/deep/c.py": "okapi\n", "src/d.py": "okapi\n"})
        eventually(lambda: found(vault, "okapi") == ["moved/deep/b.py", "moved/deep/c.py", "src/d.py"])
        write(ingested, {"src/e.py": "ibex\n"})
        eventually(lambda: found(vault, "ibex") == ["src/e.py"])


def test_ignore_rules_and_newly_ingested_folders_are_followed(vault, ingested, notices, tmp_path):
    with watching(vault, notices):
        write(ingested, {".gitignore": "src/\n"})
        eventually(lambda: found(vault, "yak") == ["out/x.py"] and not found(vault, "zebra"))
        write(tmp_path, {"other/a.txt": "hello\n"})
        vault.ingest(tmp_path / "other")
        write(tmp_path, {"other/b.txt": "ibex\n"})
        eventually(lambda: found(vault, "ibex") == ["b.txt"])
        write(vault.path, {"notes/page.md": "A typed note.\n"})
        eventually(lambda: len(vault._store.index.notes.vectors) == 1 and vault.status().vectors >= 2)


def test_a_branch_switch_of_five_thousand_files(vault, ingested, notices):
    for branch, word in (("one", "gnu"), ("two", "okapi")):
        git(ingested, "checkout", "-qb", branch)
        write(ingested, {f"gen/{n % 50}/f{n}.txt": f"{word} {n}\n" for n in range(5000)})
        git(ingested, "add", "gen")
        git(ingested, "commit", "-qm", branch)
    with watching(vault, notices):
        git(ingested, "checkout", "-q", "one")
        eventually(lambda: len(found(vault, "gnu")) == 5000 and not found(vault, "okapi"))
    assert git(ingested, "status", "--porcelain").split() == ["??", ".gitignore", "??", "node_modules/", "??", "src/"]


def test_ignored_trees_get_no_watch():
    plan = watch.cover(["/p", "/p/src", "/p/src/a", "/p/web", "/p/web/ui"], ["/p/.git", "/p/web/node_modules"])
    assert plan == {"/p": False, "/p/src": True, "/p/web": False, "/p/web/ui": True}


def test_at_the_systems_limit_it_polls(vault, ingested, notices, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.ENOSPC, "inotify watch limit reached")

    monkeypatch.setattr(watch.Observer, "schedule", refuse)
    with watching(vault, notices):
        write(ingested, {"b.py": "gnu\n"})
        eventually(lambda: found(vault, "gnu") == ["b.py"])
    assert any("polled" in notice for notice in notices)


def test_lost_events_cause_a_rescan(vault, ingested, notices, monkeypatch):
    def lose(self, _):
        receive(self, watchdog_events.EventsLostEvent(""))

    receive = watch.Events.on_any_event
    monkeypatch.setattr(watch.Events, "on_any_event", lose)
    with watching(vault, notices):
        write(ingested, {"b.py": "gnu\n"})
        eventually(lambda: found(vault, "gnu") == ["b.py"])


def test_one_watcher_a_vault_and_an_old_scan_is_mentioned_without_one(vault, ingested):
    vault._store.index.put("scanned:.", "2020-01-01T00:00Z")
    assert "2020-01-01" in ice("status").stdout and "ice watch" in ice("context", "zebra").stderr
    with subprocess.Popen([*ICE, "watch"], stderr=subprocess.PIPE, text=True) as watcher:
        assert "Watching" in watcher.stderr.readline()
        assert "Another" in ice("watch", status=1).stderr
        watcher.send_signal(signal.SIGTERM)
        assert watcher.wait(PATIENCE) == 0
    assert "last scanned" not in ice("status").stdout and paths(vault.search("zebra")) == ["src/a.py"]


@pytest.mark.parametrize("part", ["", "api"])
def test_commits_and_uncommitted_changes_are_followed(vault, notices, tmp_path, part):
    repo = tmp_path / "repo"
    write(repo, {"api/tax.py": "RATE = 2\n"})
    for command in ("init -q", "add .", "commit -qm Start"):
        git(repo, *command.split())
    vault.ingest(repo / part, embed="none")
    commits = vault._store.index.commits
    with watching(vault, notices):
        git(repo, "commit", "--amend", "-qm", "Reworded")
        eventually(lambda: [row.message for row in commits.all()] == ["Reworded"])
        write(repo, {"api/tax.py": "RATE = 9\n"})
        eventually(commits.uncommitted)
