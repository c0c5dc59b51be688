"""Reads and edits chat messages. Each function takes OpenAI's shape and Anthropic's alike, and copies what it
changes.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any

from icecli.base.encoding import repair
from icecli.base.errors import IceError
from icecli.base.turn import ASSISTANT, CALL, RESULT, Turn
from icecli.chat.memo import Memo
from icecli.conversations.readers import plain
from icecli.models.language import Call, Message, arguments_of, reply_message
from icecli.models.tokens import TokenCounter

_FRAME_TOKENS = 8
_MEDIA_TOKENS = 1000
_MEDIA: tuple[str, ...] = ("image", "image_url", "input_audio", "file", "base64")
_MEDIA += ("input_image", "input_file", "computer_screenshot", "image_generation_call")
_THINKING = ("thinking", "redacted_thinking")
SYSTEM = ("system", "developer")
ORIGINAL = "_item"  # In a message made from an item of the Responses API, that item.
_NOT_TEXT = ("signature", "encrypted_content", ORIGINAL)
_SORTED_JSON = json.JSONEncoder(sort_keys=True)


class BadMessages(IceError):
    def __init__(self, problem: object) -> None:
        super().__init__(f"The messages are malformed: {problem}.", "Send a list of {role, content} objects.")


def checked(messages: Any) -> tuple[list[Message], list[Message]]:
    """The leading system messages, and the rest."""
    if not isinstance(messages, list | tuple) or not all(isinstance(message, dict) for message in messages):
        raise BadMessages("they are not a list of objects")
    for number, message in enumerate(messages):
        content = message.get("content")
        is_parts = isinstance(content, list) and all(isinstance(part, dict) for part in content)
        try:
            if message["role"] not in (*SYSTEM, "user", "assistant", "tool", "function"):
                raise ValueError(f"unknown role {message['role']!r}")
            if not (is_parts or isinstance(content, str) or (content is None and message["role"] == "assistant")):
                raise ValueError("its content is neither text nor a list of parts")
            list(plain.message(message))
        except (AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
            raise BadMessages(f"number {number}, {error!r}") from error
    start = next((at for at, message in enumerate(messages) if message["role"] not in SYSTEM), None)
    if start is None:
        raise BadMessages("none is from the user")
    return list(messages[:start]), list(messages[start:])


def is_result(message: Message) -> bool:
    return message["role"] in ("tool", "function") or any(p.get("type") == "tool_result" for p in _parts(message))


def is_reasoning(message: Message) -> bool:
    return bool(message.get(ORIGINAL, {}).get("type") == "reasoning")


def is_whole_history(sent: Sequence[Message]) -> bool:
    return is_opening(sent[0]) and any(message["role"] == "assistant" for message in sent)


def is_opening(message: Message) -> bool:
    """Whether the message opens an exchange, so that the context window may start at it."""
    return message["role"] == "user" and not is_result(message)


def tokens(value: Any, count: TokenCounter) -> int:
    """Estimate the tokens in a message or any part of a request, erring high."""
    return _FRAME_TOKENS + _tokens(value, count) if value else 0


def with_text(content: Any, text: str, first: bool = False) -> Any:
    if not text:
        return content
    if isinstance(content, list):
        part = {"type": "text", "text": text}
        return [part, *content] if first else [*content, part]
    return "\n\n".join(filter(None, (text, content) if first else (content, text)))


def with_head(system: Sequence[Message], head: str) -> list[Message]:
    """Some chat templates take only one system message, so ours joins the client's."""
    *others, last = system or [{"role": "system", "content": ""}]
    return [*others, {**last, "content": with_text(last["content"], head)}] if head else list(system)


def edited(message: Message, edit: Callable[[str], str], results_only: bool) -> Message:
    def content(value: Any, applies: bool) -> Any:
        if isinstance(value, list):
            return [part(each, applies) if isinstance(each, dict) else each for each in value]
        return edit(value) if applies and isinstance(value, str) else value

    def part(value: dict[str, Any], applies: bool) -> dict[str, Any]:
        if value.get("type") == "tool_result" and "content" in value:
            return {**value, "content": content(value["content"], True)}
        return {**value, "text": content(value.get("text"), applies)} if value.get("type") == "text" else value

    applies = not results_only or message["role"] in ("tool", "function")
    return {**message, "content": content(message["content"], applies)} if message.get("content") else message


