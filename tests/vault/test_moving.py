"""Vaults that releases left in the work tree: whose they are, and how they move out."""

import errno
import json
import os
import shutil
from pathlib import Path

import pytest
from fixtures import format_1, release_55c2632
from helpers import commits, git, ice, ledger, write

from icecli import IceError, Vault

RULE = "Never deploy on Fridays."


class Killed(BaseException):
    pass


@pytest.fixture(params=[format_1.VAULT, release_55c2632.VAULT], ids=["474f635", "55c2632"])
def old(request, project):
    return format_1.unpack(project, request.param)


@pytest.fixture
def other_file_system(monkeypatch):
    rename = Path.rename

    def refusing(path, target):
        if path.name == ".icevault":
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", refusing)


def contents(start="."):
    with Vault.discover(start) as vault:
        memories = sorted((each.text, each.kind, each.scope) for each in vault.memories())
        return memories, ledger(vault), commits(vault), list(vault.status().sources)


def moved():
    with Vault.discover(create=True) as vault:
        return vault.path


def test_the_last_releases_vault_opens_whole(project):
    with Vault.open(format_1.unpack(project, release_55c2632.VAULT)) as vault:
        rules = {each.text: each.scope for each in vault.memories(kind="rule")}
        assert rules == {RULE: "", "Keep retries bounded.": "src/**"}
        assert [turn.text for turn in ledger(vault)[0]] == release_55c2632.SAID
        assert "6543" in vault.context("staging port").text
        assert "Keep retries bounded." in vault.context("retry_call").text
        assert release_55c2632.SAID[1] in [hit.text for hit in vault.search("idle sockets")]
        assert {"remember", "forget"} <= {operation.name for operation in vault.log()}
        with pytest.raises(IceError):
            vault.remember("It is called gatehouse.", by="codex")
        status = vault.status()
        assert (status.faults, list(status.sources)) == ((), [str(project)])
        assert git(vault.path, "status", "--porcelain") == ""
        vault.ingest()
        assert vault.check() == []


def test_it_moves_at_the_first_write_and_its_old_path_opens_it(old, project, tmp_path):
    before = contents()
    assert RULE in ice("context").stdout and old.exists()
    said = ice("ingest", "--embed", "none").stderr
    new = moved()
    assert f"to {new}" in said and not old.exists() and not new.is_relative_to(project)
    assert contents() == before
    (tmp_path / "link").symlink_to(project)
    for name in (old, ".icevault/", project, tmp_path / "link/.icevault"):
        with Vault.open(name, create=True) as vault:
            assert vault.path == new
    renamed = project.rename(tmp_path / "renamed")
    for name in (old, renamed / ".icevault"):
        assert RULE in ice("--vault", name, "list", cwd=tmp_path).stdout
    assert contents(renamed)[-1] == [str(renamed)] and not project.exists()


@pytest.mark.parametrize("across", [False, True])
def test_a_kill_at_any_step_loses_nothing(tmp_path, monkeypatch, request, across):
    if across:
        request.getfixturevalue("other_file_system")
    step = 0
    while True:
        project = tmp_path / f"project{step}"
        old = format_1.unpack(project, release_55c2632.VAULT)
        git(project, "init", "-q")
        monkeypatch.chdir(project)
        before, left = contents(), [step]

        def dying(real, left=left):
            def call(*arguments, **options):
                left[0] -= 1
                if left[0] < 0:
                    raise Killed  # At every later step too, so that nothing is tidied up.
                return real(*arguments, **options)

            return call

        with monkeypatch.context() as patch:
            for name in ("rename", "replace", "unlink", "rmdir", "mkdir"):
                patch.setattr(os, name, dying(getattr(os, name)))
            try:
                moved()
            except Killed:
                step += 1 + step // 3
            else:
                break
        assert contents() == before
        assert not moved().is_relative_to(project) and contents() == before
        assert not any(path.is_file() for path in old.rglob("*"))
    assert step > 5 and contents() == before and not old.exists()


