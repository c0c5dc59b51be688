"""Serves a model that `ice` runs itself: what the three HTTP APIs share, and OpenAI's Chat Completions.

Each API's own module has `as_chat`, which turns its request into one for Chat Completions; `whole` and `events`,
which write the reply; and `as_resent`, which spells a call as its client will send it back.
This one reads that request.
"""

import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal

from icecli.agents.transcript import text_of
from icecli.base.errors import IceError
from icecli.conversations import messages
from icecli.models.language import (
    Call,
    Finish,
    Message,
    ModelFailed,
    Options,
    Piece,
    explain,
    reply_message,
    without_state,
)

Json = dict[str, Any]
Api = Literal["chat", "messages", "responses"]  # OpenAI's Chat Completions, Anthropic's, and OpenAI's Responses.

_READ = {"model", "messages", "stream", "stream_options", "tools", "tool_choice", "parallel_tool_calls", "stop"}
_READ |= {"response_format", "temperature", "top_p", "max_tokens", "max_completion_tokens", "reasoning_effort"}
# Without one of these, the reply would not be the one that was asked for. Any other option is a hint.
_NOT_SERVED = {"audio", "functions", "logit_bias", "logprobs", "top_logprobs", "moderation", "web_search_options"}
_NOT_SERVED |= {"compaction", "container", "mcp_servers", "thread"}
_NOT_SERVED |= {"previous_response_id", "conversation", "prompt", "background"}
# The fields of `Options` that are only hints, and how a refusal names each.
_HINTS = {"thinking": "thinking|reasoning", "top_p": "top_p", "temperature": "temperature"}
_HINTS |= {"parallel_tool_calls": "parallel_tool_calls"}

_REASONS = {"finished": "stop", "wants_tools": "tool_calls", "cut_off": "length", "refused": "content_filter"}


class NeedsUpstream(IceError):
    def __init__(self, what: str) -> None:
        super().__init__(f"{what} is not served by a model of this server's own.", "Leave it out.")


@dataclass(frozen=True)
class ChatRequest:
    """`system` has the leading system messages, and `said` the rest. `unused` names the hints that are left out."""

    system: list[Message]
    said: list[Message]
    options: Options
    unused: list[str]


def read(body: Json, reply_tokens: int) -> ChatRequest:
    refuse_unserved(body)
    system, said = messages.checked(body.get("messages"))
    with reading("options"):
        options = _options(body, reply_tokens)
    said = [without_state(each) for each in said]
    return ChatRequest(system, list(_with_images_after_results(said)), options, sorted(body.keys() - _READ))


def refuse_unserved(body: Json) -> None:
    for name in sorted(_NOT_SERVED):
        if body.get(name):
            raise NeedsUpstream(f"`{name}`")
    if body.get("n") not in (None, 1):
        raise NeedsUpstream("An `n` other than 1")
    if body.get("modalities") not in (None, [], ["text"]):
        raise NeedsUpstream("Anything but text in `modalities`")


def refused_hint(error: ModelFailed, options: Options) -> Json:
    """Return the change to `options` that leaves out the hint which `error` names, if it names one."""
    for name, words in _HINTS.items():
        if (
            error.status == 400
            and getattr(options, name) is not None
            and re.search(words, error.problem, re.IGNORECASE)
        ):
            return {name: None}
    return {}


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Report a value of the wrong shape as the client's fault, since a request may be any JSON."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError) as error:
        raise IceError(f"The request's {what} are malformed ({error!r}).", "Check them against the API.") from error


def function_tool(name: str, tool: Json, parameters: Json | None) -> Json:
    about = {"name": name, "description": tool.get("description") or "", "parameters": parameters or {"type": "object"}}
    return {"type": "function", "function": about | ({"strict": True} if tool.get("strict") else {})}


def image_part(url: str, **details: str) -> Json:
    return {"type": "image_url", "image_url": {"url": url, **details}}


def plainest(parts: list[Json]) -> str | list[Json]:
    """Return content as one text, which every server takes, unless it has images."""
    return text_of(parts) if all(part["type"] == "text" for part in parts) else parts


def raising_failure(pieces: Iterable[Piece], model: str) -> Iterator[Piece]:
    """Raise an error for a reply that failed.

    No API has a finish reason for that, and their clients retry on errors.
    """
    for piece in pieces:
        if isinstance(piece, Finish) and piece.outcome == "failed":
            raise explain(model, piece)
        yield piece


def gathered(pieces: Iterable[Piece]) -> tuple[str, list[Call], Finish]:
    every = list(pieces)
    finish = next((piece for piece in every if isinstance(piece, Finish)), Finish())
    return "".join(p for p in every if isinstance(p, str)), [p for p in every if isinstance(p, Call)], finish


def new_id(prefix: str) -> str:
    return prefix + os.urandom(12).hex()


