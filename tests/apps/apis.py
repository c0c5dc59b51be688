"""The three APIs that `ice serve` speaks, each through its official client, and streams that a provider may send."""

import json
from dataclasses import dataclass

import anthropic
import openai
from openai.types.chat import ChatCompletion
from openai.types.responses import Response
from provider import Raw

APIS = ("chat", "messages", "responses")
EVERY_WAY = [(api, stream) for api in APIS for stream in (False, True)]
ERRORS = (openai.APIError, anthropic.APIError)
SCHEMA = {"type": "object", "properties": {"q": {"type": "string"}}}
TOOLS = {
    "chat": [{"type": "function", "function": {"name": "look", "parameters": SCHEMA}}],
    "messages": [{"name": "look", "input_schema": SCHEMA}],
    "responses": [{"type": "function", "name": "look", "parameters": SCHEMA}],
}


@dataclass
class Reply:
    """`history` is what the client would send back, and `usage` has its tokens of output and of thought."""

    text: str
    call_ids: list[str]
    reason: str
    usage: tuple[int, int] | None
    history: list[dict]


class Clients:
    def __init__(self, url, max_retries=0):
        self.openai = openai.OpenAI(base_url=f"{url}/v1", api_key="dummy", max_retries=max_retries)
        self.anthropic = anthropic.Anthropic(base_url=url, api_key="dummy", max_retries=max_retries)

    def ask(self, api, stream, said, session=None, **fields):
        said = [user(said)] if isinstance(said, str) else said
        request = {"model": "big", "extra_body": fields, "extra_headers": {"x-session-id": session} if session else {}}
        return getattr(self, f"_{api}")(stream, said, request)

    def _chat(self, stream, said, request):
        create = self.openai.chat.completions.create
        if stream:
            state = openai.lib.streaming.chat.ChatCompletionStreamState()
            for chunk in create(messages=said, stream=True, stream_options={"include_usage": True}, **request):
                state.handle_chunk(chunk)
            whole = state.current_completion_snapshot
        else:
            whole = ChatCompletion.model_validate(create(messages=said, **request).to_dict())
        message, details = whole.choices[0].message, whole.usage and whole.usage.completion_tokens_details
        calls = [call.to_dict(exclude_none=True) for call in message.tool_calls or ()]
        sent_back = {"role": "assistant", "content": message.content, **({"tool_calls": calls} if calls else {})}
        usage = details and (whole.usage.completion_tokens, details.reasoning_tokens)
        return Reply(
            message.content or "", [c["id"] for c in calls], whole.choices[0].finish_reason, usage, [sent_back]
        )

    def _messages(self, stream, said, request):
        if stream:
            with self.anthropic.messages.stream(messages=said, max_tokens=99, **request) as events:
                whole = events.get_final_message()
        else:
            whole = self.anthropic.messages.create(messages=said, max_tokens=99, **request)
            anthropic.types.Message.model_validate(whole.to_dict())
        text = "".join(block.text for block in whole.content if block.type == "text")
        calls = [block.id for block in whole.content if block.type == "tool_use"]
        details = whole.usage.output_tokens_details
        sent_back = {"role": "assistant", "content": [block.to_dict(exclude_none=True) for block in whole.content]}
        usage = details and (whole.usage.output_tokens, details.thinking_tokens)
        return Reply(text, calls, whole.stop_reason, usage, [sent_back])

    def _responses(self, stream, said, request):
        answer = self.openai.responses.create(input=said, stream=stream, **request)
        whole = Response.model_validate((list(answer)[-1].response if stream else answer).to_dict())
        calls = [item.call_id for item in whole.output if item.type == "function_call"]
        reason = whole.incomplete_details.reason if whole.incomplete_details else whole.status
        usage = whole.usage and (whole.usage.output_tokens, whole.usage.output_tokens_details.reasoning_tokens)
        return Reply(whole.output_text, calls, reason, usage, [item.to_dict() for item in whole.output])


def user(content):
    return {"role": "user", "content": content}


def result(api, call_id, content):
    return {
        "chat": {"role": "tool", "tool_call_id": call_id, "content": content},
        "messages": user([{"type": "tool_result", "tool_use_id": call_id, "content": content}]),
        "responses": {"type": "function_call_output", "call_id": call_id, "output": content},
    }[api]


def sse(events):
    return Raw(
        [(f"event: {each['type']}\n" if "type" in each else "") + f"data: {json.dumps(each)}\n\n" for each in events]
    )


def anthropic_events(blocks, reason, thoughts=0):
    """A call's `input` is the text of its JSON. With no `reason`, the stream ends early."""
    usage = {"input_tokens": 9, "output_tokens": 1}
    message = {"id": "m", "type": "message", "role": "assistant", "model": "big", "content": [], "usage": usage}
    events = [{"type": "message_start", "message": message}]
    for index, block in enumerate(blocks):
        if block["type"] == "text":
            start, deltas = {"text": ""}, [{"type": "text_delta", "text": block["text"]}]
        elif block["type"] == "tool_use":
            start, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": block["input"]}]
        else:
            start, deltas = {}, []
        events.append({"type": "content_block_start", "index": index, "content_block": block | start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    usage = {"output_tokens": 40, "output_tokens_details": {"thinking_tokens": thoughts}}
    ending = [{"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}, {"type": "message_stop"}]
    return events + ending if reason else events


def chat_chunks(deltas, reason):
    head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "big"}
    choices = [{"delta": delta} for delta in [{"role": "assistant"}, *deltas]]
    choices += [{"delta": {}, "finish_reason": reason}] if reason else []
    return [{**head, "choices": [{"index": 0, **choice}]} for choice in choices]