def without_thinking(message: Message) -> Message:
    kept = [part for part in _parts(message) if part.get("type") not in _THINKING]
    if len(kept) == len(_parts(message)):
        return message
    return {**message, "content": kept or [{"type": "text", "text": "…"}]}  # An empty message is refused.


def canonical(value: Any) -> str:
    """A form for comparing prompts. It ignores cache markers, which clients move on every call."""

    def bare(each: Any, key: str = "") -> Any:
        if isinstance(each, dict):
            return {k: bare(v, k) for k, v in each.items() if k not in ("cache_control", ORIGINAL) and v is not None}
        if isinstance(each, list):
            return [bare(item) for item in each]
        return [{"type": "text", "text": each}] if key in ("content", "system") else each

    return _SORTED_JSON.encode(bare(value))


def rebuild(turns: Sequence[Turn], anthropic: bool) -> Iterator[tuple[Message, list[Turn]]]:
    """Messages from the ledger's turns, each with those that it holds. A call goes only with its result."""
    for is_model, group in groupby(turns, key=lambda turn: turn.role in (ASSISTANT, CALL, RESULT)):
        if is_model:
            yield from (pair for step in _steps(list(group)) for pair in _step_messages(step, anthropic))
        else:
            yield from (({"role": "user", "content": turn.text}, [turn]) for turn in group)


def _steps(turns: list[Turn]) -> list[list[Turn]]:
    """Group turns into steps: what the model said, the calls that it made, and their results."""
    steps: list[list[Turn]] = []
    for turn in turns:
        if not steps or turn.role == ASSISTANT or (turn.role == CALL and steps[-1][-1].role == RESULT):
            steps.append([])
        steps[-1].append(turn)
    return steps


def _step_messages(step: list[Turn], anthropic: bool) -> Iterator[tuple[Message, list[Turn]]]:
    paired = set.intersection(*({turn.call_id for turn in step if turn.role == role} for role in (CALL, RESULT)))
    said = [turn for turn in step if turn.role == ASSISTANT or (turn.role == CALL and turn.call_id in paired)]
    results = [turn for turn in step if turn.role == RESULT and turn.call_id in paired]
    text = "".join(turn.text for turn in said if turn.role == ASSISTANT)
    calls = [Call(turn.call_id, turn.speaker, turn.text) for turn in said if turn.role == CALL]
    if said:
        yield anthropic_reply(text, calls) if anthropic else reply_message(text, calls), said
    if results and anthropic:
        blocks = [{"type": "tool_result", "tool_use_id": turn.call_id, "content": turn.text} for turn in results]
        yield {"role": "user", "content": blocks}, results
    elif results:
        yield from (({"role": "tool", "tool_call_id": t.call_id, "content": t.text}, [t]) for t in results)


def from_anthropic(message: Message) -> list[Message]:
    """Convert an Anthropic message to OpenAI's format, dropping what has no equivalent there."""
    turns = [Turn("", said.role, said.text, "", said.speaker, said.call_id) for said in plain.message(message)]
    results = [{"role": "tool", "tool_call_id": t.call_id, "content": t.text} for t in turns if t.role == RESULT]
    text = "".join(turn.text for turn in turns if turn.role not in (CALL, RESULT))
    if message["role"] == "assistant":
        return [reply_message(text, [Call(t.call_id, t.speaker, t.text) for t in turns if t.role == CALL])]
    if results and not text:
        return results
    return [*results, {"role": "user", "content": text}]


def anthropic_reply(text: str, calls: Sequence[Call]) -> Message:
    uses = [{"type": "tool_use", "id": call.id, "name": call.name, "input": arguments_of(call)} for call in calls]
    blocks = [{"type": "text", "text": text}] if text else []
    return {"role": "assistant", "content": blocks + uses}


def _parts(message: Message) -> list[dict[str, Any]]:
    content = message.get("content")
    return content if isinstance(content, list) else []


def _tokens(value: Any, count: TokenCounter) -> int:
    if isinstance(value, dict):
        if value.get("type") in _MEDIA:
            return _MEDIA_TOKENS
        return sum(2 + _tokens(each, count) for key, each in value.items() if key not in _NOT_TEXT)
    if isinstance(value, list | tuple):
        return sum(_tokens(each, count) for each in value)
    return text_tokens(value, count) if isinstance(value, str) else 2


@Memo
def text_tokens(text: str, count: TokenCounter) -> int:
    return count(repair(text))
