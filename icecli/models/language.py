"""The one small interface to every language model. Messages and tools are in OpenAI's shape."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from icecli.base.errors import IceError

Message = dict[str, Any]


@dataclass(frozen=True)
class Options:
    max_tokens: int = 1024
    temperature: float | None = None
    tools: Sequence[dict[str, Any]] = ()
    schema: dict[str, Any] | None = None  # The reply must be JSON of this shape.
    stop: Sequence[str] = ()


@dataclass(frozen=True)
class Call:
    id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class Finish:
    cut_off: bool = False
    prompt_tokens: int = 0
    cached_tokens: int = 0
    reply_tokens: int = 0


Piece = str | Call | Finish


class LanguageModel(Protocol):
    name: str
    window: int  # Tokens of prompt and reply together.
    knows_tools: bool  # It was trained to call them, so it is worth offering them unasked.

    def count(self, text: str) -> int: ...

    def stream(self, messages: Sequence[Message], options: Options) -> Iterator[Piece]: ...


class ModelFailed(IceError):
    """A model could not be reached, or refused. `status` is the HTTP status, if there was one."""

    status = 502


def provider_error(name: str, status: int | None, detail: object, key_variable: str) -> ModelFailed:
    remedies = {
        None: "Check that the server is running, and its address.",
        401: f"Check {key_variable}.",
        403: f"Check {key_variable}.",
        404: "Check the model's name.",
        429: "That is a rate limit or a used-up quota: wait, and try again.",
    }
    what = f"answered {status}" if status else "could not be reached, or broke off"
    reason = " ".join(str(detail).split())[:300].rstrip(".")
    error = ModelFailed(f"{name} {what} ({reason}).", remedies.get(status, "Try again, or choose another model."))
    error.status = status or 502
    return error


def text_of(message: Message) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)


def calls_of(message: Message) -> list[Call]:
    calls = message.get("tool_calls") or ()
    return [Call(call["id"], call["function"]["name"], call["function"]["arguments"]) for call in calls]


def arguments_of(call: Call) -> dict[str, Any]:
    """For APIs that take an object. What is no object is passed on as one field."""
    try:
        value = json.loads(call.arguments or "{}")
    except ValueError:
        value = call.arguments
    return value if isinstance(value, dict) else {"input": value}


def reply_message(text: str, calls: Sequence[Call]) -> Message:
    listed = [{"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}} for c in calls]
    return {
        "role": "assistant",
        "content": text or (None if calls else ""),
        **({"tool_calls": listed} if calls else {}),
    }


def split_system(messages: Sequence[Message]) -> tuple[str, list[Message]]:
    system = [message for message in messages if message["role"] in ("system", "developer")]
    return "\n\n".join(map(text_of, system)), [message for message in messages if message not in system]


def without_thinking(pieces: Iterable[Piece]) -> Iterator[Piece]:
    """Drops the `<think>` block with which some models open."""
    held: str | None = ""
    for piece in pieces:
        if held is None or not isinstance(piece, str):
            yield piece
            continue
        held += piece
        opening = held.lstrip()
        rest = opening.partition("</think>")[2].lstrip() if opening.startswith("<think>") else opening
        if rest and not "<think>".startswith(rest):
            held = None
            yield rest


def read_json(reply: str) -> Any:
    """The JSON object in a reply, whatever prose or fence is around it. Raises ValueError."""
    reply = re.sub(r"(?s)<think>.*?(?:</think>|\Z)", "", reply)
    try:
        return json.JSONDecoder(strict=False).raw_decode(reply, reply.index("{"))[0]
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error
