"""OpenCode: its database of sessions, and its settings. Our plugin turns its callbacks into hook events."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from icecli.agents.agent import ALLOWED_TOOLS, Event, Placement, Setting, Step, folder_from
from icecli.agents.history_files import is_inside, opencode_databases
from icecli.agents.one_shot import Answer, NoAnswer, OneShotAgent, Question, json_objects
from icecli.agents.transcript import AgentDatabase, ParsedMessage, Transcript, data_text, form_answers
from icecli.base.turn import ASSISTANT, CALL, DELEGATE, RESULT, USER

NAME = "OpenCode"

# OpenCode 2 has tables of its own. It copies the sessions of OpenCode 1 into them, and keeps the old tables.
_OLD_TABLES, _NEW_TABLES = {"session", "message", "part"}, {"session_v2", "session_message"}
_PARTS = """
    SELECT part.id, message.id, message.time_created, CAST(message.data AS BLOB), CAST(part.data AS BLOB)
    FROM message JOIN part ON part.message_id = message.id
    WHERE message.session_id = ? ORDER BY message.time_created, message.id, part.id
"""
_MESSAGES = """
    SELECT id, time_created, type, CAST(data AS BLOB) FROM session_message
    WHERE session_id = ? AND type IN ('user', 'assistant') ORDER BY seq
"""
_REJECTED = "The user rejected permission to use this specific tool call with the following feedback: "


def recognises(tables: Collection[str]) -> bool:
    return _OLD_TABLES.issubset(tables) or _NEW_TABLES.issubset(tables)


def sessions(database: AgentDatabase) -> list[tuple[str, str, bool]]:
    """Return the id and title of each session that is wanted, and whether it is a subagent's."""
    found = {
        str(id_): (str(id_), str(title or ""), bool(parent))
        for table in sorted({"session", "session_v2"} & _tables(database))
        for id_, title, parent, directory in database.connection.execute(
            f"SELECT id, title, parent_id, directory FROM {table} ORDER BY time_created"
        )
        if database.project is None or any(is_inside(str(directory), folder) for folder in database.project)
    }
    return list(found.values())


def read(database: AgentDatabase) -> Iterator[Transcript]:
    for id_, title, is_subagent in sessions(database):
        is_untitled = title.startswith(("New session - ", "Child session - "))
        turns = _turns(database, id_, DELEGATE if is_subagent else USER)
        yield Transcript(turns, id_, "" if is_untitled else title, deletes_rewound=True)


def _tables(database: AgentDatabase) -> set[str]:
    return {str(name) for (name,) in database.connection.execute("SELECT name FROM sqlite_master")}


