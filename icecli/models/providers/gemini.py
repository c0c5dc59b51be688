"""Google's Gemini."""

import base64
import json
import mimetypes
from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from typing import Any

import httpx2
from google import genai
from google.genai import errors, types

from icecli.models import language
from icecli.models.language import Call, Finish, Options, Outcome, Piece, new_call_id
from icecli.models.providers.base import (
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

_REFUSALS = ("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "ESCALATION", "MODEL_ARMOR")
_OUTCOMES: dict[str, Outcome] = {
    "STOP": "finished",
    "MAX_TOKENS": "cut_off",
    "CONTINUATION": "cut_off",
    **dict.fromkeys(_REFUSALS, "refused"),
}
# Google's stand-in for the signature of a call that another model made. The SDK encodes it again.
_NO_SIGNATURE = base64.urlsafe_b64decode("skip_thought_signature_validator")


class Model(ProviderModel):
    key_variable = "GEMINI_API_KEY"
    _errors = (errors.APIError, httpx2.HTTPError)
    _workaround_signs = ((NO_STATE, r"thought.?signature"), (KEEP_THINKING, r"thinking|budget"))

    def __init__(self, name: str, window: int, address: str) -> None:
        super().__init__(name, window)
        settings: Any = {"client_args": {"event_hooks": EVENT_HOOKS}, "timeout": self._timeout * 1000}
        key = self._key(self.key_variable, "GOOGLE_API_KEY")
        self._client = genai.Client(vertexai=False, api_key=key, http_options=settings | {"base_url": address})

    def _look_up(self) -> Facts:
        info = self._client.models.get(model=self._model, config={"http_options": {"timeout": LOOKUP_SECONDS * 1000}})
        # It does not say which models can stop thinking, so all of them get the room.
        limits = positive(info.input_token_limit), positive(info.output_token_limit)
        return Facts(*limits, thinks=bool(info.thinking), can_stop_thinking=False)

    def _call(self, request: Request) -> Generator[Piece, None, None]:
        options = request.options
        functions = [_function(function) for function in functions_of(self.name, options)]
        mode, tool = choice_of(self.name, options)
        calling = {"mode": "ANY" if mode == "required" else "NONE", "allowed_function_names": [tool] if tool else None}
        budget = {True: -1, False: 0, None: None}[request.thinking]
        system, turns = system_and_turns(self.name, request.messages)
        config: Any = {
            "system_instruction": system or None,
            "max_output_tokens": request.cap,
            "temperature": options.temperature,
            "top_p": options.top_p,
            "stop_sequences": list(options.stop) or None,
            "tools": [{"function_declarations": functions}] if functions else None,
            "tool_config": {"function_calling_config": calling} if functions and mode != "auto" else None,
            "automatic_function_calling": {"disable": True},
            "response_mime_type": "application/json" if options.schema or options.json_object else None,
            "response_json_schema": options.schema,
            "thinking_config": None if budget is None else {"thinking_budget": budget},
        }
        contents = self._contents(replace(request, messages=turns))
        yield from self._read(
            self._client.models.generate_content_stream(model=self._model, contents=contents, config=config), options
        )

    def _contents(self, request: Request) -> Any:
        contents: list[dict[str, Any]] = []
        asked: dict[str, dict[str, Any]] = {}  # By our id for a call: its name, and Gemini's id if it gave one.
        for message in request.messages:
            parts, state = [_part(part) for part in parts_of(self.name, message)], self._state_in(message)
            if message["role"] == "tool":
                about = asked.get(message["tool_call_id"], {"name": "tool"})
                result = {"function_response": {**about, "response": {"output": language.text_of(message)}}}
                parts = [result, *(part for part in parts if "text" not in part)]
            if parts and "signature" in state:
                parts[-1]["thought_signature"] = base64.b64decode(state["signature"])
            kept_calls = iter(state.get("calls", ()))
            for call in language.calls_of(message):
                kept: dict[str, str] = next(kept_calls, {})
                asked[call.id] = given({"name": call.name, "id": kept.get("id")})
                signature = base64.b64decode(kept.get("signature", "")) or None
                parts.append(
                    {
                        "function_call": {**asked[call.id], "args": language.arguments_of(call)},
                        "thought_signature": _NO_SIGNATURE if NO_STATE in request.workarounds else signature,
                    }
                )
            role = "model" if message["role"] == "assistant" else "user"
            if not parts:
                continue
            if contents and contents[-1]["role"] == role:
                contents[-1]["parts"] += parts
            else:
                contents.append({"role": role, "parts": parts})
        return contents

    def _read(self, chunks: Iterable[types.GenerateContentResponse], options: Options) -> Iterator[Piece]:
        usage = types.GenerateContentResponseUsageMetadata()
        end: tuple[Outcome, str] | None = None
        calls: list[dict[str, Any]] = []
        text_signature = None
        for chunk in chunks:
            yield ""
            usage, end = chunk.usage_metadata or usage, _end(chunk) or end
            for part in chunk.parts or ():
                signature = base64.b64encode(part.thought_signature).decode() if part.thought_signature else None
                if not (asked := part.function_call):
                    text_signature = signature or text_signature
                    yield "" if part.thought else part.text or ""
                elif not (calls and options.parallel_tool_calls is False):  # It has no such setting.
                    calls.append(given({"id": asked.id, "signature": signature}))
                    yield Call(asked.id or new_call_id(), asked.name or "", json.dumps(asked.args or {}))
        if end:
            thoughts = usage.thoughts_token_count or 0
            yield Finish(
                end[0],
                prompt_tokens=usage.prompt_token_count or 0,
                cached_tokens=usage.cached_content_token_count or 0,
                reply_tokens=(usage.candidates_token_count or 0) + thoughts,
                thought_tokens=thoughts,
                reason=end[1],
                provider_state=self._state(calls=calls if any(calls) else None, signature=text_signature),
            )


def _end(chunk: types.GenerateContentResponse) -> tuple[Outcome, str] | None:
    if (feedback := chunk.prompt_feedback) and feedback.block_reason:
        return "refused", f"{feedback.block_reason.value} {feedback.block_reason_message or ''}".strip()
    if chunk.candidates and (reason := chunk.candidates[0].finish_reason):
        words = f"{reason.value} {chunk.candidates[0].finish_message or ''}".strip()
        return _OUTCOMES.get(reason.value, "failed"), words
    return None


def _part(part: str | Image) -> dict[str, Any]:
    if isinstance(part, str):
        return {"text": part}
    if part.url:
        return {"file_data": {"file_uri": part.url, "mime_type": mimetypes.guess_type(part.url)[0]}}
    return {"inline_data": {"mime_type": part.media_type, "data": base64.b64decode(part.data)}}


def _function(function: dict[str, Any]) -> dict[str, Any]:
    about = {"name": function["name"], "description": function.get("description", "")}
    return {**about, "parameters_json_schema": function.get("parameters")}
