"""OpenAI, and any server that speaks its API (set OPENAI_BASE_URL)."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import httpx2
import openai

from icecli.models.language import Call, Finish, Message, Options, Piece, checked, provider_error
from icecli.models.providers import ProviderModel
from icecli.models.providers.cancellation import EVENT_HOOKS

_KEY = "OPENAI_API_KEY"


class Model(ProviderModel):
    def __init__(self, name: str, window: int) -> None:
        super().__init__(name, window)
        is_keyless = os.environ.get("OPENAI_BASE_URL") and not os.environ.get(_KEY)
        key = "none" if is_keyless else self._key(_KEY)
        self._client = openai.OpenAI(api_key=key, http_client=openai.DefaultHttpxClient(event_hooks=EVENT_HOOKS))

    @checked
    def stream(self, messages: Sequence[Message], options: Options) -> Iterator[Piece]:
        schema = {"type": "json_schema", "json_schema": {"name": "reply", "schema": options.schema}}
        request: dict[str, Any] = {
            "model": self._model,
            "messages": list(messages),
            "max_completion_tokens": options.max_tokens,
            "temperature": options.temperature,
            "tools": list(options.tools) or None,
            "stop": list(options.stop) or None,
            "response_format": schema if options.schema else None,
            "stream_options": {"include_usage": True},
        }
        try:
            given = {name: value for name, value in request.items() if value is not None}
            with self._client.chat.completions.create(**given, stream=True) as chunks:
                yield from self._read(chunks)
        except (openai.OpenAIError, httpx2.HTTPError, ValueError) as error:
            raise provider_error(self.name, getattr(error, "status_code", None), error, _KEY) from error

    def _read(self, chunks: Any) -> Iterator[Piece]:
        calls: dict[int, Call] = {}
        usage = reason = None
        for chunk in chunks:
            usage = chunk.usage or usage
            for choice in (chunk.choices or ())[:1]:
                reason = choice.finish_reason or reason
                yield choice.delta.content or ""
                for part in choice.delta.tool_calls or ():
                    old = calls.get(part.index) or Call(part.id, part.function.name, "")
                    calls[part.index] = Call(old.id, old.name, old.arguments + (part.function.arguments or ""))
        if reason is None:
            raise ValueError("the reply ended early")
        yield from calls.values()
        cached = getattr(usage and usage.prompt_tokens_details, "cached_tokens", 0) or 0
        yield Finish(
            "cut_off" if reason == "length" else "finished",
            *((usage.prompt_tokens, cached, usage.completion_tokens) if usage else ()),
        )
