"""Gives each model's reply its one outcome, and lets only whole calls through."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import wraps
from typing import TypeVar

from icecli.models.language import Call, Finish, LanguageModel, Message, ModelFailed, Options, Piece, is_json
from icecli.models.think_tags import without_thinking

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
    """Servers say "stop" after calls, and "tool_calls" after half of one, so the reply itself decides."""
    if finish.succeeded:
        broken = next((call for call in calls if not (call.name and is_json(call.arguments))), None)
        if not broken and (has_text or calls or options.stop):  # A stop sequence may come before any text.
            return replace(finish, outcome="wants_tools" if calls else "finished")
        reason = f"its call of {broken.name or 'a tool'} was not whole" if broken else "it was empty"
        is_spent = finish.reply_tokens >= options.max_tokens
        finish = replace(finish, outcome="cut_off" if is_spent else "failed", reason=reason)
    return replace(finish, provider_state=None)  # It describes calls and thinking that will not be sent back.
