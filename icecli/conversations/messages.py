"""Reads and edits chat messages. Each function takes OpenAI's shape and Anthropic's."""

import json
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import groupby, pairwise
from typing import Any, Generic, TypeVar, TypeVarTuple

from icecli.agents import plain
from icecli.base.encoding import repair
from icecli.base.errors import IceError
from icecli.base.turn import ASSISTANT, CALL, RESULT, Turn
from icecli.models.language import Call, Message, arguments_of, reply_message
from icecli.models.tokens import TokenCounter

Arguments = TypeVarTuple("Arguments")
T = TypeVar("T")

_ENTRY_CHARS = 200  # What keeping a result costs, beside its texts.


class Memo(Generic[*Arguments, T]):
    """A pure function that keeps its results. Unlike `lru_cache`, it is bounded by the size of its texts."""

    def __init__(self, work: Callable[[*Arguments], T], most_chars: int = 10_000_000) -> None:
        self._work, self._most_chars = work, most_chars
        self._results: dict[Hashable, T] = {}
        self._chars = 0

    def __call__(self, *arguments: *Arguments) -> T:
        if (result := self._results.get(arguments)) is None:
            if self._chars > self._most_chars:
                self._results, self._chars = {}, 0
            result = self._results[arguments] = self._work(*arguments)
            self._chars += _ENTRY_CHARS + sum(len(each) for each in arguments if isinstance(each, str))
        return result


_FRAME_TOKENS = 8
_MEDIA_TOKENS = 1000
_MEDIA: tuple[str, ...] = ("image", "image_url", "input_audio", "file", "base64")
_MEDIA += ("input_image", "input_file", "computer_screenshot", "image_generation_call")
THINKING = ("thinking", "redacted_thinking")
SYSTEM = ("system", "developer")
ORIGINAL = "_item"  # In a message made from an item of the Responses API, that item.
_NOT_TEXT: tuple[str, ...] = ("signature", "thought_signature", "encrypted_content", "encrypted_index")
_NOT_TEXT += ("encrypted_stdout", ORIGINAL)
_SEALED = ("redacted_thinking", "reasoning.encrypted")  # Parts whose `data` only the provider can read.
_LOADED_TOOL_TOKENS = 500  # For a deferred tool, once a `tool_reference` has loaded it.
# Opens a message that holds the images of tool results. Its tag keeps it from being recorded as the user's words.
RESULT_IMAGES = {"type": "text", "text": "<system-reminder>The images in the results above:</system-reminder>"}
_SORTED_JSON = json.JSONEncoder(sort_keys=True)


class BadMessages(IceError):
    def __init__(self, problem: object) -> None:
        super().__init__(f"The messages are malformed: {problem}.", "Send a list of {role, content} objects.")


def checked(messages: Any) -> tuple[list[Message], list[Message]]:
    """Return the leading system messages, and the rest. One of the two may be empty."""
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
    if not messages:
        raise BadMessages("there are none")
    start = next((at for at, message in enumerate(messages) if message["role"] not in SYSTEM), len(messages))
    return list(messages[:start]), list(messages[start:])


def is_result(message: Message) -> bool:
    has_result = any(part.get("type") == "tool_result" or part == RESULT_IMAGES for part in _parts(message))
    return has_result or message["role"] in ("tool", "function")


def is_reasoning(message: Message) -> bool:
    return bool(message.get(ORIGINAL, {}).get("type") == "reasoning")


def is_whole_history(sent: Sequence[Message]) -> bool:
    """Return whether it holds an earlier reply. One that nothing follows is a prefill: the start of the next reply."""
    roles = [message["role"] for message in sent if message["role"] not in SYSTEM]
    return is_opening(sent[0]) and any(role == "assistant" != following for role, following in pairwise(roles))


def is_opening(message: Message) -> bool:
    """Return whether the message opens an exchange, so that the context window may start at it."""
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
    """Add our text to the client's system message, since some chat templates take only one."""
    *others, last = system or [{"role": "system", "content": ""}]
    return [*others, {**last, "content": with_text(last["content"], head)}] if head else list(system)


