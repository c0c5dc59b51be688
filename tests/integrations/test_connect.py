import json
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import ice, texts, write

from icecli.agents import AGENTS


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
    before = settings(project)
    assert f"hook {name}" in ice("connect", name, "--dry-run").stdout
    assert settings(project) == before and not (project / ".icevault").exists()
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


@pytest.mark.parametrize("broken", ["{ // a comment\n}", "[]", '{"hooks": {"Stop": 3}}'])
def test_settings_that_cannot_be_read_are_left_alone(project, broken):
    write(project, {".claude/settings.local.json": broken})
    assert "nothing was changed" in ice("connect", "claude-code", status=1).stderr
    assert settings(project) == {".claude/settings.local.json": broken}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        pytest.param(b'{"mcpServers": {"a": {"command": "b"}}}' + bytes(200), "not text", id="padded-by-a-crash"),
        pytest.param(b'{\n  // Ours.\n  "theme": "dark"\n}', "has comments", id="line-comment"),
        pytest.param(b'/* Ours. */ {"theme": "dark"}', "has comments", id="block-comment"),
    ],
)
def test_settings_that_cannot_be_kept_are_refused_with_the_cause(project, content, cause):
    path = project / "opencode.json"
    path.write_bytes(content)
    assert cause in ice("connect", "opencode", status=1).stderr
    assert path.read_bytes() == content and not (project / ".opencode").exists()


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
    assert "`forget` still asks" in ice("connect", "--yes", env=path).stdout
    assert all(agent.is_connected(project) for agent in AGENTS.values())
    ice("connect", "--remove", "--yes")
    assert {path.name for path in project.iterdir()} <= {".git", ".icevault"}


def test_the_users_own_permissions_are_kept(project):
    write(Path.home(), {".gemini/settings.json": '{"tools": {"allowed": ["run_shell_command(git)"]}}'})
    own = {".claude/settings.local.json": {"permissions": {"allow": ["Edit"]}}, "opencode.json": {"permission": "ask"}}
    write(project, {name: json.dumps(value) for name, value in own.items()})
    for name in ("claude-code", "gemini", "opencode"):
        ice("connect", name)
    assert "run_shell_command(git)" in settings(project)[".gemini/settings.json"]  # The project's list hides theirs.
    ice("connect", "--remove", "--yes")
    left = {name: json.loads(text) for name, text in settings(project).items()}
    left["opencode.json"].pop("$schema")
    assert left == own


def test_status_says_whether_a_hook_has_run(vault, project):
    vault.remember("Be brief.", rule=True)
    ice("connect", "codex")
    assert "/hooks" in ice("status").stdout
    ice("hook", "codex", stdin=json.dumps({"hook_event_name": "SessionStart", "cwd": str(project)}))
    (codex,) = vault.status().agents
    assert (codex.agent, codex.injected, codex.remedy) == ("codex", "1 rule", None) and codex.last_ran
