"""Reads OpenAI's content parts, tools and tool choice, for providers that have other shapes."""

import base64
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from icecli.models.language import Message, Options, unsupported


@dataclass(frozen=True)
class Image:
    """Either `url`, or `media_type` and `data`, which is base64."""

    url: str = ""
    media_type: str = ""
    data: str = ""


def parts_of(name: str, message: Message) -> list[str | Image]:
    """Return a message's texts and images. `name` is the model's, for the refusal of any other kind of part."""
    content = message.get("content") or ""
    parts: list[str | Image] = []
    for part in [{"type": "text", "text": content}] if isinstance(content, str) else content:
        kind = part.get("type", "text")
        if kind in ("text", "refusal") or "text" in part:
            parts.append(part.get("text") or part.get("refusal") or "")
        elif kind == "image_url" and message["role"] not in ("system", "developer"):
            parts.append(_image(name, part.get("image_url")))
        else:
            raise unsupported(name, f"a part of type {kind!r} in a message of the {message['role']}")
    return [part for part in parts if part]


def system_and_turns(name: str, messages: Sequence[Message]) -> tuple[str, list[Message]]:
    """Split off the first system prompt. A later system message stays in place, as the user's, so the cache holds."""
    system: list[str] = []
    turns: list[Message] = []
    waiting: list[Message] = []  # Nothing may come between a call and its results.
    for message in messages:
        if message["role"] in ("system", "developer"):
            text = "\n".join(map(str, parts_of(name, message)))
            if not turns:
                system.append(text)
            elif text.strip():
                waiting.append({"role": "user", "content": f"<system-reminder>\n{text}\n</system-reminder>"})
        elif message["role"] == "tool":
            turns.append(message)
        else:
            turns, waiting = [*turns, *waiting, message], []
    return "\n\n".join(system), [*turns, *waiting]


def functions_of(name: str, options: Options) -> list[dict[str, Any]]:
    for tool in options.tools:
        if "function" not in tool:
            raise unsupported(name, f"a tool of type {tool.get('type')!r}")
    return [tool["function"] for tool in options.tools]


def choice_of(name: str, options: Options) -> tuple[str, str | None]:
    """Return the mode, which is "auto", "none" or "required", and the one tool that is required, if any."""
    match options.tool_choice:
        case None | "auto":
            return "auto", None
        case "none":
            return "none", None
        case "required" if options.tools:
            return "required", None
        case {"function": {"name": str(tool)}} if options.tools:
            return "required", tool
    raise unsupported(name, f"the tool_choice {options.tool_choice!r} with these tools")


def _image(name: str, value: Any) -> Image:
    url = str(value.get("url") if isinstance(value, dict) else value)
    if url.startswith(("http://", "https://")):
        return Image(url=url)
    if found := re.fullmatch(r"(?s)data:([\w.+-]+/[\w.+-]+)[^,]*;base64,(.+)", url):
        data = "".join(found[2].split())
        if _is_base64(data):
            return Image(media_type=found[1], data=data)
    error = unsupported(name, "an image_url that is neither a web address nor base64 data")
    error.blames_message = True
    raise error


def _is_base64(data: str) -> bool:
    try:
        return bool(base64.b64decode(data, validate=True))
    except ValueError:
        return False
