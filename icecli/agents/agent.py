"""What `ice` needs to know of a coding agent. The defaults are the conventions that most agents share."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import accumulate
from pathlib import Path
from typing import Any

from icecli.base.encoding import decode, repair
from icecli.base.files import ice_home
from icecli.base.limits import FILE_BYTES, QUERY_CHARS, both_ends
from icecli.base.system import never_failing

Payload = dict[str, Any]  # The JSON object that an agent gives a hook.

ALLOWED_TOOLS = ("context", "search", "show", "why", "remember", "review")  # `forget` is left to ask.
IF_CONNECTED = "--if-connected"  # A hook with this flag serves only the vaults in the agent's `vault_list`.
PATCHED_FILE = re.compile(r"(?m)^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.*\S).*\n?")  # In `apply_patch`.

_SEARCHED_BYTES = 2 * 2**20
_PATH_ARGUMENTS = ("file_path", "filePath", "notebook_path", "path", "dir_path", "target_file")
_COMMAND_ARGUMENTS = ("command", "cmd", "patchText", "patch", "input")
_FOLDER_ARGUMENTS = ("workdir", "working_directory", "dir_path", "cwd")
_CHANGED_FOLDER = re.compile(r"""(?<![\w./-])(?:cd|pushd) +(?:-- +)?(?:"([^"]+)"|'([^']+)'|([^\s;&|)"']+))""")
_IMPORT = re.compile(r"(?s)```.*?```|`[^`\n]*`|(?<!\S)@([\w./-]+\.(?:mdc?|txt|rst))\b")  # Code spans import nothing.
_IMPORT_DEPTH = 4


class Step(StrEnum):
    """A moment in a conversation, whatever an agent calls its event."""

    START = "start"
    PROMPT = "prompt"
    REQUEST = "request"  # The agent is about to call its model.
    BEFORE_TOOL = "before tool"
    AFTER_TOOL = "tool"
    SUBAGENT = "subagent"
    REPLY = "reply"
    STOP = "stop"
    COMPACT = "compact"
    END = "end"


@dataclass(frozen=True)
class Setting:
    """A value that `ice connect` sets where the user has none. A list's entries join the user's own."""

    file: Path
    keys: tuple[str, ...]
    value: Any
    allows: tuple[str, ...] = ()  # Our tools that it lets run without approval.
    is_deprecated: bool = False  # An earlier version of `ice` wrote it, and connecting takes it out.


@dataclass(frozen=True)
class Placement:
    """Files that can hold our hooks and our MCP server. `servers` is the path of keys to the table of servers."""

    hooks: Path
    mcp: Path
    servers: tuple[str, ...]


@dataclass(frozen=True)
class ToolUse:
    """What a tool call touched: the paths in its arguments, and a shell command that may name more."""

    folder: Path
    paths: list[str]
    command: str

    def folders(self) -> list[Path]:
        """Return the folder that the call starts in, and each one that its command changes to."""
        steps = [Path(os.path.expanduser("".join(found))) for found in _CHANGED_FOLDER.findall(self.command)[:10]]
        return list(accumulate(steps, Path.joinpath, initial=self.folder))


@dataclass(frozen=True)
class Event:
    """One hook event, in the same form for every agent."""

    agent: "HookedAgent"
    step: Step | None  # None for an event that needs no answer.
    payload: Payload
    session: str
    folder: Path  # Where the agent works.
    tool: ToolUse
    roots: Sequence[Path] = ()  # The folders of an editor's workspace. The first with a vault becomes `folder`.
    subagent: str = ""  # The id of the subagent whose window this is about.
    prompt: str = ""  # The user's words. A machine's notice has none.
    task: str = ""  # What a subagent is asked to do.
    reply: str = ""  # The assistant's last words, in an event that ends its turn.
    source: str = ""  # Why a conversation starts: "startup", "resume", "compact" and so on.
    ends_subagent: bool = False  # Only for an agent whose events do not name their subagent.
    call: str = ""  # Names this run of the hook, which a caller repeats if a worker fails in it.
    may_record: bool = False

    @property
    def name(self) -> str:
        return str(self.payload.get("hook_event_name"))

    @property
    def workplace(self) -> str:
        return repair(str(self.folder.resolve()))

    @property
    def transcript(self) -> Path | None:
        return self.agent.transcript_of(self)

    @property
    def is_resume(self) -> bool:
        return self.step == Step.START and self.source == "resume"

    @property
    def takes_context(self) -> bool:
        """A resume takes none, since a compaction may still follow it."""
        return self.step in self.agent.takes_context_at and not self.is_resume


@dataclass(frozen=True)
class MemoryFile:
    """A file of an agent's own memory, and the part of its markdown that is about one project."""

    path: Path
    text: str

    @classmethod
    def read(cls, path: Path) -> "MemoryFile":
        is_readable = path.is_file() and os.access(path, os.R_OK) and path.stat().st_size < FILE_BYTES
        return cls(path, (decode(path.read_bytes()) or "") if is_readable else "")


