"""Reads the assistant's message out of an upstream reply, whole or streamed, without changing a byte of it."""

import json
from abc import ABC, abstractmethod
from typing import Any

from icecli.sdk.gateway import Api

Json = dict[str, Any]
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


def whole_reply(data: bytes, api: Api) -> Json | None:
    try:
        body = json.loads(data)
        if api == "responses":
            return {"id": body.get("id"), "output": body["output"]}
        if api == "messages":
            return {"role": "assistant", "content": body["content"]}
        return dict(body["choices"][0]["message"])
    except _MALFORMED:
        return None


class StreamedReply(ABC):
    def __init__(self) -> None:
        self.has_ended = False
        self._unread = bytearray()

    def feed(self, data: bytes) -> None:
        self._unread += data
        if b"\n" not in data:  # A long line is split once, and not again with each piece of it.
            return
        *lines, self._unread = self._unread.split(b"\n")
        for payload in (line[5:].strip() for line in lines if line.startswith(b"data:")):
            try:
                self._read({"type": "message_stop"} if payload == b"[DONE]" else json.loads(payload))
            except _MALFORMED:
                continue  # It is relayed all the same; only our record lacks it.

    @abstractmethod
    def so_far(self) -> Json:
        """As `whole_reply`. A call that was cut off never happened."""

    @abstractmethod
    def _read(self, event: Json) -> None: ...


class StreamedResponse(StreamedReply):
    """Of the Responses API."""

    def __init__(self) -> None:
        super().__init__()
        self._id = None
        self._output: list[Json] = []
        self._unfinished = ""

    def so_far(self) -> Json:
        unfinished = [{"role": "assistant", "content": self._unfinished}] if self._unfinished else []
        return {"id": self._id, "output": [*self._output, *unfinished]}

    def _read(self, event: Json) -> None:
        kind, response = event["type"], event.get("response") or {}
        self._id = response.get("id", self._id)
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
        self._calls: dict[int, Json] = {}

    def so_far(self) -> Json:
        calls = [self._calls[index] for index in sorted(self._calls)] if self.has_ended else []
        return {"role": "assistant", "content": self._text, "tool_calls": calls}

    def _read(self, event: Json) -> None:
        self._openai(event) if "choices" in event else self._anthropic(event)

    def _openai(self, event: Json) -> None:
        for choice in (choice for choice in event["choices"] if not choice.get("index")):
            self._text += choice["delta"].get("content") or ""
            for part in choice["delta"].get("tool_calls") or ():
                function = part.get("function") or {}
                call = self._call(part.get("index") or 0, part.get("id"), function.get("name"))
                call["arguments"] += function.get("arguments") or ""
            if choice.get("finish_reason"):
                self.has_ended = True

    def _anthropic(self, event: Json) -> None:
        block, delta = event.get("content_block", {}), event.get("delta", {})
        if block.get("type") == "text" and self._text:
            self._text += "\n"
        self._text += delta.get("text", "")
        if block.get("type") == "tool_use":
            self._call(event["index"], block["id"], block["name"])
        elif "partial_json" in delta and event["index"] in self._calls:
            self._calls[event["index"]]["function"]["arguments"] += delta["partial_json"]
        elif event["type"] == "content_block_stop" and event["index"] in self._calls:
            function = self._calls[event["index"]]["function"]  # Spelled as it will be when the client sends it back.
            function["arguments"] = json.dumps(json.loads(function["arguments"] or "{}"), ensure_ascii=False)
        if event["type"] == "message_stop":
            self.has_ended = True

    def _call(self, index: int, id_: str | None, name: str | None) -> Json:
        if not isinstance(index, int):
            raise TypeError("A call's index is no number.")
        call = self._calls.setdefault(index, {"id": id_, "function": {"name": name, "arguments": ""}})
        function: Json = call["function"]
        return function
