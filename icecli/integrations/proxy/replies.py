"""Reads the assistant's message out of an upstream reply, whole or streamed, without changing a byte of it."""

import json
from typing import Any

Json = dict[str, Any]
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError)


def whole_reply(data: bytes, anthropic: bool) -> Json | None:
    try:
        body = json.loads(data)
        return {"role": "assistant", "content": body["content"]} if anthropic else dict(body["choices"][0]["message"])
    except _MALFORMED:
        return None


class StreamedReply:
    def __init__(self) -> None:
        self.has_ended = False
        self._unread = b""
        self._text = ""
        self._calls: dict[int, Json] = {}

    def feed(self, data: bytes) -> None:
        *lines, self._unread = (self._unread + data).split(b"\n")
        for payload in (line[5:].strip() for line in lines if line.startswith(b"data:")):
            try:
                event = {"type": "message_stop"} if payload == b"[DONE]" else json.loads(payload)
                self._openai(event) if "choices" in event else self._anthropic(event)
            except _MALFORMED:
                continue  # It is relayed all the same; only our record lacks it.

    def message(self) -> Json:
        """In OpenAI's shape, whichever was streamed. A call that was cut off never happened."""
        calls = [self._calls[index] for index in sorted(self._calls)] if self.has_ended else []
        return {"role": "assistant", "content": self._text, "tool_calls": calls}

    def _openai(self, event: Json) -> None:
        for choice in (choice for choice in event["choices"] if not choice.get("index")):
            self._text += choice["delta"].get("content") or ""
            for part in choice["delta"].get("tool_calls") or ():
                function = part.get("function") or {}
                call = self._call(part.get("index", 0), part.get("id"), function.get("name"))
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
        function: Json = self._calls.setdefault(index, {"id": id_, "function": {"name": name, "arguments": ""}})[
            "function"
        ]
        return function
