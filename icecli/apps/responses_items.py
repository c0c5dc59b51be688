"""Turns the items of OpenAI's Responses API into chat messages, one each, and back.

A message carries its item, so whatever the window does not edit goes upstream exactly as it came.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from icecli.agents import codex
from icecli.agents.transcript import data_text, text_of
from icecli.base.errors import IceError
from icecli.base.turn import USER
from icecli.conversations import messages
from icecli.conversations.messages import ORIGINAL
from icecli.conversations.turns import clean
from icecli.models.language import Call, Message, reply_message

Json = dict[str, Any]
OPAQUE = "opaque_content"  # A part that is counted, but never edited or recorded.
_TEXT = ("input_text", "output_text", "text")
_ARGUMENTS = ("arguments", "input", "action", "operation")  # Where each kind of call has them.
_FROM_CODEX = (*codex.NOTICES, *codex.INSTRUCTION_OPENINGS, codex.COMPACTION_OPENING, codex.SUMMARY_OPENING)


class BadInput(IceError):
    def __init__(self, problem: object) -> None:
        super().__init__(f"The request is malformed: {problem}.", "`input` is text or a list of items.")


def read(body: Json) -> tuple[list[Message], list[Message]]:
    """Return the messages that set the scene, and the rest.

    Either may be empty: the provider can hold a prompt itself.
    """
    given = body.get("input")
    listed = [{"role": "user", "content": given}] if isinstance(given, str) else given
    if listed is None and any(body.get(name) for name in ("prompt", "previous_response_id", "conversation")):
        listed = []
    if not isinstance(listed, list):
        raise BadInput("`input` is missing or of the wrong type")
    for name in ("instructions", "previous_response_id"):
        if not isinstance(body.get(name), str | None):
            raise BadInput(f"`{name}` is not text")
    every = []
    for number, item in enumerate(listed):
        try:
            every.append(to_message(item))
        except (AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
            raise BadInput(f"item {number} of `input`, {error!r}") from error
    start = next((at for at, message in enumerate(every) if message["role"] not in messages.SYSTEM), len(every))
    return every[:start], every[start:]


def to_message(item: Json) -> Message:
    kind = item.get("type") or ("message" if "role" in item else "item_reference")
    message: Message
    if kind == "message":
        message = _spoken(item["role"], item["content"])
    elif kind.endswith(("_output", "_approval_response")):
        content = _content(item["output"]) if _has_output(item) else [_opaque(item)]
        message = {"role": "tool", "tool_call_id": str(item.get("call_id") or ""), "content": content}
    elif kind.endswith("_call") and item.get("call_id"):
        arguments = next(filter(None, map(item.get, _ARGUMENTS)), "")
        message = reply_message("", [Call(str(item["call_id"]), str(item.get("name") or kind), data_text(arguments))])
    elif kind == "additional_tools":  # Counted with the request's own tools.
        message = {"role": "developer", "content": []}
    else:  # Reasoning, the provider's own tools, and whatever it adds next.
        message = {"role": "assistant", "content": [_opaque(item)]}
    return {**message, ORIGINAL: item}


def to_items(shown: Sequence[Message], tools: Any) -> list[Json]:
    listed = tools if isinstance(tools, list) else []
    custom = [tool.get("name") for tool in listed if isinstance(tool, dict) and tool.get("type") == "custom"]
    calls = [call for message in shown for call in message.get("tool_calls", ())]
    custom_calls = {call["id"] for call in calls if call["function"]["name"] in custom}
    return [item for each in shown for item in ([_item(each)] if ORIGINAL in each else _rebuilt(each, custom_calls))]


def added_tools(every: Sequence[Message]) -> list[Message]:
    return [message for message in every if message[ORIGINAL].get("type") == "additional_tools"]


def conversation_id(body: Json) -> str:
    """Return the id of the conversation that the provider keeps, if the request names one."""
    named = body.get("conversation")
    return str((named.get("id") if isinstance(named, dict) else named) or "")


def _spoken(role: str, content: Any) -> Message:
    if role not in (*messages.SYSTEM, "user", "assistant"):
        raise ValueError(f"unknown role {role!r}")
    content = _content(content)
    if role != "user":
        return {"role": role, "content": content}
    parts = content if isinstance(content, list) else [{"type": "text", "text": content}]
    is_machines = [part["type"] == "text" and _is_machines(part["text"]) for part in parts]
    if parts and all(is_machines):  # It is no question, and opens no exchange.
        return {"role": "developer", "content": content}
    if any(is_machines):
        content = [_opaque(_part(p, role)) if hide else p for p, hide in zip(parts, is_machines, strict=True)]
    return {"role": role, "content": content}


def _is_machines(text: str) -> bool:
    text = text.lstrip()
    return text.startswith(_FROM_CODEX) or (text.startswith("<") and not clean(USER, text))


def _has_output(item: Json) -> bool:
    return isinstance(item.get("output"), str | list)


def _content(content: Any) -> str | list[Json]:
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        raise ValueError("its content is neither text nor a list of parts")
    return [
        {**part, "type": "text", "text": text_of(part["text"])} if part.get("type") in _TEXT else _opaque(part)
        for part in content
    ]


def _opaque(value: Json) -> Json:
    return {"type": OPAQUE, "value": value}


def _part(part: Json, role: str) -> Any:
    if part["type"] == OPAQUE:
        return part["value"]
    return {**part, "type": "output_text" if role == "assistant" else "input_text"}


def _item(message: Message) -> Json:
    item: Json = message[ORIGINAL]
    content, role = message["content"], message["role"]
    unedited = to_message(item)
    if message.get("tool_calls") != unedited.get("tool_calls"):
        field, arguments = next(filter(item.get, _ARGUMENTS)), message["tool_calls"][0]["function"]["arguments"]
        return {**item, field: json.loads(arguments) if isinstance(item[field], dict) else arguments}
    if content == unedited["content"]:
        return item
    content = content if isinstance(content, str) else [_part(part, role) for part in content]
    return {**item, "output" if role == "tool" else "content": content}


def _rebuilt(message: Message, custom_calls: set[str]) -> Iterator[Json]:
    """Return the items for a message that came from the ledger."""
    if message["role"] == "tool":
        kind = "custom_tool_call_output" if message["tool_call_id"] in custom_calls else "function_call_output"
        yield {"type": kind, "call_id": message["tool_call_id"], "output": message["content"]}
    elif message["content"]:
        yield {"role": message["role"], "content": message["content"]}
    for call in message.get("tool_calls", ()):
        kind, field = ("custom_tool_call", "input") if call["id"] in custom_calls else ("function_call", "arguments")
        function = call["function"]
        yield {"type": kind, "call_id": call["id"], "name": function["name"], field: function["arguments"]}
