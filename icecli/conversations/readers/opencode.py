"""OpenCode's database: a session has messages, and a message has parts, each a row of JSON."""

import json
from collections.abc import Collection, Iterator
from typing import Any

from icecli.agents.history_files import is_inside
from icecli.base.turn import ASSISTANT, CALL, DELEGATE, RESULT, USER
from icecli.conversations.parsed import AgentDatabase, ParsedMessage, Transcript, data_text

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
        yield Transcript(_turns(database, id_, DELEGATE if is_subagent else USER), id_, "" if is_untitled else title)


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
        elif state["status"] == "error":
            error = data_text(state.get("error"))
            typed = error.removeprefix("Error: ").removeprefix(_REJECTED) if _REJECTED in error[:100] else ""
            yield ParsedMessage(RESULT, error.removesuffix(typed), None, tool, call_id, "failed")
            yield ParsedMessage(USER, typed)