class CodingAgent:
    """An agent that leaves its conversations on disk."""

    name: str  # As typed on the command line.
    title: str  # As its makers write it.
    instruction_files: tuple[str, ...] = ()  # Globs, from the project's root.

    def histories(self, project: Path) -> Iterable[Path]:
        """The files that hold its conversations about this project."""
        return ()

    def memory_files(self, checkouts: Sequence[Path]) -> Iterable[MemoryFile]:
        """Return what it has noted for itself about the project in these folders."""
        return ()

    def loaded_files(self, project: Path) -> list[Path]:
        """Return the instruction files that it is sure to read by itself."""
        return with_imports(project, project, self.instruction_files)


class HookedAgent(CodingAgent):
    """An agent that can run `ice hook` at its events, and `ice mcp`."""

    events: Mapping[str, Step] = {
        "SessionStart": Step.START,
        "UserPromptSubmit": Step.PROMPT,
        "PreToolUse": Step.BEFORE_TOOL,
        "PostToolUse": Step.AFTER_TOOL,
        "SubagentStart": Step.SUBAGENT,
        "Stop": Step.STOP,
        "PreCompact": Step.COMPACT,
        "SessionEnd": Step.END,
    }
    matchers: Mapping[Step, str] = {}  # Where only some of an event's occasions matter.
    takes_context_at = frozenset({Step.START, Step.PROMPT, Step.AFTER_TOOL, Step.SUBAGENT})
    passes_output_on_at: tuple[Step, ...] = ()  # It would take even `{}` for text, so nothing is printed.
    names_subagents = True  # An event inside a subagent says so.
    shows_warnings = True  # It shows its user a hook's `systemMessage`.
    shares_transcript = False  # One file holds all of its conversations.
    has_header_line = False  # A transcript's turns cannot be read without its first line.
    holds_rules_apart = False  # It keeps the rules in its system prompt, so a hook gives them whole each time.
    plugin_template = ""  # For an agent whose hooks file is a program, and not settings.
    context_tokens = 2400  # The most that one hook may give it.
    # How the prompts open that it sends to itself.
    notices: tuple[str, ...] = ("<task-notification>", "<teammate-message", "[SYSTEM NOTIFICATION")
    signs_of_loss: tuple[bytes, ...] = ()  # What its transcript gains when turns leave the window.
    mcp_key = "mcpServers"
    advice: str  # What the user must still do after `ice connect`.
    program: str  # Its command.

    def hooks_file(self, project: Path | None) -> Path:
        """Where its hooks are set for a project or, with none, for the user."""
        raise NotImplementedError

    def mcp_file(self, project: Path | None) -> Path:
        """Likewise for its MCP servers."""
        raise NotImplementedError

    def placements(self, project: Path | None) -> list[Placement]:
        """Return the places for a project's settings, best first, or the one place for the user's."""
        return [Placement(self.hooks_file(project), self.mcp_file(project), (self.mcp_key,))]

    def vault_list(self) -> Path:
        """Return the file that lists the vaults whose projects are connected through the user's own settings."""
        return ice_home() / "connected" / self.name

    def listed_vaults(self) -> list[str]:
        return self.vault_list().read_text("utf-8").splitlines() if self.vault_list().is_file() else []

    def is_installed(self) -> bool:
        from shutil import which

        return bool(which(self.program)) or self.settings_folder().is_dir()

    def settings_folder(self) -> Path:
        """The user's own."""
        return self.hooks_file(None).parent

    def is_connected(self, project: Path | None) -> bool:
        """Return whether the project's settings, or with no project the user's, run our hooks unconditionally."""
        path = self.hooks_file(project)
        settings = path.read_bytes() if path.is_file() else b""
        return self.has_hooks(settings.decode(errors="replace")) and IF_CONNECTED.encode() not in settings

    def has_hooks(self, settings: str) -> bool:
        """Return whether the text of a settings file runs our hooks, by a command line or a list of arguments."""
        return bool(re.search(rf'hook(?: |",\s*"){self.name}', settings))

    def hook_call(self, command: list[str]) -> dict[str, Any]:
        """Return the settings that run a command. An `ice` that is gone or broken must not block the user's prompts."""
        return {"command": never_failing(command)}

    def hook_entry(self, command: list[str], step: Step) -> dict[str, Any]:
        """What goes in the settings' list for one event."""
        matcher = {"matcher": self.matchers[step]} if step in self.matchers else {}
        return {
            **matcher,
            "hooks": [{"type": "command", **self.hook_call(command), "timeout": self.hook_timeout(step)}],
        }

    def server_entry(self, command: list[str], variables: dict[str, str]) -> dict[str, Any]:
        return {"command": command[0], "args": command[1:], **({"env": variables} if variables else {})}

    def tool_settings(self, placement: Placement) -> list[Setting]:
        """What has the MCP server there in time, and lets `ALLOWED_TOOLS` run without approval."""
        return []

    def hook_timeout(self, step: Step) -> int:
        return 3 if step == Step.END else 10  # Seconds. Agents wait only briefly as they exit.

    def required_settings(self) -> dict[str, Any]:
        """Top-level keys that it needs in its settings, and that mean nothing alone."""
        return {}

    def sent(self, payload: Payload) -> bool:
        """Whether the event is from this agent, though it came through another's settings."""
        return False

    def read_event(self, payload: Payload) -> Event:
        """Translate what the agent sent. An agent that differs from the convention adjusts the result."""

        def text(*names: str) -> str:
            return repair(str(next(filter(None, map(payload.get, names)), "")))

        subagent, folder = text("agent_id"), Path(payload.get("cwd") or ".").absolute()
        prompt = repair(both_ends(str(payload.get("prompt") or ""), QUERY_CHARS))
        return Event(
            self,
            self.events.get(text("hook_event_name")),
            payload,
            session=text("session_id", "conversation_id") or self.name,
            folder=folder,
            tool=read_tool_use(payload.get("tool_input"), folder),
            subagent=subagent,
            prompt="" if subagent or prompt.lstrip().startswith(self.notices) else prompt,
            task=prompt if subagent else "",
            reply=text("last_assistant_message", "prompt_response", "text"),
            source=text("source"),
        )

    def is_scripted(self, event: Event) -> bool:
        """Return whether a program runs the agent and writes its prompts. Its transcript's reader must agree."""
        return False

    def window_mark(self, event: Event) -> int:
        """Return a number for the latest loss of turns that no event announced, such as a rewind, or 0 for none."""
        start, tail = self.transcript_tail(event, _SEARCHED_BYTES) if self.signs_of_loss else (0, b"")
        found = max(map(tail.rfind, self.signs_of_loss), default=-1)
        return start + found + 1 if found >= 0 else 0

    def last_turn_start(self, tail: bytes) -> tuple[int | None, bool]:
        """Find where the last turn starts in the end of a transcript, so that the next import can begin there.

        Also return whether the turns in `tail` cannot be read without the earlier ones, as after a rewind.
        """
        return None, True

    def transcript_tail(self, event: Event, size: int) -> tuple[int, bytes]:
        """Return the last `size` bytes of the transcript, after their offset in it."""
        if not (transcript := self.transcript_of(event)):
            return 0, b""
        with transcript.open("rb") as file:
            return file.seek(max(0, transcript.stat().st_size - size)), file.read()

    def transcript_of(self, event: Event) -> Path | None:
        path = Path(event.payload.get("transcript_path") or "").expanduser()
        return path if path.is_file() else None

    def output(self, event: Event, context: str) -> dict[str, Any]:
        """Return what a hook prints to give the agent `context`, which may be empty."""
        return {"hookSpecificOutput": {"hookEventName": event.name, "additionalContext": context}} if context else {}

    def refusal(self, reason: str, notice: str) -> dict[str, Any]:
        """Return what a hook prints to stop a tool call. The model gets the `reason`, and the user the `notice`."""
        denial = {"hookEventName": "PreToolUse", "permissionDecision": "deny", "permissionDecisionReason": reason}
        return {"hookSpecificOutput": denial, "systemMessage": notice}

    def has_failed(self, event: Event) -> bool:
        """Return whether the tool that has just run is known to have failed."""
        return event.name == "PostToolUseFailure"


