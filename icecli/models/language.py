"""The one small interface to every language model. Messages and tools are in OpenAI's shape."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from icecli.base.errors import IceError

Message = dict[str, Any]
Outcome = Literal["finished", "wants_tools", "cut_off", "refused", "failed"]

PROVIDER_STATE = "ice_provider_state"  # The key under which a reply's message holds `Finish.provider_state`.


@dataclass(frozen=True)
class Options:
    """What a model cannot do is refused by name, with status 400."""

    max_tokens: int = 1024
    temperature: float | None = None
    tools: Sequence[dict[str, Any]] = ()
    schema: dict[str, Any] | None = None  # The reply must be JSON of this shape.
    stop: Sequence[str] = ()
    tool_choice: str | dict[str, Any] | None = None
    tools_are_optional: bool = False  # A server that takes no tools is asked again without them.
    parallel_tool_calls: bool | None = None
    json_object: bool = False  # The reply must be a JSON object, of any shape.
    strict: bool = False  # OpenAI's strict mode, for `schema`.
    top_p: float | None = None
    thinking: bool | None = None  # None leaves it to the model. Thinking gets room on top of `max_tokens`.
    is_streamed: bool = True  # False if nobody reads the text before it is whole, so that it may be held back.


@dataclass(frozen=True)
class Call:
    id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class Finish:
    """How a reply ended."""

    outcome: Outcome = "finished"
    prompt_tokens: int = 0
    cached_tokens: int = 0
    reply_tokens: int = 0  # Includes `thought_tokens`.
    thought_tokens: int = 0
    reason: str = ""  # The provider's own words for a refusal, a cut or a failure.
    is_window_full: bool = False  # It was the window that cut the reply off, not `max_tokens`.
    provider_state: dict[str, Any] | None = None  # JSON that the provider named in its "provider" needs back.

    @property
    def cut_off(self) -> bool:
        return self.outcome == "cut_off"

    @property
    def succeeded(self) -> bool:
        return self.outcome in ("finished", "wants_tools")


Piece = str | Call | Finish


class LanguageModel(Protocol):
    name: str
    knows_tools: bool  # It was trained to call them, so it is worth offering them unasked.

    @property
    def window(self) -> int:
        """Return tokens of prompt and reply together."""

    @property
    def is_local(self) -> bool:
        """Return whether llama.cpp or Ollama runs it, whatever its name."""

    def count(self, text: str) -> int: ...

    def stream(self, messages: Sequence[Message], options: Options) -> Iterator[Piece]:
        """Yield text, then whole calls if the outcome is "wants_tools", then one `Finish`.

        Raise `ModelFailed` on failure.
        """


class ModelFailed(IceError):
    """A model could not be reached, or refused. `status` is the HTTP status, if there was one."""

    status = 502
    retry_after: str | None = None  # The provider's Retry-After header.
    blames_message: bool = False  # What was said is at fault, so it would fail again: not the key, credit or an option.


def unsupported(name: str, what: str) -> ModelFailed:
    error = ModelFailed(f"{name} cannot take {what}.", "Leave that out, or choose another model.")
    error.status = 400
    return error


def explain(name: str, finish: Finish) -> ModelFailed:
    """Return the sentence and the remedy for a reply that did not succeed, to be shown or raised."""
    reason = " ".join(finish.reason.split())[:300].rstrip(".")
    detail = f" ({reason})" if reason else ""
    if finish.outcome == "refused":
        error = ModelFailed(f"{name} refused to answer{detail}.", "Put it another way, or choose another model.")
        error.status, error.blames_message = 400, True
        return error
    if finish.cut_off and finish.is_window_full:
        return ModelFailed(
            f"The reply of {name} was cut off, as its window is full.",
            "Send less, or choose a model with a larger window.",
        )
    if finish.cut_off:
        return ModelFailed(
            f"The reply of {name} was cut off at its limit of tokens{detail}.",
            "Ask for less at a time, or allow a longer reply.",
        )
    return ModelFailed(f"{name} gave no usable reply{detail}.", "Try again, or choose another model.")


def is_json(text: str) -> bool:
    try:
        json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return False
    return True


def text_of(message: Message) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)


def new_call_id() -> str:
    return f"call_{os.urandom(8).hex()}"


def calls_of(message: Message) -> list[Call]:
    calls = message.get("tool_calls") or ()
    return [Call(call["id"], call["function"]["name"], call["function"]["arguments"]) for call in calls]


def arguments_of(call: Call) -> dict[str, Any]:
    """Return a call's arguments as an object. What is no object is passed on as one field."""
    try:
        value = json.loads(call.arguments or "{}")
    except ValueError:
        value = call.arguments
    return value if isinstance(value, dict) else {"input": value}


def reply_message(text: str, calls: Sequence[Call], provider_state: dict[str, Any] | None = None) -> Message:
    listed = [{"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}} for c in calls]
    return {
        "role": "assistant",
        "content": text or (None if calls else ""),
        **({"tool_calls": listed} if calls else {}),
        **({PROVIDER_STATE: provider_state} if provider_state else {}),
    }


def without_state(message: Message) -> Message:
    return {key: value for key, value in message.items() if key != PROVIDER_STATE}


def split_system(messages: Sequence[Message]) -> tuple[str, list[Message]]:
    """Split off the system messages, wherever they stand."""
    roles = ("system", "developer")
    system = [text_of(message) for message in messages if message["role"] in roles]
    return "\n\n".join(system), [message for message in messages if message["role"] not in roles]


def read_json(reply: str) -> Any:
    """Return the JSON object in a reply, whatever prose or fence is around it. Raises ValueError."""
    reply = re.sub(r"(?s)\A\s*<think>.*?(?:</think>|\Z)", "", reply)
    try:
        return json.JSONDecoder(strict=False).raw_decode(reply, reply.index("{"))[0]
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error
