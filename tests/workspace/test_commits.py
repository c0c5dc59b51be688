import os
import shutil
import subprocess
import sys

import pytest
from helpers import TOKEN, every_byte, git, ice, write

from icecli import NotFound, Vault
from icecli.context.seen import fingerprints, is_unchanged
from icecli.retrieval.commits import FileSignals
from icecli.retrieval.query import read_query
from icecli.workspace import commits as reader

REASON = "Price by leg, not by journey\n\nCarriers bill each leg apart, so one fare hid our losses."
WHY = "Why do we price by leg?"


def commit(root, message, files):
    write(root, files)
    git(root, "add", "-f", "--", *files)
    git(root, "commit", "-qm", message)
    return git(root, "rev-parse", "HEAD").strip()


def subjects(vault):
    return sorted(row.message.partition("\n")[0] for row in vault._store.index.commits.all())


def named(vault, scores):
    return {file.path: scores[file.id] for file in vault._store.index.files.by_id(scores).values()}


@pytest.fixture
def repo(tmp_path):
    root = tmp_path / "repo"
    root.mkdir()
    git(root, "init", "-qb", "main")
    commit(root, "Start", {"README.md": "Trips.\n", "web/page.py": "def render():\n    return 1\n"})
    fares = {"api/fares.py": "def price(legs):\n    return sum(legs)\n", "api/tax.py": "RATE = 2\n"}
    commit(root, f"{REASON}\n\nSigned-off-by: Someone <a@localhost>", fares)
    return root


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.extra)])
def either(request):
    if request.param == "postgres":
        request.getfixturevalue("database")
    return request.getfixturevalue("vault")


def test_a_why_brings_the_commit_that_says(either, repo):
    sha = git(repo, "rev-parse", "HEAD").strip()
    assert either.ingest(repo).commits == 2
    text = either.context(WHY).text
    assert f"## Commits\n- {sha[:10]} (" in text and "hid our losses" in text and "Signed-off" not in text
    assert sha[:10] in either.context(WHY, format="xml").text
    assert [hit.id for hit in either.search("carriers", kind="commit")] == [sha[:10]]
    assert either.search("carriers", kind="commit", within=repo / "web") == []
    assert either.search(WHY, kind="commit", as_of="2001-01-01") == []
    assert either.show(sha[:7].upper()).text.endswith(f"{REASON}\n\napi/fares.py\napi/tax.py")
    assert "Price by leg" in either.context("What changed in tax.py lately?").text
    assert "Price by leg" in either.context(f"Explain {sha[:8]}").text
    assert either.check() == []
    either.remove_source(repo)
    assert subjects(either) == [] and either.check() == []


@pytest.mark.parametrize(
    "query", ["price by leg", "Add a discount to the price", "Why is the price of a leg wrong?", "Why is the sky blue?"]
)
def test_other_contexts_have_no_commits(vault, repo, query):
    vault.ingest(repo)
    assert "## Commits" not in vault.context(query).text


def test_a_why_in_other_words(vault, repo):
    vault.ingest(repo)
    assert "hid our losses" in vault.context("Why is a fare computed per leg instead of per trip?").text


def test_a_long_message_gives_the_lines_that_matter(vault, repo):
    filler = " ".join(f"Step {n} tidies a helper." for n in range(60))
    commit(repo, f"Rework billing\n\n{filler}\n\nRefunds wait a week\nsince banks reverse them.", {"a.py": "a = 1\n"})
    vault.ingest(repo, embed="none")
    (hit,) = vault.search("why do refunds wait a week?", kind="commit")
    assert hit.text.endswith("… Refunds wait a week since banks reverse them.") and len(hit.text) < 500


