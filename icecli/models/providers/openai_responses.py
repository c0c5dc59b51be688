"""OpenAI's Responses API, the only one through which its newer models take tools."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from icecli.models import language
from icecli.models.language import Call, Finish, Message, Outcome, Piece, unsupported
from icecli.models.providers.base import Request, given
from icecli.models.providers.content import Image, choice_of, functions_of, parts_of
from icecli.models.providers.failures import ServerError

_Item = dict[str, Any]
_ENDS = ("response.completed", "response.incomplete")


def fields(name: str, request: Request, states: Sequence[dict[str, Any]], effort: str | None) -> dict[str, Any]:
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


def read(events: Iterable[Any], as_state: Callable[..., dict[str, Any] | None]) -> Iterator[Piece]:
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
