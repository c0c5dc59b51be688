"""Gemini CLI's session files, which are a log of edits to replay."""

from collections.abc import Iterator
from typing import Any

from icecli.base.turn import ASSISTANT, CALL, DELEGATE, RESULT, USER
from icecli.conversations.parsed import ParsedMessage, Records, Transcript, data_text, text_of

NAME = "Gemini CLI"


def recognises(record: dict[str, Any]) -> bool:
    is_message = record.get("type") in ("user", "gemini") and {"id", "content"} <= record.keys()
    return "projectHash" in record or (is_message and "role" not in record)


def read(records: Records) -> Iterator[Transcript]:
    header: dict[str, Any] = {}
    messages: dict[str, list[ParsedMessage]] = {}

    def replay(record: dict[str, Any]) -> list[None]:
        nonlocal messages
        if "$rewindTo" in record:
            ids = [*messages, record["$rewindTo"]]
            messages = {id_: messages[id_] for id_ in ids[: ids.index(record["$rewindTo"])]}
        elif "id" in record and "type" in record:
            messages[record["id"]] = list(_parse(record))
        else:
            header.update(record.get("$set", record))
            if "messages" in header:
                messages = {message["id"]: list(_parse(message)) for message in header.pop("messages")}
        return []

    list(records.map(replay))
    name = str(header.get("sessionId", ""))
    parsed = [each for turns in messages.values() for each in turns]
    for each in parsed:
        each.key = f"{name}/{each.key}"
        each.role = DELEGATE if each.role == USER and header.get("kind") == "subagent" else each.role
    yield Transcript(parsed, name, str(header.get("summary", "")))


def _parse(message: dict[str, Any]) -> Iterator[ParsedMessage]:
    role = {"user": USER, "gemini": ASSISTANT}.get(message["type"])
    if role is None:
        return
    time, key = message.get("timestamp"), str(message["id"])
    yield ParsedMessage(role, text_of(message.get("content")), time, key=key)
    for number, call in enumerate(message.get("toolCalls") or ()):
        name, id_ = str(call.get("name", "")), str(call.get("id", ""))
        yield ParsedMessage(CALL, data_text(call.get("args")), time, name, id_, key=f"{key}/{number}")
        if result := call.get("result"):
            status = "failed" if call.get("status") == "error" else ""
            yield ParsedMessage(RESULT, _output(result), time, name, id_, status, key=f"{key}/{number}")


def _output(result: Any) -> str:
    if isinstance(result, list):
        return "\n".join(map(_output, result))
    if isinstance(result, dict) and "functionResponse" in result:
        response = result["functionResponse"].get("response") or {}
        return data_text(response.get("output", response))
    return text_of(result)
