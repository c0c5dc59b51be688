"""Ollama, through its own API: only that can set the window, and the default one silently drops old messages."""

import json
import os
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import httpx2

from icecli.base.errors import IceError
from icecli.models import language
from icecli.models.language import Call, Finish, Message, ModelFailed, Options, Outcome, Piece, new_call_id, unsupported
from icecli.models.providers.base import (
    CONNECT_SECONDS,
    EVENT_HOOKS,
    LOOKUP_SECONDS,
    THINKING_ROOM,
    Facts,
    ProviderModel,
    Request,
    given,
    positive,
)
from icecli.models.providers.content import Image, choice_of, functions_of, parts_of
from icecli.models.providers.failures import ServerError

_OUTCOMES: dict[str, Outcome] = {"stop": "finished", "length": "cut_off"}
_ANY_TYPE = ["string", "number", "boolean", "object", "array", "null"]


class Model(ProviderModel):
    key_variable = "OLLAMA_API_KEY"
    _errors = (ServerError, httpx2.HTTPError)

    def __init__(self, name: str, window: int, address: str) -> None:
        super().__init__(name, window)
        key = os.environ.get(self.key_variable)
        self._http = httpx2.Client(
            base_url=_base_url(address),
            headers={"Authorization": f"Bearer {key}"} if key else None,
            timeout=httpx2.Timeout(self._timeout, connect=CONNECT_SECONDS),
            follow_redirects=True,
            event_hooks=EVENT_HOOKS,
        )

    @property
    def is_local(self) -> bool:
        return True

    def _look_up(self) -> Facts:
        response = self._http.post("/api/show", json={"model": self._model}, timeout=LOOKUP_SECONDS)
        shown = _successful(response).json()
        info, capabilities = shown.get("model_info") or {}, frozenset(shown.get("capabilities") or ())
        window = positive(info.get(f"{info.get('general.architecture')}.context_length"))
        window = window or next((positive(info[key]) for key in info if key.endswith(".context_length")), None)
        return Facts(window, thinks="thinking" in capabilities, features=capabilities)

    def _may_answer_later(self, error: Exception) -> bool:
        return isinstance(error, self._errors)  # A model that is missing may yet be pulled.

    def _failure(self, error: Exception) -> ModelFailed:
        failure = super()._failure(error)
        if failure.status == 404:
            remedy = f"Run `ollama pull {self._model}`."
        elif failure.status == 502 and isinstance(error, httpx2.TransportError):
            remedy = "Start it with `ollama serve`, or set OLLAMA_HOST and choose the model again."
        else:
            return failure
        failure.remedy = remedy
        return failure

    def _call(self, request: Request) -> Generator[Piece, None, None]:
        options = request.options
        mode, _ = choice_of(self.name, options)
        if mode == "required":
            raise unsupported(self.name, "a tool_choice that forces a call")
        names = {call.id: call.name for message in request.messages for call in language.calls_of(message)}
        # The same for every call, since another size loads the model again.
        context = self.window + (THINKING_ROOM if self._facts.thinks else 0)
        settings = {
            "num_ctx": min(context, self._facts.window or context),
            "num_predict": request.cap,
            "temperature": options.temperature,
            "top_p": options.top_p,
            "stop": list(options.stop) or None,
        }
        body = {
            "model": self._model,
            "messages": [self._message(message, names) for message in request.messages],
            "tools": [_tool(function) for function in functions_of(self.name, options) if mode == "auto"] or None,
            "format": options.schema or ("json" if options.json_object else None),
            "think": options.thinking,
            "options": given(settings),
            "truncate": False,  # With these two, what does not fit is an error, and is not dropped.
            "shift": False,
            "stream": True,
        }
        with self._http.stream("POST", "/api/chat", json=given(body)) as response:
            lines = _successful(response).iter_lines()
            yield ""
            yield from self._read(map(json.loads, filter(None, lines)), options)

    def _read(self, chunks: Iterable[dict[str, Any]], options: Options) -> Iterator[Piece]:
        thinking, has_called = "", False
        for chunk in chunks:
            if chunk.get("error"):
                raise ServerError({"code": chunk.get("status", 500), "message": chunk["error"]})
            message = chunk.get("message") or {}
            thinking += message.get("thinking") or ""
            yield message.get("content") or ""
            for call in message.get("tool_calls") or ():
                if not (has_called and options.parallel_tool_calls is False):  # It has no such setting.
                    has_called, asked = True, call["function"]
                    yield Call(call.get("id") or new_call_id(), asked["name"], json.dumps(asked.get("arguments") or {}))
            if chunk.get("done"):
                reason = chunk.get("done_reason") or "stop"
                yield Finish(
                    _OUTCOMES.get(reason, "failed"),
                    prompt_tokens=chunk.get("prompt_eval_count") or 0,
                    reply_tokens=chunk.get("eval_count") or 0,
                    thought_tokens=self.count(thinking),
                    reason=reason,
                    provider_state=self._state(thinking=thinking),
                )

    def _message(self, message: Message, names: dict[str, str]) -> dict[str, Any]:
        parts = parts_of(self.name, message)
        images = [part for part in parts if isinstance(part, Image)]
        if any(image.url for image in images):
            raise unsupported(self.name, "an image by its address, only as base64 data")
        if images and self._facts.features and "vision" not in self._facts.features:
            raise unsupported(self.name, "images")
        calls = [
            {"id": call.id, "function": {"name": call.name, "arguments": language.arguments_of(call)}}
            for call in language.calls_of(message)
        ]
        fields = {
            "role": "system" if message["role"] == "developer" else message["role"],
            "content": "\n".join(part for part in parts if isinstance(part, str)),
            "images": [image.data for image in images] or None,
            "thinking": self._state_in(message).get("thinking"),
            "tool_calls": calls or None,
            "tool_call_id": message.get("tool_call_id"),
            "tool_name": names.get(message.get("tool_call_id", "")),
        }
        return given(fields)


