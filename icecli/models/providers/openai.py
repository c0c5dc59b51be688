"""OpenAI, and any server that speaks its API."""

import json
import os
import re
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import urlsplit

import httpx2
import openai

from icecli.models import language
from icecli.models.language import Call, Finish, Message, ModelFailed, Outcome, Piece, new_call_id, without_state
from icecli.models.providers import openai_responses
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
)
from icecli.models.providers.discovery import server_facts
from icecli.models.providers.failures import ServerError

_OUTCOMES: dict[str, Outcome] = {
    "length": "cut_off",
    "model_length": "cut_off",
    "content_filter": "refused",
    "error": "failed",
    "abort": "failed",
    "insufficient_system_resource": "failed",
}
_REASONING_MODEL = re.compile(r"o\d|gpt-([5-9]|oss)")
_TEMPLATE_SERVERS = {"llamacpp", "vllm", "sglang"}  # Their models' chat templates turn thinking on and off.
_UNKNOWN = r"(?=.*(support|permitted|allowed|unrecognized|unknown|extra|cannot both))"


@dataclass
class _PartialCall:
    index: int | None
    id: str
    name: str = ""
    arguments: str = ""
    extra: dict[str, Any] = field(default_factory=dict)  # Gemini's endpoint puts its signature here.


class Model(ProviderModel):
    key_variable = "OPENAI_API_KEY"
    _errors = (openai.OpenAIError, httpx2.HTTPError, ServerError)
    _workaround_signs = (
        ("responses", r"v1/responses|responses api|function tools with reasoning"),
        ("tools_without_thinking", r"reasoning_effort to .?none"),
        ("no_max_tokens", rf"(?s)\A{_UNKNOWN}.*\bmax_tokens"),
        ("no_max_completion_tokens", rf"(?s)\A{_UNKNOWN}.*max_completion_tokens"),
        ("no_stream_options", r"stream_options"),
        ("system_first", r"system message.{0,30}(beginning|first)|roles must alternate"),
        (KEEP_THINKING, r"reasoning.effort|chat_template_kwargs|'none'.{0,30}not supported|support thinking"),
        (NO_STATE, r"reasoning_content|reasoning_details|encrypted.content|extra_content|'reasoning'"),
    )

    def __init__(self, name: str, window: int, address: str) -> None:
        super().__init__(name, window)
        self._is_openai = urlsplit(address).hostname == "api.openai.com"
        is_keyless = not (self._is_openai or os.environ.get(self.key_variable))
        self._client = openai.OpenAI(
            base_url=address,
            api_key="none" if is_keyless else self._key(self.key_variable),
            http_client=openai.DefaultHttpxClient(event_hooks=EVENT_HOOKS),
            timeout=httpx2.Timeout(self._timeout, connect=CONNECT_SECONDS),
            max_retries=0,
        )

    @property
    def is_local(self) -> bool:
        return bool(self._facts.features & {"llamacpp", "ollama"})

    def _look_up(self) -> Facts:
        facts = Facts() if self._is_openai else server_facts(self._fetch, self._model)  # OpenAI tells no windows.
        return replace(facts, thinks=bool(_REASONING_MODEL.match(self._model)), can_stop_thinking=False)

    def _workaround(self, error: Exception, failure: ModelFailed, request: Request) -> str | None:
        if failure.status == 404 and request.workarounds & {"responses", "tools_without_thinking"} == {"responses"}:
            return "tools_without_thinking"  # A gateway that passes on only chat completions.
        return super()._workaround(error, failure, request)

    def _fetch(self, path: str, body: dict[str, Any] | None) -> Any:
        url = str(self._client.base_url.join(path))
        try:
            if body:  # It loads a model, which takes longer than a look-up may.
                return self._client.post(url, body=body, cast_to=httpx2.Response).json()
            return self._client.get(url, cast_to=httpx2.Response, options={"timeout": LOOKUP_SECONDS}).json()
        except openai.APIStatusError as error:
            if path == "models" and error.status_code not in (403, 404):
                raise
            return {}  # A gateway may pass on only some routes.

    def _call(self, request: Request) -> Generator[Piece, None, None]:
        thinking = request.thinking
        if "tools_without_thinking" in request.workarounds and request.options.tools and not thinking:
            thinking = False
        effort = {True: "medium", False: "none", None: None}[thinking]
        if "responses" in request.workarounds and "tools_without_thinking" not in request.workarounds:
            states = [self._state_in(message) for message in request.messages]
            fields = openai_responses.fields(self.name, request, states, effort)
            with self._client.responses.create(model=self._model, **fields, stream=True) as events:
                yield ""
                yield from openai_responses.read((event.to_dict(warnings=False) for event in events), self._state)
            return
        has_template = thinking is not None and self._facts.features & _TEMPLATE_SERVERS
        extra = {"chat_template_kwargs": {"enable_thinking": thinking}} if has_template else None
        fields = given({**self._fields(request), "reasoning_effort": None if has_template else effort})
        with self._client.chat.completions.create(**fields, extra_body=extra, stream=True) as chunks:
            yield ""
            yield from self._read(chunk.to_dict(warnings=False) for chunk in chunks)

    def _fields(self, request: Request) -> dict[str, Any]:
        options, workarounds = request.options, request.workarounds
        messages = [self._message(message) for message in request.messages]
        if "system_first" in workarounds:
            system, rest = language.split_system(messages)
            messages = [{"role": "system", "content": system}, *rest]
        response_format: dict[str, Any] | None = {"type": "json_object"} if options.json_object else None
        needs_schema = options.json_object and "llamacpp" in self._facts.features  # With none, it writes prose.
        if schema := options.schema or ({"type": "object"} if needs_schema else None):
            about = given({"name": "reply", "schema": schema, "strict": options.strict or None})
            response_format = {"type": "json_schema", "json_schema": about}
        return {
            "model": self._model,
            "messages": messages,
            # Some servers ignore the newer name, and OpenAI's newer models refuse the older.
            "max_tokens": None if self._is_openai or "no_max_tokens" in workarounds else request.cap,
            "max_completion_tokens": None if "no_max_completion_tokens" in workarounds else request.cap,
            "temperature": options.temperature,
            "top_p": options.top_p,
            "tools": list(options.tools) or None,
            "tool_choice": options.tool_choice if options.tools else None,
            "parallel_tool_calls": options.parallel_tool_calls if options.tools else None,
            "stop": list(options.stop) or None,
            "response_format": response_format,
            "stream_options": None if "no_stream_options" in workarounds else {"include_usage": True},
        }

    def _message(self, message: Message) -> Message:
        state = self._state_in(message)
        sent = {**without_state(message), **state.get("fields", {})}
        if extras := state.get("calls"):
            sent["tool_calls"] = [{**call, **extras.get(call["id"], {})} for call in message.get("tool_calls", ())]
        if sent["role"] == "developer" and not self._is_openai:  # Most chat templates do not know that role.
            sent["role"] = "system"
        return sent

    def _read(self, chunks: Iterable[Any]) -> Iterator[Piece]:
        calls: list[_PartialCall] = []
        kept: dict[str, Any] = {}  # The fields in which servers send thinking.
        usage: dict[str, Any] = {}
        reason = refusal = ""
        for chunk in chunks:
            usage = chunk.get("usage") or usage
            for choice in (chunk.get("choices") or ())[:1]:
                reason, delta = choice.get("finish_reason") or reason, choice.get("delta") or {}
                refusal += delta.get("refusal") or ""
                for name in ("reasoning_content", "reasoning", "reasoning_details"):
                    if delta.get(name):
                        kept[name] = kept[name] + delta[name] if name in kept else delta[name]
                for part in delta.get("tool_calls") or ():
                    _add(calls, part)
                yield delta.get("content") or ""
        if not reason:
            return
        ids = [call.id for call in calls]
        for call in calls:
            call.id = call.id if call.id and ids.count(call.id) == 1 else new_call_id()
            yield Call(call.id, call.name, call.arguments)
        thoughts = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
        prompt = usage.get("prompt_tokens") or 0
        yield Finish(
            "refused" if refusal else _OUTCOMES.get(reason, "finished"),
            prompt_tokens=prompt,
            cached_tokens=(usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0,
            # Some servers count thinking only in the total.
            reply_tokens=max(usage.get("completion_tokens") or 0, (usage.get("total_tokens") or 0) - prompt),
            thought_tokens=thoughts or self.count(kept.get("reasoning_content") or kept.get("reasoning") or ""),
            reason=refusal or reason,
            provider_state=self._state(fields=kept, calls={call.id: call.extra for call in calls if call.extra}),
        )


def _add(calls: list[_PartialCall], part: dict[str, Any]) -> None:
    """A part goes on with the last call of its index. Some servers give every call the same index, or none."""
    index, id_, function = part.get("index"), part.get("id") or "", part.get("function") or {}
    name, arguments = function.get("name") or "", function.get("arguments") or ""
    call = next((call for call in reversed(calls) if index in (None, call.index)), None)
    if call is None or (name and call.name and (id_ not in ("", call.id) or _is_another(call, arguments, index))):
        calls.append(call := _PartialCall(index, id_))
    call.id, call.name = call.id or id_, call.name or name
    call.arguments += arguments if isinstance(arguments, str) else json.dumps(arguments)
    call.extra |= given({"extra_content": part.get("extra_content")})


def _is_another(call: _PartialCall, arguments: object, index: int | None) -> bool:
    """With no new id to go by: whether the last call was whole. Some servers repeat the name in every part."""
    return bool(arguments or index is None) and language.is_json(call.arguments)
