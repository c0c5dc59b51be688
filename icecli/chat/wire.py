"""The OpenAI and Anthropic HTTP formats: reads options from a request, and writes a reply, whole or streamed."""

import os
import time
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from icecli.base.errors import IceError
from icecli.chat.messages import anthropic_reply
from icecli.models.language import Call, Finish, Options, Piece, reply_message

Json = dict[str, Any]
Api = Literal["chat", "messages", "responses"]  # OpenAI's Chat Completions, Anthropic's, and OpenAI's Responses.
UNDERSTOOD = {"model", "messages", "system", "stream", "stream_options", "tools", "response_format", "temperature"}
UNDERSTOOD |= {"stop", "stop_sequences", "max_tokens", "max_completion_tokens"}


def read_options(body: Json, anthropic: bool, reply_tokens: int) -> Options:
    try:
        tools = [_from_anthropic(tool) if anthropic else tool for tool in body.get("tools") or ()]
        wanted = body.get("response_format") or {}
        schema = wanted.get("json_schema", {}).get("schema") or (
            "json" in wanted.get("type", "") and {"type": "object"}
        )
        stop = body.get("stop") or body.get("stop_sequences") or ()
        return Options(
            max_tokens=max(1, int(body.get("max_completion_tokens") or body.get("max_tokens") or reply_tokens)),
            temperature=None if body.get("temperature") is None else float(body["temperature"]),
            tools=[tool for tool in tools if tool["function"]["name"] and body.get("tool_choice") != "none"],
            schema=schema or None,
            stop=[stop] if isinstance(stop, str) else list(map(str, stop)),
        )
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError) as error:
        raise IceError(f"The request's options are malformed ({error!r}).", "Check its tools and limits.") from error


def openai_whole(pieces: Iterable[Piece], model: str) -> Json:
    text, calls, finish = _gathered(pieces)
    choice = {"index": 0, "message": reply_message(text, calls), "finish_reason": _openai_reason(finish, calls)}
    return {**_openai_head(model, "chat.completion"), "choices": [choice], "usage": _openai_usage(finish)}


def openai_events(pieces: Iterable[Piece], model: str, with_usage: bool) -> Iterator[Json]:
    head, calls, finish = _openai_head(model, "chat.completion.chunk"), list[Call](), Finish()
    opening: Json = {"role": "assistant"}
    for piece in pieces:
        if isinstance(piece, Finish):
            finish = piece
            continue
        delta: Json = {"content": piece}
        if isinstance(piece, Call):
            delta = {"tool_calls": [{**reply_message("", [piece])["tool_calls"][0], "index": len(calls)}]}
            calls.append(piece)
        yield {**head, "choices": [{"index": 0, "delta": opening | delta, "finish_reason": None}]}
        opening = {}
    last = {"index": 0, "delta": {**opening, "content": ""}, "finish_reason": _openai_reason(finish, calls)}
    yield {**head, "choices": [last]}
    if with_usage:
        yield {**head, "choices": [], "usage": _openai_usage(finish)}


def anthropic_whole(pieces: Iterable[Piece], model: str) -> Json:
    text, calls, finish = _gathered(pieces)
    head = {"id": f"msg_{os.urandom(12).hex()}", "type": "message", "model": model}
    usage = {"input_tokens": finish.prompt_tokens, "output_tokens": finish.reply_tokens}
    reason = _anthropic_reason(finish, calls)
    return {**head, **anthropic_reply(text, calls), "stop_reason": reason, "stop_sequence": None, "usage": usage}


def anthropic_events(pieces: Iterable[Piece], model: str) -> Iterator[Json]:
    start = [{"type": "message_start", "message": {**anthropic_whole((), model), "stop_reason": None}}]
    seen: list[Piece] = []
    index, in_text = -1, False
    for piece in pieces:
        seen.append(piece)
        yield from start  # Not before the model has answered, so that its failure can be an HTTP error.
        start = []
        if not isinstance(piece, Finish) and not (in_text and isinstance(piece, str)):
            if index >= 0:
                yield {"type": "content_block_stop", "index": index}
            index, in_text = index + 1, isinstance(piece, str)
            yield {"type": "content_block_start", "index": index, "content_block": _empty_block(piece)}
        if isinstance(piece, str):
            yield {"type": "content_block_delta", "index": index, "delta": {"type": "text_delta", "text": piece}}
        elif isinstance(piece, Call):
            delta = {"type": "input_json_delta", "partial_json": piece.arguments}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
    yield from start
    if index >= 0:
        yield {"type": "content_block_stop", "index": index}
    whole = anthropic_whole(seen, model)
    yield {"type": "message_delta", "delta": {"stop_reason": whole["stop_reason"]}, "usage": whole["usage"]}
    yield {"type": "message_stop"}


def _empty_block(piece: str | Call) -> Json:
    if isinstance(piece, str):
        return {"type": "text", "text": ""}
    return {"type": "tool_use", "id": piece.id, "name": piece.name, "input": {}}


def _from_anthropic(tool: Json) -> Json:
    about = {"name": tool["name"], "description": tool.get("description", ""), "parameters": tool.get("input_schema")}
    return {"type": "function", "function": about}


def _gathered(pieces: Iterable[Piece]) -> tuple[str, list[Call], Finish]:
    every = list(pieces)
    finish = next((piece for piece in every if isinstance(piece, Finish)), Finish())
    return "".join(p for p in every if isinstance(p, str)), [p for p in every if isinstance(p, Call)], finish


def _openai_head(model: str, kind: str) -> Json:
    return {"id": f"chatcmpl-{os.urandom(12).hex()}", "object": kind, "created": int(time.time()), "model": model}


def _anthropic_reason(finish: Finish, calls: list[Call]) -> str:
    if calls:
        return "tool_use"
    return "max_tokens" if finish.cut_off else "end_turn"


def _openai_reason(finish: Finish, calls: list[Call]) -> str:
    if calls:
        return "tool_calls"
    return "length" if finish.cut_off else "stop"


def _openai_usage(finish: Finish) -> Json:
    return {
        "prompt_tokens": finish.prompt_tokens,
        "completion_tokens": finish.reply_tokens,
        "total_tokens": finish.prompt_tokens + finish.reply_tokens,
        "prompt_tokens_details": {"cached_tokens": finish.cached_tokens},
    }
