"""The one small interface to every language model. Messages and tools are in OpenAI's shape."""

import json
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any, Literal, Protocol, TypeVar
from weakref import WeakSet

from icecli.base.errors import REFUSALS, IceError

Message = dict[str, Any]
Outcome = Literal["finished", "wants_tools", "cut_off", "refused", "failed"]

PROVIDER_STATE = "ice_provider_state"  # The key under which a reply's message holds `Finish.provider_state`.
TOO_LONG = re.compile(
    r"(?i)(prompt|input|request|message)s? (is |was )?too (long|large)|request_too_large|context_length_exceeded"
    r"|maximum context length|exceed.{0,60}context|input token count.{0,40}exceeds|longer than.{0,40}(context|length)"
)
_BAD_CONTENT = re.compile(
    r"(?i)content.(policy|filter|management)|usage polic|invalid_prompt|flagged|(process|invalid|decode).{0,10}image"
)
_OTHER_CAUSE = re.compile(
    r"(?i)credit|billing|balance|funds|quota|usage limit|api.?key|account|organi[sz]ation|header"
    r"|param|argument|schema|\bmodel\b|_tokens|temperature|top_[kp]|\btools\b|tool_choice|extra inputs"
)
# Where a chat template writes `<think>` itself, the reply has only the closing tag. One that is merely named is none.
_LONE_CLOSING_TAG = re.compile(r"(?<!\w )</think>(?![`'\"])")
_THOUGHT_OPENINGS = (
    *("okay, so", "okay, let", "okay, the user", "okay, i need", "alright, so", "alright, the user", "hmm,"),
    *("the user ", "we need to", "first, i need", "i need to", "i should", "let me think", "thinking process"),
)
_opens_no_tag: WeakSet[object] = WeakSet()  # The models that have been seen to reply so.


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
        """Tokens of prompt and reply together."""

    def count(self, text: str) -> int: ...

    def stream(self, messages: Sequence[Message], options: Options) -> Iterator[Piece]:
        """Text, then whole calls if the outcome is "wants_tools", then one `Finish`. Or it raises `ModelFailed`."""


class ModelFailed(IceError):
    """A model could not be reached, or refused. `status` is the HTTP status, if there was one."""

    status = 502
    retry_after: str | None = None  # The provider's Retry-After header.
    blames_message: bool = False  # What was said is at fault, so it would fail again: not the key, credit or an option.


def blames_message(status: int, detail: str) -> bool:
    """Whether a provider's error faults what was said. Its status alone cannot tell: low credit is a 400 too.

    A refusal that names no other cause counts, since the message would make every later request fail.
    """
    is_named = status == 413 or bool(TOO_LONG.search(detail) or _BAD_CONTENT.search(detail))
    return status in REFUSALS and (is_named or not _OTHER_CAUSE.search(detail))


def unsupported(name: str, what: str) -> ModelFailed:
    error = ModelFailed(f"{name} cannot take {what}.", "Leave that out, or choose another model.")
    error.status = 400
    return error


def explain(name: str, finish: Finish) -> ModelFailed:
    """The sentence and the remedy for a reply that did not succeed, to be shown or raised."""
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


_Model = TypeVar("_Model", bound=LanguageModel)
_Stream = Callable[[_Model, Sequence[Message], Options], Iterator[Piece]]


def checked(stream: _Stream[_Model]) -> _Stream[_Model]:
    """Makes a model's `stream` keep the promises of `LanguageModel.stream`, and drops `<think>` text."""

    @wraps(stream)
    def checked_stream(model: _Model, messages: Sequence[Message], options: Options) -> Iterator[Piece]:
        def pieces() -> Generator[Piece, None, None]:
            yield from stream(model, messages, options)

        has_text, calls, finish = False, [], None
        with closing(pieces()) as source:  # A caller that leaves ends the call at once.
            for piece in _without_thinking(source, model, options):
                if isinstance(piece, Finish):
                    finish = piece
                elif isinstance(piece, Call):
                    calls.append(replace(piece, arguments=piece.arguments.strip() or "{}"))
                else:
                    has_text = has_text or bool(piece.strip())
                    yield piece
        if finish is None:
            raise ModelFailed(f"{model.name} broke off before the end of its reply.", "Try again.")
        finish = _judged(finish, has_text, calls, options)
        if finish.outcome == "wants_tools":
            yield from calls
        yield finish

    return checked_stream


