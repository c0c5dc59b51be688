import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import git, has_vault, ice, texts, write
from terminal import in_terminal

from icecli.agents import AGENTS
from icecli.base import json_edit
from icecli.hooks import connect


def settings(root):
    files = [path for path in root.rglob("*") if path.is_file() and not {".git", ".icevault"} & set(path.parts)]
    return {path.relative_to(root).as_posix(): path.read_text() for path in files}


@pytest.mark.parametrize("name", [name for name, agent in AGENTS.items() if not agent.plugin_template])
def test_connect_keeps_everything_else_is_idempotent_and_can_be_removed(project, name):
    agent = AGENTS[name]
    event = "BeforeAgent" if name == "gemini" else next(iter(agent.events))
    theirs = {"command": "notify"} if name == "cursor" else {"matcher": "x", "hooks": [{"command": "notify"}]}
    own = json.dumps({"version": 1, "theme": "é", "hooks": {event: [theirs]}}, indent=4, ensure_ascii=False) + "\n"
    write(project, {agent.hooks_file(Path()).as_posix(): own, ".codex/config.toml": '# Mine.\nmodel = "big"\n'})
    write(project, {".gitignore": ".claude/\n.codex/\n.cursor/\n.gemini/\n"})
    before = settings(project)
    assert f"hook {name}" in ice("connect", name, "--dry-run").stdout
    assert settings(project) == before and not has_vault(project)
    ice("connect", name)
    connected = settings(project)
    assert "already" in ice("connect", name).stdout and settings(project) == connected
    assert '"mcp"' in connected[agent.mcp_file(Path()).as_posix()]
    kept, ours = json.loads(connected[agent.hooks_file(Path()).as_posix()])["hooks"][event]
    ice("remember", "--rule", "Be brief.")
    sent = json.dumps({"hook_event_name": event, "cwd": str(project)})
    command = "PATH=/usr/bin:/bin; " + ours.get("hooks", [ours])[0]["command"]
    assert (
        kept == theirs
        and "Be brief." in subprocess.run(command, shell=True, input=sent, text=True, capture_output=True).stdout
    )
    ice("connect", name, "--remove")
    assert settings(project) == before


@pytest.mark.parametrize("broken", ["{ /* unclosed }", "[]", '{"hooks": {"Stop": 3}}'])
def test_settings_that_cannot_be_read_are_left_alone(project, broken):
    write(project, {".claude/settings.local.json": broken})
    assert "nothing was changed" in ice("connect", "claude-code", status=1).stderr
    assert settings(project) == {".claude/settings.local.json": broken}


@pytest.mark.parametrize("content", [b'{"mcp": {}}' + bytes(200), '{"theme": "é"}'.encode("utf-16")])
def test_damaged_settings_are_refused(project, content):
    path = project / "opencode.json"
    path.write_bytes(content)
    assert "cannot be read" in ice("connect", "opencode", status=1).stderr
    assert path.read_bytes() == content and not (project / ".opencode").exists()


@pytest.mark.parametrize(
    "text",
    [
        pytest.param('{"a": [1], "b": {"c": "//"}}', id="one-line"),
        pytest.param('// Top.\n{\n\t"a": [1], // One.\n\t/* Two, } */\n\t"b": { "c": 1 } // Last.\n}\n', id="comments"),
        pytest.param('{\n  "a": [\n    1,\n  ],\n  "b": {"c": 1},\n}\n', id="trailing-commas"),
        pytest.param('\ufeff{\r\n    "a": [],\r\n    "b": {}\r\n}\r\n', id="windows"),
        pytest.param('{\n  "a": [\n    // None, yet.\n  ],\n  "b": {}\n}', id="only-a-comment"),
    ],
)
def test_an_edit_of_json_is_taken_back_to_the_byte(text):
    old = json_edit.loads(text)
    new = {"a": [*old["a"], {"x": [2]}, 3], "b": {**old["b"], "d": {"e": "é"}}, "f": True}
    edited = json_edit.rewrite(text, new)
    assert json_edit.loads(edited) == new
    assert json_edit.rewrite(edited, old) == text


TEAM_FILES = {
    ".mcp.json": '{\n  "mcpServers": {\n    "docs": { "command": "npx" }\n  }\n}\n',
    ".codex/config.toml": 'model = "big"\n',
    ".gemini/settings.json": '{\n  // Our theme.\n  "ui": {"theme": "GitHub"}\n}\n',
    ".cursor/hooks.json": '{"version": 1}',
    "opencode.jsonc": '{"permission": {"*": "ask"}}',
}