def test_it_follows_head_and_reads_only_what_is_new(either, repo, monkeypatch):
    either.ingest(repo, embed="none")
    asked, read = [], reader._read
    monkeypatch.setattr(reader, "_read", lambda folder, parents: asked.extend(parents) or read(folder, parents))
    either.ingest(embed="none")
    git(repo, "checkout", "-qb", "side")
    sha = commit(repo, "Draft", {"b.py": "b = 1\n"})
    either.ingest(embed="none")
    assert asked == [sha]
    git(repo, "commit", "--amend", "-qm", "Final")
    either.ingest(embed="none")
    assert subjects(either) == ["Final", "Price by leg, not by journey", "Start"]
    git(repo, "checkout", "-q", "main~1")
    either.ingest(embed="none")
    assert subjects(either) == ["Start"] and either.check() == []


def test_only_the_latest_are_kept(vault, repo, monkeypatch):
    monkeypatch.setattr(reader, "_MOST_COMMITS", 1)
    vault.ingest(repo, embed="none")
    commit(repo, "Later", {"b.py": "b = 1\n"})
    vault.ingest(embed="none")
    assert subjects(vault) == ["Later"]


def test_a_subfolder_has_its_own_commits(vault, repo):
    write(repo, {"api/tax.py": "RATE = 3\n"})
    vault.ingest(repo / "api", embed="none")
    assert subjects(vault) == ["Price by leg, not by journey"]
    assert vault.search(WHY, kind="commit")[0].label == "fares.py, tax.py"
    assert named(vault, FileSignals(vault._store.index, read_query("x")).uncommitted) == {"tax.py": 1}


def test_worktrees_and_shallow_clones(vault, repo, tmp_path):
    git(repo, "worktree", "add", "-q", tmp_path / "tree", "main~1")
    assert vault.ingest(tmp_path / "tree", embed="none").commits == 1
    git(tmp_path, "clone", "-q", "--depth=1", repo.as_uri(), "shallow")
    assert vault.ingest(tmp_path / "shallow", embed="none").commits == 2
    git(tmp_path / "shallow", "fetch", "-q", "--unshallow")
    assert vault.ingest(embed="none").commits == 3


def test_no_history_is_no_fault_and_a_damaged_one_is_reported(vault, repo, tmp_path, notices):
    write(tmp_path, {"plain/a.txt": "hello\n", "empty/a.txt": "hello\n"})
    git(tmp_path / "empty", "init", "-q")
    assert vault.ingest(tmp_path / "plain", tmp_path / "empty", embed="none").commits == 0
    assert not any("commits" in notice for notice in notices)
    vault.ingest(repo, embed="none")
    (repo / ".git/refs/heads/main").write_text("1" * 40 + "\n")
    assert vault.ingest(embed="none").commits == 2 and any("cannot be read" in notice for notice in notices)
    shutil.rmtree(repo / ".git")
    assert vault.ingest(embed="none").commits == 0


def test_odd_messages_paths_and_merges(vault, repo):
    git(repo, "checkout", "-qb", "side")
    odd = commit(repo, ":tada: Café\r\n\r\n:100644 x", {"a b\tü.txt": "x\n"})
    git(repo, "commit", "-q", "--allow-empty", "--allow-empty-message", "-m", "")
    git(repo, "commit", "-q", "--allow-empty", "-m", "Decide on Oslo")
    git(repo, "checkout", "-q", "main")
    git(repo, "merge", "-q", "--no-ff", "side", "-m", "Merge side\n\nTitle\n\nThe port moved.")
    vault.ingest(repo, embed="none")
    assert subjects(vault) == [":tada: Café", "Decide on Oslo", "Merge side", "Price by leg, not by journey", "Start"]
    assert vault.show(odd).text.endswith(":100644 x\n\na b\tü.txt")


