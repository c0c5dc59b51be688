"""Claude Code: its session files, settings and events."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from icecli.agents.agent import ALLOWED_TOOLS, Event, MemoryFile, Placement, Setting, Step, folder_from
from icecli.agents.history_files import json_in, ran_in
from icecli.agents.one_shot import Answer, NoAnswer, OneShotAgent, Question, json_objects
from icecli.agents.plain import blocks
from icecli.agents.transcript import ParsedMessage, Records, Transcript, form_answers, text_of
from icecli.base import system
from icecli.base.ids import make_id
from icecli.base.turn import ASSISTANT, DELEGATE, RESULT, USER

NAME = "Claude Code"

_SAVED_OUTPUT = re.compile(r"(?s)\A<persisted-output>.{0,300}?tool-results[/\\]([\w.-]+)")
_NOT_THE_USER = ("[Request interrupted", "Caveat: The messages below")
_REJECTION = re.compile(
    r"(?s)(?:The user doesn't want to proceed|Permission for this tool use was denied).{0,300}?"
    r"(?:[Tt]he user said|reason for the rejection):\s*(.*?)(?:\n\nNote: The user's next message.*)?\Z"
)
_SCRIPTED = "sdk-"  # How the entry points of `claude -p` and the Agent SDK are named.
_OTHER_SENDERS = ("task-notification", "peer", "coordinator", "channel")


def recognises(record: dict[str, Any]) -> bool:
    return ("sessionId" in record and "type" in record) or record.get("type") == "queue-operation"


def read(records: Records) -> Iterator[Transcript]:
    transcript = Transcript([])
    queue = _Queue()
    prompts: list[ParsedMessage] = []
    prompts_until: dict[str | None, int] = {}  # For each record's uuid, how many prompts had been typed.

    def read_record(record: dict[str, Any]) -> Iterator[tuple[str, ParsedMessage]]:
        title = record.get("customTitle") or record.get("aiTitle") or record.get("summary")
        transcript.title = title if isinstance(title, str) else transcript.title
        transcript.branch = transcript.branch or str(record.get("gitBranch") or "")
        if "entrypoint" in record:  # A person may resume what a script began.
            transcript.is_scripted = str(record["entrypoint"]).startswith(_SCRIPTED)
        uuid, parent = str(record.get("uuid")), record.get("parentUuid", "")
        if record.get("type") == "queue-operation":
            transcript.name = transcript.name or (_name(record, records.path) if "sessionId" in record else "")
            queue.replay(record)
        elif record.get("type") == "assistant":
            yield from queue.unrecorded()
        else:
            queue.mark_recorded(_prompt(record))
        for number, parsed in enumerate(_parse(record)):
            transcript.name = transcript.name or _name(record, records.path)
            # A fork copies its history under the same uuids.
            parsed.key = make_id(str(record.get("uuid")), str(parsed.time), str(number), parsed.text[:200])
            typed = _take_typed_reason(parsed) or _answers(record, parsed)
            if parsed.role == USER and record["type"] == "user" and not number and uuid not in prompts_until:
                # A prompt that goes on from an earlier record takes back those that were typed since.
                transcript.rewound += prompts[prompts_until.get(parent, len(prompts)) :]
            if parsed.role == USER:
                prompts.append(parsed)
            if parsed.role == RESULT:
                parsed.text = _saved_output(records.path, parsed.text)
            yield (parsed.role == ASSISTANT and record["message"].get("id")) or parsed.key, parsed
            if typed:
                prompts.append(ParsedMessage(USER, typed, parsed.time, key=parsed.key))
                yield f"{parsed.key}/typed", prompts[-1]
        prompts_until.setdefault(uuid, len(prompts))
        if parent:  # The records are linked, so a prompt with no parent starts over.
            prompts_until[None] = 0

    def read_all() -> Iterator[tuple[str, ParsedMessage]]:
        yield from records.map(read_record)
        yield from queue.unrecorded()

    transcript.parsed = _merged(read_all())
    yield transcript


@dataclass
class _Queued:
    text: str
    time: object
    is_recorded: bool = False


class _Queue:
    """Prompts typed while the agent works. One that it takes in mid-turn may get no record of its own."""

    def __init__(self) -> None:
        self._waiting: list[_Queued] = []
        self._absorbed: list[_Queued] = []
        self._count = 0

    def replay(self, record: dict[str, Any]) -> None:
        operation = record.get("operation")
        named = _Queued(text_of(record.get("content")).strip(), record.get("timestamp"))
        if operation == "enqueue":
            self._waiting.append(named)
        elif operation == "popAll":  # Taken back, to be edited.
            self._waiting.clear()
        else:
            at = next((at for at, each in enumerate(self._waiting) if named.text in ("", each.text)), None)
            queued = named if at is None else self._waiting.pop(at)
            if operation == "remove" and record.get("reason") in (None, "absorbed_mid_turn"):
                self._absorbed.append(queued)

    def mark_recorded(self, prompt: str) -> None:
        for queued in (*self._absorbed, *self._waiting):
            if not queued.is_recorded and queued.text in prompt:
                queued.is_recorded = True
                return

    def unrecorded(self) -> Iterator[tuple[str, ParsedMessage]]:
        absorbed, self._absorbed = self._absorbed, []
        for queued in absorbed:
            if not queued.is_recorded:
                self._count += 1
                key = make_id("queued", str(queued.time or self._count), queued.text)
                yield key, ParsedMessage(USER, queued.text, queued.time, key=key)


def _prompt(record: dict[str, Any]) -> str:
    """The text of a record that may stand for a queued prompt, whoever sent it."""
    if record.get("type") == "user" and not record.get("isMeta"):
        return text_of(record["message"].get("content"))
    attachment = record.get("attachment") or {}
    return text_of(attachment.get("prompt")) if attachment.get("type") == "queued_command" else ""


def _take_typed_reason(parsed: ParsedMessage) -> str:
    """Why the user rejected a call is recorded inside its result."""
    found = _REJECTION.match(parsed.text) if parsed.role == RESULT else None
    if not found or found[1].startswith("The user wants to clarify"):
        return ""
    parsed.text = parsed.text[: found.start(1)].rstrip()
    return found[1]


def _answers(record: dict[str, Any], parsed: ParsedMessage) -> str:
    """Return what the user answered to AskUserQuestion, which is recorded beside the tool's result."""
    form = record.get("toolUseResult")
    if parsed.role != RESULT or not isinstance(form, dict) or not isinstance(form.get("answers"), dict):
        return ""
    questions, notes = form.get("questions") or [], form.get("annotations") or {}
    asked = [question["question"] for question in questions]
    return form_answers(questions, ([form["answers"].get(q), notes.get(q, {}).get("notes")] for q in asked)).text


