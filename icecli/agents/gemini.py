"""Google's Gemini CLI: its session files, which are a log of edits to replay, and its settings and events."""

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from icecli.agents.agent import ALLOWED_TOOLS, Event, MemoryFile, Payload, Placement, Setting, Step, folder_from
from icecli.agents.history_files import first_lines, is_inside
from icecli.agents.one_shot import Answer, NoAnswer, OneShotAgent, Question, json_objects
from icecli.agents.transcript import ParsedMessage, Records, Transcript, data_text, form_answers, text_of
from icecli.base.files import write_atomically
from icecli.base.ids import make_id
from icecli.base.turn import ASSISTANT, CALL, DELEGATE, RESULT, USER

NAME = "Gemini CLI"

_SUMMARY_ACCEPTED = "Got it. Thanks for the additional context!"
_DROPPED_ON_RESUME = ("<hook_context>", "<session_context>", "/", "?")


def recognises(record: dict[str, Any]) -> bool:
    is_message = record.get("type") in ("user", "gemini") and {"id", "content"} <= record.keys()
    return "projectHash" in record or (is_message and "role" not in record)


def read(records: Records) -> Iterator[Transcript]:
    log = _Log()
    list(records.map(log.replay))
    name = str(log.header.get("sessionId", ""))
    parsed = list(replace(records, numbered=((0, message) for message in log.messages.values())).map(_parse))
    for each in parsed:
        each.key = f"{name}/{each.key}"
        each.role = DELEGATE if each.role == USER and log.header.get("kind") == "subagent" else each.role
    rewound = [ParsedMessage(USER, "", turn_id=make_id(USER, f"{name}/{id_}")) for id_ in log.ids - log.messages.keys()]
    yield Transcript(parsed, name, str(log.header.get("summary", "")), rewound=rewound)


class _Log:
    """What was said. A turn that was taken back goes; one that only left the model's window stays."""

    def __init__(self) -> None:
        self.header: dict[str, Any] = {}
        self.messages: dict[str, dict[str, Any]] = {}
        self.ids: set[str] = set()  # Also of the messages that were taken back.
        self._is_compressing = False

    def replay(self, record: dict[str, Any]) -> list[None]:
        if "$rewindTo" in record:
            ids = [*self.messages, record["$rewindTo"]]
            self.messages = {id_: self.messages[id_] for id_ in ids[: ids.index(record["$rewindTo"])]}
        elif "$patch" in record:
            self._patch(record["$patch"])
        elif "id" in record and "type" in record:
            self._add(record)
        else:
            self.header.update(record.get("$set", record))
            if "messages" in self.header:
                history = self.header.pop("messages")
                for message in history:
                    self._add(message)
                self._remove(self.messages.keys() - {message["id"] for message in history})
        return []

    def _add(self, message: dict[str, Any]) -> None:
        if _is_summary(message) and message["id"] not in self.messages:
            self._is_compressing = True
            previous = next(reversed(self.messages.values()), {})
            if _text(message) == _SUMMARY_ACCEPTED and previous.get("type") == "user":
                previous["is_summary"] = True  # The model does not always tag it.
        self.messages[message["id"]] = message
        self.ids.add(message["id"])

    def _patch(self, patch: dict[str, Any]) -> None:
        for update in (patch, *patch.get("updates", ())):
            message = self.messages.get(update.get("id", ""), {})
            if "content" in update:
                message["content"] = update["content"]
            results = {call["id"]: call.get("result") for call in update.get("toolCalls", ())}
            for call in message.get("toolCalls") or ():  # A later result is the first one, cut to save room.
                call["result"] = call.get("result") or results.get(call.get("id"))
        if patch.get("removeIds"):
            self._remove(set(patch["removeIds"]))

    def _remove(self, ids: Collection[str]) -> None:
        removed = [message for id_, message in self.messages.items() if id_ in ids]
        if self._is_compressing:
            self._drop_copies(removed)
        else:
            for message in removed:
                if not (message["type"] == "user" and _text(message).startswith(_DROPPED_ON_RESUME)):
                    del self.messages[message["id"]]
        self._is_compressing = False

    def _drop_copies(self, originals: list[dict[str, Any]]) -> None:
        """After its summary, a compression writes the latest turns again under new ids."""
        said = {(message["type"], _text(message)) for message in originals}
        for message in reversed(list(self.messages.values())):
            if _is_summary(message):
                break
            if (message["type"], _text(message)) in said and message not in originals and "toolCalls" not in message:
                del self.messages[message["id"]]


def _text(message: dict[str, Any]) -> str:
    return text_of(message.get("content")).strip()


def _is_summary(message: dict[str, Any]) -> bool:
    text = _text(message)
    is_snapshot = text.startswith(("<state_snapshot>", "<scratchpad>", "```xml")) and "</state_snapshot>" in text
    return is_snapshot or "is_summary" in message or (message["type"] == "gemini" and text == _SUMMARY_ACCEPTED)


