"""OpenAI, through Chat Completions or Responses, and any server that speaks its API."""

import json
import os
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import urlencode, urlsplit

import httpx2
import openai

from icecli.models import language
from icecli.models.language import (
    Call,
    Finish,
    Message,
    ModelFailed,
    Outcome,
    Piece,
    new_call_id,
    unsupported,
    without_state,
)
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
from icecli.models.providers.content import Image, choice_of, functions_of, parts_of
from icecli.models.providers.failures import ServerError

# Takes a path relative to the base URL, and a body if it is a POST. Returns the JSON, or {} if there is no such route.
Fetch = Callable[[str, dict[str, Any] | None], Any]
_WINDOW_FIELDS = ("max_model_len", "context_length", "context_window", "max_context_length", "max_input_tokens")

_Item = dict[str, Any]
_ENDS = ("response.completed", "response.incomplete")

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


def server_facts(fetch: Fetch, model: str) -> Facts:
    """Return the model's window, whether it takes tools, and the kind of server as its one feature."""
    listed = fetch("models", None).get("data") or []
    is_alone = len(listed) == 1 and listed[0].get("owned_by") == "llamacpp"  # It answers to any name.
    names = (model, f"{model}:latest")
    entry: dict[str, Any] = next((entry for entry in listed if is_alone or entry["id"] in names), {})
    windows, server, takes_tools = [entry.get(name) for name in _WINDOW_FIELDS], str(entry.get("owned_by")), True
    if server == "llamacpp":
        props = fetch(f"../props?{urlencode({'model': model})}", None)
        windows += [(entry.get("meta") or {}).get(name) for name in ("n_ctx", "n_ctx_train")]
        windows.append(props.get("default_generation_settings", {}).get("n_ctx"))
        takes_tools = props.get("chat_template_caps", {}).get("supports_tools", True)
    elif (server == "library" or ":" in entry.get("id", "")) and not any(windows):  # As Ollama lists its models.
        loaded = _loaded_in_ollama(fetch)
        if loaded is not None and entry["id"] not in loaded:  # Only a loaded model shows its window.
            fetch("../api/generate", {"model": entry["id"]})
            loaded = _loaded_in_ollama(fetch)
        if loaded is not None:
            windows, server = [loaded.get(entry["id"])], "ollama"
    window = min(filter(None, map(positive, windows)), default=None)
    return Facts(window, takes_tools=takes_tools, features=frozenset({server}))


def _loaded_in_ollama(fetch: Fetch) -> dict[str, object] | None:
    """Return the window of each loaded model, or None if the server is not Ollama."""
    models = fetch("../api/ps", None).get("models")
    return None if models is None else {model["name"]: model.get("context_length") for model in models}


def _responses_fields(
    name: str, request: Request, states: Sequence[dict[str, Any]], effort: str | None
) -> dict[str, Any]:
    """`states` has the model's own state for each message."""
    options = request.options
    if options.stop:
        raise unsupported(name, "stop sequences")
    mode, tool = choice_of(name, options)
    tools = [{"type": "function", "strict": False, **function} for function in functions_of(name, options)]
    text_format: _Item | None = {"type": "json_object"} if options.json_object else None
    if options.schema:
        text_format = {"type": "json_schema", "name": "reply", "schema": options.schema, "strict": options.strict}
    pairs = zip(request.messages, states, strict=True)
    return given(
        {
            "input": [item for message, state in pairs for item in (*state.get("items", ()), *_items(name, message))],
            "max_output_tokens": request.cap,
            "temperature": options.temperature,
            "top_p": options.top_p,
            "tools": tools or None,
            "tool_choice": ({"type": "function", "name": tool} if tool else mode) if tools else None,
            "parallel_tool_calls": options.parallel_tool_calls if tools else None,
            "text": {"format": text_format} if text_format else None,
            "reasoning": {"effort": effort} if effort else None,
            "store": False,  # So its reasoning comes to us, sealed, and is sent back.
            "include": ["reasoning.encrypted_content"],
        }
    )


def _read_responses(events: Iterable[Any], as_state: Callable[..., dict[str, Any] | None]) -> Iterator[Piece]:
    reasoning: list[_Item] = []
    refusal = ""
    for event in events:
        kind, item = event["type"], event.get("item") or {}
        if kind == "response.output_text.delta":
            yield event["delta"]
        elif kind == "response.refusal.delta":
            refusal += event["delta"]
        elif kind == "response.output_item.done" and item["type"] == "function_call":
            yield Call(item["call_id"], item["name"], item["arguments"])
        elif kind == "response.output_item.done" and item["type"] == "reasoning":
            reasoning.append(item)
        elif kind in ("error", "response.failed"):
            raise ServerError(event.get("response") or event)
        elif kind in _ENDS:
            yield _finish(event["response"], refusal, as_state(items=reasoning))


def _finish(response: dict[str, Any], refusal: str, state: dict[str, Any] | None) -> Finish:
    usage, reason = response.get("usage") or {}, (response.get("incomplete_details") or {}).get("reason") or ""
    outcome: Outcome = "finished" if response["status"] == "completed" else "cut_off"
    return Finish(
        "refused" if refusal or reason == "content_filter" else outcome,
        prompt_tokens=usage.get("input_tokens", 0),
        cached_tokens=(usage.get("input_tokens_details") or {}).get("cached_tokens", 0),
        reply_tokens=usage.get("output_tokens", 0),
        thought_tokens=(usage.get("output_tokens_details") or {}).get("reasoning_tokens", 0),
        reason=refusal or reason,
        provider_state=state,
    )


def _items(name: str, message: Message) -> Iterator[_Item]:
    parts = parts_of(name, message)
    has_image = any(isinstance(part, Image) for part in parts)
    content = [_part(part) for part in parts] if has_image else language.text_of(message)
    if message["role"] == "tool":
        yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": content}
    elif content:
        yield {"role": message["role"], "content": content}
    for call in language.calls_of(message):
        yield {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}


def _part(part: str | Image) -> _Item:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    url = part.url or f"data:{part.media_type};base64,{part.data}"
    return {"type": "input_image", "image_url": url, "detail": "auto"}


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
            fields = _responses_fields(self.name, request, states, effort)
            with self._client.responses.create(model=self._model, **fields, stream=True) as events:
                yield ""
                yield from _read_responses((event.to_dict(warnings=False) for event in events), self._state)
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
