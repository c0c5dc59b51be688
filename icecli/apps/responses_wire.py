"""Serves a model that `ice` runs itself through OpenAI's Responses API: its requests, tools and events."""

import json
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby
from typing import Any

from icecli.agents.transcript import text_of
from icecli.apps import responses_items, wire
from icecli.apps.wire import Json, NeedsUpstream
from icecli.conversations.messages import ORIGINAL
from icecli.models.language import Call, Finish, Message, Piece, arguments_of, reply_message

CALLS = ("function_call", "custom_tool_call", "tool_search_call")
RESULTS = ("function_call_output", "custom_tool_call_output", "tool_search_output")
_SEARCH = "tool_search"
_TEXT_INPUT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}

_SERVED_ITEMS = ("message", "additional_tools", "reasoning", *CALLS, *RESULTS)
_TRANSLATED = ("input", "instructions", "max_output_tokens", "reasoning", "text", "tools", "tool_choice")
_STREAMED_FIELDS = {  # For each kind of call that has one: the name of its events, and the field.
    "function_call": ("function_call_arguments", "arguments"),
    "custom_tool_call": ("custom_tool_call_input", "input"),
}
_INCOMPLETE = {"cut_off": "max_output_tokens", "refused": "content_filter"}


@dataclass(frozen=True)
class Tool:
    """`given` is as the request has it."""

    namespace: str
    given: Json

    @property
    def kind(self) -> str:
        return str(self.given["type"])

    @property
    def is_run_by_client(self) -> bool:
        return self.kind in ("function", "custom") or (self.kind, self.given.get("execution")) == (_SEARCH, "client")


def offered(body: Json) -> dict[str, Tool]:
    """Return the tools by the names that the model knows, including those that the client added or found on the way."""
    system, said = responses_items.read(body)
    every = (message[ORIGINAL] for message in (*system, *said))
    added = [
        t for item in every if item.get("type") in ("additional_tools", "tool_search_output") for t in item["tools"]
    ]
    return {_name_of(tool.given, tool.namespace): tool for tool in _flat([*(body.get("tools") or ()), *added])}


def _name_of(named: Json, namespace: str | None = None) -> str:
    """Return the name of a tool, a call or a choice. A tool of which there is only one goes by its type."""
    name = named["name"] if named["type"].startswith(("function", "custom")) else named["type"].removesuffix("_call")
    namespace = namespace or named.get("namespace")
    return f"{namespace}__{name}" if namespace else str(name)


def _as_function(name: str, tool: Tool) -> Json:
    if not tool.is_run_by_client:
        raise NeedsUpstream(f"A tool of type `{tool.kind}`")
    if tool.kind != "custom":
        return wire.function_tool(name, tool.given, tool.given.get("parameters"))
    about = f"{tool.given.get('description') or ''}\n\nIts text goes in `input`."
    if grammar := (tool.given.get("format") or {}).get("definition"):
        about += f" It must fit this grammar:\n{grammar}"
    return wire.function_tool(name, {"description": about.strip()}, _TEXT_INPUT)


def _as_call(item: Json) -> Call:
    arguments = {"input": item["input"]} if item["type"] == "custom_tool_call" else item["arguments"]
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return Call(str(item["call_id"]), _name_of(item), text)


def _as_item(call: Call, tools: dict[str, Tool]) -> Json:
    tool = tools.get(call.name) or Tool("", {"type": "function", "name": call.name})
    if tool.kind == _SEARCH:
        return {"type": "tool_search_call", "call_id": call.id, "execution": "client", "arguments": arguments_of(call)}
    item = {"call_id": call.id, "name": tool.given.get("name", call.name)}
    item |= {"namespace": tool.namespace} if tool.namespace else {}
    if tool.kind == "custom":
        text = arguments_of(call).get("input")
        return {"type": "custom_tool_call", **item, "input": text if isinstance(text, str) else call.arguments}
    return {"type": "function_call", **item, "arguments": call.arguments}


