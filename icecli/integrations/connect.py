"""Merges our hooks and MCP server into an agent's settings, and takes them out again."""

import json
import re
import shlex
import sys
from collections.abc import MutableMapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit

from icecli.agents.agent import HookedAgent
from icecli.base.encoding import decode
from icecli.base.errors import IceError
from icecli.base.files import write_atomically

_OURS = re.compile(r"""(?:^|[/\\ ])ice(?:cli|\.exe)?['"]? (?:.* )?hook [\w-]+$""")


@dataclass(frozen=True)
class Edit:
    path: Path
    old: str
    new: str

    def apply(self) -> None:
        if self.new:
            write_atomically(self.path.resolve(), self.new.encode())
        else:
            self.path.unlink()


def plan_edits(agent: HookedAgent, project: Path | None, vault: Path | None, remove: bool) -> list[Edit]:
    """With no project, the user's own settings. Nothing is planned unless every file can be read."""
    hooks_path, mcp_path = agent.hooks_file(project), agent.mcp_file(project)
    texts = {path: (decode(path.read_bytes()) or "") if path.exists() else "" for path in (hooks_path, mcp_path)}
    settings = {path: _parse(path, text) for path, text in texts.items()}
    program = [*_program(), *(["--vault", str(vault)] if vault else [])]
    server = {"command": program[0], "args": [*program[1:], "mcp", "--agent", agent.name]}
    is_own_place = project and vault == project / ".icevault"  # Then it is found from the event, also after a move.
    command = shlex.join([*(_program() if is_own_place else program), "hook", agent.name])
    try:
        _set_hooks(settings[hooks_path], agent, None if remove else command)
        _set_server(settings[mcp_path], agent.mcp_key, None if remove else server)
    except (AttributeError, TypeError) as error:
        raise _unreadable(hooks_path if hooks_path == mcp_path else f"{hooks_path} or {mcp_path}", error) from error
    changed = [path for path, text in texts.items() if settings[path] != _parse(path, text)]
    return [Edit(path, texts[path], _render(path, settings[path], texts[path])) for path in changed]


def _program() -> list[str]:
    """Agents do not start hooks with the shell's PATH."""
    script = Path(sys.executable).with_name("ice")
    return [str(script)] if script.is_file() else [sys.executable, "-P", "-m", "icecli"]


def _parse(path: Path, text: str) -> MutableMapping[str, Any]:
    try:
        value = tomlkit.parse(text) if path.suffix == ".toml" else json.loads(text.strip() or "{}")
    except ValueError as error:
        raise _unreadable(path, error) from error
    if not isinstance(value, MutableMapping):
        raise _unreadable(path, "it is not an object")
    return value


def _unreadable(path: object, cause: object) -> IceError:
    return IceError(f"{path} cannot be read ({cause}), so nothing was changed.", "Correct it, and run this again.")


def _render(path: Path, settings: MutableMapping[str, Any], old: str) -> str:
    if path.suffix == ".toml":
        text = tomlkit.dumps(settings).rstrip("\n")
        return f"{text}\n" if text else ""
    indent = re.search(r"(?m)^[ \t]+", old)
    return json.dumps(settings, indent=indent[0] if indent else 2, ensure_ascii=False) + "\n" if settings else ""


def _set_hooks(settings: MutableMapping[str, Any], agent: HookedAgent, command: str | None) -> None:
    hooks = settings.setdefault("hooks", {})
    for event, step in agent.events.items():
        entries = hooks.get(event, [])
        if not isinstance(entries, list):
            raise TypeError(f"{event} is not a list")
        ours = agent.hook_entry(command, step) if command else None
        if ours and ours in entries:
            continue
        hooks[event] = [entry for entry in (*map(_without_ours, entries), ours) if entry]
        if not hooks[event]:
            del hooks[event]
    if command:
        settings.update({key: value for key, value in agent.required_settings().items() if key not in settings})
    if not hooks:
        del settings["hooks"]
    if settings.keys() == agent.required_settings().keys():
        settings.clear()


def _without_ours(entry: dict[str, Any]) -> dict[str, Any] | None:
    if not entry.get("hooks"):
        return None if _OURS.search(str(entry.get("command", ""))) else entry
    others = list(filter(_without_ours, entry["hooks"]))
    return {**entry, "hooks": others} if others else None


def _set_server(settings: MutableMapping[str, Any], key: str, server: dict[str, Any] | None) -> None:
    if server:
        settings.setdefault(key, {})
        settings[key].setdefault("ice", {})
        settings[key]["ice"].update(server)
    elif "ice" in settings.get(key, {}):
        del settings[key]["ice"]
        if not settings[key]:
            del settings[key]
