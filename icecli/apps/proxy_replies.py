"""Reads the assistant's message out of an upstream reply, whole or streamed, without changing a byte of it.

A call that was cut off is left out, as it never happened. A reply that the provider refused to give has `is_refused`.
"""

import json
from abc import ABC, abstractmethod
from typing import Any

from icecli.apps.wire import Api

Json = dict[str, Any]
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
_REFUSED = ("refusal", "content_filter")
_CUT_SHORT = (*_REFUSED, "length", "max_tokens", "model_context_window_exceeded", "schema_enforcement_failed", "error")


def whole_reply(data: bytes, api: Api) -> Json | None:
    try:
        body = json.loads(data)
        if api == "responses":
            return _response(body, body["output"])
        if api == "messages":
            reason = body.get("stop_reason")
            blocks = body["content"]
            if reason in _CUT_SHORT:
                blocks = [block for block in blocks if block.get("type") != "tool_use"]
            return {"role": "assistant", "content": blocks, "is_refused": reason in _REFUSED}
        choice = body["choices"][0]
        return _message(choice["message"], choice.get("finish_reason"))
    except _MALFORMED:
        return None


def error_text(data: bytes) -> str:
    """Return what an error's body says, in any provider's shape."""
    try:
        error = json.loads(data)["error"]
        return f"{error.get('code') or ''} {error['message']}"
    except _MALFORMED:
        return data[:1000].decode(errors="replace")


def _message(message: Json, reason: object) -> Json:
    calls = [] if reason in _CUT_SHORT else message.get("tool_calls")
    return {**message, "tool_calls": calls, "is_refused": reason in _REFUSED or bool(message.get("refusal"))}


def _response(response: Json, output: list[Json]) -> Json:
    details = response.get("incomplete_details")
    parts = [part for item in output if isinstance(item.get("content"), list) for part in item["content"]]
    is_refused = isinstance(details, dict) and details.get("reason") in _REFUSED
    is_refused = is_refused or any(isinstance(part, dict) and part.get("type") == "refusal" for part in parts)
    if response.get("status") not in (None, "completed"):
        output = [item for item in output if "call_id" not in item or _is_whole_call(item)]
    return {"id": response.get("id"), "output": output, "is_refused": is_refused}


def _is_whole_call(call: Json) -> bool:
    try:
        json.loads(call.get("arguments") or "{}")
    except _MALFORMED:
        return False
    return call.get("status") in (None, "completed")


class StreamedReply(ABC):
    def __init__(self) -> None:
        self.has_ended = False
        self.has_failed = False  # The stream itself has told the client of an error.
        self._unread = bytearray()

    def feed(self, data: bytes) -> None:
        self._unread += data
        if b"\n" not in data:  # A long line is split once, and not again with each piece of it.
            return
        *lines, self._unread = self._unread.split(b"\n")
        for payload in (line[5:].strip() for line in lines if line.startswith(b"data:")):
            try:
                event = {"type": "message_stop"} if payload == b"[DONE]" else json.loads(payload)
                self.has_failed = self.has_failed or bool(event.get("error"))
                self._read(event)
            except _MALFORMED:
                continue  # It is relayed all the same; only our record lacks it.

    @abstractmethod
    def so_far(self) -> Json:
        """Return the reply so far, in the form that `whole_reply` gives."""

    @abstractmethod
    def _read(self, event: Json) -> None: ...


class StreamedResponse(StreamedReply):
    """Of the Responses API."""

    def __init__(self) -> None:
        super().__init__()
        self._response: Json = {}
        self._output: list[Json] = []
        self._unfinished = ""

    def so_far(self) -> Json:
        unfinished = [{"role": "assistant", "content": self._unfinished}] if self._unfinished else []
        return _response(self._response, [*self._output, *unfinished])

    def _read(self, event: Json) -> None:
        kind, response = event["type"], event.get("response") or {}
        self._response.update(dict(response))
        if kind == "response.output_text.delta":
            self._unfinished += event["delta"]
        elif kind == "response.output_item.done":
            self._output.append(dict(event["item"]))
            self._unfinished = ""
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            self.has_ended = True
            if response.get("output"):  # Some providers do not repeat it here.
                self._output, self._unfinished = [dict(item) for item in response["output"]], ""


class StreamedMessage(StreamedReply):
    """Of Chat Completions or of Anthropic's API, in OpenAI's shape either way."""

    def __init__(self) -> None:
        super().__init__()
        self._text = ""
        self._refusal = ""
        self._reason: object = None
        self._calls: list[Json] = []
        self._open: dict[int, Json] = {}  # The latest call at each index of the stream.

    def so_far(self) -> Json:
        calls = self._calls if self.has_ended and not self.has_failed else []
        if not self._reason:  # Nothing but its arguments tells whether a call is whole.
            calls = [call for call in calls if _is_whole_call(call["function"])]
        message = {"role": "assistant", "content": self._text, "tool_calls": calls, "refusal": self._refusal}
        return _message(message, self._reason)

    def _read(self, event: Json) -> None:
        self._openai(event) if "choices" in event else self._anthropic(event)

    def _openai(self, event: Json) -> None:
        for choice in (choice for choice in event["choices"] if not choice.get("index")):
            delta = choice.get("delta") or {}
            if choice.get("finish_reason"):
                self._reason, self.has_ended = choice["finish_reason"], True
            self._text += delta.get("content") or ""
            self._refusal += delta.get("refusal") or ""
            for part in delta.get("tool_calls") or ():
                function = part.get("function") or {}
                call = self._call(part.get("index") or 0, part.get("id"), function.get("name"))
                call["arguments"] += function.get("arguments") or ""

    def _anthropic(self, event: Json) -> None:
        block, delta = event.get("content_block", {}), event.get("delta", {})
        if block.get("type") == "text" and self._text:
            self._text += "\n"
        self._text += delta.get("text", "")
        self._reason = delta.get("stop_reason") or self._reason
        if block.get("type") == "tool_use":
            self._call(event["index"], block["id"], block["name"])
        elif "partial_json" in delta and event["index"] in self._open:
            self._open[event["index"]]["function"]["arguments"] += delta["partial_json"]
        elif event["type"] == "content_block_stop" and event["index"] in self._open:
            function = self._open[event["index"]]["function"]  # Spelled as it will be when the client sends it back.
            function["arguments"] = json.dumps(json.loads(function["arguments"] or "{}"), ensure_ascii=False)
        if event["type"] == "message_stop":
            self.has_ended = True

    def _call(self, index: int, id_: str | None, name: str | None) -> Json:
        if not isinstance(index, int):
            raise TypeError("A call's index is no number.")
        call = self._open.get(index)
        if call is None or (id_ and name and id_ != call["id"]):  # Some servers give parallel calls the same index.
            call = self._open[index] = {"id": id_, "function": {"name": name, "arguments": ""}}
            self._calls.append(call)
        function: Json = call["function"]
        return function