def edited(message: Message, edit: Callable[[str], str], results_only: bool) -> Message:
    """Apply `edit` to a message's tool results, or else to all its texts, documents and calls' arguments."""

    def content(value: Any, applies: bool) -> Any:
        if isinstance(value, list):
            return [part(each, applies) if isinstance(each, dict) else each for each in value]
        return edit(value) if applies and isinstance(value, str) else value

    def part(value: dict[str, Any], applies: bool) -> dict[str, Any]:
        kind = value.get("type")
        if kind in ("tool_result", "search_result", "content") and "content" in value:
            return {**value, "content": content(value["content"], applies or kind == "tool_result")}
        if kind == "text":
            field = "data" if "data" in value else "text"  # A document's source has `data`.
            return {**value, field: content(value.get(field), applies)}
        if kind == "document" and isinstance(value.get("source"), dict):
            return {**value, "source": part(value["source"], applies)}
        if kind == "tool_use" and applies and isinstance(value.get("input"), dict):
            return {**value, "input": _edited_fields(value["input"], edit)}
        return value

    applies = not results_only or message["role"] in ("tool", "function")
    if message.get("content"):
        message = {**message, "content": content(message["content"], applies)}
    if message.get("tool_calls") and not results_only:
        message = {**message, "tool_calls": [_edited_call(call, edit) for call in message["tool_calls"]]}
    return message


def longest_text(message: Message) -> int:
    """Return the length of the longest text that `edited` reaches."""
    lengths = [0]

    def measure(text: str) -> str:
        lengths.append(len(text))
        return text

    edited(message, measure, results_only=False)
    return max(lengths)


def _edited_call(call: dict[str, Any], edit: Callable[[str], str]) -> dict[str, Any]:
    """Apply `edit` to a call's arguments. A JSON object stays one, since servers parse it."""
    kind, field = ("custom", "input") if "custom" in call else ("function", "arguments")
    arguments = call[kind].get(field) if isinstance(call.get(kind), dict) else None
    if not isinstance(arguments, str):
        return call
    try:
        fields = json.loads(arguments)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        arguments = edit(arguments)
    elif (changed := _edited_fields(fields, edit)) != fields:
        arguments = json.dumps(changed, ensure_ascii=False)
    return {**call, kind: {**call[kind], field: arguments}}


def _edited_fields(fields: dict[str, Any], edit: Callable[[str], str]) -> dict[str, Any]:
    def edited_value(value: Any) -> Any:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        changed = edit(text)
        return value if changed == text else changed

    return {name: edited_value(value) for name, value in fields.items()}


def without_thinking(message: Message) -> Message:
    kept = [part for part in _parts(message) if part.get("type") not in THINKING]
    if len(kept) == len(_parts(message)):
        return message
    return {**message, "content": kept or [{"type": "text", "text": "…"}]}  # An empty message is refused.


def canonical(value: Any) -> str:
    """Return a form for comparing prompts. It ignores cache markers, which clients move on every call."""

    def bare(each: Any, key: str = "") -> Any:
        if isinstance(each, dict):
            return {k: bare(v, k) for k, v in each.items() if k not in ("cache_control", ORIGINAL) and v is not None}
        if isinstance(each, list):
            return [bare(item) for item in each]
        return [{"type": "text", "text": each}] if key in ("content", "system") else each

    return _SORTED_JSON.encode(bare(value))


def rebuild(turns: Sequence[Turn], anthropic: bool) -> Iterator[tuple[Message, list[Turn]]]:
    """Rebuild messages from the ledger, each with the turns that it holds. A call goes only with its result."""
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


def anthropic_reply(text: str, calls: Sequence[Call]) -> Message:
    uses = [{"type": "tool_use", "id": call.id, "name": call.name, "input": arguments_of(call)} for call in calls]
    blocks = [{"type": "text", "text": text}] if text else []
    return {"role": "assistant", "content": blocks + uses}


def _parts(message: Message) -> list[dict[str, Any]]:
    content = message.get("content")
    return content if isinstance(content, list) else []


def _tokens(value: Any, count: TokenCounter) -> int:
    if isinstance(value, dict):
        kind = value.get("type")
        if kind in _MEDIA:
            return _MEDIA_TOKENS
        if kind in _SEALED or value.get("defer_loading") is True:  # A deferred tool is not in the prompt yet.
            return 0
        if kind == "tool_reference":
            return _LOADED_TOOL_TOKENS
        if kind == "tool_search_output":  # It holds the deferred tools that were loaded.
            return text_tokens(json.dumps(value), count)
        return sum(2 + _tokens(each, count) for key, each in value.items() if key not in _NOT_TEXT)
    if isinstance(value, list | tuple):
        return sum(_tokens(each, count) for each in value)
    return text_tokens(value, count) if isinstance(value, str) else 2


@Memo
def text_tokens(text: str, count: TokenCounter) -> int:
    return count(repair(text))
