"""What holds for every provider: the model's window, room for thinking, retries and workarounds."""

import os
import re
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from icecli.base.errors import IceError
from icecli.base.settings import user_number
from icecli.models import language
from icecli.models.language import PROVIDER_STATE, Finish, Message, ModelFailed, Options, Piece, without_state
from icecli.models.outcomes import checked
from icecli.models.providers import failures
from icecli.models.providers.connection import ignore_keep_alives, make_cancellable, raise_if_cancelled
from icecli.models.tokens import load_token_counter

THINKING_ROOM = 8192  # Tokens on top of `max_tokens`, since providers count thinking as part of the reply.
CONNECT_SECONDS = 5
LOOKUP_SECONDS = 10
# For each provider's httpx2 client.
EVENT_HOOKS: dict[str, list[Callable[..., Any]]] = {"request": [make_cancellable], "response": [ignore_keep_alives]}
# The workarounds that several providers share.
NO_STATE = "no_state"  # For a provider that no longer accepts its own state.
NO_TOOLS = "no_tools"
KEEP_THINKING = "keep_thinking"
_RETRY_DELAYS = (0.5, 1.0)
_SMALLEST_CAP = 1024  # A cap that a server finds too large is halved, down to this.
_COUNTING_MARGIN = 1.25  # Our token counter is not the model's own.
_LONGEST_TIMEOUT = 10**6  # A socket takes little more.


@dataclass(frozen=True)
class Facts:
    """What a server says of its model."""

    window: int | None = None
    longest_reply: int | None = None
    thinks: bool = False  # It may, unless told not to.
    can_stop_thinking: bool = True
    takes_tools: bool = True
    features: frozenset[str] = frozenset()  # In the provider's own words.


@dataclass(frozen=True)
class Request:
    messages: Sequence[Message]
    options: Options
    cap: int  # Tokens of thinking and answer together.
    workarounds: frozenset[str]

    @property
    def thinking(self) -> bool | None:
        """Return whether to ask for thinking, or None for a model that cannot stop thinking."""
        return self.options.thinking or None if KEEP_THINKING in self.workarounds else self.options.thinking


