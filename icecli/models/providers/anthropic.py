"""Anthropic."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import anthropic
import httpx2

from icecli.models import language
from icecli.models.language import Call, Finish, Message, Options, Piece, checked, provider_error
from icecli.models.providers import ProviderModel
from icecli.models.providers.cancellation import EVENT_HOOKS

_KEY = "ANTHROPIC_API_KEY"
_UNSUPPORTED = ("maxItems", "maxLength")  # Its structured outputs refuse these.


class Model(ProviderModel):
    def __init__(self, name: str, window: int) -> None:
        super().__init__(name, window)
        self._key(_KEY, "ANTHROPIC_AUTH_TOKEN")
        self._client = anthropic.Anthropic(http_client=anthropic.DefaultHttpxClient(event_hooks=EVENT_HOOKS))

    @checked
    def stream(self, messages: Sequence[Message], options: Options) -> Iterator[Piece]:
        system, rest = language.split_system(messages)
        request: dict[str, Any] = {
            "model": self._model,
            "max_tokens": options.max_tokens,
            "system": system,
            "messages": [_message(message) for message in rest],
            "tools": [_tool(tool["function"]) for tool in options.tools],
            "stop_sequences": list(options.stop),
            "cache_control": {"type": "ephemeral"},
            "output_config": options.schema and {"format": {"type": "json_schema", "schema": _plain(options.schema)}},
        }
        try:
            with self._client.messages.stream(**{name: value for name, value in request.items() if value}) as stream:
                yield from stream.text_stream
                final = stream.get_final_message()
        except (anthropic.AnthropicError, httpx2.HTTPError, ValueError, AssertionError) as error:
            raise provider_error(self.name, getattr(error, "status_code", None), error, _KEY) from error
        yield from (Call(b.id, b.name, json.dumps(b.input)) for b in final.content if b.type == "tool_use")
        usage, cached = final.usage, final.usage.cache_read_input_tokens or 0
        prompt = usage.input_tokens + cached + (usage.cache_creation_input_tokens or 0)
        yield Finish(
            "cut_off" if final.stop_reason == "max_tokens" else "finished", prompt, cached, usage.output_tokens
        )


def _message(message: Message) -> Message:
    text = language.text_of(message)
    if message["role"] == "tool":  # The API joins messages of one role.
        result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": text}
        return {"role": "user", "content": [result]}
    calls = [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": language.arguments_of(call)}
        for call in language.calls_of(message)
    ]
    blocks = [{"type": "text", "text": text}] if text else []
    return {"role": message["role"], "content": blocks + calls}


def _tool(function: dict[str, Any]) -> dict[str, Any]:
    schema = function.get("parameters") or {"type": "object"}
    return {"name": function["name"], "description": function.get("description", ""), "input_schema": schema}


def _plain(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    return {name: _plain(value) for name, value in schema.items() if name not in _UNSUPPORTED}