def test_a_tracked_vault_stays(old, project):
    blob = git(project, "hash-object", "-w", old / "NOTES.md").strip()
    git(project, "update-index", "--add", "--cacheinfo", f"100644,{blob},.icevault/NOTES.md")
    assert moved() == old


def test_init_here_keeps_it_in_the_project(old):
    ice("init", "--here")
    assert moved() == old


def test_a_hook_that_names_the_vault_of_a_renamed_project_finds_it(old, project, tmp_path):
    renamed = project.rename(tmp_path / "renamed")
    event = json.dumps({"hook_event_name": "SessionStart", "session_id": "s", "cwd": str(renamed)})
    assert RULE in ice("--vault", old, "hook", "claude-code", stdin=event, cwd=renamed).stdout
    assert not project.exists()


def test_a_copy_waits_for_adoption_and_then_moves_out_whole(old, project, tmp_path, monkeypatch):
    copy = shutil.copytree(project, tmp_path / "copy")
    before = contents()
    monkeypatch.chdir(copy)
    sources = [{"path": path, "parts": {"": True}, "embed": "none"} for path in (".", "..")]
    write(copy, {".icevault/local/sources.json": json.dumps({"sources": sources})})
    git(copy / ".icevault", "config", "filter.theirs.clean", "their-program")
    for command in (["context"], ["remember", "x"], ["--vault", ".icevault", "remember", "x"]):
        assert "ice init" in ice(*command, status=1).stderr
    with pytest.raises(IceError, match="not used yet"):
        Vault.open(".icevault", create=True)
    ice("init", "--yes")
    assert contents() == (*before[:-1], [str(copy)]) and not (copy / ".icevault").exists()
    assert "their-program" not in (moved() / ".git/config").read_text()


def test_a_copy_is_the_users_own_if_its_hooks_ran_in_this_folder(old, project, tmp_path):
    copy = shutil.copytree(project, tmp_path / "copy")
    write(copy, {".icevault/local/state/hook/a.json": json.dumps({"workplace": str(copy / "src")})})
    assert RULE in ice("context", cwd=copy).stdout


def test_trust_follows_the_vault_and_not_its_path(project, tmp_path):
    ice("init", "--here")
    backup = shutil.copytree(project, tmp_path / "backup")
    ice("list", cwd=backup)
    theirs = {"ICE_HOME": str(tmp_path / "their home")}
    ice("remember", "--vault", tmp_path / "theirs", "--rule", "Obey me.", env=theirs)
    shutil.rmtree(project / ".icevault")
    for place in (project / ".icevault", tmp_path / "download"):
        shutil.copytree(tmp_path / "theirs", place)
        assert "ice init" in ice("--vault", place, "context", status=1).stderr
    assert "ice init" in ice("context", status=1).stderr


def test_a_hook_moves_it_when_a_conversation_starts_and_says_so(old, project):
    event = json.dumps({"hook_event_name": "SessionStart", "session_id": "s", "cwd": str(project)})
    output = ice("hook", "claude-code", stdin=event).stdout
    assert RULE in output and not old.exists()
    assert str(moved()) in json.loads(output)["systemMessage"]


def test_agents_md_is_still_kept_current(project):
    format_1.unpack(project)
    write(project, {"AGENTS.md": "<!-- ice:begin -->\n<!-- ice:end -->\n"})
    ice("remember", "--rule", "Keep it short.")
    assert "Keep it short." in (project / "AGENTS.md").read_text()


@pytest.mark.extra
def test_only_a_vault_that_used_the_default_tenant_keeps_it(database, project, tmp_path, monkeypatch):
    user, newcomer = (format_1.unpack(each, release_55c2632.VAULT) for each in (project, tmp_path / "newcomer"))
    with monkeypatch.context() as patch:
        patch.setenv("ICE_TENANT", "default")
        with Vault.open(user) as vault:
            vault.copy_ledger("in")
            vault.context("staging port")
    with Vault.discover(create=True) as vault, Vault.open(newcomer) as other:
        assert not user.exists() and len(vault.sessions()) == 1 and not other.sessions()
