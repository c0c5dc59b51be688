"""Ollama, through its own API: only that can set the window, and the default one silently drops old messages."""

import json
import os
from collections.abc import Iterator, Sequence
from typing import Any

import httpx
import ollama

from icecli.models import language
from icecli.models.language import Call, Finish, Message, Options, Piece, checked, provider_error
from icecli.models.providers import ProviderModel
from icecli.models.providers.cancellation import EVENT_HOOKS


class Model(ProviderModel):
    def __init__(self, name: str, window: int) -> None:
        super().__init__(name, window)
        self._client = ollama.Client(timeout=httpx.Timeout(600, connect=5), event_hooks=EVENT_HOOKS)

    @checked
    def stream(self, messages: Sequence[Message], options: Options) -> Iterator[Piece]:
        try:
            yield from self._chat(messages, options)
        except (ollama.ResponseError, httpx.HTTPError, ConnectionError, ValueError) as error:
            status = max(getattr(error, "status_code", 0), 0) or None
            failure = provider_error(self.name, status, error, "OLLAMA_API_KEY")
            remedies = {None: "Start it with `ollama serve`, or set OLLAMA_HOST.", 404: f"`ollama pull {self._model}`."}
            failure.remedy = remedies.get(status, failure.remedy)
            raise failure from error

    def _chat(self, messages: Sequence[Message], options: Options) -> Iterator[Piece]:
        settings = {"num_ctx": self.window, "num_predict": options.max_tokens, "temperature": options.temperature}
        chunks = self._client.chat(
            self._model,
            [_message(message) for message in messages],
            tools=list(options.tools) if self.knows_tools else None,
            format=options.schema,
            options={**settings, "stop": list(options.stop) or None},
            stream=True,
        )
        try:
            for chunk in chunks:
                yield chunk.message.content or ""
                for call in chunk.message.tool_calls or ():
                    yield Call(f"call_{os.urandom(8).hex()}", call.function.name, json.dumps(call.function.arguments))
                if chunk.done:
                    yield Finish(
                        "cut_off" if chunk.done_reason == "length" else "finished",
                        chunk.prompt_eval_count or 0,
                        0,
                        chunk.eval_count or 0,
                    )
        except ollama.ResponseError as error:
            if not (self.knows_tools and "does not support tools" in error.error):
                raise
            self.knows_tools = False
            yield from self._chat(messages, options)


def _message(message: Message) -> dict[str, Any]:
    calls = [{"function": {"name": c.name, "arguments": language.arguments_of(c)}} for c in language.calls_of(message)]
    role = "system" if message["role"] == "developer" else message["role"]
    return {"role": role, "content": language.text_of(message), "tool_calls": calls or None}