def _parse(message: dict[str, Any]) -> Iterator[ParsedMessage]:
    role = {"user": USER, "gemini": ASSISTANT}.get(message["type"])
    if role is None or _is_summary(message):
        return
    time, key = message.get("timestamp"), str(message["id"])
    yield ParsedMessage(role, text_of(message.get("content")), time, key=key)
    for number, call in enumerate(message.get("toolCalls") or ()):
        name, id_ = str(call.get("name", "")), str(call.get("id", ""))
        yield ParsedMessage(CALL, data_text(call.get("args")), time, name, id_, key=f"{key}/{number}")
        if result := call.get("result"):
            status = "failed" if call.get("status") == "error" else ""
            yield ParsedMessage(RESULT, _output(result), time, name, id_, status, key=f"{key}/{number}")
            if name == "ask_user" and _output(result).startswith('{"answers"'):
                questions, given = call["args"]["questions"], json.loads(_output(result))["answers"]
                answers = form_answers(questions, (given.get(str(at)) for at in range(len(questions))))
                yield replace(answers, time=time, key=f"{key}/{number}")


def _output(result: Any) -> str:
    if isinstance(result, list):
        return "\n".join(map(_output, result))
    if isinstance(result, dict) and "functionResponse" in result:
        response = result["functionResponse"].get("response") or {}
        return data_text(response.get("output", response))
    return text_of(result)


_SUBAGENT_TOOL = "invoke_agent"
_ESCAPED_CONTEXT = re.compile(r"&lt;ice-context\b[^<>]*?&gt;([^<>]*?)&lt;/ice-context&gt;")
_ENTITIES = {"&lt;": "<", "&gt;": ">", "&amp;": "&"}
_ENTITY = re.compile("|".join(_ENTITIES))
_ONE_SHOT_FLAGS = ("--output-format", "json", "--extensions", "none", "--allowed-mcp-server-names", "none")
_ONE_SHOT_SETTINGS = {
    "hooksConfig": {"enabled": False},
    "tools": {"core": []},
    "context": {"fileName": "none.none", "includeDirectoryTree": False},
    "skills": {"enabled": False},
    "experimental": {"enableAgents": False},
    "general": {"maxAttempts": 1},
}