@pytest.mark.parametrize("state", ["none", "tracked", "not added yet", "unignored", "no repository yet"])
def test_git_stages_nothing_of_ours(project, state):
    if state == "no repository yet":
        shutil.rmtree(project / ".git")
    own = {"unignored": {".gitignore": "!.*/**\n!*.json\n"}, "tracked": TEAM_FILES, "not added yet": TEAM_FILES}
    write(project, own.get(state, {}))
    if state == "tracked":
        git(project, "add", "-A")
    for name in AGENTS:
        ice("connect", name)
    assert all(name in ice("status").stdout for name in AGENTS)
    git(project, "init", "-q")
    git(project, "add", "-A")
    staged = {name: (project / name).read_text() for name in git(project, "ls-files").split()}
    if state == "no repository yet":
        assert list(staged) == [".gitignore"] and str(Path.home().parent) not in staged[".gitignore"]
    else:
        assert staged == own.get(state, {})
        ice("connect", "--remove", "--yes")
        assert settings(project) == staged and "ice connect" not in (project / ".git/info/exclude").read_text()
        assert not [path for path in Path.home().glob(".*/*.*") if "ice" in path.read_text()]


def test_hooks_in_the_users_settings_act_only_in_connected_projects(project, tmp_path):
    other = tmp_path / "other"
    other.mkdir()
    write(project, TEAM_FILES)
    for folder in (project, other):
        ice("remember", "--rule", "Be brief.", cwd=folder)
    ice("connect", "gemini")
    (entry,) = json.loads((Path.home() / ".gemini/settings.json").read_text())["hooks"]["BeforeAgent"]

    def answer(folder):
        event = json.dumps({"hook_event_name": "BeforeAgent", "cwd": str(folder)})
        return subprocess.run(entry["hooks"][0]["command"], shell=True, input=event, text=True, capture_output=True)

    assert "Be brief." in answer(project).stdout and answer(other).stdout == "{}\n"


def test_only_permissions_that_were_set_are_claimed(project):
    write(project, {".gitignore": "opencode.json", "opencode.json": '{"permission": {"ice_remember": "deny"}}'})
    assert "context, search, show, why, review run without" in ice("connect", "opencode").stdout
    assert "let ice's remember run" in ice("connect", "codex").stdout


def test_global_settings_go_in_the_home_folder(project):
    ice("connect", "codex", "--global")
    assert set(settings(Path.home() / ".codex")) == {"hooks.json", "config.toml"} and not settings(project)


def test_existing_rules_are_offered_once(vault, project):
    write(
        project,
        {"CLAUDE.md": "# Shop\n\nIt sells hats.\n\n- Never edit dist/.\n", ".cursor/rules/a.mdc": "Use pnpm.\n"},
    )
    ice("connect", "cursor"), ice("connect", "gemini")
    assert texts(vault.memories(kind="inbox")) == ["Never edit dist/.", "Use pnpm."] and not vault.memories(kind="rule")


def test_agents_md_keeps_a_block_of_the_rules(vault, project):
    write(project, {"AGENTS.md": "# Shop\r\n\r\nIt sells hats.\r\n"})
    ice("connect", "agents-md")
    rule = vault.remember("Be brief <!-- ice:end -->.", rule=True)
    assert b"- Be brief" in (project / "AGENTS.md").read_bytes()
    vault.forget(rule.id)
    assert b"brief" not in (project / "AGENTS.md").read_bytes()
    ice("connect", "agents-md", "--remove")
    assert (project / "AGENTS.md").read_bytes() == b"# Shop\r\n\r\nIt sells hats.\r\n"


def test_installed_agents_are_offered_and_removal_leaves_nothing(project):
    path = {"PATH": str(Path.home() / "bin")}
    (Path.home() / "bin").mkdir(parents=True)
    (Path.home() / "bin/git").symlink_to(shutil.which("git"))
    assert "Name one" in ice("connect", env=path, status=1).stderr
    for agent in AGENTS.values():
        agent.settings_folder().mkdir(parents=True)
    assert "--yes" in ice("connect", env=path, status=1).stderr and not settings(project)
    assert "but not forget" in ice("connect", "--yes", env=path).stdout
    assert all(agent.is_connected(project) for agent in AGENTS.values())
    ice("connect", "--remove", "--yes")
    assert {path.name for path in project.iterdir()} <= {".git", ".icevault"}


