import json
import os
import subprocess
import sys

import pytest
from helpers import commits, git, ice, write

from icecli import IceError
from icecli.base.git import run_git


def imported_by(*arguments, stdin=""):
    command = [sys.executable, "-X", "importtime", "-m", "icecli", *arguments]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, check=True)
    assert "zebra" in done.stdout
    return {line.split("|")[-1].strip() for line in done.stderr.splitlines()}


@pytest.mark.parametrize("command", ["context", "search", "hook"])
def test_reading_does_not_import_gitpython(vault, project, command):
    write(project, {"zoo.py": "def zebra():\n    return 1\n"})
    vault.ingest(project, embed="none")
    vault.remember("The zebra is fed at noon.")
    write(project, {"zoo.py": "def zebra():\n    return 2\n"})
    event = {"hook_event_name": "UserPromptSubmit", "session_id": "s", "cwd": str(project)}
    stdin = json.dumps(event | {"prompt": "When is the zebra fed?"})
    arguments = ["claude-code"] if command == "hook" else ["zebra", "--depth", "fast"]
    assert "git" not in imported_by(command, *arguments, stdin=stdin)


def test_writing_goes_through_gitpython(vault):
    assert "git.cmd" in imported_by("remember", "The zebra is fed at noon.", "--json")


def test_bytes_pass_through_unchanged(project):
    data = b"\xff\0\r\n" * 100_000 + b"\n"
    blob = run_git(["hash-object", "-w", "--stdin"], project, stdin=data)[1].decode().strip()
    assert run_git(["cat-file", "blob", blob], project) == (0, data, "")


def test_only_the_git_variables_asked_for_are_passed_on(project, monkeypatch):
    monkeypatch.setenv("GIT_DIR", "/nowhere")
    monkeypatch.setenv("GIT_AUTHOR_NAME", "inherited")
    monkeypatch.setenv("GIT_AUTHOR_EMAIL", "inherited@localhost")
    before = dict(os.environ)
    arguments = ["-c", "user.name=own", "var", "GIT_AUTHOR_IDENT"]
    assert run_git(arguments, project, env={"GIT_AUTHOR_EMAIL": "asked"})[1].startswith(b"own <asked>")
    assert run_git(["rev-parse", "--git-dir"], project)[1] == b".git\n"
    assert dict(os.environ) == before


def test_a_missing_folder_is_not_swapped_for_the_current_one(project):
    status, output, error = run_git(["rev-parse", "--git-dir"], project / "gone")
    assert status and not output and "gone" in error


def test_broken_settings_of_the_users_do_not_stop_a_commit(vault, project, tmp_path):
    write(tmp_path, {"home/.gitconfig": "[[broken"})
    variables = {"GIT_INDEX_FILE": str(tmp_path / "index"), "GIT_PYTHON_GIT_EXECUTABLE": "/nowhere"}
    ice("remember", "Lunch is at noon.", env=variables)
    (tmp_path / "home/.gitconfig").unlink()
    assert commits(vault)[0].startswith("remember")
    assert not git(vault.path, "status", "--porcelain")
    assert not (tmp_path / "index").exists()


def test_a_missing_git_is_named(project, monkeypatch):
    monkeypatch.setenv("PATH", str(project))
    with pytest.raises(IceError, match="git is not installed"):
        run_git(["version"], project)