class Gemini(OneShotAgent):
    name = "gemini"
    title = "Gemini CLI"
    instruction_files = ("GEMINI.md",)
    events: Mapping[str, Step] = {
        "SessionStart": Step.START,
        "BeforeAgent": Step.PROMPT,
        "BeforeModel": Step.REQUEST,
        "BeforeTool": Step.BEFORE_TOOL,
        "AfterTool": Step.AFTER_TOOL,
        "AfterAgent": Step.STOP,
        "PreCompress": Step.COMPACT,
        "SessionEnd": Step.END,
    }
    matchers: Mapping[Step, str] = {
        Step.BEFORE_TOOL: f"^({_SUBAGENT_TOOL}|run_shell_command|replace|write_file)$",
        Step.COMPACT: "manual",
    }
    # Not at the start: that context goes before the first prompt, and a resume drops a message that opens with it.
    takes_context_at = frozenset({Step.PROMPT, Step.AFTER_TOOL, Step.SUBAGENT})
    names_subagents = False
    signs_of_loss = (b'"Got it. Thanks for the additional context!"', b'{"$rewindTo"')  # After a summary; a rewind.
    advice = "Restart Gemini CLI, and trust this folder if it asks."
    program = "gemini"
    login = "Run `gemini`, and then /auth."

    def hooks_file(self, project: Path | None) -> Path:
        return (project or _home()) / ".gemini/settings.json"

    def mcp_file(self, project: Path | None) -> Path:
        return self.hooks_file(project)

    def hook_timeout(self, step: Step) -> int:
        return super().hook_timeout(step) * 1000  # Milliseconds.

    def tool_settings(self, placement: Placement) -> list[Setting]:
        """Allow our tools by a policy. It reads none from a project, so each connection has a file in its home."""
        allowed = [f"mcp_ice_{tool}" for tool in ALLOWED_TOOLS]
        policy = self.settings_folder() / f"policies/ice-{make_id(ascii(str(placement.hooks)))}.toml"
        rule = {"toolName": allowed, "decision": "allow", "priority": 0}  # Any rule of the user's outranks it.
        return [
            Setting(policy, ("rule",), [rule], ALLOWED_TOOLS),
            Setting(placement.hooks, ("tools", "allowed"), allowed, is_deprecated=True),
        ]

    def read_event(self, payload: Payload) -> Event:
        event = super().read_event(payload)
        if event.step == Step.COMPACT and payload.get("trigger") == "auto":
            return replace(event, step=None)  # It comes before every request, whether or not anything is compressed.
        if payload.get("tool_name") != _SUBAGENT_TOOL:
            return event
        return (
            replace(event, step=Step.SUBAGENT) if event.step == Step.BEFORE_TOOL else replace(event, ends_subagent=True)
        )

    def refusal(self, reason: str, notice: str) -> dict[str, Any]:
        return {"decision": "deny", "reason": reason, "systemMessage": notice}

    def has_failed(self, event: Event) -> bool:
        response = event.payload.get("tool_response") or {}
        return bool(response.get("error") or re.search(r"(?m)^Exit Code: [1-9]", str(response.get("llmContent"))))

    def output(self, event: Event, context: str) -> dict[str, Any]:
        if event.step == Step.REQUEST:
            return _unescape_request(event.payload["llm_request"]["messages"])
        if context and event.step == Step.SUBAGENT:  # No hook fires for a subagent, so it goes with the task.
            task = event.payload.get("tool_input") or {}
            with_rules = {**task, "prompt": f"{task.get('prompt', '')}\n\n{context}"}
            return {"hookSpecificOutput": {"hookEventName": "BeforeTool", "tool_input": with_rules}}
        return super().output(event, re.sub(r"&(?=(?:lt|gt|amp);)", "&amp;", context))  # It escapes only < and >.

    def histories(self, project: Path) -> Iterable[Path]:
        """It names a project by a hash of its path: in a folder's name, or in a file's header."""
        import hashlib

        digest = hashlib.sha256(os.fsencode(project)).hexdigest()
        for path in _home().glob(".gemini/tmp/*/chats/**/*.json*"):
            if digest in path.parts or any(digest.encode() in line for line in first_lines(path, 5)):
                yield path

    def memory_files(self, checkouts: Sequence[Path]) -> Iterator[MemoryFile]:
        """Each project has a folder, which names it in `.project_root`. The user's GEMINI.md serves all projects."""
        for marker in _home().glob(".gemini/tmp/*/.project_root"):
            if any(is_inside(MemoryFile.read(marker).text.strip(), each) for each in checkouts):
                yield from map(MemoryFile.read, sorted(marker.parent.glob("memory/*.md")))

    def answer(self, question: Question) -> Answer:
        from uuid import uuid4

        write_atomically(self.hooks_file(question.folder), json.dumps(_ONE_SHOT_SETTINGS).encode())
        # Without trust, it would ignore those settings and run the user's hooks.
        variables = {"GEMINI_CLI_TRUST_WORKSPACE": "true", "GEMINI_SYSTEM_MD": str(question.system_file())}
        session = str(uuid4())
        command = [self.program, *_ONE_SHOT_FLAGS, "--session-id", session, *question.model_flag()]
        prompt, escapes = re.subn(r"(?<!\\)@", r"\\@", question.plain_prompt())  # Or @PATH would send that file.
        try:
            finished = question.run(command, prompt, variables)
        finally:
            _delete_transcript(session)
        result = (json_objects(finished.stdout) or json_objects(finished.stderr) or [{}])[-1]
        if isinstance(error := result.get("error"), dict):
            code = error.get("code")
            raise NoAnswer(str(error.get("message")), code if code in range(400, 600) else None)
        if finished.returncode or "response" not in result:
            raise NoAnswer.of(finished)
        # The model sees the backslashes, and copies them into what it quotes: doubled, in JSON.
        text = re.sub(r"\\{1,2}@", "@", result["response"]) if escapes else result["response"]
        used = [model.get("tokens", {}) for model in result.get("stats", {}).get("models", {}).values()]
        written = sum(each.get("candidates", 0) + each.get("thoughts", 0) for each in used)
        return Answer(text, sum(each.get("prompt", 0) for each in used), written)


def _delete_transcript(session: str) -> None:
    """It always writes one, also when it fails. The file's name has only the start of the id."""
    for path in _home().glob(f".gemini/tmp/*/chats/*{session[:8]}.json*"):
        if session.encode() in path.read_bytes():
            path.unlink()


def _unescape_request(messages: list[dict[str, str]]) -> dict[str, Any]:
    """Restore the < and > that Gemini CLI escaped in our context. A request that lost none is left alone."""

    def unescape(context: re.Match[str]) -> str:
        return (
            _ENTITY.sub(lambda entity: _ENTITIES[entity[0]], context[0]) if _ENTITY.search(context[1]) else context[0]
        )

    restored = [message | {"content": _ESCAPED_CONTEXT.sub(unescape, message["content"])} for message in messages]
    output = {"hookEventName": "BeforeModel", "llm_request": {"messages": restored}}
    return {"hookSpecificOutput": output} if restored != messages else {}


def _home() -> Path:
    return folder_from("GEMINI_CLI_HOME", Path.home())