def _found_text(result: Json) -> str:
    """Return what the model is told of a search for tools."""
    names = [_name_of(tool.given, tool.namespace) for tool in _flat(result["tools"])]
    return f"These tools can now be called: {', '.join(names)}." if names else "No tool was found."


def _flat(listed: list[Json]) -> Iterator[Tool]:
    for each in listed:
        if each["type"] == "namespace":
            yield from (Tool(each["name"], tool) for tool in each["tools"])
        else:
            yield Tool("", each)


def as_chat(body: Json) -> Json:
    """Convert a request to Chat Completions. Reasoning items are dropped, since the ledger has our model's thinking."""
    wire.refuse_unserved(body)
    system, said = responses_items.read(body)
    chat = {name: value for name, value in body.items() if name not in _TRANSLATED}
    with wire.reading("options"):
        tools = offered(body)
        if len(tools) > 1 and "web_search" in tools:  # Codex offers it beside its own, whatever the model.
            del tools["web_search"]
            chat["tools.web_search"] = True
        chat["tools"] = [_as_function(name, tool) for name, tool in tools.items()]
        chat["tool_choice"] = _chat_choice(body.get("tool_choice"))
        chat["reasoning_effort"] = (body.get("reasoning") or {}).get("effort")
        text = dict(body.get("text") or {})
        if wanted := text.pop("format", None):
            chat["response_format"] = {"type": wanted["type"], "json_schema": wanted}
    chat |= {f"text.{name}": value for name, value in text.items()}
    instructions = [{"role": "system", "content": body["instructions"]}] if body.get("instructions") else []
    with wire.reading("items"):
        listed = [*instructions, *_chat_messages([*system, *said])]
    return {**chat, "messages": listed, "max_tokens": body.get("max_output_tokens")}


def whole(pieces: Iterable[Piece], model: str, body: Json) -> Json:
    response: Json = list(events(pieces, model, body))[-1]["response"]
    return response


def events(pieces: Iterable[Piece], model: str, body: Json) -> Iterator[Json]:
    """Yield the events of a streamed response. The last one holds the whole response."""
    for number, event in enumerate(_events(iter(pieces), model, body)):
        yield {**event, "sequence_number": number}


def as_resent(body: Json, call: Call) -> Call:
    return _as_call(_as_item(call, offered(body)))


def _chat_choice(choice: Any) -> Any:
    if isinstance(choice, dict) and choice["type"] in ("function", "custom"):
        return {"type": "function", "function": {"name": _name_of(choice)}}
    if isinstance(choice, dict) and choice["type"] == "allowed_tools":
        allowed = {"mode": choice["mode"], "tools": [_chat_choice(tool) for tool in choice["tools"]]}
        return {"type": "allowed_tools", "allowed_tools": allowed}
    return choice


def _chat_messages(every: list[Message]) -> list[Message]:
    chat: list[Message] = []
    for message in every:
        item = message[ORIGINAL]
        kind = item.get("type") or ("message" if "role" in item else "item_reference")
        if kind not in _SERVED_ITEMS:
            raise NeedsUpstream(f"An item of type `{kind}`")
        if kind in CALLS:
            if not chat or chat[-1]["role"] != "assistant":  # A chat has one message for a step's text and calls.
                chat.append({"role": "assistant", "content": None})
            chat[-1].setdefault("tool_calls", []).extend(reply_message("", [_as_call(item)])["tool_calls"])
        elif kind not in ("reasoning", "additional_tools"):
            chat += _spoken_messages(message)
    return chat


def _spoken_messages(message: Message) -> list[Message]:
    """Split off what an agent put in the user's message, as a system message before it."""
    content = message["content"]
    parts = content if isinstance(content, list) else [{"type": "text", "text": content}]
    values = [part["value"] if part["type"] == responses_items.OPAQUE else part for part in parts]
    from_machine = text_of([value for value in values if value["type"] == "input_text"])
    content = wire.plainest([_chat_part(value) for value in values if value["type"] != "input_text"])
    role = "system" if message["role"] == "developer" else message["role"]
    call = {"tool_call_id": message["tool_call_id"]} if role == "tool" else {}
    before = [{"role": "system", "content": from_machine}] if from_machine else []
    return [*before, {"role": role, "content": content, **call}]