def read_tool_use(given: object, folder: Path) -> ToolUse:
    """Read a tool's arguments, under any of the names that agents have for them."""
    arguments: dict[str, Any] = given if isinstance(given, dict) else {"input": given}
    paths = [arguments[name] for name in _PATH_ARGUMENTS if isinstance(arguments.get(name), str)]
    command = next((arguments[name] for name in _COMMAND_ARGUMENTS if arguments.get(name)), "")
    command = " ".join(map(str, command)) if isinstance(command, list) else str(command)
    paths += map(str, listed) if isinstance(listed := arguments.get("include"), list) else []
    folder /= str(next(filter(None, map(arguments.get, _FOLDER_ARGUMENTS)), ""))
    # The lines of a patch may mention files that it does not touch.
    return ToolUse(folder, paths + PATCHED_FILE.findall(command), command.partition("*** Begin Patch")[0])


def with_imports(project: Path, folder: Path, globs: Iterable[str]) -> list[Path]:
    """Return the files in `folder` that match, and those that they import with `@path`. None is outside the project."""
    found: list[Path] = []
    paths = [path for glob in globs for path in sorted(folder.glob(glob))]
    for _ in range(1 + _IMPORT_DEPTH):
        real = dict.fromkeys(Path(os.path.realpath(path)) for path in paths)
        files = [MemoryFile.read(path) for path in real if path.is_relative_to(project) and path not in found]
        found += [file.path for file in files if file.text]
        paths = [file.path.parent / name for file in files for name in _IMPORT.findall(file.text) if name]
    return found


def folder_from(variable: str, default: Path) -> Path:
    """An agent's home, which an environment variable may move."""
    return Path(os.environ.get(variable) or default)