def _merged(pairs: Iterator[tuple[str, ParsedMessage]]) -> Iterator[ParsedMessage]:
    """One reply can span several lines that share its id."""
    for _, group in groupby(pairs, key=lambda pair: pair[0]):
        parts = [parsed for _, parsed in group]
        parts[0].text = "\n\n".join(dict.fromkeys(part.text for part in parts))
        yield parts[0]


def _parse(record: dict[str, Any]) -> Iterator[ParsedMessage]:
    kind, time = record.get("type"), record.get("timestamp")
    origin = (record.get("origin") or {}).get("kind", "")
    is_relayed = record.get("isSidechain") or origin in _OTHER_SENDERS
    asker = DELEGATE if is_relayed else USER
    attachment = record.get("attachment") or {}
    if attachment.get("type") == "queued_command" and attachment.get("commandMode", "prompt") == "prompt":
        if not (attachment.get("isMeta") or (attachment.get("origin") or {}).get("kind") in _OTHER_SENDERS):
            yield ParsedMessage(asker, text_of(attachment.get("prompt")), time)
    elif kind == "assistant" and not record.get("isApiErrorMessage"):
        yield from blocks(ASSISTANT, record["message"].get("content"), time)
    elif kind == "user":
        is_injected = record.get("isMeta") or record.get("isCompactSummary")
        for each in blocks(asker, record["message"].get("content"), time):
            if each.role == RESULT or not (is_injected or each.text.startswith(_NOT_THE_USER)):
                yield each