def _chat_part(part: Json) -> Json:
    if part["type"] in ("text", "refusal"):
        return {"type": "text", "text": part[part["type"]]}
    if part["type"] == "tool_search_output":
        return {"type": "text", "text": _found_text(part)}
    if part["type"] != "input_image":
        raise NeedsUpstream(f"Content of type `{part['type']}`")
    if not part.get("image_url"):
        raise NeedsUpstream("An `input_image` with no `image_url`")
    detail = {"detail": part["detail"]} if part.get("detail") in ("low", "high") else {}
    return wire.image_part(part["image_url"], **detail)


def _events(pieces: Iterator[Piece], model: str, body: Json) -> Iterator[Json]:
    first = next(pieces, Finish())  # Nothing goes out before the model answers, so its failure can be an HTTP error.
    response = {
        "id": wire.new_id("resp_"),
        "object": "response",
        "created_at": int(time.time()),
        "model": model,
        "parallel_tool_calls": body.get("parallel_tool_calls") is not False,
        "tool_choice": body.get("tool_choice") or "auto",
        "tools": body.get("tools") or [],
    }
    for kind in ("response.created", "response.in_progress"):
        yield {"type": kind, "response": {**response, "status": "in_progress", "output": []}}
    tools = offered(body)
    output: list[Json] = []
    finish = Finish()
    for is_text, run in groupby(chain([first], pieces), key=lambda piece: isinstance(piece, str)):
        if is_text:
            yield from _text_events(map(str, run), output)
            continue
        for piece in run:
            if isinstance(piece, Call):
                yield from _call_events(_as_item(piece, tools), output)
            elif isinstance(piece, Finish):
                finish = piece
    if finish.outcome == "refused" and finish.reason:
        yield from _refusal_events(finish.reason, output)
    status = "completed" if finish.succeeded else "incomplete"
    details = None if finish.succeeded else {"reason": _INCOMPLETE[finish.outcome]}
    ending = {"status": status, "incomplete_details": details, "output": output, "usage": _usage(finish)}
    yield {"type": f"response.{status}", "response": response | ending}


def _text_events(deltas: Iterable[str], output: list[Json]) -> Iterator[Json]:
    item = {"type": "message", "id": wire.new_id("msg_"), "role": "assistant", "status": "in_progress", "content": []}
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


def _refusal_events(reason: str, output: list[Json]) -> Iterator[Json]:
    item = {"type": "message", "id": wire.new_id("msg_"), "role": "assistant", "status": "in_progress", "content": []}
    yield {"type": "response.output_item.added", "output_index": len(output), "item": item}
    output.append({**item, "status": "completed", "content": [{"type": "refusal", "refusal": reason}]})
    yield {"type": "response.output_item.done", "output_index": len(output) - 1, "item": output[-1]}


def _call_events(call: Json, output: list[Json]) -> Iterator[Json]:
    item = {**call, "id": wire.new_id("fc_"), "status": "in_progress"}
    place = {"item_id": item["id"], "output_index": len(output)}
    event, field = _STREAMED_FIELDS.get(call["type"], (None, None))
    empty = {**item, field: ""} if field else item
    yield {"type": "response.output_item.added", "output_index": len(output), "item": empty}
    if field:
        yield {"type": f"response.{event}.delta", **place, "delta": call[field]}
        yield {"type": f"response.{event}.done", **place, "name": call["name"], field: call[field]}
    output.append({**item, "status": "completed"})
    yield {"type": "response.output_item.done", "output_index": len(output) - 1, "item": output[-1]}


def _usage(finish: Finish) -> Json:
    return {
        "input_tokens": finish.prompt_tokens,
        "input_tokens_details": {"cached_tokens": finish.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": finish.reply_tokens,
        "output_tokens_details": {"reasoning_tokens": finish.thought_tokens},
        "total_tokens": finish.prompt_tokens + finish.reply_tokens,
    }
