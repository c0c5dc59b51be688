"""The turn loop: save what was said, make the prompt, stream the reply, save that."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from icecli.base.errors import IceError
from icecli.chat import messages
from icecli.chat.prompt import Prompt, PromptBuilder
from icecli.models.language import Call, Finish, LanguageModel, Message, ModelFailed, Options, Piece, reply_message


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
        """What was said is saved before this returns; the model runs as the pieces are taken."""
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
