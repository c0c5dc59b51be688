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

from icecli.agents.agent import HookedAgent, Setting
from icecli.base.encoding import decode
from icecli.base.errors import IceError
from icecli.base.files import template, write_atomically

_PROGRAM = re.compile(r"""(?:^|[/\\ ])ice(?:cli|\.exe)?['"]? """)
_HOOK_CALL = re.compile(r" hook [\w-]+(?: \|\| true)?$")


@dataclass(frozen=True)
class Edit:
    path: Path
    old: str
    new: str
    top: Path  # The folders below this one go with their last file.

    def apply(self) -> None:
        if self.new:
            write_atomically(self.path.resolve(), self.new.encode())
        else:
            self.path.unlink()
            for folder in self.path.parents:
                if folder in (self.top, *self.top.parents) or folder.is_symlink() or any(folder.iterdir()):
                    break
                folder.rmdir()


def plan_edits(agent: HookedAgent, project: Path | None, vault: Path | None, remove: bool) -> list[Edit]:
    """With no project, the user's own settings. Nothing is planned unless every file can be read."""
    hooks_path, mcp_path = agent.hooks_file(project), agent.mcp_file(project)
    old = {path: _text_of(path) for path in (hooks_path, mcp_path)}
    paths = [mcp_path] if agent.plugin_template else list(old)
    settings = {path: _parse(path, old[path]) for path in paths}
    program = [*_program(), *(["--vault", str(vault)] if vault else [])]
    server = agent.server_entry([*program, "mcp", "--agent", agent.name])
    is_own_place = project and vault == project / ".icevault"  # Then it is found from the event, also after a move.
    command = [*(_program() if is_own_place else program), "hook", agent.name]
    try:
        if not agent.plugin_template:
            # An `ice` that is gone, or too broken to exit 0, would otherwise block the user's prompts.
            _set_hooks(settings[hooks_path], agent, None if remove else f"{shlex.join(command)} || true")
        _set_server(settings[mcp_path], agent.mcp_key, None if remove else server)
        for setting in agent.tool_settings(project):
            (_take_out if remove else _put_in)(settings[setting.file], setting.keys, setting)
    except (AttributeError, TypeError) as error:
        raise _unreadable(" or ".join(map(str, paths)), error) from error
    _set_required(settings[paths[0]], agent.required_settings(), remove)
    new = {
        path: _render(path, settings[path], old[path]) for path in paths if settings[path] != _parse(path, old[path])
    }
    if agent.plugin_template:
        new[hooks_path] = _plugin(agent, project, old[hooks_path], None if remove else command)
    return [Edit(path, old[path], text, project or Path.home()) for path, text in new.items() if text != old[path]]


def _plugin(agent: HookedAgent, project: Path | None, old: str, command: list[str] | None) -> str:
    is_anothers = bool(old) and not agent.is_connected(project)
    if command is None:
        return old if is_anothers else ""
    if is_anothers:
        raise IceError(f"{agent.hooks_file(project)} is not ice's own, so nothing was changed.", "Rename that file.")
    return template(agent.plugin_template).replace("ICE_HOOK_COMMAND", json.dumps(command))


def _program() -> list[str]:
    """Agents do not start hooks with the shell's PATH."""
    script = Path(sys.executable).with_name("ice")
    return [str(script)] if script.is_file() else [sys.executable, "-P", "-m", "icecli"]


def _text_of(path: Path) -> str:
    """Empty if there is no such file. A damaged one must not pass for empty, or it would be overwritten."""
    data = path.read_bytes() if path.exists() else b""
    text = decode(data) if data else ""
    if text is None:
        raise _unreadable(path, "it holds bytes that are not text")
    return text


def _parse(path: Path, text: str) -> MutableMapping[str, Any]:
    try:
        value = tomlkit.parse(text) if path.suffix == ".toml" else json.loads(text.strip() or "{}")
    except ValueError as error:
        if isinstance(error, json.JSONDecodeError) and error.doc.startswith(("//", "/*"), error.pos):
            raise IceError(  # Some agents allow them, so the file may well be correct.
                f"{path} has comments, which ice cannot keep, so nothing was changed.",
                "Take them out, and run this again. If the agent allows comments, you can then put them back.",
            ) from error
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
    if not hooks:
        del settings["hooks"]


def _set_required(settings: MutableMapping[str, Any], required: dict[str, Any], remove: bool) -> None:
    if not remove:
        settings.update({key: value for key, value in required.items() if key not in settings})
    elif settings.keys() == required.keys():
        settings.clear()


def _put_in(table: MutableMapping[str, Any], keys: tuple[str, ...], setting: Setting) -> None:
    key, *deeper = keys
    if deeper:
        table.setdefault(key, {})
        if not isinstance(table[key], str):  # One word for all, as in OpenCode's `"permission": "ask"`, stands.
            _put_in(table[key], tuple(deeper), setting)
    elif isinstance(setting.value, list):
        entries = table.setdefault(key, list(setting.inherited))
        entries.extend(entry for entry in setting.value if entry not in entries)
    else:
        table.setdefault(key, setting.value)


def _take_out(table: MutableMapping[str, Any], keys: tuple[str, ...], setting: Setting) -> None:
    key, *deeper = keys
    if not table.get(key):
        return
    if deeper:
        if not isinstance(table[key], str):
            _take_out(table[key], tuple(deeper), setting)
        is_spent = not table[key]
    elif isinstance(setting.value, list):
        others = [entry for entry in table[key] if entry not in setting.value]
        is_spent = others != table[key] and others in ([], list(setting.inherited))
        table[key][:] = others
    else:
        is_spent = table[key] == setting.value
    if is_spent:
        del table[key]


def _is_ours(command: str) -> bool:
    call = _HOOK_CALL.search(command)
    if call is None:
        return False
    line_start = command.rfind("\n", 0, call.start()) + 1
    return bool(_PROGRAM.search(command, line_start, call.start() + 1))


def _without_ours(entry: dict[str, Any]) -> dict[str, Any] | None:
    if not entry.get("hooks"):
        return None if _is_ours(str(entry.get("command", ""))) else entry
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
