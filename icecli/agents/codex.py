"""OpenAI's Codex CLI: its rollout files, settings and events."""

import glob
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from icecli.agents.agent import Event, MemoryFile, Placement, Setting, Step, folder_from
from icecli.agents.history_files import is_inside, ran_in
from icecli.agents.one_shot import Answer, NoAnswer, OneShotAgent, Question, json_objects
from icecli.agents.transcript import ParsedMessage, Records, Transcript, data_text, form_answers, text_of
from icecli.base.git import main_checkout
from icecli.base.ids import make_id
from icecli.base.turn import ASSISTANT, CALL, DELEGATE, RESULT, USER

NAME = "Codex"

# Keep it so: turns get their ids from what is left. Codex's other notices are listed in `agents/codex.py`.
_INJECTED = ("# AGENTS.md", "<environment_context>", "<INSTRUCTIONS>", "<skill>", "<subagent_notification>")
_CALLS = ("function_call", "custom_tool_call", "tool_call", "local_shell_call")
_RESULTS = ("function_call_output", "custom_tool_call_output", "tool_result")


def recognises(record: dict[str, Any]) -> bool:
    is_early = "record_type" in record or {"id", "timestamp", "instructions"} <= record.keys()
    return is_early or ("payload" in record and "type" in record)


def read(records: Records) -> Iterator[Transcript]:
    transcript = Transcript([])
    asker, turn_id = USER, ""
    repeats: dict[str, int] = {}
    prompts: list[list[ParsedMessage]] = []  # Each with the answers that the user gave in its turn.
    forms: dict[str, str] = {}  # The arguments of each call that asks the user.

    def read_record(record: dict[str, Any]) -> Iterator[ParsedMessage]:
        nonlocal asker, turn_id
        kind, payload = record.get("type"), record.get("payload", record)  # The earliest files have no envelope.
        if (kind == "session_meta" or "instructions" in record) and not transcript.name:
            transcript.name = str(payload.get("id", ""))
            transcript.branch = str((payload.get("git") or {}).get("branch") or "")
            is_subagent = payload.get("parent_thread_id") or "subagent" in str(payload.get("source"))
            asker = DELEGATE if is_subagent else USER
            transcript.is_scripted = _is_exec(payload)
            transcript.rewound += _reverted_prompts(records, payload)
        elif kind == "event_msg" and payload.get("type") == "thread_rolled_back":
            taken_back = [prompts.pop() for _ in range(min(payload["num_turns"], len(prompts)))]
            transcript.rewound += chain.from_iterable(taken_back)
        elif kind == "turn_context" or (kind == "event_msg" and payload.get("type") == "task_started"):
            turn_id = str(payload.get("turn_id") or "")
        elif (record.get("metadata") or {}).get("compaction_output"):
            return  # A summary that the model wrote for itself.
        elif (kind == "response_item" or payload is record) and (parsed := _parse(payload, asker)):
            parsed.time = record.get("timestamp")
            if turn_id:  # A fork replays its parent's turns, with new times.
                content = make_id(turn_id, parsed.call_id, parsed.text)
                repeats[content] = repeats.get(content, 0) + 1
                parsed.key = f"{content}/{repeats[content]}"
            yield parsed
            if parsed.role == USER and parsed.text.strip() and not parsed.text.startswith(_NO_PROMPT):
                prompts.append([parsed])
            elif parsed.role == CALL and parsed.speaker == "request_user_input":
                forms[parsed.call_id] = parsed.text
            elif parsed.call_id in forms and parsed.text.startswith("{"):  # A form that was cancelled gives a sentence.
                questions, given = json.loads(forms[parsed.call_id])["questions"], json.loads(parsed.text)["answers"]
                answers = form_answers(questions, (given.get(each["id"], {}).get("answers") for each in questions))
                answers.time, answers.key = parsed.time, parsed.key
                for latest in prompts[-1:]:
                    latest.append(answers)
                yield answers

    transcript.parsed = records.map(read_record)
    yield transcript


def _is_exec(meta: dict[str, Any]) -> bool:
    return meta.get("source") == "exec" or meta.get("originator") == "codex_exec"


def _reverted_prompts(records: Records, meta: dict[str, Any]) -> Iterator[ParsedMessage]:
    """Yield the prompts that a rewind took back. Codex leaves them in earlier files, and starts a new one."""
    if not (base := meta.get("history_base")):
        return
    folder = records.path.parent
    pattern = f"rollout-*{glob.escape(meta['id'])}*.jsonl"
    for path in {*folder.glob(pattern), *folder.parent.parent.parent.glob(f"[0-9]*/[0-9]*/[0-9]*/{pattern}")}:
        if path.name < records.path.name:
            lines = json_objects(path.read_text("utf-8", "replace"))[1:]
            cut = ((0, line) for line in lines if line.get("ordinal", 0) >= base["end_ordinal_exclusive"])
            prompts = (each for each in next(read(replace(records, numbered=cut))).parsed if each.role == USER)
            yield from (replace(each, turn_id=make_id(USER, each.key)) for each in prompts)


