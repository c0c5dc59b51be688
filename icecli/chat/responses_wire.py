"""The Responses API for a model that `ice` runs itself: a request as a chat request, and the reply as events."""

import os
import time
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from typing import Any

from icecli.base.errors import IceError
from icecli.chat import items
from icecli.chat.messages import ORIGINAL
from icecli.conversations.parsed import text_of
from icecli.models.language import Call, Finish, Message, Piece

Json = dict[str, Any]
_HELD_BY_A_PROVIDER = ("previous_response_id", "conversation", "prompt", "background")
_SERVED_ITEMS = ("message", "function_call", "function_call_output", "additional_tools", "reasoning")
_TRANSLATED = ("input", "instructions", "max_output_tokens", "text", "tools")


class NeedsUpstream(IceError):
    def __init__(self, what: str) -> None:
        super().__init__(f"{what} is not served by a model of this server's own.", "Leave it out.")


def as_chat(body: Json) -> Json:
    """What would change the answer if it were left out is refused. Other options stay, to be reported as unused."""
    for name in _HELD_BY_A_PROVIDER:
        if body.get(name):
            raise NeedsUpstream(f"`{name}`")
    if body.get("tool_choice") not in (None, "auto", "none"):
        raise NeedsUpstream("A forced `tool_choice`")
    system, said = items.read(body)
    chat = {name: value for name, value in body.items() if name not in _TRANSLATED}
    try:
        chat["tools"] = [_chat_tool(namespace, tool) for namespace, tool in _functions(body)]
        text = dict(body.get("text") or {})
        if wanted := text.pop("format", None):
            chat["response_format"] = {"type": wanted["type"], "json_schema": wanted}
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise IceError(f"The request's options are malformed ({error!r}).", "Check `tools` and `text`.") from error
    chat |= {f"text.{name}": value for name, value in text.items()}
    if any(message[ORIGINAL].get("type") == "reasoning" for message in said):
        chat["reasoning items"] = True
    instructions = [{"role": "system", "content": body["instructions"]}] if body.get("instructions") else []
    listed = [*instructions, *_chat_messages([*system, *said])]
    return {**chat, "messages": listed, "max_tokens": body.get("max_output_tokens")}


def events(pieces: Iterable[Piece], model: str, body: Json) -> Iterator[Json]:
    """The last one holds the whole response."""
    for number, event in enumerate(_events(iter(pieces), model, body)):
        yield {**event, "sequence_number": number}


def _functions(body: Json) -> Iterator[tuple[str, Json]]:
    """Each function that is offered, with its namespace."""
    system, said = items.read(body)
    added = [tool for message in items.added_tools([*system, *said]) for tool in message[ORIGINAL]["tools"]]
    for offered in [*(body.get("tools") or ()), *added]:
        namespace = offered["name"] if offered["type"] == "namespace" else ""
        for tool in offered["tools"] if namespace else [offered]:
            if tool["type"] != "function":
                raise NeedsUpstream(f"A tool of type `{tool['type']}`")
            yield namespace, tool


def _full_name(namespace: str | None, name: str) -> str:
    return f"{namespace}__{name}" if namespace else name


def _chat_tool(namespace: str, tool: Json) -> Json:
    about = {"description": tool.get("description") or "", "parameters": tool.get("parameters") or {"type": "object"}}
    return {"type": "function", "function": {"name": _full_name(namespace, tool["name"]), **about}}


def _chat_messages(every: list[Message]) -> list[Message]:
    chat: list[Message] = []
    for message in every:
        item = message[ORIGINAL]
        kind = item.get("type") or ("message" if "role" in item else "item_reference")
        if kind not in _SERVED_ITEMS:
            raise NeedsUpstream(f"An item of type `{kind}`")
        if kind == "function_call" and "tool_calls" in message:
            [call] = message["tool_calls"]
            name = _full_name(item.get("namespace"), call["function"]["name"])
            if not chat or chat[-1]["role"] != "assistant":  # A chat has one message for a step's text and calls.
                chat.append({"role": "assistant", "content": None})
            chat[-1].setdefault("tool_calls", []).append({**call, "function": {**call["function"], "name": name}})
        elif kind not in ("reasoning", "additional_tools"):
            chat += _text_messages(message)
    return chat