def _judged(finish: Finish, has_text: bool, calls: Sequence[Call], options: Options) -> Finish:
    """Servers say "stop" after calls, and "tool_calls" after half of one, so the reply itself decides."""
    if finish.succeeded:
        broken = next((call for call in calls if not (call.name and is_json(call.arguments))), None)
        if not broken and (has_text or calls):
            return replace(finish, outcome="wants_tools" if calls else "finished")
        reason = f"its call of {broken.name or 'a tool'} was not whole" if broken else "it was empty"
        is_spent = finish.reply_tokens >= options.max_tokens
        finish = replace(finish, outcome="cut_off" if is_spent else "failed", reason=reason)
    return replace(finish, provider_state=None)  # It describes calls and thinking that will not be sent back.


def _without_thinking(pieces: Iterable[Piece], model: LanguageModel, options: Options) -> Iterator[Piece]:
    """Text is held back for as long as it may be the thinking with which some models open."""
    text, thought, is_held = "", "", True
    may_lack_tag = not options.is_streamed or model in _opens_no_tag
    for piece in pieces:
        if isinstance(piece, str):
            text += piece
            if not is_held:
                yield from filter(None, [piece])
                continue
            # What follows a tag tells whether it is only named, so the last character is not yet judged.
            if not thought and 0 < (end := _end_of_thought(text)) < len(text):
                thought, text = text[:end], text[end:]
            if (text := text.lstrip() if thought else text) and (thought or not _may_be_thought(text, may_lack_tag)):
                is_held = False
                yield text
        elif isinstance(piece, Finish):
            if is_held and (text.lstrip().startswith("<think>") or _end_of_thought(text)):  # No answer followed.
                thought = text
            elif is_held and text.strip():
                yield text
            thought = thought or text[: _end_of_thought(text)]
            if thought and not thought.lstrip().startswith("<think>"):
                _opens_no_tag.add(model)
            inner = thought.replace("<think>", "").replace("</think>", "").strip()
            yield replace(piece, thought_tokens=piece.thought_tokens or (model.count(inner) if inner else 0))
        else:
            yield piece


def _end_of_thought(text: str) -> int:
    """Just past its closing tag, or 0."""
    if text.lstrip().startswith("<think>"):
        return text.find("</think>") + len("</think>") if "</think>" in text else 0
    found = None if _is_data(text) or "</think>" not in text else _LONE_CLOSING_TAG.search(text)
    return found.end() if found and "<think>" not in text[: found.start()] else 0


def _may_be_thought(text: str, may_lack_tag: bool) -> bool:
    opening = text.lstrip().lower()[:40]
    is_like_one = any(opening[: len(known)] == known[: len(opening)] for known in ("<think>", *_THOUGHT_OPENINGS))
    return is_like_one or (may_lack_tag and not _is_data(text))


def _is_data(text: str) -> bool:
    return text.lstrip().startswith(("{", "[", "```"))


def is_json(text: str) -> bool:
    try:
        json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return False
    return True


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


def reply_message(text: str, calls: Sequence[Call], provider_state: dict[str, Any] | None = None) -> Message:
    listed = [{"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}} for c in calls]
    return {
        "role": "assistant",
        "content": text or (None if calls else ""),
        **({"tool_calls": listed} if calls else {}),
        **({PROVIDER_STATE: provider_state} if provider_state else {}),
    }


def split_system(messages: Sequence[Message]) -> tuple[str, list[Message]]:
    """A system message counts wherever it stands."""
    roles = ("system", "developer")
    system = [text_of(message) for message in messages if message["role"] in roles]
    return "\n\n".join(system), [message for message in messages if message["role"] not in roles]


def read_json(reply: str) -> Any:
    """The JSON object in a reply, whatever prose or fence is around it. Raises ValueError."""
    reply = re.sub(r"(?s)\A\s*<think>.*?(?:</think>|\Z)", "", reply)
    try:
        return json.JSONDecoder(strict=False).raw_decode(reply, reply.index("{"))[0]
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error