def _name(record: dict[str, Any], path: Path) -> str:
    """A subagent's records carry its parent's session id."""
    agent = record.get("agentId") or (path.stem if path.parent.name == "subagents" else "")
    return f"{record.get('sessionId') or path.stem}{f'/{agent}' if agent else ''}"


def _saved_output(transcript: Path, text: str) -> str:
    """Claude Code moves a long output to a file beside the transcript, and leaves a preview."""
    found = _SAVED_OUTPUT.match(text)
    session = transcript.parent.parent if transcript.parent.name == "subagents" else transcript.with_suffix("")
    saved = session / "tool-results" / found[1] if found else None
    return saved.read_text("utf-8", "replace") if saved and saved.is_file() and not saved.is_symlink() else text


_REWIND_BYTES = 2**18  # A hook runs soon after the prompt that follows a rewind.
_HOME = "CLAUDE_CONFIG_DIR"
# `--safe-mode` loads no hooks, MCP servers or instructions. Unlike `--bare`, it keeps a subscription's login.
_ONE_SHOT_FLAGS = ("-p", "--safe-mode", "--tools", "", "--no-session-persistence", "--output-format", "json")
_ONE_SHOT_VARIABLES = {
    "CLAUDE_CODE_DISABLE_ATTACHMENTS": "1",  # Or an @PATH in the prompt would send that file.
    "CLAUDE_CODE_MAX_RETRIES": "0",  # It would retry even a refused login.
    "CLAUDECODE": "",  # A hook's job inherits this sign of running inside a conversation.
}


