"""Gemini CLI's session files, which are a log of edits to replay."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from icecli.base.turn import ASSISTANT, CALL, DELEGATE, RESULT, USER
from icecli.conversations.parsed import ParsedMessage, Records, Transcript, data_text, text_of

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
    yield Transcript(parsed, name, str(log.header.get("summary", "")))


class _Log:
    """What was said. A turn that was taken back goes; one that only left the model's window stays."""

    def __init__(self) -> None:
        self.header: dict[str, Any] = {}
        self.messages: dict[str, dict[str, Any]] = {}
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


def _output(result: Any) -> str:
    if isinstance(result, list):
        return "\n".join(map(_output, result))
    if isinstance(result, dict) and "functionResponse" in result:
        response = result["functionResponse"].get("response") or {}
        return data_text(response.get("output", response))
    return text_of(result)