def _parse(item: dict[str, Any], asker: str) -> ParsedMessage | None:
    kind, call_id = item.get("type"), str(item.get("call_id") or "")
    name = str(item.get("name") or (item.get("function") or {}).get("name", ""))
    if kind == "message" and item.get("role") in (USER, ASSISTANT):
        content = item.get("content")
        blocks = content if isinstance(content, list) else [content]
        parts = [text_of(block) for block in blocks]
        text = "\n".join(part for part in parts if not part.lstrip().startswith(_INJECTED))
        return ParsedMessage(asker if item["role"] == USER else ASSISTANT, text)
    if kind in _CALLS:
        return ParsedMessage(
            CALL, data_text(item.get("arguments") or item.get("input") or item.get("action")), None, name, call_id
        )
    if kind in _RESULTS:
        return ParsedMessage(RESULT, data_text(item.get("output", item.get("result"))), None, name, call_id)
    return None


# What Codex itself says in the user's role, as hooks, the proxy and imports all meet it.
NOTICE_TAGS = (
    *("subagent_notification", "hook_prompt", "user_shell_command", "recommended_plugins"),
    *("codex_internal_context", "goal_context"),
)
NOTICES = tuple(f"<{tag}{after}" for tag in NOTICE_TAGS for after in "> ")
_NO_PROMPT = (*NOTICES, "<turn_aborted>", "<user_instructions>")
INSTRUCTION_OPENINGS = ("# AGENTS.md instructions", "<INSTRUCTIONS>", "<skill>")
COMPACTION_OPENING = "You are performing a CONTEXT CHECKPOINT COMPACTION"
SUMMARY_OPENING = "Another language model started to solve this problem"

_INSTRUCTION_BYTES = 32 * 1024  # It reads no more of its instruction files.
_MEMORY_FOLDERS = re.compile(r"(?m)^applies_to: *cwd=([^;\n]*)")
_MEMORY_TASK = re.compile(r"(?ms)^## Task \d.*?(?=^## |\Z)| ?\[Task \d+\]")  # An index of rollouts, and its citations.

_TAIL_BYTES = 2**21
_FEATURES = (
    *("hooks", "shell_tool", "unified_exec", "multi_agent", "view_image", "goals", "apps", "plugins"),
    *("shell_snapshot", "model_catalog_lookup", "memories", "sleep_tool"),
)
_ONE_SHOT_SETTINGS = (
    "project_doc_max_bytes=0",
    "web_search=disabled",
    "notify=[]",
    "skills.include_instructions=false",
    "agents.enabled=false",
    "tools.experimental_request_user_input.enabled=false",
)
# Some models keep a tool that applies patches, whatever is switched off.
_ONE_SHOT_FLAGS = ("--ephemeral", "--skip-git-repo-check", "--sandbox", "read-only", "--json")