def _text_messages(message: Message) -> list[Message]:
    parts = message["content"] if isinstance(message["content"], list) else []
    opaque = [part["value"] for part in parts if part["type"] == items.OPAQUE]
    if other := next((part for part in opaque if part.get("type") != "input_text"), None):
        raise NeedsUpstream(f"Content of type `{other.get('type')}`")
    from_machine = [{"role": "system", "content": text_of(opaque)}] if opaque else []
    role = "system" if message["role"] == "developer" else message["role"]
    call = {"tool_call_id": message["tool_call_id"]} if role == "tool" else {}
    return [*from_machine, {"role": role, "content": text_of(message["content"]), **call}]


def _events(pieces: Iterator[Piece], model: str, body: Json) -> Iterator[Json]:
    first = next(pieces, Finish())  # Nothing goes out before the model answers, so its failure can be an HTTP error.
    response = {
        "id": _new_id("resp"),
        "object": "response",
        "created_at": int(time.time()),
        "model": model,
        "parallel_tool_calls": True,
        "tool_choice": body.get("tool_choice") or "auto",
        "tools": body.get("tools") or [],
    }
    for kind in ("response.created", "response.in_progress"):
        yield {"type": kind, "response": {**response, "status": "in_progress", "output": []}}
    names = {_full_name(space, tool["name"]): (space, tool["name"]) for space, tool in _functions(body)}
    output: list[Json] = []
    finish = Finish()
    for is_text, run in groupby(chain([first], pieces), key=lambda piece: isinstance(piece, str)):
        if is_text:
            yield from _text_events(map(str, run), output)
            continue
        for piece in run:
            if isinstance(piece, Call):
                yield from _call_events(piece, *names.get(piece.name, ("", piece.name)), output)
            elif isinstance(piece, Finish):
                finish = piece
    status = "incomplete" if finish.cut_off else "completed"
    details = {"reason": "max_output_tokens"} if finish.cut_off else None
    ending = {"status": status, "incomplete_details": details, "output": output, "usage": _usage(finish)}
    yield {"type": f"response.{status}", "response": response | ending}


def _text_events(deltas: Iterable[str], output: list[Json]) -> Iterator[Json]:
    item = {"type": "message", "id": _new_id("msg"), "role": "assistant", "status": "in_progress", "content": []}
    place = {"item_id": item["id"], "output_index": len(output), "content_index": 0}
    part, text = {"type": "output_text", "text": "", "annotations": []}, ""
    yield {"type": "response.output_item.added", "output_index": len(output), "item": item}
    yield {"type": "response.content_part.added", **place, "part": part}
    for delta in deltas:
        text += delta
        yield {"type": "response.output_text.delta", **place, "delta": delta, "logprobs": []}
    part = {**part, "text": text}
    yield {"type": "response.output_text.done", **place, "text": text, "logprobs": []}
    yield {"type": "response.content_part.done", **place, "part": part}
    output.append({**item, "status": "completed", "content": [part]})
    yield {"type": "response.output_item.done", "output_index": len(output) - 1, "item": output[-1]}


def _call_events(call: Call, namespace: str, name: str, output: list[Json]) -> Iterator[Json]:
    item = {"type": "function_call", "id": _new_id("fc"), "call_id": call.id, "name": name, "arguments": ""}
    item |= {"namespace": namespace} if namespace else {}
    place = {"item_id": item["id"], "output_index": len(output)}
    yield {"type": "response.output_item.added", "output_index": len(output), "item": item}
    yield {"type": "response.function_call_arguments.delta", **place, "delta": call.arguments}
    yield {"type": "response.function_call_arguments.done", **place, "name": name, "arguments": call.arguments}
    output.append({**item, "status": "completed", "arguments": call.arguments})
    yield {"type": "response.output_item.done", "output_index": len(output) - 1, "item": output[-1]}


def _usage(finish: Finish) -> Json:
    return {
        "input_tokens": finish.prompt_tokens,
        "input_tokens_details": {"cached_tokens": finish.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": finish.reply_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": finish.prompt_tokens + finish.reply_tokens,
    }


def _new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(12).hex()}"