def _options(body: Json, reply_tokens: int) -> Options:
    tools, tool_choice = _tools(body)
    wanted = body.get("response_format") or {"type": "text"}
    if wanted["type"] not in ("text", "json_object", "json_schema"):
        raise NeedsUpstream(f"A reply format of type `{wanted['type']}`")
    about = wanted.get("json_schema") or wanted  # llama.cpp's clients put `schema` beside the type.
    schema = dict(about.get("schema") or {}) or None
    stop = body.get("stop") or ()
    return Options(
        max_tokens=max(1, int(body.get("max_completion_tokens") or body.get("max_tokens") or reply_tokens)),
        temperature=None if body.get("temperature") is None else float(body["temperature"]),
        top_p=None if body.get("top_p") is None else float(body["top_p"]),
        stop=[stop] if isinstance(stop, str) else list(map(str, stop)),
        tools=tools,
        tool_choice=tool_choice,
        parallel_tool_calls=False if tools and body.get("parallel_tool_calls") is False else None,
        schema=schema,
        strict=bool(schema and about.get("strict")),
        json_object=wanted["type"] != "text" and not schema,
        thinking=None if body.get("reasoning_effort") is None else body["reasoning_effort"] != "none",
        is_streamed=bool(body.get("stream")),
    )


def _tools(body: Json) -> tuple[list[Json], str | Json | None]:
    """Return those on offer, and the choice among them if it is forced."""
    tools, choice = list(body.get("tools") or ()), body.get("tool_choice")
    if choice == "any":  # Mistral's word for it.
        choice = "required"
    for tool in tools:
        if tool.get("type", "function") != "function":
            raise NeedsUpstream(f"A tool of type `{tool['type']}`")
        if not tool["function"]["name"]:
            raise ValueError("a tool has no name")
    if isinstance(choice, dict) and choice["type"] == "allowed_tools":
        allowed = {tool["function"]["name"] for tool in choice["allowed_tools"]["tools"]}
        tools = [tool for tool in tools if tool["function"]["name"] in allowed]
        choice = choice["allowed_tools"]["mode"]
    if choice in (None, "auto", "none"):
        return ([] if choice == "none" else tools), None
    if choice != "required" and (isinstance(choice, str) or choice["type"] != "function"):
        raise NeedsUpstream(f"A `tool_choice` of `{choice if isinstance(choice, str) else choice['type']}`")
    if not any(choice == "required" or choice["function"]["name"] == tool["function"]["name"] for tool in tools):
        raise IceError("`tool_choice` asks for a tool that is not in `tools`.", "Add the tool, or leave it out.")
    return tools, choice


def _with_images_after_results(said: list[Message]) -> Iterator[Message]:
    """Move a tool result's images to a message of their own, since most models take only text as a result."""
    for is_results, run in groupby(said, key=lambda message: message["role"] == "tool"):
        images: list[Json] = []
        for message in run:
            parts = message["content"] if is_results and isinstance(message["content"], list) else []
            if found := [part for part in parts if part.get("type") == "image_url"]:
                images += found
                yield {**message, "content": text_of(parts) or "(an image)"}
            else:
                yield message
        if images:
            yield {"role": "user", "content": [dict(messages.RESULT_IMAGES), *images]}


def as_chat(body: Json) -> Json:
    return body


def whole(pieces: Iterable[Piece], model: str, _body: Json) -> Json:
    text, calls, finish = gathered(pieces)
    message = reply_message(text, calls) | _refusal(finish)
    choice = {"index": 0, "message": message, "finish_reason": _REASONS[finish.outcome]}
    return {**_head(model, "chat.completion"), "choices": [choice], "usage": _usage(finish)}


def events(pieces: Iterable[Piece], model: str, body: Json) -> Iterator[Json]:
    head, calls, finish = _head(model, "chat.completion.chunk"), 0, Finish()
    opening: Json = {"role": "assistant"}
    for piece in pieces:
        if isinstance(piece, Finish):
            finish = piece
            continue
        delta: Json = {"content": piece}
        if isinstance(piece, Call):
            delta = {"tool_calls": [{**reply_message("", [piece])["tool_calls"][0], "index": calls}]}
            calls += 1
        yield {**head, "choices": [{"index": 0, "delta": opening | delta, "finish_reason": None}]}
        opening = {}
    delta = {**opening, "content": "", **_refusal(finish)}
    yield {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": _REASONS[finish.outcome]}]}
    if isinstance(wishes := body.get("stream_options"), dict) and wishes.get("include_usage"):
        yield {**head, "choices": [], "usage": _usage(finish)}


def as_resent(_body: Json, call: Call) -> Call:
    return call


def _head(model: str, kind: str) -> Json:
    return {"id": new_id("chatcmpl-"), "object": kind, "created": int(time.time()), "model": model}


def _refusal(finish: Finish) -> Json:
    return {"refusal": finish.reason} if finish.outcome == "refused" and finish.reason else {}


def _usage(finish: Finish) -> Json:
    return {
        "prompt_tokens": finish.prompt_tokens,
        "completion_tokens": finish.reply_tokens,
        "total_tokens": finish.prompt_tokens + finish.reply_tokens,
        "prompt_tokens_details": {"cached_tokens": finish.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": finish.thought_tokens},
    }
