"""Adds our hooks and MCP server to an agent's settings, tries them, and takes them out again.

The entries hold this machine's paths, so they go only in files that git will not stage: a project's file that is
not the team's, which is then hidden from git, or else the user's own settings.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import tomlkit

from icecli.agents import AGENTS
from icecli.agents.agent import ALLOWED_TOOLS, IF_CONNECTED, HookedAgent, Placement, Setting
from icecli.base import json_edit, system
from icecli.base.encoding import one_line
from icecli.base.errors import IceError
from icecli.base.files import ice_home, template, write_atomically
from icecli.base.git import common_dir, enclosing_root, git_dir, main_checkout, run_git
from icecli.base.programs import run_program
from icecli.base.settings import NO_HOOKS
from icecli.sdk.connections import Connection, reconnect_command

_PROGRAM = re.compile(r"""(?:^|[/\\ ])ice(?:cli|\.exe)?['"]? """)
_HOOK_CALL = re.compile(rf" hook [\w-]+(?: {IF_CONNECTED})?(?: \|\| true|; exit 0)?$")
_TRIAL_SECONDS = 60

Table = MutableMapping[str, Any]


@dataclass(frozen=True)
class Edit:
    path: Path
    old: str
    new: str

    def apply(self, project: Path) -> None:
        """Write the file, or delete it together with any folders of the project that it leaves empty."""
        if self.new:
            write_atomically(self.path.resolve(), self.new.encode())
            return
        self.path.unlink()
        for folder in self.path.parents:
            if project not in folder.parents or folder.is_symlink() or any(folder.iterdir()):
                break
            folder.rmdir()


@dataclass(frozen=True)
class Plan:
    """The edits to make. `allowed` lists the tools that these settings let run without approval."""

    edits: list[Edit]
    allowed: tuple[str, ...] = ()
    uses_own_settings: bool = False  # The project's files are the team's, so the user's settings are used.


class _Files:
    """The files of a plan, edited in memory. Nothing is written unless every one of them can be read."""

    def __init__(self) -> None:
        self._old: dict[Path, str] = {}
        self._new: dict[Path, str] = {}

    def __getitem__(self, path: Path) -> str:
        if path not in self._old:
            try:
                self._old[path] = self._new[path] = path.read_bytes().decode() if path.exists() else ""
            except UnicodeDecodeError as error:
                raise _unreadable(path, "it is not UTF-8") from error
        return self._new[path]

    def __setitem__(self, path: Path, text: str) -> None:
        if text != self[path]:
            self._new[path] = text

    @contextmanager
    def settings(self, path: Path) -> Iterator[Table]:
        """Yield the parsed file, and keep the changes that are made to it."""
        text, is_toml = self[path], path.suffix == ".toml"
        parse: Any = tomlkit.parse if is_toml else json_edit.loads
        try:
            table = parse(text)
            if not isinstance(table, MutableMapping):
                raise TypeError("it is not an object")
            yield table
        except (ValueError, AttributeError, TypeError, RecursionError) as error:
            raise _unreadable(path, error) from error
        if table != parse(text):
            new = tomlkit.dumps(table) if is_toml else json_edit.rewrite(text, dict(table))
            if is_toml and not text.endswith(("\n\n\n", "\r\n")):
                new = new.rstrip("\n") + "\n"  # A removed table leaves the blank line that came before it.
            self[path] = "" if new.strip() in ("", "{}") else new

    def edits(self) -> list[Edit]:
        return [Edit(path, old, self._new[path]) for path, old in self._old.items() if old != self._new[path]]


def plan_for_user(agent: HookedAgent, remove: bool) -> Plan:
    """Plan `--global`. Projects that rely on the user's settings stay connected when it is removed."""
    files, placement = _Files(), agent.placements(None)[0]
    if remove and not agent.listed_vaults():
        _disconnect(files, agent, placement)
        return Plan(files.edits())
    allowed = _connect(files, agent, placement, None, is_gated=remove)
    return Plan(files.edits(), allowed)


def plan_for_project(agent: HookedAgent, project: Path, vault: Path | None, is_named: bool, remove: bool) -> Plan:
    """Plan a project's connection. Only a vault that `is_named` is written into the commands; others are found."""
    files, placements, own = _Files(), agent.placements(project), agent.placements(None)[0]
    chosen = None if remove else next((each for each in placements if _is_private(agent, project, each)), None)
    uses_own_settings = not (remove or chosen)
    if uses_own_settings and is_named:
        raise IceError(
            f"{agent.title}'s settings in this project are shared through git, so they cannot name your vault.",
            f"Set ICE_VAULT in {agent.title}'s environment, and run `ice connect {agent.name} --global`.",
        )
    _set_hidden(files, agent, project, chosen)  # First, so that no file is ever visible to git with our entries.
    for placement in placements:
        if placement != chosen:
            _disconnect(files, agent, placement, keep=chosen, only_paths=not remove)
    allowed = _connect(files, agent, chosen, vault if is_named else None) if chosen else ()

    listed = [line for line in agent.listed_vaults() if line != str(vault)]
    if uses_own_settings:
        listed.append(str(vault))
        allowed = _connect(files, agent, own, None, is_gated=not agent.is_connected(None))
    elif agent.listed_vaults() and not listed and not agent.is_connected(None):
        _disconnect(files, agent, own)
    files[agent.vault_list()] = "".join(f"{line}\n" for line in sorted(listed))
    return Plan(files.edits(), allowed, uses_own_settings)


def tried(connection: Connection, vault: str) -> Connection:
    """Run the agent's installed hook command on an empty event, which records nothing, and add the outcome."""
    agent, file = AGENTS[connection.agent], Path(connection.settings)
    reconnect = reconnect_command(agent, file)
    try:
        if not (command := _installed_command(agent, file, vault)):
            remedy = f"Its hooks were set for another copy or version of ice. {reconnect} sets them for this one."
            return replace(connection, remedy=remedy)
        done = run_program(command, '{"hook_event_name": "trial"}', _TRIAL_SECONDS, variables={NO_HOOKS: ""})
    except IceError:
        return replace(connection, works=False, remedy=f"{file} cannot be read. Correct it, and run {reconnect}.")
    except (OSError, subprocess.TimeoutExpired) as error:
        reason = str(error)
    else:
        if done.stdout.startswith("{"):
            return replace(connection, works=True)
        reason = done.stderr.strip().rpartition("\n")[2] or f"it printed {done.stdout!r}"
    return replace(connection, works=False, remedy=f"{one_line(reason, 200)}. Reinstall ice, and run {reconnect}.")


def _installed_command(agent: HookedAgent, file: Path, vault: str) -> list[str] | None:
    """Return the hook command as the agent runs it, if we would write it so. A cloned project's must not be run."""
    files = _Files()
    options = product(_programs(), ([], ["--vault", vault]), ([], [IF_CONNECTED]))
    commands = [[*program, *named, "hook", agent.name, *gate] for program, named, gate in options]
    if agent.plugin_template:
        return next((command for command in commands if json.dumps(command) in files[file]), None)
    with files.settings(file) as table:
        entries = [entry for entries in table.get("hooks", {}).values() for entry in entries]
        hooks = [hook.items() for entry in entries for hook in entry.get("hooks", [entry])]
    for command in commands:
        if any((call := agent.hook_call(command)).items() <= hook for hook in hooks):
            return command if "args" in call else system.in_shell(call["command"])
    return None


def _is_private(agent: HookedAgent, project: Path, placement: Placement) -> bool:
    """Return whether we can write this placement's files and keep them out of git, without hiding the team's."""
    others = _Files()
    _disconnect(others, agent, placement)
    for checkout, name in _checked_out_files(project, placement):
        path, rule = checkout / name, b""
        if path.resolve() != checkout.resolve() / name:
            return False  # A link may lead to a file that is tracked, here or elsewhere.
        if enclosing_root(project):
            if run_git(["ls-files", "--", name], checkout)[1]:
                return False
            asked = ["check-ignore", "--verbose", "--non-matching", "-z", "--stdin"]
            rule = b"".join(run_git(asked, checkout, stdin=name.encode())[1].split(b"\0")[2:3])
        if rule.startswith(b"!") or (others[path] and not rule and ".local." not in path.name):
            return False
    return True


def _checked_out_files(project: Path, placement: Placement) -> Iterator[tuple[Path, str]]:
    """Yield the checkout and the name of each of the placement's files that is in the project or its main checkout."""
    for path in sorted({placement.hooks, placement.mcp}):
        if checkout := next(filter(path.is_relative_to, (project, main_checkout(project))), None):
            yield checkout, path.relative_to(checkout).as_posix()


def _set_hidden(files: _Files, agent: HookedAgent, project: Path, placement: Placement | None) -> None:
    """Hide the placement's files from git. A folder that is not a repository yet gets a .gitignore."""
    root = enclosing_root(project)
    path = common_dir(root) / "info" / "exclude" if root else project / ".gitignore"
    worktree = f" in {git_dir(root).name}" if root and (root / ".git").is_file() else ""  # Worktrees share that file.
    marker = f"# ice connect {agent.name}{worktree}\n"
    lines = [f"{marker}/{name}\n" for _, name in _checked_out_files(project, placement)] if placement else []
    if not all(line in files[path] for line in lines) or files[path].count(marker) != len(lines):
        others = re.sub(re.escape(marker) + ".*\n", "", files[path])
        files[path] = others + ("\n" if lines and others and not others.endswith("\n") else "") + "".join(lines)


def _connect(
    files: _Files, agent: HookedAgent, placement: Placement, vault: Path | None, is_gated: bool = False
) -> tuple[str, ...]:
    """Put our entries in, and return the tools that they allow."""
    program = [*_programs()[0], *(["--vault", str(vault)] if vault else [])]
    command = [*program, "hook", agent.name, *([IF_CONNECTED] if is_gated else [])]
    if not agent.plugin_template:
        with files.settings(placement.hooks) as table:
            _set_hooks(table, agent, command)
    elif files[placement.hooks] and not agent.has_hooks(files[placement.hooks]):
        raise IceError(f"{placement.hooks} is not ice's own, so nothing was changed.", "Rename that file.")
    else:
        files[placement.hooks] = template(agent.plugin_template).replace("ICE_HOOK_COMMAND", json.dumps(command))
    # Agents pass few variables on to an MCP server, and it must find the vault that the hooks find.
    variables = {"ICE_HOME": str(ice_home())} if os.environ.get("ICE_HOME") else {}
    with files.settings(placement.mcp) as table:
        for key in (*placement.servers, "ice"):
            table.setdefault(key, {})
            table = table[key]
        table.update(agent.server_entry([*program, "mcp", "--agent", agent.name], variables))
    with files.settings(placement.mcp if agent.plugin_template else placement.hooks) as table:
        table.update({key: value for key, value in agent.required_settings().items() if key not in table})
    allowed: list[str] = []
    for setting in agent.tool_settings(placement):
        with files.settings(setting.file) as table:
            if setting.is_deprecated:
                _take_out(table, setting.keys, setting)
            elif _put_in(table, setting.keys, setting):
                allowed += setting.allows
    return tuple(tool for tool in ALLOWED_TOOLS if tool in allowed)


def _disconnect(
    files: _Files, agent: HookedAgent, placement: Placement, keep: Placement | None = None, only_paths: bool = False
) -> None:
    """Take our entries out, except from the files of `keep`. `only_paths` spares a team's own portable entry."""
    kept = (keep.hooks, keep.mcp) if keep else ()
    if placement.hooks not in kept and agent.has_hooks(files[placement.hooks]):
        if agent.plugin_template:
            files[placement.hooks] = ""
        else:
            with files.settings(placement.hooks) as table:
                _set_hooks(table, agent, None)
    if only_paths and re.search(r"""command"?\s*[:=]\s*\[?\s*"ice",?""", files[placement.mcp]):
        return
    for setting in (*agent.tool_settings(placement), Setting(placement.mcp, (*placement.servers, "ice"), None)):
        if setting.file not in kept:
            with files.settings(setting.file) as table:
                _take_out(table, setting.keys, setting)
    if (path := placement.mcp if agent.plugin_template else placement.hooks) not in kept:
        was_ours = any(edit.path == path for edit in files.edits())
        with files.settings(path) as table:
            if was_ours and table.keys() == agent.required_settings().keys():
                table.clear()


def _programs() -> list[list[str]]:
    """List the ways to start this installation, best first. Agents lack the shell's PATH, so these are full paths.

    An installer's link, such as ~/.local/bin/ice, stays in place when an upgrade moves the environment behind it.
    """
    script = Path(sys.executable).with_name("ice.exe" if system.IS_WINDOWS else "ice")
    paths = [Path.home() / ".local/bin" / script.name, Path(shutil.which("ice") or script).absolute(), script]
    scripts = [[str(path)] for path in paths if path.is_file() and path.resolve() == script.resolve()]
    return [*scripts, [sys.executable, "-P", "-m", "icecli"]]


def _unreadable(path: object, cause: object) -> IceError:
    return IceError(f"{path} cannot be read ({cause}), so nothing was changed.", "Correct it, and run this again.")


def _set_hooks(table: Table, agent: HookedAgent, command: list[str] | None) -> None:
    hooks = table.setdefault("hooks", {})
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
        del table["hooks"]


def _put_in(table: Table, keys: tuple[str, ...], setting: Setting) -> bool:
    """Set the value unless the user has chosen another, and return whether it now holds."""
    key, *deeper = keys
    if deeper:
        table.setdefault(key, {})
        # One word for every tool, as in OpenCode's `"permission": "ask"`, is the user's choice too.
        return not isinstance(table[key], str) and _put_in(table[key], tuple(deeper), setting)
    if isinstance(setting.value, list):
        entries = table.setdefault(key, [])
        entries.extend(entry for entry in setting.value if entry not in entries)
        return True
    table.setdefault(key, setting.value)
    return bool(table[key] == setting.value)


def _take_out(table: Table, keys: tuple[str, ...], setting: Setting) -> None:
    """Remove the value, or whatever is there if it is None, and the tables that this leaves empty."""
    key, *deeper = keys
    if not table.get(key):
        return
    if deeper:
        if not isinstance(table[key], str):
            _take_out(table[key], tuple(deeper), setting)
        is_empty = not table[key]
    elif isinstance(setting.value, list):
        for entry in setting.value:
            while entry in table[key]:
                table[key].remove(entry)
        is_empty = not table[key]
    else:
        is_empty = setting.value is None or table[key] == setting.value
    if is_empty:
        del table[key]


def _is_ours(command: str) -> bool:
    call = _HOOK_CALL.search(command)
    if call is None:
        return False
    line_start = command.rfind("\n", 0, call.start()) + 1
    return bool(_PROGRAM.search(command, line_start, call.start() + 1))


def _without_ours(entry: dict[str, Any]) -> dict[str, Any] | None:
    if not entry.get("hooks"):
        return None if _is_ours(" ".join(map(str, [entry.get("command", ""), *entry.get("args", ())]))) else entry
    others = list(filter(_without_ours, entry["hooks"]))
    return {**entry, "hooks": others} if others else None