class ClaudeCode(OneShotAgent):
    name = "claude-code"
    title = "Claude Code"
    instruction_files = ("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md", ".claude/rules/**/*.md")
    context_tokens = 2400  # It takes 10,000 characters, and a token is counted as at most four.
    events: Mapping[str, Step] = {**OneShotAgent.events, "PostToolUseFailure": Step.AFTER_TOOL}
    matchers: Mapping[Step, str] = {
        Step.BEFORE_TOOL: "Edit|MultiEdit|Write|NotebookEdit|Bash|PowerShell|Monitor",
        Step.AFTER_TOOL: "Read|Edit|MultiEdit|Write|NotebookEdit|Bash|PowerShell|Monitor|Grep|Glob",
    }
    passes_output_on_at = (Step.COMPACT,)  # As instructions for the summary.
    advice = "Restart Claude Code, and trust this folder if it asks."
    program = "claude"
    login = "Run `claude`, and then /login."

    def hooks_file(self, project: Path | None) -> Path:
        return project / ".claude/settings.local.json" if project else _home() / "settings.json"

    def mcp_file(self, project: Path | None) -> Path:
        return project / ".mcp.json" if project else folder_from(_HOME, Path.home()) / ".claude.json"

    def placements(self, project: Path | None) -> list[Placement]:
        """Where .mcp.json is the team's, the server goes in the user's file, under this project."""
        personal = [Placement(self.hooks_file(project), self.mcp_file(None), ("projects", str(project), self.mcp_key))]
        return super().placements(project) + (personal if project else [])

    def hook_call(self, command: list[str]) -> dict[str, Any]:
        """Use no shell on Windows, where it would be Git Bash or PowerShell, depending on what is installed."""
        return {"command": command[0], "args": command[1:]} if system.IS_WINDOWS else super().hook_call(command)

    def tool_settings(self, placement: Placement) -> list[Setting]:
        allowed = [f"mcp__ice__{tool}" for tool in ALLOWED_TOOLS]
        needs_enabling = placement.mcp.name == ".mcp.json"
        return [
            Setting(placement.hooks, ("permissions", "allow"), allowed, allows=ALLOWED_TOOLS),
            Setting(placement.mcp, (*placement.servers, "ice", "alwaysLoad"), True),  # It then waits for the tools.
            *([Setting(placement.hooks, ("enabledMcpjsonServers",), ["ice"])] if needs_enabling else []),
        ]

    def is_scripted(self, event: Event) -> bool:
        return os.environ.get("CLAUDE_CODE_ENTRYPOINT", "").startswith(_SCRIPTED)

    def last_turn_start(self, tail: bytes) -> tuple[int | None, bool]:
        start, goes_back, offset, seen = None, False, 0, set[str]()
        for line in tail.split(b"\n"):
            with suppress(ValueError, LookupError, TypeError):  # Some records are not part of the tree.
                record = json.loads(line)
                if record["type"] == "user" and b'"tool_result"' not in line and not record.get("isMeta"):
                    start, goes_back = offset, goes_back or (bool(seen) and record["parentUuid"] not in seen)
                seen.add(record["uuid"])
            offset += len(line) + 1
        return start, goes_back

    def window_mark(self, event: Event) -> int:
        """Find the latest rewind. It leaves no record, but the next prompt does not descend from the last reply."""
        offset, tail = self.transcript_tail(event, _REWIND_BYTES)
        mark, since_reply = 0, set[str]()
        for line in tail.split(b"\n"):
            offset += len(line) + 1
            try:
                record = json.loads(line)
                kind, id_, parent = record["type"], str(record["uuid"]), str(record["parentUuid"])
            except (ValueError, KeyError, TypeError):
                continue  # The tail starts inside a line, and some records are not part of the tree.
            if record.get("isSidechain"):
                continue
            if kind == "assistant" or record.get("subtype") == "compact_boundary":
                since_reply = {id_}
            elif parent in since_reply or b'"tool_result"' in line:
                since_reply.add(id_)
            elif kind == "user" and since_reply:
                mark, since_reply = offset, {id_}
        return mark

    def histories(self, project: Path) -> Iterable[Path]:
        return (path for path in _home().glob(f"projects/{_slug(project)}*/**/*.jsonl") if ran_in(path, project))

    def memory_files(self, checkouts: Sequence[Path]) -> Iterator[MemoryFile]:
        """A folder that the user's own settings name serves all projects, so it is not read."""
        for project in checkouts:
            settings, own = json_in(self.hooks_file(project)), _home() / "projects" / _slug(project)
            moved = settings.get("autoMemoryDirectory") if isinstance(settings, dict) else None
            if moved:
                yield from map(MemoryFile.read, sorted((project / os.path.expanduser(str(moved))).glob("*.md")))
            elif not any(own.glob("*.jsonl")) or any(ran_in(path, project) for path in own.glob("*.jsonl")):
                yield from map(MemoryFile.read, sorted(own.glob("memory/*.md")))

    def answer(self, question: Question) -> Answer:
        system = f"--system-prompt-file={question.system_file()}"
        command = [self.program, *_ONE_SHOT_FLAGS, system, *question.model_flag()]
        finished = question.run(command, question.plain_prompt(), _ONE_SHOT_VARIABLES)
        # With `verbose` in the user's settings, it prints a list of all the messages.
        results = json_objects(finished.stdout) or _listed(finished.stdout)
        if not results:
            raise NoAnswer.of(finished)
        result, usage = results[-1], results[-1].get("usage") or {}
        if result.get("is_error") or finished.returncode:
            raise NoAnswer(str(result.get("result") or result.get("subtype")), result.get("api_error_status"))
        read = sum(usage.get(f"{kind}input_tokens") or 0 for kind in ("", "cache_creation_", "cache_read_"))
        return Answer(result.get("result") or "", read, usage.get("output_tokens") or 0)


def _listed(output: str) -> list[dict[str, Any]]:
    try:
        return [message for message in json.loads(output) if isinstance(message, dict)]
    except (ValueError, TypeError):
        return []


def _slug(project: Path) -> str:
    """Return the name of its folder for a project. Two paths can share one, so each transcript's `cwd` decides."""
    return re.sub(r"[^A-Za-z0-9]", "-", str(project))[:200]


def _home() -> Path:
    return folder_from(_HOME, Path.home() / ".claude")
