"""Google's Gemini."""

import json
import os
from collections.abc import Iterator, Sequence
from typing import Any

import httpx
import httpx2
from google import genai
from google.genai import errors

from icecli.models import language
from icecli.models.language import Call, Finish, Message, Options, Piece, checked, provider_error
from icecli.models.providers import ProviderModel
from icecli.models.providers.cancellation import EVENT_HOOKS

_KEY = "GEMINI_API_KEY"


class Model(ProviderModel):
    def __init__(self, name: str, window: int) -> None:
        super().__init__(name, window)
        key = self._key(_KEY, "GOOGLE_API_KEY")
        self._client = genai.Client(api_key=key, http_options={"client_args": {"event_hooks": EVENT_HOOKS}})
        self._signatures: dict[str, bytes] = {}  # A call must come back with the signature of its thinking.

    @checked
    def stream(self, messages: Sequence[Message], options: Options) -> Iterator[Piece]:
        system, rest = language.split_system(messages)
        functions = [_function(tool["function"]) for tool in options.tools]
        config: Any = {
            "system_instruction": system or None,
            "max_output_tokens": options.max_tokens,
            "temperature": options.temperature,
            "stop_sequences": list(options.stop) or None,
            "tools": [{"function_declarations": functions}] if functions else None,
            "automatic_function_calling": {"disable": True},
            "response_mime_type": "application/json" if options.schema else None,
            "response_json_schema": options.schema,
        }
        try:
            chunks = self._client.models.generate_content_stream(
                model=self._model, contents=self._contents(rest), config=config
            )
            yield from self._read(chunks)
        except (errors.APIError, httpx.HTTPError, httpx2.HTTPError, ValueError) as error:  # It uses either client.
            raise provider_error(self.name, getattr(error, "code", None), error, _KEY) from error

    def _contents(self, messages: Sequence[Message]) -> Any:
        names = {call.id: call.name for message in messages for call in language.calls_of(message)}
        contents: list[dict[str, Any]] = []
        for message in messages:
            text, role = language.text_of(message), "model" if message["role"] == "assistant" else "user"
            parts: list[dict[str, Any]] = [{"text": text}] if text else []
            if message["role"] == "tool":
                name = names.get(message["tool_call_id"], "tool")
                parts = [{"function_response": {"name": name, "response": {"output": text}}}]
            for call in language.calls_of(message):
                asked = {"name": call.name, "args": language.arguments_of(call)}
                parts.append({"function_call": asked, "thought_signature": self._signatures.get(call.id)})
            if contents and contents[-1]["role"] == role:
                contents[-1]["parts"] += parts
            else:
                contents.append({"role": role, "parts": parts})
        return contents

    def _read(self, chunks: Any) -> Iterator[Piece]:
        usage = reason = None
        for chunk in chunks:
            usage = chunk.usage_metadata or usage
            reason = (chunk.candidates and chunk.candidates[0].finish_reason) or reason
            for part in chunk.parts or ():
                if asked := part.function_call:
                    id_ = asked.id or f"call_{os.urandom(8).hex()}"
                    self._signatures[id_] = part.thought_signature
                    yield Call(id_, asked.name, json.dumps(asked.args or {}))
                elif part.text and not part.thought:
                    yield part.text
        fields = ("prompt_token_count", "cached_content_token_count", "candidates_token_count")
        yield Finish(
            "cut_off" if reason == "MAX_TOKENS" else "finished", *(getattr(usage, name, 0) or 0 for name in fields)
        )


def _function(function: dict[str, Any]) -> dict[str, Any]:
    about = {"name": function["name"], "description": function.get("description", "")}
    return {**about, "parameters_json_schema": function.get("parameters")}
