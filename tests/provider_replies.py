"""Providers' replies for the loopback server. Where ice uses an SDK, its types check the reply."""

import json

from anthropic.types import ModelInfo, RawMessageStreamEvent
from google.genai.types import GenerateContentResponse
from openai.types.chat import ChatCompletionChunk
from provider import Raw
from pydantic import TypeAdapter

from icecli.base.report import Reporter
from icecli.models import catalog
from icecli.models.language import Call, Options

PROVIDERS = ("openai", "anthropic", "gemini", "ollama")
HELLO = [{"role": "user", "content": "Hello."}]
CLEAN = {
    "type": "function",
    "function": {"name": "clean", "parameters": {"type": "object", "properties": {"folder": {"type": "string"}}}},
}


def open_model(name):
    return catalog.open_model(name if ":" in name else f"{name}:big", Reporter())


def ask(model, messages=HELLO, **options):
    """The text, the calls and the finish."""
    *pieces, finish = (open_model(model) if isinstance(model, str) else model).stream(messages, Options(**options))
    return "".join(p for p in pieces if isinstance(p, str)), [p for p in pieces if isinstance(p, Call)], finish


def data(*chunks):
    return Raw([f"data: {json.dumps(chunk)}\n\n" for chunk in chunks])


def openai(*deltas, end="stop", thought_tokens=0):
    choices = [{"delta": delta} for delta in deltas] + ([{"delta": {}, "finish_reason": end}] if end else [])
    usage = {"prompt_tokens": 9, "completion_tokens": 2 + thought_tokens, "total_tokens": 11 + thought_tokens}
    chunks = [{"choices": [{"index": 0, **choice}]} for choice in choices]
    chunks.append(
        {"choices": [], "usage": {**usage, "completion_tokens_details": {"reasoning_tokens": thought_tokens}}}
    )
    head = {"id": "c1", "created": 1, "model": "big", "object": "chat.completion.chunk"}
    return data(*(ChatCompletionChunk(**head, **chunk).to_dict() for chunk in chunks))


def openai_call(arguments, **more):
    call = {"index": 0, "id": "call_1", "type": "function", "function": {"name": "clean", "arguments": arguments}}
    return {"tool_calls": [{**call, **more}]}


def anthropic(*blocks, end="end_turn", thought_tokens=0, **details):
    """A block is text, or a pair of the block as it starts and its deltas."""
    usage = {"input_tokens": 9, "output_tokens": 1}
    message = {"id": "m1", "type": "message", "role": "assistant", "model": "big", "content": [], "usage": usage}
    events = [{"type": "message_start", "message": message}]
    for index, block in enumerate(blocks):
        if isinstance(block, str):
            block = {"type": "text", "text": ""}, [{"type": "text_delta", "text": block}]
        events.append({"type": "content_block_start", "index": index, "content_block": block[0]})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in block[1]]
        events.append({"type": "content_block_stop", "index": index})
    if end:
        usage = {"output_tokens": 2 + thought_tokens, "output_tokens_details": {"thinking_tokens": thought_tokens}}
        events += [{"type": "message_delta", "delta": {"stop_reason": end, **details}, "usage": usage}]
        events += [{"type": "message_stop"}]
    TypeAdapter(list[RawMessageStreamEvent.__origin__]).validate_python(events)
    return Raw([f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events])


def anthropic_call(arguments):
    start = {"type": "tool_use", "id": "toolu_1", "name": "clean", "input": {}}
    return start, [{"type": "input_json_delta", "partial_json": arguments}]


def anthropic_model(window=200_000, longest_reply=64_000, thinking=()):
    fixed = {"type": "model", "display_name": "Big", "created_at": "2026-01-01T00:00:00Z", "lifecycle": "active"}
    info = ModelInfo(id="big", max_input_tokens=window, max_tokens=longest_reply, **fixed).to_dict(mode="json")
    modes = {mode: {"supported": mode in thinking} for mode in ("adaptive", "between_tools", "disabled", "enabled")}
    return {**info, "capabilities": {"thinking": {"supported": bool(thinking), "types": modes}}}


def gemini(*parts, end="STOP", thought_tokens=0, **more):
    chunks = [{"candidates": [{"content": {"role": "model", "parts": [part]}}]} for part in parts]
    usage = {"promptTokenCount": 9, "candidatesTokenCount": 2, "thoughtsTokenCount": thought_tokens}
    chunks.append({"candidates": [{"finishReason": end}] if end else [], "usageMetadata": usage, **more})
    for chunk in chunks:
        GenerateContentResponse.model_validate_json(json.dumps(chunk))
    return data(*chunks)


def ollama(*messages, end="stop"):
    chunks = [{"message": {"role": "assistant", "content": "", **message}, "done": False} for message in messages]
    counts = {"prompt_eval_count": 9, "eval_count": 2}
    chunks += [{"message": {"role": "assistant"}, "done": True, "done_reason": end, **counts}] if end else []
    return Raw([json.dumps(chunk) + "\n" for chunk in chunks])


def ollama_model(window=131_072, *capabilities):
    info = {"general.architecture": "llama", "llama.context_length": window}
    return {"model_info": info, "capabilities": ["completion", *capabilities]}


def error(name, status, message, headers=None, kind="invalid_request_error"):
    bodies = {
        "openai": {"error": {"message": message, "type": kind, "param": None, "code": None}},
        "anthropic": {"type": "error", "error": {"type": kind, "message": message}},
        "gemini": {"error": {"code": status, "message": message, "status": "INVALID_ARGUMENT"}},
        "ollama": {"error": message},
    }
    return Raw(bodies[name], status, headers or {})
