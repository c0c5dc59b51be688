"""A loopback server that stands in for the paid providers, and for their faults."""

import json
import sys
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Raw:
    """A reply as it goes on the wire: a list of a stream's events, or a JSON body."""

    body: list[str] | dict
    status: int = 200
    headers: dict = field(default_factory=dict)


class Provider(ThreadingHTTPServer):
    """`replies` are used up in order: text, a (tool, arguments) pair, an HTTP status, a `Raw`, or a function of the
    request.

    `facts` are the answers to look-ups of a model, by path. Those are not among the `requests`.
    """

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.replies = []
        self.default = "Noted."
        self.requests = []
        self.headers = []
        self.paths = []
        self.thinks = False
        self.facts = {}
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()

    def handle_error(self, request, client_address):
        """A client may hang up before its reply. That traceback would be taken for one of `ice`'s."""
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)

    @property
    def last(self):
        return json.dumps(self.requests[-1], ensure_ascii=False)


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def parse_request(self):
        is_valid = super().parse_request()
        self.server.paths.append(self.path)
        if is_valid and self.path in ("/api/show", "/api/generate"):
            self.command = "LOOKUP"  # Also where a test has replaced `do_POST`.
        return is_valid

    def do_LOOKUP(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(200, self.server.facts.get(self.path, {}))

    def do_HEAD(self):
        """To the model hub's client, a hub that has no files."""
        self.server.headers.append(self.headers)
        self.send_error(404)

    def do_GET(self):
        self.server.headers.append(self.headers)
        listed = {"object": "list", "data": [{"id": "big", "object": "model"}], "has_more": False}
        found = self.server.facts.get(self.path.partition("?")[0], listed)
        self.answer(200, found() if callable(found) else found)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server = self.server
        server.requests.append(body)
        server.headers.append(self.headers)
        reply = server.replies.pop(0) if server.replies else server.default
        reply = reply(body) if callable(reply) else reply
        if isinstance(reply, Raw):
            is_stream = isinstance(reply.body, list)
            return self.stream(reply.body) if is_stream else self.answer(reply.status, reply.body, reply.headers)
        if isinstance(reply, int):
            error = {"message": f"refused with {reply}", "type": "some_error", "code": reply}
            return self.answer(reply, {"error": "refused" if "/api/" in self.path else error})
        text, call = (reply, None) if isinstance(reply, str) else ("", (f"call_{len(server.requests)}", *reply))
        if "/responses" in self.path:
            whole, events = responses(text, call, len(server.requests), server.thinks)
        elif "/messages" in self.path:
            whole, events = anthropic(text, call, len(server.requests), server.thinks)
        else:
            whole, events = (openai if "/completions" in self.path else ollama if "/api/" in self.path else gemini)(
                text, call
            )
        return self.answer(200, whole) if whole and not body.get("stream") else self.stream(events)

    def answer(self, status, body, headers=None):
        data = json.dumps(body).encode()
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(data),
            **(headers or {"Retry-After-Ms": 1}),
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def stream(self, events):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events:
            self.wfile.write(event.encode())


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def openai(text, call):
    head = {"id": "c1", "created": 1, "model": "big", "extra_field": 7}
    calls = call and [
        {"id": call[0], "type": "function", "function": {"name": call[1], "arguments": json.dumps(call[2])}}
    ]
    reason, usage = "tool_calls" if call else "stop", {"prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 11}
    message = {"role": "assistant", "content": text or None, "tool_calls": calls}
    deltas = [{"role": "assistant"}, *({"content": half} for half in halves(text))]
    if call:
        deltas.append({"tool_calls": [{**calls[0], "index": 0, "function": {"name": call[1], "arguments": ""}}]})
        deltas += [{"tool_calls": [{"index": 0, "function": {"arguments": h}}]} for h in halves(json.dumps(call[2]))]
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    chunks += [{"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}, {"choices": [], "usage": usage}]
    events = [f"data: {json.dumps({**head, 'object': 'chat.completion.chunk', **chunk})}\n\n" for chunk in chunks]
    choice = {"index": 0, "message": message, "finish_reason": reason}
    return {**head, "object": "chat.completion", "choices": [choice], "usage": usage}, [*events, "data: [DONE]\n\n"]


def responses(text, call, number, thinks):
    from openai.types import responses as types

    output, events = [], []

    def emit(kind, name, **fields):
        events.append(kind(type=f"response.{name}", sequence_number=len(events), **fields))

    def response(status):
        fixed = {"object": "response", "created_at": 1, "model": "big", "tool_choice": "auto", "tools": []}
        return types.Response(id=f"resp_{number}", status=status, output=[*output], parallel_tool_calls=True, **fixed)

    def add(item, **unfinished):
        empty = item.model_copy(update=unfinished)
        emit(types.ResponseOutputItemAddedEvent, "output_item.added", output_index=len(output), item=empty)
        place = {"item_id": item.id, "output_index": len(output)}
        if item.type == "message":
            part = item.content[0].model_copy(update={"text": ""})
            emit(types.ResponseContentPartAddedEvent, "content_part.added", content_index=0, part=part, **place)
            for half in halves(text):
                emit(
                    types.ResponseTextDeltaEvent, "output_text.delta", content_index=0, delta=half, logprobs=[], **place
                )
        emit(types.ResponseOutputItemDoneEvent, "output_item.done", output_index=len(output), item=item)
        output.append(item)

    emit(types.ResponseCreatedEvent, "created", response=response("in_progress"))
    if thinks:
        sealed = f"sealed{number}" + "x7Qz" * 5000
        add(types.ResponseReasoningItem(type="reasoning", id=f"rs_{number}", summary=[], encrypted_content=sealed))
    if call:
        fields = {"id": f"fc_{number}", "call_id": call[0], "name": call[1], "arguments": json.dumps(call[2])}
        add(types.ResponseFunctionToolCall(type="function_call", **fields), arguments="")
    else:
        part = types.ResponseOutputText(type="output_text", text=text, annotations=[])
        fields = {"id": f"msg_{number}", "role": "assistant", "status": "completed", "content": [part]}
        add(types.ResponseOutputMessage(type="message", **fields), content=[])
    emit(types.ResponseCompletedEvent, "completed", response=response("completed"))
    return response("completed").to_dict(), [f"event: {e.type}\ndata: {e.to_json(indent=None)}\n\n" for e in events]


def anthropic(text, call, number, thinks):
    signature = f"sig{number}"
    blocks = [{"type": "thinking", "thinking": "hm", "signature": signature}] * thinks
    blocks.append(
        {"type": "tool_use", "id": call[0], "name": call[1], "input": call[2]}
        if call
        else {"type": "text", "text": text}
    )
    end = {"stop_reason": "tool_use" if call else "end_turn", "stop_sequence": None}
    head = {
        "id": f"m{number}",
        "type": "message",
        "role": "assistant",
        "model": "big",
        "usage": {"input_tokens": 9, "output_tokens": 2},
    }
    events = [{"type": "message_start", "message": {**head, "content": []}}, {"type": "ping"}]
    for index, block in enumerate(blocks):
        empty, deltas = {
            "thinking": (
                {"thinking": "", "signature": ""},
                [{"type": "thinking_delta", "thinking": "hm"}, {"type": "signature_delta", "signature": signature}],
            ),
            "text": ({"text": ""}, [{"type": "text_delta", "text": half} for half in halves(text)]),
            "tool_use": (
                {"input": {}},
                [{"type": "input_json_delta", "partial_json": h} for h in halves(json.dumps(block.get("input")))],
            ),
        }[block["type"]]
        events.append({"type": "content_block_start", "index": index, "content_block": {**block, **empty}})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events += [{"type": "message_delta", "delta": end, "usage": {"output_tokens": 2}}, {"type": "message_stop"}]
    return {**head, **end, "content": blocks}, [f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events]


def ollama(text, call):
    calls = call and [{"function": {"name": call[1], "arguments": call[2]}}]
    chunks = [{"message": {"role": "assistant", "content": half}} for half in halves(text)]
    chunks.append({"message": {"role": "assistant", "tool_calls": calls}, "done": True, "done_reason": "stop"})
    return None, [json.dumps(chunk) + "\n" for chunk in chunks]


def gemini(text, call):
    parts = [{"functionCall": {"name": call[1], "args": call[2]}}] if call else [{"text": h} for h in halves(text)]
    chunks = [
        {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]} for part in parts
    ]
    return None, [f"data: {json.dumps(chunk)}\n\n" for chunk in chunks]