class ProviderModel:
    knows_tools = True
    key_variable: str
    _errors: tuple[type[Exception], ...]  # What its SDK raises.
    # Each workaround, and the words of the refusal that calls for it. Servers have no other way to say so.
    _workaround_signs: tuple[tuple[str, str], ...] = ()

    def __init__(self, name: str, window: int) -> None:
        self.name = name
        self._configured_window = window
        self._provider, _, self._model = name.partition(":")
        self._timeout = min(user_number("model_timeout"), _LONGEST_TIMEOUT)
        self._count_tokens = load_token_counter()
        self._known_facts: Facts | None = None
        self._is_lookup_due = False
        self._workarounds: frozenset[str] = frozenset()
        self._thought_under: set[bool | None] = set()  # The values of `Options.thinking` under which it has thought.

    @property
    def window(self) -> int:
        return min(self._configured_window, self._facts.window or self._configured_window)

    @property
    def is_local(self) -> bool:
        return False

    def count(self, text: str) -> int:
        return self._count_tokens(text)

    def stream(self, messages: Sequence[Message], options: Options) -> Iterator[Piece]:
        """Stream a reply. If unannounced thinking starves the answer, ask again with more room."""
        if self._is_lookup_due:
            self._known_facts = None
        had_room, is_shown = self._expects_thinking(options), False
        held: list[Piece] = []
        for piece in self._answer(messages, options):
            if isinstance(piece, Finish):
                if piece.thought_tokens:
                    self._thought_under.add(options.thinking)
                if piece.cut_off and piece.thought_tokens and not (had_room or is_shown or piece.is_window_full):
                    yield from (_with_usage_of(piece, again) for again in self._answer(messages, options))
                else:
                    yield from (*held, piece)
            elif options.is_streamed:
                is_shown = True
                yield piece
            else:
                held.append(piece)

    def _look_up(self) -> Facts:
        raise NotImplementedError

    def _call(self, request: Request) -> Generator[Piece, None, None]:
        """Yields "" as soon as the server has accepted the request. From then on, nothing is tried again."""
        raise NotImplementedError

    def _failure(self, error: Exception) -> ModelFailed:
        return failures.translate(error, self.name, self.key_variable, self._timeout)

    @property
    def _facts(self) -> Facts:
        if (facts := self._known_facts) is None:
            try:
                facts, self._is_lookup_due = self._look_up(), False
            except self._errors + failures.MALFORMED as error:  # If the server is at fault, the call will say so.
                facts, self._is_lookup_due = Facts(), self._may_answer_later(error)
            self._known_facts = facts
        return facts

    def _may_answer_later(self, error: Exception) -> bool:
        return isinstance(error, self._errors) and self._failure(error).status >= 500

    def _answer(self, messages: Sequence[Message], options: Options) -> Iterator[Piece]:
        """Stream the answer, and cut one that runs on into the room that is meant for thinking."""
        has_room, tokens = self._expects_thinking(options), 0
        for piece in self._ask(messages, options):
            yield piece
            if has_room and isinstance(piece, str):
                tokens += self.count(piece)
                if tokens > options.max_tokens * _COUNTING_MARGIN:
                    yield Finish("cut_off", self._prompt_tokens(messages, options), reply_tokens=tokens)
                    return

    @checked
    def _ask(self, messages: Sequence[Message], options: Options) -> Iterator[Piece]:
        if options.tools and not self._facts.takes_tools:  # Such a server may drop them in silence.
            if not (options.tools_are_optional or options.tool_choice == "none"):
                raise language.unsupported(self.name, "tools, as its chat template has no place for them")
            options = replace(options, tools=())
        cap = self._cap(messages, options)
        with closing(self._call_until_accepted(Request(messages, options, cap, self._workarounds))) as pieces:
            for piece in pieces:
                yield self._held_against_window(piece, cap) if isinstance(piece, Finish) else piece

    def _held_against_window(self, finish: Finish, cap: int) -> Finish:
        """Report a full window if the counts show one, since few servers say that it was the limit."""
        if finish.prompt_tokens == self._facts.window:
            return replace(finish, outcome="cut_off", is_window_full=True, reason="the server cut the prompt")
        is_full = finish.prompt_tokens + finish.reply_tokens >= self.window - 2
        return (
            replace(finish, is_window_full=True) if finish.cut_off and is_full and finish.reply_tokens < cap else finish
        )

    def _call_until_accepted(self, request: Request) -> Generator[Piece, None, None]:
        delays = iter(_RETRY_DELAYS)
        while True:
            is_accepted = False
            try:
                with closing(self._call(_worked_around(request))) as pieces:
                    for piece in pieces:
                        is_accepted = True
                        yield piece
            except self._errors + failures.MALFORMED as error:
                raise_if_cancelled()
                failure = self._failure(error)
                if is_accepted:
                    raise failure from error
                if request.cap > _SMALLEST_CAP and failures.refuses_cap(error, request.cap):
                    request = replace(request, cap=max(_SMALLEST_CAP, request.cap // 2))
                elif workaround := self._workaround(error, failure, request):
                    request = replace(request, workarounds=request.workarounds | {workaround})
                elif isinstance(error, self._errors) and (wait := failures.wait(error, next(delays, None))) is not None:
                    time.sleep(wait)
                else:
                    raise failure from error
            else:
                self._workarounds |= request.workarounds - {NO_STATE}
                self.knows_tools = NO_TOOLS not in self._workarounds
                return

    def _workaround(self, error: Exception, failure: ModelFailed, request: Request) -> str | None:
        if failure.status not in (400, 404, 422, 500) or failures.TOO_LONG.search(failure.problem):
            return None
        detail = failures.detail_of(error)
        for workaround, sign in self._workaround_signs:
            if workaround not in request.workarounds and re.search(sign, detail, re.IGNORECASE):
                return workaround
        if _worked_around(request).options.tools and failures.refuses_tools(detail):
            if request.options.tools_are_optional:
                return NO_TOOLS
            raise language.unsupported(self.name, f"these tools ({detail[:300]})") from error
        return None

    def _expects_thinking(self, options: Options) -> bool:
        if options.thinking or options.thinking in self._thought_under:
            return True
        return self._facts.thinks and (options.thinking is None or not self._facts.can_stop_thinking)

    def _cap(self, messages: Sequence[Message], options: Options) -> int:
        room = THINKING_ROOM if self._expects_thinking(options) else 0
        if room and self._facts.window:  # Some servers refuse a cap that the window cannot hold.
            prompt = int(self._prompt_tokens(messages, options) * _COUNTING_MARGIN)
            room = max(0, min(room, self._facts.window - options.max_tokens - prompt))
        return min(options.max_tokens + room, self._facts.longest_reply or options.max_tokens + room)

    def _prompt_tokens(self, messages: Sequence[Message], options: Options) -> int:
        texts = [f"{message['role']}: {language.text_of(message)} {language.calls_of(message)}" for message in messages]
        return sum(map(self.count, [*texts, *map(str, options.tools)]))

    def _state(self, **fields: Any) -> dict[str, Any] | None:
        kept = {name: value for name, value in fields.items() if value}
        return {"provider": self._provider, "model": self._model, **kept} if kept else None

    def _state_in(self, message: Message) -> dict[str, Any]:
        """Return a message's provider state if it is this model's own. To another model, a signature is invalid."""
        state = message.get(PROVIDER_STATE)
        is_own = isinstance(state, dict) and (state.get("provider"), state.get("model")) == (
            self._provider,
            self._model,
        )
        return message[PROVIDER_STATE] if is_own else {}

    def _key(self, *variables: str) -> str:
        if key := next(filter(None, map(os.environ.get, variables)), None):
            return key
        raise IceError(f"{self.name} needs a key, and {variables[0]} is not set.", "Set it, or choose another model.")


def given(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def positive(value: object) -> int | None:
    return value if type(value) is int and value > 0 else None


def _worked_around(request: Request) -> Request:
    if NO_STATE in request.workarounds:
        request = replace(request, messages=[without_state(message) for message in request.messages])
    if NO_TOOLS in request.workarounds and request.options.tools_are_optional:
        request = replace(request, options=replace(request.options, tools=()))
    return request


def _with_usage_of(first: Finish, piece: Piece) -> Piece:
    if not isinstance(piece, Finish):
        return piece
    return replace(
        piece,
        prompt_tokens=first.prompt_tokens + piece.prompt_tokens,
        reply_tokens=first.reply_tokens + piece.reply_tokens,
        thought_tokens=first.thought_tokens + piece.thought_tokens,
    )
