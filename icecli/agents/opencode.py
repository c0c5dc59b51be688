"""OpenCode: its database of sessions, and its settings. Our plugin turns its callbacks into hook events."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from icecli.agents.agent import ALLOWED_TOOLS, Event, Placement, Setting, Step, folder_from
from icecli.agents.history_files import is_inside, opencode_databases
from icecli.agents.one_shot import Answer, NoAnswer, OneShotAgent, Question, json_objects
from icecli.agents.transcript import AgentDatabase, ParsedMessage, Transcript, data_text, form_answers
from icecli.base.turn import ASSISTANT, CALL, DELEGATE, RESULT, USER

NAME = "OpenCode"

_PARTS = """
    SELECT part.id, message.time_created, CAST(message.data AS BLOB), CAST(part.data AS BLOB)
    FROM message JOIN part ON part.message_id = message.id
    WHERE message.session_id = ? ORDER BY message.time_created, message.id, part.id
"""
_REJECTED = "The user rejected permission to use this specific tool call with the following feedback: "


def recognises(tables: Collection[str]) -> bool:
    return all(table in tables for table in ("session", "message", "part"))


def sessions(database: AgentDatabase) -> list[tuple[str, str, bool]]:
    """The id and title of each that is wanted, and whether it is a subagent's."""
    rows = database.connection.execute("SELECT id, title, parent_id, directory FROM session ORDER BY time_created")
    return [
        (str(id_), str(title or ""), bool(parent))
        for id_, title, parent, directory in rows
        if database.project is None or any(is_inside(str(directory), folder) for folder in database.project)
    ]


def read(database: AgentDatabase) -> Iterator[Transcript]:
    for id_, title, is_subagent in sessions(database):
        is_untitled = title.startswith(("New session - ", "Child session - "))
        turns = _turns(database, id_, DELEGATE if is_subagent else USER)
        yield Transcript(turns, id_, "" if is_untitled else title, deletes_rewound=True)


def _turns(database: AgentDatabase, session: str, asker: str) -> Iterator[ParsedMessage]:
    for id_, time, message, part in database.connection.execute(_PARTS, (session,)):
        try:
            found = list(_parse(json.loads(message), json.loads(part), asker))
        except (AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
            database.complain(0, f"part {id_} has an unexpected shape ({type(error).__name__}: {error})")
            continue
        for parsed in found:
            parsed.time, parsed.key = time, str(id_)
            yield parsed


def _parse(message: dict[str, Any], part: dict[str, Any], asker: str) -> Iterator[ParsedMessage]:
    is_user = message["role"] == "user"
    is_recap = not is_user and message.get("summary") is True
    if part["type"] == "text" and not (is_recap or part.get("synthetic") or part.get("ignored")):
        yield ParsedMessage(asker if is_user else ASSISTANT, str(part["text"]))
    elif part["type"] == "tool" and part["state"]["status"] != "pending":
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
    shows_warnings = False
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
        return {"refusal": reason, "notice": notice}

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
        if not (configs := json_objects(shown.stdout)):
            raise NoAnswer.of(shown)
        return list(configs[0].get("mcp") or ())


def _config_in(folder: Path) -> Path:
    """Return the settings file that OpenCode reads last in this folder, unless the other holds our server already."""
    plain, commented = folder / "opencode.json", folder / "opencode.jsonc"
    has_ours = plain.is_file() and b'"ice"' in plain.read_bytes()
    return commented if commented.is_file() and not has_ours else plain
