"""OpenAI's Chat Completions for a model that `ice` runs itself: the reply, whole or as chunks."""

import time
from collections.abc import Iterable, Iterator

from icecli.chat import wire
from icecli.chat.wire import Json
from icecli.models.language import Call, Finish, Piece, reply_message

_REASONS = {"finished": "stop", "wants_tools": "tool_calls", "cut_off": "length", "refused": "content_filter"}


def as_chat(body: Json) -> Json:
    return body


def whole(pieces: Iterable[Piece], model: str, _body: Json) -> Json:
    text, calls, finish = wire.gathered(pieces)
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
    return {"id": wire.new_id("chatcmpl-"), "object": kind, "created": int(time.time()), "model": model}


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
