"""Replies that end badly, or that think first, as each provider streams them."""

import json

from provider import Raw

OPENAI, ANTHROPIC, GEMINI, OLLAMA = MODELS = ("openai:big", "anthropic:big", "gemini:big", "ollama:big")
DONE = dict(zip(MODELS, ("stop", "end_turn", "STOP", "stop"), strict=True))
CUT = dict(zip(MODELS, ("length", "max_tokens", "MAX_TOKENS", "length"), strict=True))
REFUSED = {OPENAI: "content_filter", ANTHROPIC: "refusal", GEMINI: "SAFETY"}  # Ollama has no such reason.
SIGNATURE = "c2lnbmVk" * 4000


def streamed(model, reason, text="", call=None, thinking=""):
    """`call` is a tool's name and the JSON of its arguments. With no `reason`, the stream just ends."""
    return Raw(
        {OPENAI: _openai, ANTHROPIC: _anthropic, GEMINI: _gemini, OLLAMA: _ollama}[model](reason, text, call, thinking)
    )


def bad_request(model, message):
    error = {"message": message, "type": "invalid_request_error", "code": 400}
    return Raw({"error": message if model == OLLAMA else error}, 400)


def _openai(reason, text, call, thinking):
    calls = call and [{"index": 0, "id": "c7", "type": "function", "function": {"name": call[0], "arguments": call[1]}}]
    choices = [{"delta": {"reasoning_content": thinking}}, {"delta": {"content": text, "tool_calls": calls}}]
    choices.append({"delta": {}, "finish_reason": reason})
    return [f"data: {json.dumps({'choices': [{'index': 0, **choice}]})}\n\n" for choice in choices]


def _anthropic(reason, text, call, thinking):
    blocks = []
    if thinking:
        deltas = {"type": "thinking_delta", "thinking": thinking}, {"type": "signature_delta", "signature": SIGNATURE}
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, *deltas))
    if text:
        blocks.append(({"type": "text", "text": ""}, {"type": "text_delta", "text": text}))
    if call:
        use = {"type": "tool_use", "id": "c7", "name": call[0], "input": {}}
        blocks.append((use, {"type": "input_json_delta", "partial_json": call[1]}))
    usage = {"input_tokens": 9, "output_tokens": 2}
    events = [{"type": "message_start", "message": {"id": "m1", "role": "assistant", "content": [], "usage": usage}}]
    for index, (block, *deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    if reason:
        events += [
            {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage},
            {"type": "message_stop"},
        ]
    return [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events]


def _gemini(reason, text, call, thinking):
    parts = [{"text": text}] if text else []
    if call:
        parts.append({"functionCall": {"id": "c7", "name": call[0], "args": json.loads(call[1])}})
    if thinking:
        parts[-1]["thoughtSignature"] = SIGNATURE
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": reason}
    return [f"data: {json.dumps({'candidates': [candidate]})}\n\n"]


def _ollama(reason, text, call, thinking):
    calls = call and [{"function": {"name": call[0], "arguments": json.loads(call[1])}}]
    chunks = [{"message": {"role": "assistant", "content": text, "thinking": thinking, "tool_calls": calls}}]
    if reason:
        chunks.append({"message": {"role": "assistant", "content": ""}, "done": True, "done_reason": reason})
    return [json.dumps(chunk) + "\n" for chunk in chunks]
