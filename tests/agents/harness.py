"""The real coding agents, each with a throwaway home and a loopback server as its model.

agent = Codex(home, project, mock.url)  # Writes its settings. `agent.env` is its whole environment.
agent.connect()                         # `ice connect codex`, and its own trust step.
agent.prompt("Hello")                   # Or `agent.run(command)`, for any command in that environment.

`read`, `mcp` and `delegate` give the model's reply that makes the agent read a file, call `ice` or start a subagent.
"""

import json
import os
import shutil
import subprocess
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch
from urllib.parse import urlsplit

import tomlkit
from agents import offline, protocols
from agents.mock import Reply
from helpers import PATIENCE, ROOT, ice, write

PROGRAMS = ROOT / ".venv/agents/node_modules/.bin"


class Agent:
    name: str  # As `ice connect` takes it.
    program: str
    headless: tuple[str, ...]  # The arguments with which it answers the prompt on stdin.
    resuming: tuple[str, ...]  # Those that follow, to continue the last conversation.
    serving: tuple[str, ...]  # Those with which it stays running, and speaks `protocol`.
    protocol = staticmethod(protocols.agent_client)

    def __init__(self, home, project, url):
        self.home, self.project, self.url = Path(home), Path(project), url
        self.path = PROGRAMS / self.program
        assert self.path.exists(), f"{self.path} is missing: `make test-agents` installs it."
        assert urlsplit(url).hostname == "127.0.0.1"
        self.env = _clean_environment(self.home) | self.variables()
        write(self.home, self.settings())

    def variables(self):
        """With `settings`: what points it at `url`, and switches off its telemetry and updates."""
        return {}

    def settings(self):
        """Files of its home."""
        return {}

    def trust(self):
        """What it asks of a user before it uses a project's settings."""

    def connect(self):
        connected = self.ice("connect", self.name)
        self.trust()
        return connected

    def ice(self, *arguments, **options):
        """`ice`, as this agent's user would run it in the project."""
        with patch.dict(os.environ, self.env, clear=True):
            return ice(*arguments, cwd=self.project, **options)

    def prompt(self, text, *flags, resume=False, status=0):
        return self.run([self.path, *self.headless, *flags, *(self.resuming if resume else ())], text, status=status)

    @contextmanager
    def conversation(self):
        """One process for several prompts, as under an editor. Yields a function that sends one and awaits its end."""
        with self.served() as channel:
            yield self.protocol(channel, self.project)

    @contextmanager
    def served(self):
        """It is killed on leaving, since Gemini stays when its input ends."""
        with self.started([self.path, *self.serving], stdout=subprocess.PIPE) as process:
            watchdog = threading.Timer(2 * PATIENCE, offline.end_group, [process])
            watchdog.start()
            try:
                yield protocols.Channel(process)
            finally:
                watchdog.cancel()

    def run(self, command, stdin="", status=0):
        """Output goes to files, since a background child would keep a pipe open."""
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            with self.started(command, stdout=out, stderr=err) as process:
                process.communicate(stdin, timeout=PATIENCE)
            out.seek(0)
            err.seek(0)
            done = subprocess.CompletedProcess(command, process.returncode, out.read(), err.read())
        assert status in (None, done.returncode), f"{done.returncode}: {done.stdout}{done.stderr}"
        return done

    def started(self, command, **streams):
        options = {"cwd": self.project, "env": self.env, "stdin": subprocess.PIPE, "encoding": "utf-8"}
        return offline.started(list(map(str, command)), urlsplit(self.url).port, **options, **streams)


def _clean_environment(home):
    """Agents pass few variables on to an MCP server, so `ice` must find everything from HOME."""
    for folder in ("tmp", "bin", ".cache/huggingface"):
        (home / folder).mkdir(parents=True, exist_ok=True)
    links = {".cache/huggingface/hub": os.environ["HF_HUB_CACHE"], "bin/node": shutil.which("node")}
    for name, target in links.items():
        if not (home / name).is_symlink():
            (home / name).symlink_to(target)
    return {
        "HOME": str(home),
        "TMPDIR": str(home / "tmp"),
        "PATH": os.pathsep.join(map(str, [home / "bin", PROGRAMS, "/usr/bin", "/bin"])),
        "LANG": "C.UTF-8",
        "DO_NOT_TRACK": "1",
        "HF_HUB_OFFLINE": "1",
        "npm_config_offline": "true",
    }


class ClaudeCode(Agent):
    name = "claude-code"
    program = "claude"
    headless = ("-p",)
    serving = ("-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose")
    protocol = staticmethod(protocols.stream_json)
    resuming = ("--continue",)

    def variables(self):
        return {
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
        }

    def read(self, path):
        return Reply(tool="Read", arguments={"file_path": str(self.project / path)})

    def mcp(self, tool, **arguments):
        return Reply(tool=f"mcp__ice__{tool}", arguments=arguments)

    def delegate(self, task):
        arguments = {"description": "A task", "prompt": task, "subagent_type": "general-purpose"}
        return Reply(tool="Agent", arguments=arguments)