class Codex(OneShotAgent):
    name = "codex"
    title = "Codex"
    instruction_files = ("AGENTS.override.md", "AGENTS.md")
    context_tokens = 2400  # It takes about 2,500 by its own count.
    notices = (*OneShotAgent.notices, *NOTICES)
    matchers: Mapping[Step, str] = {Step.BEFORE_TOOL: "^(Bash|apply_patch)$"}
    mcp_key = "mcp_servers"
    has_header_line = True
    advice = "Start Codex, trust this folder, and run /hooks: it skips new or changed hooks until you trust them."
    program = "codex"
    signs_of_loss = (b'"type":"thread_rolled_back"',)  # Older versions mark a rewind so.
    login = "Run `codex login`."

    def hooks_file(self, project: Path | None) -> Path:
        """In a linked worktree, it takes the hooks of the main checkout."""
        main = main_checkout(project) if project else None
        return _settings_folder(main if main and (main / ".git").is_dir() else project) / "hooks.json"

    def mcp_file(self, project: Path | None) -> Path:
        return _settings_folder(project) / "config.toml"

    def is_scripted(self, event: Event) -> bool:
        if not event.transcript:
            return False
        with event.transcript.open(encoding="utf-8", errors="replace") as file:
            return any(_is_exec(header.get("payload", {})) for header in json_objects(file.readline()))

    def window_mark(self, event: Event) -> int:
        """After a rewind, it goes on in a new file, whose name has a second id."""
        rewind = re.search(r"_[\da-f-]{24}([\da-f]{12})\.jsonl$", str(event.transcript))
        return int(rewind[1], 16) if rewind else super().window_mark(event)

    def has_failed(self, event: Event) -> bool:
        """Read a command's outcome from the end of the transcript, since the event has only its output."""
        if not (transcript := event.transcript):
            return False
        with transcript.open("rb") as file:
            file.seek(max(0, transcript.stat().st_size - _TAIL_BYTES))
            _, found, rest = file.read().partition(f'"id":"{event.payload.get("tool_use_id")}"'.encode())
        return bool(found) and b'"status":"failed"' in rest.partition(b"\n")[0]

    def tool_settings(self, placement: Placement) -> list[Setting]:
        file, approval = placement.mcp, (self.mcp_key, "ice", "tools", "remember", "approval_mode")
        return [
            # It runs the tools that only read without asking.
            Setting(file, approval, "approve", allows=("remember",)),
            # `required` would wait for the server too, but then a broken `ice` would stop Codex from starting.
            Setting(file, ("mcp_optional_startup_grace_ms",), 10_000),
        ]

    def last_turn_start(self, tail: bytes) -> tuple[int | None, bool]:
        at = tail.rfind(b'"type":"task_started"')
        return None if at < 0 else tail.rfind(b"\n", 0, at) + 1, b'"thread_rolled_back"' in tail

    def histories(self, project: Path) -> Iterable[Path]:
        for folder in ("sessions", "archived_sessions"):
            yield from (path for path in _home().glob(f"{folder}/**/rollout-*.jsonl*") if ran_in(path, project))

    def loaded_files(self, project: Path) -> list[Path]:
        """It reads only the first that exists, and follows no imports."""
        found = [project / name for name in self.instruction_files if (project / name).is_file()]
        return [path.resolve() for path in found[:1] if path.stat().st_size <= _INSTRUCTION_BYTES]

    def memory_files(self, checkouts: Sequence[Path]) -> Iterator[MemoryFile]:
        """One file serves all projects. A group of notes is taken only if every folder that it names is this one's."""
        file, groups = MemoryFile.read(_home() / "memories/MEMORY.md"), []
        for group in re.split(r"(?m)^# ", file.text):
            header, *sections = re.split(r"(?m)^(?=## )", group)
            named = _MEMORY_FOLDERS.search(header)
            folders = re.split(r"(?:, and|,| and) (?:cwd=|(?=`?/))", named[1]) if named else [""]
            if all(any(is_inside(folder.strip("` "), each) for each in checkouts) for folder in folders):
                groups += [_MEMORY_TASK.sub("", section) for section in sections]
        yield MemoryFile(file.path, "\n".join(groups))

    def answer(self, question: Question) -> Answer:
        settings = [
            *_ONE_SHOT_SETTINGS,
            *(f"mcp_servers.{name}.enabled=false" for name in self._servers(question)),
            f"model_instructions_file={json.dumps(str(question.system_file()), ensure_ascii=False)}",
        ]
        command = [self.program, "exec", *_ONE_SHOT_FLAGS, *_as_flags(settings), *question.model_flag(), "-"]
        finished = question.run(command, question.prompt)
        events = json_objects(finished.stdout)
        last = events[-1] if events else {}
        if last.get("type") == "turn.failed":
            raise NoAnswer(last["error"]["message"])
        if last.get("type") != "turn.completed":
            raise NoAnswer.of(finished)
        said = [event["item"]["text"] for event in events if event.get("item", {}).get("type") == "agent_message"]
        usage = last.get("usage") or {}
        return Answer(said[-1] if said else "", usage.get("input_tokens", 0), usage.get("output_tokens", 0))

    def _servers(self, question: Question) -> list[str]:
        """No flag switches them all off, but one that drops the user's provider too."""
        listed = question.run([self.program, "mcp", "list", "--json", *_as_flags(_ONE_SHOT_SETTINGS)])
        try:
            return [server["name"] for server in json.loads(listed.stdout)]
        except ValueError as error:
            raise NoAnswer.of(listed) from error


def _as_flags(settings: Iterable[str]) -> list[str]:
    """With those that switch its features off."""
    disabled = [f"--disable={name}" for name in _FEATURES]
    return [*disabled, *(word for setting in settings for word in ("-c", setting))]


def _settings_folder(project: Path | None) -> Path:
    return project / ".codex" if project else _home()


def _home() -> Path:
    return folder_from("CODEX_HOME", Path.home() / ".codex")
