"""A loopback model for the real coding agents: it speaks their four wire formats, and replies as a test scripts it."""

import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4


@dataclass
class Reply:
    """Text, or else a call of `tool`. `tokens` is the size of the prompt that is reported with it."""

    text: str = ""
    tool: str = ""
    arguments: dict = field(default_factory=dict)
    namespace: str = ""  # Only the Responses API has these.
    tokens: int = 10
    awaits: str = ""  # For OpenCode 2, which does not wait for MCP servers: text that shows that the tool is there.


@dataclass
class Request:
    path: str
    body: dict

    @property
    def messages(self):
        """The history, without the system prompt if the format keeps that apart."""
        return self.body.get("messages") or self.body.get("input") or self.body.get("contents") or []

    @property
    def text(self):
        """All that the model is given to read, but the tools' descriptions."""
        system = [self.body.get(key) for key in ("system", "instructions", "systemInstruction")]
        return "\n".join(_strings([system, self.messages]))

    @property
    def user_text(self):
        return "\n".join(_strings([message for message in self.messages if message.get("role") == "user"]))

    @property
    def tools(self):
        """Every name in the tools that are offered."""
        return set(_strings(self.body.get("tools"), only="name"))


def _strings(value, only=None, key=None):
    if isinstance(value, dict):
        for name, each in value.items():
            yield from _strings(each, only, name)
    elif isinstance(value, list):
        for each in value:
            yield from _strings(each, only, key)
    elif isinstance(value, str) and only in (None, key):
        yield value


class Mock(ThreadingHTTPServer):
    """`replies` are used up in order, and then `default` is given.

    Each is text, a `Reply`, an HTTP status, or a function from the `Request` to one of those.
    """

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.replies = []
        self.default = "Noted."
        self.requests = []
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def reply_to(self, request):
        if self.replies and getattr(self.replies[0], "awaits", "") not in request.text:
            time.sleep(1)
            return Reply(tool="execute", arguments={"code": f"return '{uuid4()}'"})
        self.requests.append(request)
        reply = self.replies.pop(0) if self.replies else self.default
        reply = reply(request) if callable(reply) else reply
        return Reply(reply) if isinstance(reply, str) else reply


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self._refuse(404)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        route = self.path.partition("?")[0]
        events_of = next((each for ending, each in _FORMATS.items() if route.endswith(ending)), None)
        if events_of is None:
            return self._refuse(404)
        reply = self.server.reply_to(Request(self.path, json.loads(body)))
        if isinstance(reply, int):
            return self._refuse(reply)
        events = events_of(reply, uuid4().hex)
        if route.endswith(":generateContent"):
            return self._send(200, "application/json", json.dumps(events[0]))
        return self._send(200, "text/event-stream", "".join(map(_server_sent, events)))

    def _refuse(self, status):
        error = {"message": f"refused with {status}", "type": "some_error", "code": status}
        self._send(status, "application/json", json.dumps({"error": error}))

    def _send(self, status, content_type, text):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())


def _server_sent(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


def _anthropic(reply, unique):
    if reply.tool:
        block = {"type": "tool_use", "id": f"toolu_{unique}", "name": reply.tool, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(reply.arguments)}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": reply.text}
    usage = {"input_tokens": reply.tokens, "output_tokens": 1}
    message = {"id": f"msg_{unique}", "type": "message", "role": "assistant", "model": "m", "content": []}
    return [
        {"type": "message_start", "message": {**message, "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use" if reply.tool else "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]


def _responses(reply, unique):
    if reply.tool:
        item = {"type": "function_call", "call_id": f"call_{unique}", "name": reply.tool}
        item["arguments"] = json.dumps(reply.arguments)
        if reply.namespace:
            item["namespace"] = reply.namespace
    else:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": reply.text}]}
    usage = {"input_tokens": reply.tokens, "output_tokens": 1, "total_tokens": reply.tokens + 1}
    response = {"id": f"resp_{unique}", "object": "response"}
    return [
        {"type": "response.created", "response": {**response, "status": "in_progress", "output": []}},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {
            "type": "response.completed",
            "response": {**response, "status": "completed", "output": [item], "usage": usage},
        },
    ]


def _gemini(reply, unique):
    part = {"functionCall": {"name": reply.tool, "args": reply.arguments}} if reply.tool else {"text": reply.text}
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    return [{"responseId": unique, "candidates": [candidate], "usageMetadata": {"promptTokenCount": reply.tokens}}]


def _chat_completions(reply, unique):
    function = {"name": reply.tool, "arguments": json.dumps(reply.arguments)}
    call = {"index": 0, "id": f"call_{unique}", "type": "function", "function": function}
    delta = {"tool_calls": [call]} if reply.tool else {"content": reply.text}
    choice = {"index": 0, "delta": delta, "finish_reason": "tool_calls" if reply.tool else "stop"}
    return [{"id": unique, "choices": [choice], "usage": {"prompt_tokens": reply.tokens, "completion_tokens": 1}}]


_FORMATS = {
    "/messages": _anthropic,
    "/responses": _responses,
    ":streamGenerateContent": _gemini,
    ":generateContent": _gemini,
    "/chat/completions": _chat_completions,
}
