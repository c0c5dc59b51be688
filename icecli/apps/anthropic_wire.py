"""Anthropic's Messages API for a model that `ice` runs itself: a request as a chat request, and the reply."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from icecli.apps import wire
from icecli.apps.wire import Json, NeedsUpstream
from icecli.conversations import messages
from icecli.models.language import Call, Finish, Message, Piece, arguments_of, reply_message

_TRANSLATED = ("system", "tools", "tool_choice", "stop_sequences", "thinking", "output_config", "output_format")
_REASONS = {"finished": "end_turn", "wants_tools": "tool_use", "cut_off": "max_tokens", "refused": "refusal"}


def as_chat(body: Json) -> Json:
    system, said = messages.checked(body.get("messages"))
    if body.get("system"):
        system = [{"role": "system", "content": body["system"]}, *system]
    chat = {name: value for name, value in body.items() if name not in _TRANSLATED}
    with wire.reading("messages"):
        chat["messages"] = [each for message in [*system, *said] for each in _chat_messages(message)]
    with wire.reading("options"):
        return chat | _tool_options(body, said) | _reply_options(body)


def whole(pieces: Iterable[Piece], model: str, _body: Json) -> Json:
    text, calls, finish = wire.gathered(pieces)
    head = {"id": wire.new_id("msg_"), "type": "message", "model": model}
    return {**head, **messages.anthropic_reply(text, calls), **_ending(finish), "usage": _usage(finish)}


def events(pieces: Iterable[Piece], model: str, body: Json) -> Iterator[Json]:
    start = [{"type": "message_start", "message": {**whole((), model, body), "stop_reason": None}}]
    index, in_text, finish = -1, False, Finish()
    for piece in pieces:
        yield from start  # Not before the model has answered, so that its failure can be an HTTP error.
        start = []
        if isinstance(piece, Finish):
            finish = piece
            continue
        if not (in_text and isinstance(piece, str)):
            if index >= 0:
                yield {"type": "content_block_stop", "index": index}
            index, in_text = index + 1, isinstance(piece, str)
            yield {"type": "content_block_start", "index": index, "content_block": _empty_block(piece)}
        yield {"type": "content_block_delta", "index": index, "delta": _delta(piece)}
    yield from start
    if index >= 0:
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": _ending(finish), "usage": _usage(finish)}
    yield {"type": "message_stop"}


def as_resent(_body: Json, call: Call) -> Call:
    """Return a call as the client will send it back: as an object, without the model's own spelling of the JSON."""
    return _call({"id": call.id, "name": call.name, "input": arguments_of(call)})


def _call(block: Json) -> Call:
    return Call(str(block["id"]), str(block["name"]), json.dumps(block["input"], ensure_ascii=False))


def _chat_messages(message: Message) -> Iterator[Message]:
    """Convert one message.

    Each result becomes a message of its own, and thinking is dropped, since the ledger has ours.
    """
    role = "system" if message["role"] in messages.SYSTEM else message["role"]
    if role not in ("system", "user", "assistant"):
        raise ValueError(f"unknown role {role!r}")
    parts, calls, has_results = [], [], False
    for block in _blocks(message.get("content")):
        if block["type"] == "tool_result":
            has_results = True
            content = wire.plainest([_part(each) for each in _blocks(block.get("content"))])
            yield {"role": "tool", "tool_call_id": str(block["tool_use_id"]), "content": content}
        elif block["type"] == "tool_use":
            calls.append(_call(block))
        elif block["type"] not in messages.THINKING and not (role == "system" and _is_attribution(block)):
            parts.append(_part(block))
    content = wire.plainest(parts)
    if role == "assistant":
        yield reply_message("", calls) | ({"content": content} if content else {})
    elif content or (role == "user" and not has_results):
        yield {"role": role, "content": content}


def _is_attribution(block: Json) -> bool:
    """Return whether a block is Claude Code's note for Anthropic, which drops any text that is joined to it."""
    return bool(block.get("text", "").startswith("x-anthropic-billing-header:"))


def _blocks(content: Any) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content or ())


def _part(block: Json) -> Json:
    if block["type"] == "text":
        return {"type": "text", "text": block["text"]}
    if block["type"] == "tool_reference":
        return {"type": "text", "text": f"The tool {block['tool_name']} can now be called."}
    if block["type"] != "image":
        raise NeedsUpstream(f"Content of type `{block['type']}`")
    source = block["source"]
    if source["type"] == "base64":
        return wire.image_part(f"data:{source['media_type']};base64,{source['data']}")
    if source["type"] == "url":
        return wire.image_part(source["url"])
    raise NeedsUpstream(f"An `image` whose source is of type `{source['type']}`")


def _tool_options(body: Json, said: list[Message]) -> Json:
    """Return the tools to offer. A deferred tool is offered once a result has referred to it."""
    results = [block for each in said for block in _blocks(each.get("content")) if block["type"] == "tool_result"]
    loaded = {block.get("tool_name") for result in results for block in _blocks(result.get("content"))}
    tools = []
    for tool in body.get("tools") or ():
        if tool.get("type") not in (None, "custom") and "input_schema" not in tool:
            raise NeedsUpstream(f"A tool of type `{tool['type']}`")
        if not tool.get("defer_loading") or tool["name"] in loaded:
            tools.append(wire.function_tool(tool["name"], tool, tool.get("input_schema")))
    given = body.get("tool_choice") or "auto"
    given = {"type": given} if isinstance(given, str) else given
    choice: str | Json = "required" if given["type"] == "any" else given["type"]
    if choice == "tool":
        choice = {"type": "function", "function": {"name": given["name"]}}
    return {"tools": tools, "tool_choice": choice, "parallel_tool_calls": not given.get("disable_parallel_tool_use")}


def _reply_options(body: Json) -> Json:
    config = dict(body.get("output_config") or {})
    wanted = config.pop("format", None) or body.get("output_format")  # The second is its name in an earlier beta.
    options = {f"output_config.{name}": value for name, value in config.items()}
    options["stop"] = body.get("stop_sequences") or body.get("stop")
    if wanted:
        options["response_format"] = {"type": wanted["type"], "json_schema": {"schema": wanted["schema"]}}
    if thinking := body.get("thinking"):
        options["reasoning_effort"] = {"disabled": "none", "enabled": "medium"}.get(thinking["type"])
    return options


def _empty_block(piece: str | Call) -> Json:
    if isinstance(piece, str):
        return {"type": "text", "text": ""}
    return {"type": "tool_use", "id": piece.id, "name": piece.name, "input": {}}


def _delta(piece: str | Call) -> Json:
    if isinstance(piece, str):
        return {"type": "text_delta", "text": piece}
    return {"type": "input_json_delta", "partial_json": json.dumps(arguments_of(piece), ensure_ascii=False)}


def _ending(finish: Finish) -> Json:
    reason = "model_context_window_exceeded" if finish.cut_off and finish.is_window_full else _REASONS[finish.outcome]
    details = {"type": "refusal", "explanation": finish.reason or None} if finish.outcome == "refused" else None
    return {"stop_reason": reason, "stop_sequence": None, "stop_details": details}


def _usage(finish: Finish) -> Json:
    """Return the usage in Anthropic's form, whose `input_tokens` leave out those that were cached."""
    return {
        "input_tokens": max(0, finish.prompt_tokens - finish.cached_tokens),
        "cache_read_input_tokens": finish.cached_tokens,
        "output_tokens": finish.reply_tokens,
        "output_tokens_details": {"thinking_tokens": finish.thought_tokens},
    }
