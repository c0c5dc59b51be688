"""Cleans a model's reply: drops its thinking, lets only whole tool calls through, and gives it one outcome."""

import re
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import wraps
from typing import TypeVar
from weakref import WeakSet

from icecli.models.language import Call, Finish, LanguageModel, Message, ModelFailed, Options, Piece, is_json

_OPEN, _CLOSE = "<think>", "</think>"
# Where a chat template writes `<think>` itself, the reply has only the closing tag. One that is merely named is none.
_LONE_CLOSING_TAG = re.compile(r"(?<!\w )</think>(?![`'\"])")
# Until a model has closed such a tag, only these tell its streamed thinking from an answer. Few answers open so.
_THOUGHT_OPENINGS = (
    *(_OPEN, "okay, so", "okay, let", "okay, the user", "alright, so", "hmm,"),
    *("the user ", "let me think", "thinking process"),
)
_opens_no_tag: WeakSet[LanguageModel] = WeakSet()

_Model = TypeVar("_Model", bound=LanguageModel)
_Stream = Callable[[_Model, Sequence[Message], Options], Iterator[Piece]]


def without_thinking(pieces: Iterable[Piece], model: LanguageModel, options: Options) -> Iterator[Piece]:
    """Drop thinking from a stream. Text is held back for as long as it may be thinking."""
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
            text = text.lstrip() if thought else text
            if text and (thought or not _may_be_thought(text, may_lack_tag)):
                is_held = False
                yield text
        elif isinstance(piece, Finish):
            if is_held and (_has_opening_tag(text) or _end_of_thought(text)):  # No answer followed.
                thought = text
            elif is_held and text.strip():
                yield text
            thought = thought or text[: _end_of_thought(text)]
            if thought and not _has_opening_tag(thought):
                _opens_no_tag.add(model)
            inner = thought.replace(_OPEN, "").replace(_CLOSE, "").strip()
            yield replace(piece, thought_tokens=piece.thought_tokens or (model.count(inner) if inner else 0))
        else:
            yield piece


def after_thinking(reply: str) -> str:
    """Return a whole reply without its thinking. A stream can only show that text was thinking after passing it on."""
    end = _end_of_thought(reply)
    return reply[end:].lstrip() if end else reply


def _end_of_thought(text: str) -> int:
    """Return the position just past a thought's closing tag, or 0."""
    if _CLOSE not in text or _is_data(text):
        return 0
    if _has_opening_tag(text):
        return text.index(_CLOSE) + len(_CLOSE)
    outside_code = (tag for tag in _LONE_CLOSING_TAG.finditer(text) if text.count("```", 0, tag.start()) % 2 == 0)
    found = next(outside_code, None)
    return found.end() if found and _OPEN not in text[: found.start()] else 0


def _may_be_thought(text: str, may_lack_tag: bool) -> bool:
    opening = text.lstrip()[:40].lower()
    is_like_one = any(opening.startswith(known) or known.startswith(opening) for known in _THOUGHT_OPENINGS)
    return is_like_one or (may_lack_tag and not _is_data(text))


def _has_opening_tag(text: str) -> bool:
    return text.lstrip().startswith(_OPEN)


def _is_data(text: str) -> bool:
    return text.lstrip().startswith(("{", "[", "```"))


def checked(stream: _Stream[_Model]) -> _Stream[_Model]:
    """Makes a model's `stream` keep the promises of `LanguageModel.stream`, and drops `<think>` text."""

    @wraps(stream)
    def checked_stream(model: _Model, messages: Sequence[Message], options: Options) -> Iterator[Piece]:
        def pieces() -> Generator[Piece, None, None]:
            yield from stream(model, messages, options)

        has_text, calls, finish = False, [], None
        with closing(pieces()) as source:  # A caller that leaves ends the call at once.
            for piece in without_thinking(source, model, options):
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
    """Decide a reply's outcome from the reply. Servers say "stop" after calls, and "tool_calls" after half of one."""
    if finish.succeeded:
        broken = next((call for call in calls if not (call.name and is_json(call.arguments))), None)
        if not broken and (has_text or calls or options.stop):  # A stop sequence may come before any text.
            return replace(finish, outcome="wants_tools" if calls else "finished")
        reason = f"its call of {broken.name or 'a tool'} was not whole" if broken else "it was empty"
        is_spent = finish.reply_tokens >= options.max_tokens
        finish = replace(finish, outcome="cut_off" if is_spent else "failed", reason=reason)
    return replace(finish, provider_state=None)  # It describes calls and thinking that will not be sent back.