class Codex(Agent):
    name = "codex"
    program = "codex"
    headless = ("exec",)
    serving = ("app-server",)
    protocol = staticmethod(protocols.app_server)
    resuming = ("resume", "--last", "-")

    def variables(self):
        return {"MOCK_KEY": "dummy"}

    def settings(self):
        provider = {"name": "mock", "base_url": f"{self.url}/v1", "env_key": "MOCK_KEY", "wire_api": "responses"}
        config = {
            "model": "m",
            "model_provider": "mock",
            "check_for_update_on_startup": False,
            "model_providers": {"mock": provider},
            "analytics": {"enabled": False},
            "feedback": {"enabled": False},
            "features": {"apps": False, "plugins": False, "model_catalog_lookup": False},
        }
        return {".codex/config.toml": tomlkit.dumps(config)}

    def configure(self, **settings):
        path = self.home / ".codex/config.toml"
        path.write_text(tomlkit.dumps(tomlkit.loads(path.read_text()).unwrap() | settings))

    def trust(self):
        """What it stores when the user trusts the folder, and then the hooks in /hooks."""
        self.configure(projects={str(self.project): {"trust_level": "trusted"}})
        with self.served() as channel:
            protocols.greet_app_server(channel)
            hooks = channel.call("hooks/list", cwds=[str(self.project)])["data"][0]["hooks"]
        self.configure(hooks={"state": {hook["key"]: {"trusted_hash": hook["currentHash"]} for hook in hooks}})

    def read(self, path):
        return Reply(tool="exec_command", arguments={"cmd": f"cat {path}"})

    def mcp(self, tool, **arguments):
        return Reply(namespace="mcp__ice", tool=tool, arguments=arguments)

    def delegate(self, task):
        return Reply(namespace="multi_agent_v1", tool="spawn_agent", arguments={"message": task})


class Gemini(Agent):
    name = "gemini"
    program = "gemini"
    headless = ("-m", "gemini-2.5-flash")  # With no model, it first asks one which to use.
    serving = (*headless, "--acp")
    resuming = ("--resume", "latest")

    def variables(self):
        return {"GEMINI_API_KEY": "dummy", "GOOGLE_GEMINI_BASE_URL": self.url}

    def settings(self):
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        }
        return {".gemini/settings.json": json.dumps(settings)}

    def trust(self):
        write(self.home, {".gemini/trustedFolders.json": json.dumps({str(self.project): "TRUST_FOLDER"})})

    def read(self, path):
        return Reply(tool="read_file", arguments={"file_path": path})

    def mcp(self, tool, **arguments):
        return Reply(tool=f"mcp_ice_{tool}", arguments=arguments)

    def delegate(self, task):
        return Reply(tool="invoke_agent", arguments={"agent_name": "generalist", "prompt": task})


class OpenCode(Agent):
    name = "opencode"
    program = "opencode"
    headless = ("run", "--title", "Test")  # With no title, it first asks the model for one.
    serving = ("acp",)
    resuming = ("--continue",)
    package = "opencode-ai"

    def __init__(self, home, project, url):
        """Both versions have the command `opencode`, so it is linked from this one's package."""
        super().__init__(home, project, url)
        self.path = self.home / "bin/opencode"
        self.path.unlink(missing_ok=True)
        self.path.symlink_to(PROGRAMS.parent / self.package / "bin/opencode.exe")

    def variables(self):
        switches = ("MODELS_FETCH", "AUTOUPDATE", "LSP_DOWNLOAD", "SHARE")
        return {f"OPENCODE_DISABLE_{name}": "1" for name in switches}

    def settings(self):
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{self.url}/v1", "apiKey": "dummy"},
            "models": {"m": {"limit": {"context": 100000, "output": 4000}}},
        }
        config = {"model": "mock/m", "enabled_providers": ["mock"], "provider": {"mock": provider}}
        return {".config/opencode/opencode.json": json.dumps(config)}

    def read(self, path):
        return Reply(tool="read", arguments={"filePath": str(self.project / path)})

    def mcp(self, tool, **arguments):
        return Reply(tool=f"ice_{tool}", arguments=arguments)

    def delegate(self, task):
        return Reply(tool="task", arguments={"description": "A task", "prompt": task, "subagent_type": "general"})


class OpenCode2(OpenCode):
    package = "@opencode/cli"
    headless = (*OpenCode.headless, "--standalone")  # Or it would leave a server running.

    def read(self, path):
        return Reply(tool="read", arguments={"path": path})

    def mcp(self, tool, **arguments):
        code = f"return await tools.ice.{tool}({json.dumps(arguments)})"
        return Reply(tool="execute", arguments={"code": code}, awaits="tools.ice.")

    def delegate(self, task):
        return Reply(tool="subagent", arguments={"description": "A task", "prompt": task, "agent": "general"})


AGENTS = (ClaudeCode, Codex, Gemini, OpenCode)  # These can also serve as a model.
CONNECTED = (*AGENTS, OpenCode2)
