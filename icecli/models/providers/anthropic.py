"""Anthropic."""

import json
from collections.abc import Generator, Iterable, Iterator
from typing import Any

import anthropic
import httpx2

from icecli.models import language
from icecli.models.language import Call, Finish, Message, Options, Outcome, Piece, unsupported
from icecli.models.providers.base import (
    CONNECT_SECONDS,
    EVENT_HOOKS,
    KEEP_THINKING,
    LOOKUP_SECONDS,
    NO_STATE,
    Facts,
    ProviderModel,
    Request,
    given,
    positive,
)
from icecli.models.providers.content import Image, choice_of, functions_of, parts_of, system_and_turns

_Block = dict[str, Any]
_OUTCOMES: dict[str, Outcome] = {
    "end_turn": "finished",
    "stop_sequence": "finished",
    "tool_use": "wants_tools",
    "max_tokens": "cut_off",
    "model_context_window_exceeded": "cut_off",
    "refusal": "refused",
}
_DELTA_FIELDS = ("text", "thinking", "signature", "partial_json")
_THINKING = ("thinking", "redacted_thinking")
_SMALLEST_BUDGET = 1024
_ASK_FOR_JSON = "Reply with one JSON object and nothing else: no prose, and no code fence."


class Model(ProviderModel):
    key_variable = "ANTHROPIC_API_KEY"
    _errors = (anthropic.AnthropicError, httpx2.HTTPError)
    _workaround_signs = (
        # A signature is bound to all that came before it, which changes when old turns leave the window.
        (NO_STATE, r"signature|thinking.{0,30} block"),
        (KEEP_THINKING, r"thinking.{0,60}(disabled|between_tools)"),
    )

    def __init__(self, name: str, window: int, address: str) -> None:
        super().__init__(name, window)
        self._key(self.key_variable, "ANTHROPIC_AUTH_TOKEN")
        self._client = anthropic.Anthropic(
            base_url=address,
            http_client=anthropic.DefaultHttpxClient(event_hooks=EVENT_HOOKS),
            timeout=httpx2.Timeout(self._timeout, connect=CONNECT_SECONDS),
            max_retries=0,
        )

    def _look_up(self) -> Facts:
        info: Any = self._client.models.retrieve(self._model, timeout=LOOKUP_SECONDS).to_dict(warnings=False)
        types = ((info.get("capabilities") or {}).get("thinking") or {}).get("types") or {}
        modes = frozenset(mode for mode, support in types.items() if support["supported"])
        return Facts(
            positive(info.get("max_input_tokens")),
            positive(info.get("max_tokens")),
            thinks="adaptive" in modes,
            can_stop_thinking=bool(modes & {"disabled", "between_tools"}),
            features=modes,
        )

    def _call(self, request: Request) -> Generator[Piece, None, None]:
        options = request.options
        system, turns = system_and_turns(self.name, request.messages)
        # It has no mode for JSON of any shape, and its schemas cannot describe that.
        schema = options.schema if options.schema != {"type": "object"} else None
        if not schema and (options.json_object or options.schema):
            system = f"{system}\n\n{_ASK_FOR_JSON}".lstrip()
        fields = {
            "model": self._model,
            "max_tokens": request.cap,
            "system": system or None,
            "messages": [each for each in map(self._message, turns) if each["content"]],
            "tools": [self._tool(function) for function in functions_of(self.name, options)] or None,
            "tool_choice": self._tool_choice(options),
            "stop_sequences": list(options.stop) or None,
            "thinking": self._thinking(request),
            "cache_control": {"type": "ephemeral"},
            "output_config": {"format": {"type": "json_schema", "schema": self._schema(schema)}} if schema else None,
        }
        # The SDK no longer has these. Older models take them, and newer ones refuse all but the default by name.
        sampling = given({"temperature": options.temperature, "top_p": options.top_p})
        extra = {name: value for name, value in sampling.items() if value != 1}
        with self._client.messages.create(**given(fields), extra_body=extra, stream=True) as events:
            yield ""
            yield from self._read(event.to_dict(warnings=False) for event in events)

    def _read(self, events: Iterable[Any]) -> Iterator[Piece]:
        """Read the raw events, since the SDK's own reader makes a whole input of half a call."""
        blocks: dict[int, _Block] = {}
        usage: dict[str, Any] = {}
        end: dict[str, Any] = {}
        for event in events:
            if event["type"] == "content_block_start":
                blocks[event["index"]] = event["content_block"]
                yield event["content_block"].get("text") or ""
            elif event["type"] == "content_block_delta":
                block, delta = blocks[event["index"]], event["delta"]
                block |= {name: (block.get(name) or "") + delta[name] for name in _DELTA_FIELDS if name in delta}
                yield delta.get("text") or ""
            elif event["type"] == "message_start":
                usage |= given(event["message"].get("usage") or {})
            elif event["type"] == "message_delta":
                usage |= given(event.get("usage") or {})
                end |= given(event["delta"])
        for block in blocks.values():
            if block["type"] == "tool_use":
                yield Call(block["id"], block["name"], block.get("partial_json") or json.dumps(block.get("input", {})))
        if "stop_reason" in end:
            yield self._finish(end, usage, list(blocks.values()))

    def _finish(self, end: dict[str, Any], usage: dict[str, Any], blocks: list[_Block]) -> Finish:
        reason, details = end["stop_reason"], end.get("stop_details") or {}
        outcome = _OUTCOMES.get(reason, "failed")
        cached = usage.get("cache_read_input_tokens", 0)
        thoughts = [block for block in blocks if block["type"] in _THINKING]
        estimate = sum(self.count(block.get("thinking") or "") or 1 for block in thoughts)  # Its text may be left out.
        # Text and calls are in the message, so only their places among the thinking blocks are kept.
        layout = [b if b in thoughts else {"type": b["type"], "length": len(b.get("text", ""))} for b in blocks]
        return Finish(
            outcome,
            prompt_tokens=usage.get("input_tokens", 0) + cached + usage.get("cache_creation_input_tokens", 0),
            cached_tokens=cached,
            reply_tokens=usage.get("output_tokens", 0),
            thought_tokens=usage.get("output_tokens_details", {}).get("thinking_tokens") or estimate,
            reason=details.get("explanation") or details.get("category") or reason,
            is_window_full=reason == "model_context_window_exceeded",
            provider_state=self._state(blocks=layout if thoughts else None),
        )

    def _message(self, message: Message) -> Message:
        parts = [_part(part) for part in parts_of(self.name, message) if isinstance(part, Image) or part.strip()]
        if message["role"] == "tool":  # The API joins messages of one role.
            has_image = any(part["type"] == "image" for part in parts)
            result = {"type": "tool_result", "tool_use_id": message["tool_call_id"]}
            return {
                "role": "user",
                "content": [{**result, "content": parts if has_image else language.text_of(message)}],
            }
        calls = [
            {"type": "tool_use", "id": call.id, "name": call.name, "input": language.arguments_of(call)}
            for call in language.calls_of(message)
        ]
        if layout := self._state_in(message).get("blocks"):
            return {"role": message["role"], "content": _laid_out(layout, language.text_of(message), calls)}
        return {"role": message["role"], "content": parts + calls}

    def _tool(self, function: dict[str, Any]) -> dict[str, Any]:
        schema = function.get("parameters") or {"type": "object"}
        about = {"name": function["name"], "description": function.get("description") or ""}
        if function.get("strict"):
            return {**about, "input_schema": self._schema(schema), "strict": True}
        return {**about, "input_schema": schema}

    def _tool_choice(self, options: Options) -> dict[str, Any] | None:
        mode, tool = choice_of(self.name, options)
        is_single = options.parallel_tool_calls is False and mode != "none"
        if not options.tools or (mode == "auto" and not is_single):
            return None
        kind = "tool" if tool else "any" if mode == "required" else mode
        return given({"type": kind, "name": tool, "disable_parallel_tool_use": is_single or None})

    def _thinking(self, request: Request) -> dict[str, Any] | None:
        options, modes = request.options, self._facts.features
        if options.thinking and "enabled" in modes and "adaptive" not in modes:
            return {"type": "enabled", "budget_tokens": max(_SMALLEST_BUDGET, request.cap - options.max_tokens)}
        if options.thinking:
            return {"type": "adaptive"}
        if request.thinking is None:
            return None
        return next(({"type": mode} for mode in ("disabled", "between_tools") if mode in modes or not modes), None)

    def _schema(self, schema: dict[str, Any]) -> dict[str, Any]:
        if _has_open_object(schema):  # It would be closed, so that only {} fits.
            raise unsupported(self.name, "a schema with an object whose properties are not listed")
        try:
            return anthropic.transform_schema(schema)
        except (ValueError, TypeError, AttributeError) as error:
            raise unsupported(self.name, f"this schema ({str(error).rstrip('.')})") from error


def _part(part: str | Image) -> _Block:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if part.url:
        return {"type": "image", "source": {"type": "url", "url": part.url}}
    return {"type": "image", "source": {"type": "base64", "media_type": part.media_type, "data": part.data}}


def _laid_out(layout: list[_Block], text: str, calls: list[_Block]) -> list[_Block]:
    """The reply's blocks in the order in which they came."""
    blocks: list[_Block] = []
    for place in layout:
        if place["type"] in _THINKING:
            blocks.append(place)
        elif place["type"] == "text":
            blocks.append(_part(text[: place["length"]]))
            text = text[place["length"] :]
        elif place["type"] == "tool_use" and calls:
            blocks.append(calls.pop(0))
    return [block for block in [*blocks, _part(text), *calls] if block["type"] != "text" or block["text"].strip()]


def _has_open_object(schema: Any) -> bool:
    if isinstance(schema, list):
        return any(map(_has_open_object, schema))
    if not isinstance(schema, dict):
        return False
    is_open = schema.get("type") == "object" and schema.get("additionalProperties", "properties" not in schema)
    return bool(is_open and not schema.get("properties")) or any(map(_has_open_object, schema.values()))
