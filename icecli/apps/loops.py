"""Runs one turn of a chat, and the loop in which a model calls tools until it answers."""

import json
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from icecli.apps.prompt import Prompt, PromptBuilder
from icecli.apps.tools import Toolbox
from icecli.base.errors import IceError
from icecli.checks.guard import Guard
from icecli.conversations import messages
from icecli.models.language import (
    Call,
    Finish,
    LanguageModel,
    Message,
    ModelFailed,
    Options,
    Piece,
    arguments_of,
    reply_message,
)

_REFLECT = (
    "\n\nThat step made no progress. Before you go on, say what you have learned, why it did not help, "
    "and what you will do differently."
)
_LAST_STEP = "\n\nNo steps are left. Answer now with what you have, and say what is not done."


@dataclass
class TurnLoop:
    """`guarded(function, *arguments)` runs work on the vault, one caller at a time.

    Nothing is held while the model runs.
    """

    builder: PromptBuilder
    model: LanguageModel
    guarded: Callable[..., Any]
    prompt: Prompt | None = None
    sent: Sequence[Message] = ()
    has_left: Callable[[], bool] = bool  # Whether the caller has stopped waiting for the reply.
    as_resent: Callable[[Call], Call] = lambda call: call  # A call is saved as the caller will spell it, so only once.

    def reply(
        self, system: Sequence[Message], said: Sequence[Message], options: Options, continues: bool
    ) -> Generator[Piece, None, None]:
        """Save what was said, and return the reply's pieces. The model runs as they are taken."""
        fixed = [*system, *options.tools]
        prompt = self.prompt = self.guarded(self.builder.prepare, said, fixed, continues=continues, is_for_model=True)
        self.sent = [*messages.with_head(system, prompt.head), *prompt.messages]
        return self._stream(options)

    def _stream(self, options: Options) -> Generator[Piece, None, None]:
        text, calls, finish, is_refused = "", [], None, False
        try:
            for piece in self._while_wanted(options):
                if isinstance(piece, Finish):
                    finish, is_refused = piece, piece.outcome == "refused"
                elif piece:
                    text += piece if isinstance(piece, str) else ""
                    calls += [self.as_resent(piece)] if isinstance(piece, Call) else []
                    yield piece
        except ModelFailed as error:
            is_refused = error.blames_message
            raise
        finally:  # A reply that was stopped is part of the conversation too.
            if text or calls:
                self.guarded(self.builder.record, reply_message(text, calls, finish.provider_state if finish else None))
            if is_refused:
                self.guarded(self.builder.record_refusal)
        if finish:  # Last, so that a caller who acts on it finds the reply saved.
            yield finish

    def _while_wanted(self, options: Options) -> Generator[Piece, None, None]:
        if not self.has_left():
            yield from takewhile(lambda _: not self.has_left(), self.model.stream(self.sent, options))
        if self.has_left():
            raise IceError("The reply was stopped, as its caller left.", "Ask again.")


def prompt_limit(window: int, reply_tokens: int) -> int:
    return window - min(reply_tokens, window // 4)


@dataclass(frozen=True)
class Step:
    """One call of a tool. Its `status` is succeeded, failed or refused."""

    number: int
    tool: str
    arguments: dict[str, object]
    result: str
    status: str


def run_loop(
    loop: TurnLoop,
    system: Sequence[Message],
    request: str,
    toolbox: Toolbox,
    options: Options,
    steps: int,
    guard: Guard | None = None,
) -> Iterator[Piece | Step]:
    said: list[Message] = [{"role": "user", "content": request}]
    done: dict[str, Step] = {}
    for number in range(1, steps + 2):
        calls = []
        for piece in loop.reply(system, said, replace(options, tools=toolbox.schemas), continues=True):
            calls += [piece] if isinstance(piece, Call) else []
            yield piece
        if not calls or number > steps:
            return
        seen = {step.result for step in done.values()}
        taken = [_take(toolbox, call, number, done, guard) for call in calls]
        yield from taken
        said = [{"role": "tool", "tool_call_id": c.id, "content": s.result} for c, s in zip(calls, taken, strict=True)]
        if number == steps:
            said[-1]["content"] += _LAST_STEP
        elif not any(
            step.status == "succeeded" and (step.result not in seen or len(step.result) < 20) for step in taken
        ):
            said[-1]["content"] += _REFLECT


def _take(toolbox: Toolbox, call: Call, number: int, done: dict[str, Step], guard: Guard | None) -> Step:
    arguments = arguments_of(call)
    key = json.dumps([call.name, arguments], sort_keys=True)
    if earlier := done.get(key):
        result = f"Refused: this same call was made at step {earlier.number}. It gave: {earlier.result[:500]}"
        return Step(number, call.name, arguments, result, "refused")
    if guard and (refusal := guard.refusal(None, arguments)):
        return Step(number, call.name, arguments, refusal.reason, "refused")
    result, worked = toolbox.run(call)
    if guard:
        guard.follow(None, arguments, has_failed=lambda: not worked)
    done[key] = Step(number, call.name, arguments, result, "succeeded" if worked else "failed")
    return done[key]
