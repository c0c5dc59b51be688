"""The logic for Windows, as far as any system can run it: its paths, and its command lines in real PowerShell."""

import json
import ntpath
import os
import shutil
import subprocess
import sys
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import pytest
from helpers import PATIENCE, ROOT, ice, write
from watchdog.events import FileModifiedEvent

from icecli.agents import AGENTS
from icecli.base import system
from icecli.base.files import write_atomically
from icecli.base.git import run_git
from icecli.hooks import connect
from icecli.vault.scope import validated_scope
from icecli.workspace.watch import Events

HOW = "Get it with: micromamba create -y -p .venv/shells -c conda-forge zsh fish powershell actionlint"


def program(name):
    found = shutil.which(name, path=f"{ROOT / '.venv/shells/bin'}{os.pathsep}{os.environ['PATH']}")
    assert found, f"{name} is needed. {HOW}"
    return found


@pytest.fixture
def windows(monkeypatch):
    monkeypatch.setattr(system, "IS_WINDOWS", True)


def test_backslashes_stay_in_a_command(windows):
    line = r'"C:\Program Files\Vim\vim.exe" -u C:\Tools\#rc'
    assert system.split_command(line) == [r"C:\Program Files\Vim\vim.exe", "-u", r"C:\Tools\#rc"]


def test_a_path_on_another_drive_is_given_whole(monkeypatch):
    paths = SimpleNamespace(relpath=lambda path: ntpath.relpath(path, r"C:\shop"))
    monkeypatch.setattr(system, "os", SimpleNamespace(path=paths))
    assert system.shortest_path(PureWindowsPath(r"D:\docs\a.md")) == r"D:\docs\a.md"
    assert system.shortest_path(PureWindowsPath(r"C:\shop\web\a.ts")) == r"web\a.ts"


def test_scopes_and_watched_paths_get_slashes(windows):
    assert validated_scope([r"C:\my shop\web\**", r"api\*.py"], PureWindowsPath(r"C:\my shop")) == "/web/**, api/*.py"
    events = Events()
    events.on_any_event(FileModifiedEvent(r"C:/shop\web\a.ts"))
    events.close()
    assert events.take(0) == {"C:/shop/web/a.ts"}


def test_a_script_is_found_on_the_path_and_text_stays_text(windows, tmp_path, monkeypatch):
    write(tmp_path, {"bin/npm.cmd": "", "npm.exe": ""})
    monkeypatch.setenv("PATH", os.pathsep.join([".", str(tmp_path / "bin")]))
    assert system.runnable(["npm", "test"]) == [str(tmp_path / "bin/npm.cmd"), "test"]
    with pytest.raises(OSError, match="part of an argument"):
        system.runnable(["npm", "test", "this&that"])


def test_a_write_waits_for_a_reader(windows, tmp_path, monkeypatch):
    refusals, replace = [PermissionError()] * 2, os.replace

    def refusing(source, target):
        if refusals:
            raise refusals.pop()
        replace(source, target)

    monkeypatch.setattr(os, "replace", refusing)
    write_atomically(tmp_path / "a", b"new")
    assert (tmp_path / "a").read_bytes() == b"new" and not refusals


@pytest.mark.skipif(sys.platform == "win32", reason="It makes a PATH like that of Windows.")
def test_git_needs_no_other_program(project, tmp_path, monkeypatch):
    (tmp_path / "git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("GIT_DIR", "elsewhere")
    assert run_git(["rev-parse", "--git-dir"], project)[:2] == (0, b".git\n")


@pytest.mark.extra
@pytest.mark.parametrize("name", ["claude-code", "codex", "gemini", "cursor"])
def test_hooks_for_windows_run_from_an_awkward_path(windows, vault, project, tmp_path, monkeypatch, name):
    script = tmp_path / "Program Files (x86)" / "it's $HOME’s `n" / "ice.exe"
    script.parent.mkdir(parents=True)
    shutil.copy(shutil.which("ice", path=Path(sys.executable).parent), script)
    monkeypatch.setattr(connect, "_programs", lambda: [[str(script)]])
    pwsh, in_shell = program("pwsh"), system.in_shell
    monkeypatch.setattr(system, "in_shell", lambda line: [pwsh, *in_shell(line)[1:]])
    monkeypatch.setenv("POWERSHELL_TELEMETRY_OPTOUT", "1")
    monkeypatch.setenv("POWERSHELL_UPDATECHECK", "Off")
    vault.remember("Say café, not 雪.", rule=True)
    ice("connect", name)
    assert "already" in ice("connect", name).stdout and AGENTS[name].is_connected(project)

    event = "BeforeAgent" if name == "gemini" else next(iter(AGENTS[name].events))
    (entry,) = json.loads(AGENTS[name].hooks_file(project).read_bytes())["hooks"][event]
    (hook,) = entry.get("hooks", [entry])
    command = [hook["command"], *hook["args"]] if name == "claude-code" else system.in_shell(hook["command"])
    assert connect._installed_command(AGENTS[name], AGENTS[name].hooks_file(project), str(vault.path)) == command

    def answer():
        sent = json.dumps({"hook_event_name": event, "cwd": str(project)}).encode()
        return subprocess.run(command, input=sent, capture_output=True, timeout=PATIENCE, check=True).stdout

    assert "Say café, not 雪." in str(json.loads(answer()))
    script.unlink()
    assert name == "claude-code" or answer() == b""  # The shell still exits with 0.
    ice("connect", name, "--remove")
    assert not AGENTS[name].hooks_file(project).exists()


@pytest.mark.extra
def test_the_workflows_are_valid():
    files = sorted(ROOT.glob(".github/workflows/*.yml"))
    done = subprocess.run([program("actionlint"), *files], capture_output=True, text=True)
    assert files and done.returncode == 0, done.stdout + done.stderr
