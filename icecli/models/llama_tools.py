"""Tool calls for GGUF models: by the tags that some were trained on, or else under a grammar."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from icecli.models.language import Call, Message, Options, Piece, arguments_of, calls_of, read_json, text_of

_TAG = "<tool_call>"
_HOW = 'Reply in JSON: {"name": TOOL, "arguments": {...}} to use a tool, or {"answer": TEXT} when done. The tools:\n'


def for_template(messages: Sequence[Message], native: bool) -> list[Message]:
    """Many templates know only two roles, and insist that they take turns."""
    shaped: list[Message] = []
    for message in messages:
        calls = [{"name": call.name, "arguments": arguments_of(call)} for call in calls_of(message)]
        role, text = message["role"], text_of(message)
        if native and (calls or role == "tool"):
            listed = [{"type": "function", "function": call} for call in calls]
            shaped.append({"role": role, "content": text, "tool_calls": listed})
            continue
        role, text = ("user", f"Result: {text}") if role == "tool" else (role, text + "".join(map(json.dumps, calls)))
        if shaped and shaped[-1]["role"] == role:
            shaped[-1]["content"] += f"\n\n{text}"
        else:
            shaped.append({"role": role, "content": text})
    return shaped


def by_tags(pieces: Iterable[Piece]) -> Iterator[Piece]:
    held = ""
    for piece in pieces:
        if isinstance(piece, str):
            held += piece
            start = next((at for at in range(len(held)) if _TAG.startswith(held[at : at + len(_TAG)])), len(held))
            yield held[:start]
            held = held[start:]
        else:
            before, *tagged = held.split(_TAG)
            yield from (before, *map(_read, tagged), piece)


def by_grammar(
    generate: Callable[[Sequence[Message], Options], Iterator[Piece]], messages: Sequence[Message], options: Options
) -> Iterator[Piece]:
    tools = [tool["function"] for tool in options.tools]
    shapes = [_object(name={"const": t["name"]}, arguments=t.get("parameters") or _object()) for t in tools]
    schema = {"anyOf": [*shapes, _object(answer={"type": "string"})]}
    asked = [*messages, {"role": "system", "content": _HOW + "\n".join(map(json.dumps, tools))}]
    *texts, finish = generate(asked, replace(options, tools=(), schema=schema))
    yield _read("".join(map(str, texts)))
    yield finish


def _object(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _read(text: str) -> Call | str:
    """What is no well-formed call is passed on as text."""
    try:
        found = read_json(text)
    except ValueError:
        return text
    if isinstance(found.get("name"), str):
        return Call(f"call_{os.urandom(8).hex()}", found["name"], json.dumps(found.get("arguments", {})))
    return str(found.get("answer", text))
