"""Copilot Chat in VS Code. Only its sessions are read: each is one JSON object, or a log of changes to one."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from icecli.agents.agent import CodingAgent
from icecli.agents.history_files import editor_folders, is_inside, json_in
from icecli.agents.transcript import ParsedMessage, Records, Transcript, data_text, text_of
from icecli.base.turn import ASSISTANT, CALL, RESULT, USER

NAME = "Copilot"

_INITIAL, _SET, _PUSH, _DELETE = range(4)
_EDITS = ("textEditGroup", "notebookEditGroup")


def recognises(record: dict[str, Any]) -> bool:
    session = record.get("v") if record.get("kind") == _INITIAL else record
    if not (isinstance(session, dict) and isinstance(session.get("requests"), list)):
        return False
    return any(key in session for key in ("responderUsername", "sessionId", "creationDate"))


def read(records: Records) -> Iterator[Transcript]:
    session: dict[str, Any] = {}
    list(records.map(lambda record: _replay(session, record)))
    requests = replace(records, numbered=((0, request) for request in session.get("requests") or ()))
    repository = session.get("repoData")
    yield Transcript(
        requests.map(lambda request: _exchange(request, session.get("creationDate"))),
        str(session.get("sessionId") or ""),
        str(session.get("customTitle") or session.get("computedTitle") or ""),
        str(repository.get("localBranch") or "") if isinstance(repository, dict) else "",
    )


def _replay(session: dict[str, Any], record: dict[str, Any]) -> list[None]:
    """`k` is the path to a value. A push first cuts its list to the length `i`."""
    kind = record.get("kind", _INITIAL)
    if kind == _INITIAL:
        session.update(record.get("v", record))
        return []
    *path, last = record["k"]
    parent: Any = session
    for step in path:
        parent = parent.setdefault(step, {}) if isinstance(parent, dict) else parent[step]
    if kind == _PUSH:
        items = (parent.get(last) if isinstance(parent, dict) else parent[last]) or []
        parent[last] = items[: record.get("i")] + (record.get("v") or [])
    elif kind in (_SET, _DELETE):
        parent[last] = record.get("v")
    return []


def _exchange(request: dict[str, Any], started: object) -> Iterator[ParsedMessage]:
    # A button's label, or a terminal's notice, is sent as a prompt too.
    is_typed = not (request.get("confirmation") or request.get("isSystemInitiated"))
    turns = [ParsedMessage(USER, text_of(request["message"]) if is_typed else "")]
    parts = [part for part in request.get("response") or () if isinstance(part, dict)]
    for is_action, group in groupby(parts, key=lambda part: part.get("kind") in ("toolInvocationSerialized", *_EDITS)):
        if is_action:
            turns += [turn for part in group for turn in _action(part)]
        elif (text := "".join(map(_words, group))).strip("`\n "):  # An edit leaves an empty code block.
            turns.append(ParsedMessage(ASSISTANT, text))
    for number, turn in enumerate(turns):
        turn.time = request.get("timestamp") or started
        if request.get("requestId"):
            turn.key = f"{request['requestId']}/{turn.call_id or number}"
        yield turn


def _words(part: dict[str, Any]) -> str:
    kind = part.get("kind")
    if kind == "inlineReference":
        target = part["inlineReference"]
        return f"`{part.get('name') or target.get('name') or _path(target.get('uri', target)).rpartition('/')[2]}`"
    if kind in ("markdownContent", "markdownVuln"):
        return _markdown(part.get("content"))
    return _markdown(part) if kind is None else ""


def _action(part: dict[str, Any]) -> Iterator[ParsedMessage]:
    if part["kind"] in _EDITS:
        yield ParsedMessage(CALL, json.dumps({"path": _path(part["uri"])}, ensure_ascii=False), None, "edit")
        return
    tool, call_id = str(part.get("toolId", "")), str(part.get("toolCallId", ""))
    details = part.get("toolSpecificData") or {}
    command = (details.get("commandLine") or {}).get("original") or details.get("command")
    yield ParsedMessage(CALL, data_text(command or _markdown(part.get("invocationMessage"))), None, tool, call_id)
    if output := text_of(details.get("terminalCommandOutput")) or _markdown(part.get("pastTenseMessage")):
        yield ParsedMessage(RESULT, output, None, tool, call_id)


def _markdown(value: Any) -> str:
    return text_of(value.get("value") if isinstance(value, dict) else value)


def _path(uri: Any) -> str:
    return str(uri.get("path", "") if isinstance(uri, dict) else uri)


class Copilot(CodingAgent):
    name = "copilot"
    title = "Copilot"
    instruction_files = (".github/copilot-instructions.md", ".github/instructions/**/*.instructions.md")

    def histories(self, project: Path) -> Iterable[Path]:
        for editor in editor_folders():
            for chats in editor.glob("workspaceStorage/*/chatSessions"):
                if is_inside(_opened(chats.with_name("workspace.json")), project):
                    yield from chats.glob("*.jsonl")
                    # A session that was moved to a log leaves its older form behind.
                    yield from (path for path in chats.glob("*.json") if not path.with_suffix(".jsonl").exists())


def _opened(description: Path) -> str:
    """The folder, or the `.code-workspace` file, that a window had open."""
    from urllib.request import url2pathname

    workspace = json_in(description)
    if not isinstance(workspace, dict):
        return ""
    uri = str(workspace.get("folder") or workspace.get("workspace") or "")
    return url2pathname(urlsplit(uri).path.replace("%3A", ":"))  # VS Code escapes a drive's colon.
