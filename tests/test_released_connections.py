"""The settings that 474f635's `ice connect` wrote for each agent are still in users' projects, and must still work."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import tomlkit
from fixtures.format_1 import wait_for_job
from helpers import ROOT, eventually, ice, mcp_session, texts, write

from icecli import Vault

# The files as that release wrote them, with {ice} and {root} in place of its paths.
CONNECTED = json.loads((ROOT / "tests/fixtures/connections-474f635.json").read_text())
PROGRAM = str(Path(sys.executable).with_name("ice"))
RULE = "Never deploy on Fridays."
PROMPT, REPLY = "Where do invoices go?", "To the outbox folder."
# What each event carries besides its name and its conversation. An agent's settings list its events in their order.
FIELDS = {
    "SessionStart": {"source": "startup"},
    "UserPromptSubmit": {"prompt": PROMPT},
    "BeforeAgent": {"prompt": PROMPT},
    "beforeSubmitPrompt": {"prompt": PROMPT},
    "Stop": {"last_assistant_message": REPLY},
    "AfterAgent": {"prompt": PROMPT, "prompt_response": REPLY},
    "afterAgentResponse": {"text": REPLY},
}


def install(agent, place, project):
    """Writes the files as that release did, and returns what they hold."""
    text = json.dumps(CONNECTED[agent][place]).replace("{ice}", PROGRAM).replace("{root}", str(project.parent))
    files = json.loads(text)
    written = {name: (tomlkit if name.endswith(".toml") else json).dumps(value) for name, value in files.items()}
    write(Path.home() if place == "global" else project, written)
    return {key: value for settings in files.values() for key, value in settings.items()}


def play(settings, agent, name, project):
    (entry,) = settings["hooks"][name]
    (handler,) = entry.get("hooks", [entry])
    if agent == "cursor":
        event = {"conversation_id": "played", "workspace_roots": [str(project)], "cursor_version": "2.0"}
    else:
        event = {"session_id": "played", "cwd": str(project)}
    stdin = json.dumps({"hook_event_name": name, **event, **FIELDS.get(name, {})})
    done = subprocess.run(shlex.split(handler["command"]), input=stdin, capture_output=True, text=True, check=True)
    output = json.loads(done.stdout or "{}")
    if agent == "cursor":
        return output.get("additional_context", "")
    return output.get("hookSpecificOutput", {}).get("additionalContext", "")


# The place changes only `--vault`, and in the same way for every agent, so the other two are each played once.
@pytest.mark.parametrize(
    ("agent", "place"),
    [*((agent, "project") for agent in CONNECTED), ("codex", "vault elsewhere"), ("claude-code", "global")],
)
def test_the_written_commands_still_work(agent, place, project):
    root = project.parent / "elsewhere" if place == "vault elsewhere" else project / ".icevault"
    settings = install(agent, place, project)
    with Vault.open(root, create=True) as vault:
        vault.remember(RULE, rule=True)
        vault.remember("Invoices are numbered by year.", agent=agent)

        def conversation_works():
            injected = [play(settings, agent, name, project) for name in settings["hooks"]]
            wait_for_job(root)
            said = [message["content"] for each in vault.sessions() for message in vault.messages(each.id)]
            first = injected[1] if agent == "gemini" else injected[0]  # At its start, context would cost a prompt.
            return RULE in first and "numbered by year" in "".join(injected) and {PROMPT, REPLY} <= {*said}

        eventually(conversation_works)  # On a busy machine a hook runs out of time, by design.
        assert [fault for fault in vault.status().faults if "ran out of time" not in fault] == []
        server = (settings.get("mcpServers") or settings["mcp_servers"])["ice"]
        with mcp_session([server["command"], *server["args"]]) as ask:
            found = ask("tools/call", name="context", arguments={"query": "invoices"})["content"][0]["text"]
            ask("tools/call", name="remember", arguments={"text": "The cache holds 40 entries."})
        assert RULE in found and "numbered by year" in found
        assert "The cache holds 40 entries." in texts(vault.memories())


def test_the_command_written_where_there_is_no_ice_script(vault, project):
    vault.remember(RULE, rule=True)
    settings = {"hooks": {"SessionStart": [{"command": f"{shlex.quote(sys.executable)} -P -m icecli hook codex"}]}}
    assert eventually(lambda: RULE in play(settings, "codex", "SessionStart", project))


@pytest.mark.parametrize("agent", CONNECTED)
@pytest.mark.parametrize("place", ["project", "vault elsewhere", "global"])
def test_remove_still_knows_the_written_commands(agent, place, project):
    install(agent, place, project)
    folder, options = (Path.home(), ["--global"]) if place == "global" else (project, [])
    ice("connect", agent, "--remove", *options)
    assert [name for name in CONNECTED[agent][place] if (folder / name).exists()] == []


@pytest.mark.parametrize("agent", CONNECTED)
def test_connecting_again_upgrades_the_settings(agent, vault, project):
    def written():
        texts = {name: (project / name).read_text() for name in CONNECTED[agent]["project"]}
        return {name: (tomlkit if name.endswith(".toml") else json).loads(text) for name, text in texts.items()}

    ice("connect", agent)
    fresh = written()
    install(agent, "project", project)
    ice("connect", agent)
    assert written() == fresh