def _turns(database: AgentDatabase, session: str, asker: str) -> Iterator[ParsedMessage]:
    """Yield a session's turns. A message that both versions hold is read from the old tables, so it keeps its ids."""

    def checked(
        key: str, time: object, parse: Callable[..., Iterator[ParsedMessage]], *data: Any
    ) -> list[ParsedMessage]:
        try:
            return [replace(each, time=time, key=key + each.key) for each in parse(*data, asker)]
        except (AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
            database.complain(0, f"part {key} has an unexpected shape ({type(error).__name__}: {error})")
            return []

    tables, old = _tables(database), set()
    if tables >= _OLD_TABLES:
        for id_, message_id, time, message, part in database.connection.execute(_PARTS, (session,)):
            old.add(message_id)
            yield from checked(str(id_), time, _parse_old, message, part)
    if tables >= _NEW_TABLES:
        for id_, time, role, message in database.connection.execute(_MESSAGES, (session,)):
            yield from checked(str(id_), time, _parse_new, role, message) if id_ not in old else ()


def _parse_old(message: bytes, part: bytes, asker: str) -> Iterator[ParsedMessage]:
    return _parse(json.loads(message), json.loads(part), asker)


def _parse_new(role: str, data: bytes, asker: str) -> Iterator[ParsedMessage]:
    """Read a message of OpenCode 2, by giving its parts the shape that they have in OpenCode 1."""
    message = json.loads(data)
    for number, part in enumerate(
        [{"type": "text", "text": message["text"]}] if role == "user" else message["content"]
    ):
        if state := part.get("state") if part["type"] == "tool" else None:
            state |= {"output": state.get("content"), "error": state.get("error", {}).get("message")}
            part |= {"tool": part["name"], "callID": part["id"]}
        yield from (replace(each, key=f"/{number}") for each in _parse({"role": role}, part, asker))


def _parse(message: dict[str, Any], part: dict[str, Any], asker: str) -> Iterator[ParsedMessage]:
    is_user = message["role"] == "user"
    is_recap = not is_user and message.get("summary") is True
    if part["type"] == "text" and not (is_recap or part.get("synthetic") or part.get("ignored")):
        yield ParsedMessage(asker if is_user else ASSISTANT, str(part["text"]))
    elif part["type"] == "tool" and part["state"]["status"] not in ("pending", "streaming"):
        state, tool, call_id = part["state"], str(part["tool"]), str(part.get("callID", ""))
        yield ParsedMessage(CALL, data_text(state.get("input")), None, tool, call_id)
        if state["status"] == "completed":
            yield ParsedMessage(RESULT, data_text(state.get("output")), None, tool, call_id)
            if tool == "question":
                yield form_answers(state["input"]["questions"], state.get("metadata", {}).get("answers", ()))
        elif state["status"] == "error":
            error = data_text(state.get("error"))
            typed = error.removeprefix("Error: ").removeprefix(_REJECTED) if _REJECTED in error[:100] else ""
            yield ParsedMessage(RESULT, error.removesuffix(typed), None, tool, call_id, "failed")
            yield ParsedMessage(USER, typed)


_ONE_SHOT_FLAGS = ("--pure", "--title", "ice", "--agent", "ice", "--format", "json")  # A title saves a request.
_ONE_SHOT_VARIABLES = {
    "OPENCODE_DB": ":memory:",
    "OPENCODE_DISABLE_PROJECT_CONFIG": "1",
    "OPENCODE_DISABLE_CLAUDE_CODE": "1",
}


class OpenCode(OneShotAgent):
    name = "opencode"
    title = "OpenCode"
    instruction_files = ("AGENTS.md",)
    events: Mapping[str, Step] = {
        "chat.message": Step.PROMPT,
        "tool.execute.before": Step.BEFORE_TOOL,
        "tool.execute.after": Step.AFTER_TOOL,
        "session.idle": Step.STOP,
        "session.compacted": Step.COMPACT,
    }
    shares_transcript = True
    holds_rules_apart = True
    plugin_template = "opencode-plugin.js"
    mcp_key = "mcp"
    advice = "Restart OpenCode."
    program = "opencode"
    login = "Run `opencode auth login`."

    def loaded_files(self, project: Path) -> list[Path]:
        return [(project / "AGENTS.md").resolve()]  # It follows no imports.

    def hooks_file(self, project: Path | None) -> Path:
        return (project / ".opencode" if project else self.settings_folder()) / "plugins/ice.js"

    def mcp_file(self, project: Path | None) -> Path:
        return _config_in(project or self.settings_folder())

    def placements(self, project: Path | None) -> list[Placement]:
        """It also reads settings from .opencode/, after those of the project's root."""
        folders = [project, project / ".opencode"] if project else [self.settings_folder()]
        return [Placement(self.hooks_file(project), _config_in(folder), (self.mcp_key,)) for folder in folders]

    def settings_folder(self) -> Path:
        return folder_from("XDG_CONFIG_HOME", Path.home() / ".config") / "opencode"

    def server_entry(self, command: list[str], variables: dict[str, str]) -> dict[str, Any]:
        return {"type": "local", "command": command, **({"environment": variables} if variables else {})}

    def tool_settings(self, placement: Placement) -> list[Setting]:
        file = placement.mcp
        allowed = [Setting(file, ("permission", f"ice_{tool}"), "allow", allows=(tool,)) for tool in ALLOWED_TOOLS]
        return [*allowed, Setting(file, ("permission", "ice_forget"), "ask")]

    def required_settings(self) -> dict[str, Any]:
        return {"$schema": "https://opencode.ai/config.json"}  # It would add this itself.

    def transcript_of(self, event: Event) -> Path | None:
        return next(iter(self.histories(event.folder)), None)

    def output(self, event: Event, context: str) -> dict[str, Any]:
        return {"context": context}

    def refusal(self, reason: str, notice: str) -> dict[str, Any]:
        return {"refusal": reason, "systemMessage": notice}

    def has_failed(self, event: Event) -> bool:
        return bool(event.payload.get("exit_code"))

    def histories(self, project: Path) -> Iterable[Path]:
        """One database holds every project's conversations."""
        return opencode_databases()

    def answer(self, question: Question) -> Answer:
        # By file, since it expands {file:PATH} and {env:NAME} in the text of its settings.
        agent = {"mode": "primary", "prompt": f"{{file:{question.system_file()}}}", "permission": {"*": "deny"}}
        servers = {name: {"enabled": False} for name in self._servers(question)}
        config = {"snapshot": False, "share": "disabled", "mcp": servers, "agent": {"ice": agent}}
        variables = {**_ONE_SHOT_VARIABLES, "OPENCODE_CONFIG_CONTENT": json.dumps(config, ensure_ascii=False)}
        command = [self.program, "run", *_ONE_SHOT_FLAGS, *question.model_flag()]
        finished = question.run(command, question.prompt, variables)
        events = json_objects(finished.stdout)
        if errors := [event["error"] for event in events if event.get("type") == "error"]:
            details = errors[0].get("data") or {}
            raise NoAnswer(str(details.get("message") or errors[0].get("name")), details.get("statusCode"))
        if finished.returncode:
            raise NoAnswer.of(finished)
        text = "\n".join(event["part"]["text"] for event in events if event.get("type") == "text")
        used = [event["part"].get("tokens", {}) for event in events if event.get("type") == "step_finish"]
        read = sum(each.get("input", 0) + sum(each.get("cache", {}).values()) for each in used)
        return Answer(text, read, sum(each.get("output", 0) + each.get("reasoning", 0) for each in used))

    def _servers(self, question: Question) -> list[str]:
        """It starts them even for an agent that may use no tool."""
        shown = question.run([self.program, "debug", "config", "--pure"], variables=_ONE_SHOT_VARIABLES)
        if "Unrecognized flag: --pure" in shown.stderr:
            raise NoAnswer("OpenCode 2 cannot run without its plugins and tools, so it cannot serve as a model")
        if not (configs := json_objects(shown.stdout)):
            raise NoAnswer.of(shown)
        return list(configs[0].get("mcp") or ())


def _config_in(folder: Path) -> Path:
    """Return the settings file that OpenCode reads last in this folder, unless the other holds our server already."""
    plain, commented = folder / "opencode.json", folder / "opencode.jsonc"
    has_ours = plain.is_file() and b'"ice"' in plain.read_bytes()
    return commented if commented.is_file() and not has_ours else plain