def test_the_users_own_permissions_are_kept(project):
    own = {".claude/settings.local.json": {"permissions": {"allow": ["Edit"]}}, "opencode.json": {"permission": "ask"}}
    write(project, {name: json.dumps(value) for name, value in own.items()})
    for name in ("claude-code", "gemini", "opencode"):
        ice("connect", name)
    ice("connect", "--remove", "--yes")
    left = {name: json.loads(text) for name, text in settings(project).items()}
    assert left == own


def test_gemini_is_set_up_in_its_own_home_with_no_deprecated_setting(project, tmp_path):
    home = tmp_path / "elsewhere"
    write(home, {".gemini/settings.json": '{"tools": {"allowed": ["mcp_ice_search"]}}'})
    ice("connect", "gemini", "--global", env={"GEMINI_CLI_HOME": str(home)})
    policy, own = (text for _, text in sorted(settings(home).items()))
    assert "mcp_ice_search" in policy and "forget" not in policy and json.loads(own).keys() == {"hooks", "mcpServers"}
    ice("connect", "gemini", "--global", "--remove", env={"GEMINI_CLI_HOME": str(home)})
    assert not settings(home) and not (Path.home() / ".gemini").exists()


def test_status_says_whether_a_hook_has_run(vault, project):
    vault.remember("Be brief.", rule=True)
    ice("connect", "codex")
    assert "/hooks" in ice("status").stdout
    ice("hook", "codex", stdin=json.dumps({"hook_event_name": "SessionStart", "cwd": str(project)}))
    (codex,) = vault.status().agents
    assert (codex.agent, codex.injected, codex.remedy) == ("codex", "1 rule", None) and codex.last_ran


@pytest.mark.parametrize("name", ["claude-code", "opencode"])
def test_status_tries_the_installed_command(vault, project, tmp_path, monkeypatch, name):
    script = tmp_path / "an environment/ice"
    script.parent.mkdir()
    shutil.copy(Path(sys.executable).with_name("ice"), script)
    monkeypatch.setattr(connect, "_programs", lambda: [[str(script)]])
    ice("connect", name)
    assert f"{name}: its hook command works; no hook has run yet" in ice("status").stdout
    assert not vault.sessions() and not vault.status().agents[0].last_ran
    script.write_text("#!/bin/sh\necho No module named icecli >&2; exit 1\n")
    assert f"No module named icecli. Reinstall ice, and run `ice connect {name}`." in ice("status").stdout


def test_status_runs_no_command_that_came_with_a_project(vault, project):
    ice("connect", "codex")
    file = AGENTS["codex"].hooks_file(project)
    file.write_text(file.read_text().replace('"command": "', '"command": "touch ran; '))
    assert "`ice connect codex` sets them for this one" in ice("status").stdout and not (project / "ran").exists()


def test_hooks_use_the_installers_link(project):
    link = Path.home() / ".local/bin/ice"
    link.parent.mkdir(parents=True)
    link.symlink_to(Path(sys.executable).with_name("ice"))
    ice("connect", "codex")
    assert f"{link} hook codex" in settings(project)[".codex/hooks.json"]


def test_one_question_sets_a_project_up(project):
    write(project, {"shop.py": "def zebra():\n    return 1\n", "CLAUDE.md": "- Never edit dist/.\n"})
    said = {
        "type": "user",
        "sessionId": "s",
        "cwd": str(project),
        "message": {"role": "user", "content": "Feed zebras"},
    }
    folder = Path.home() / ".claude/projects" / re.sub(r"[^A-Za-z0-9]", "-", str(project))
    write(folder, {"s.jsonl": json.dumps(said) + "\n"})
    (Path.home() / "git").symlink_to(shutil.which("git"))
    path = {"PATH": str(Path.home())}
    in_terminal("connect", keys=[("[Y/n]", "n\n")], env=path, status=1)
    assert not has_vault(project) and not AGENTS["claude-code"].is_connected(project)
    assert "Found 1 rule" in ice("connect", "claude-code").stdout and not ice("sessions").stdout
    shown = " ".join(in_terminal("connect", keys=[("[Y/n]", "\n")], env=path).lines)
    assert shown.count("[Y/n]") == 1 and "2 files, 1 conversation" in shown and "Feed zebras" in shown
    assert "2 files, 1 conversation" in ice("connect", "--yes", env=path).stdout