def _base_url(address: str) -> httpx2.URL:
    """Read an address as Ollama reads OLLAMA_HOST: one with no scheme defaults to HTTP, this machine and port 11434."""
    try:
        if "://" in address:
            return httpx2.URL(address)
        parts = urlsplit(f"//{address}")
        return httpx2.URL(scheme="http", host=parts.hostname or "127.0.0.1", port=parts.port or 11434, path=parts.path)
    except (httpx2.InvalidURL, ValueError) as error:
        raise IceError(f"Invalid Ollama address {address!r}.", "Set OLLAMA_HOST to a host and port.") from error


def _successful(response: httpx2.Response) -> httpx2.Response:
    if response.is_success:
        return response
    response.read()
    message = response.text
    with suppress(ValueError, LookupError, TypeError):  # A proxy in between may answer in plain text.
        message = response.json()["error"]
    raise ServerError({"message": message}, response)


def _tool(function: dict[str, Any]) -> dict[str, Any]:
    schema = function.get("parameters") or {"type": "object", "properties": {}}
    definitions = {**schema.get("definitions", {}), **schema.get("$defs", {})}
    about = {"name": function["name"], "description": function.get("description") or ""}
    return {"type": "function", "function": {**about, "parameters": _plain({"type": "object", **schema}, definitions)}}


def _plain(schema: Any, definitions: dict[str, Any]) -> dict[str, Any]:
    """The server follows no `$ref`, and many of its templates show only a property's own `type` and `enum`."""
    if not isinstance(schema, dict):
        return {"type": _ANY_TYPE}
    plain = {key: value for key, value in schema.items() if key not in ("$defs", "definitions", "$ref")}
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        others = {key: value for key, value in definitions.items() if key != name}  # A type may hold itself.
        return _plain({**definitions.get(name, {"type": "object"}), **plain}, others)
    if "const" in plain:
        plain["enum"] = [plain.pop("const")]
    if "properties" in plain:
        plain["properties"] = {key: _plain(value, definitions) for key, value in plain["properties"].items()}
    if "items" in plain:
        plain["items"] = _plain(plain["items"], definitions)
    if choices := [_plain(choice, definitions) for key in ("anyOf", "oneOf") for choice in plain.pop(key, ())]:
        kinds = [kind for choice in choices for kind in _listed(choice["type"])]
        filled = [choice for choice in choices if choice["type"] != "null"]
        plain = {**(filled[0] if len(filled) == 1 else {"anyOf": choices}), **plain, "type": list(dict.fromkeys(kinds))}
    return {"type": _ANY_TYPE, **plain}


def _listed(kind: str | list[str]) -> list[str]:
    return [kind] if isinstance(kind, str) else kind