def test_the_repositorys_programs_do_not_run(vault, repo, tmp_path):
    mark, program = tmp_path / "ran", tmp_path / "program"
    commit(repo, "Attributes", {".gitattributes": "*.py filter=a=b diff=d\n*.md filter=p\n"})
    program.write_text(f"#!/bin/sh\ntouch {mark}\ncat\n")
    program.chmod(0o755)
    shutil.copy(program, repo / ".git/hooks/post-index-change")
    names = "core.fsmonitor core.pager diff.external diff.d.textconv filter.a=b.clean filter.p.process gpg.program"
    for name in names.split():
        git(repo, "config", name, program)
    for name in ("filter.p.required", "log.showSignature"):
        git(repo, "config", name, "true")
    for name in ("api/tax.py", "README.md"):
        os.utime(repo / name, (1, 1))
    before = (repo / ".git/index").read_bytes()
    assert vault.ingest(repo, embed="none").commits == 3
    assert not mark.exists() and (repo / ".git/index").read_bytes() == before


def test_secrets_and_ignored_paths_stay_out(vault, repo):
    commit(repo, "Plan the merger", {"private/plan.md": "x\n"})
    sha = commit(repo, f"Rotate the key\n\nIt was {TOKEN}.", {"private/more.md": "x\n", "a.py": "a = 1\n"})
    vault.ingest(repo, embed="none")
    assert "Plan the merger" in subjects(vault)
    write(repo, {".iceignore": "private/\n"})
    vault.ingest(embed="none")
    assert "Plan the merger" not in subjects(vault)
    assert vault.show(sha).text.endswith("It was [redacted].\n\na.py")
    assert TOKEN.encode() not in every_byte(vault.path)


def test_a_forgotten_phrase_goes_and_stays_away(either, repo):
    sha = commit(repo, "Add a discount for Zebrafish Ltd", {"a.py": "a = 1\n"})
    either.ingest(repo, embed="none")
    outcome = either.forget(match="zebrafish", purge=True)
    assert outcome.commits == (sha[:10],) and any("repository's own history" in each for each in outcome.unreachable)
    assert b"zebrafish" not in every_byte(either.path).lower()
    git(repo, "commit", "--amend", "-qm", "Give Zebrafish a discount")
    assert either.ingest(embed="none").commits == 2
    assert either.search("discount", kind="commit") == [] and either.check() == []


def test_a_commit_is_forgotten_by_its_id_until_undo(vault, repo):
    vault.ingest(repo, embed="none")
    id_ = vault.search(WHY, kind="commit")[0].id
    injected = fingerprints([item for item in vault.context(WHY).items if item.kind == "commit"])
    assert id_ in injected and is_unchanged(vault._store, injected)
    vault.forget(id_)
    assert not is_unchanged(vault._store, injected)
    vault.ingest(embed="none")
    with pytest.raises(NotFound):
        vault.show(id_)
    vault.undo()
    vault.ingest(embed="none")
    assert vault.show(id_).kind == "commit"


def test_signals(either, repo):
    write(repo, {"web/page.py": "changed = 1\n", "new file.py": "new = 1\n"})
    either.ingest(repo, embed="none")
    signals = FileSignals(either._store.index, read_query("journey fare"), ["Look at api/fares.py"])
    assert named(either, signals.subjects).keys() == {"api/fares.py", "api/tax.py"}
    assert named(either, signals.uncommitted).keys() == {"web/page.py", "new file.py"}
    assert named(either, signals.mentioned).keys() == {"api/fares.py"}
    assert named(either, signals.changed_with(signals.mentioned)).keys() == {"api/tax.py"}


def test_reading_commits_imports_no_git(repo):
    assert "2 commits searchable" in ice("ingest", ".", "--embed", "none", cwd=repo).stdout
    with Vault.discover(repo) as vault:
        id_ = vault.search(WHY, kind="commit")[0].id
    script = (
        "import sys, icecli; v = icecli.Vault.discover();"
        f"print(v.context({WHY!r}, depth='fast').text, v.show({id_!r}).kind, 'git' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=repo, capture_output=True, text=True, check=True)
    assert "hid our losses" in done.stdout and done.stdout.endswith("commit False\n")
