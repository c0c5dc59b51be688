"""What the async client and the proxy share: a vault for each user, and a provider's request through the turn loop."""

import asyncio
import json
import re
import threading
from collections.abc import AsyncGenerator, Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from icecli.apps import anthropic_wire, responses_items, responses_wire, wire
from icecli.apps.chat import REPLY_TOKENS
from icecli.apps.loops import TurnLoop, prompt_limit
from icecli.apps.prompt import PromptBuilder
from icecli.apps.wire import Api
from icecli.base.encoding import repair
from icecli.base.errors import IceError
from icecli.base.ids import make_id
from icecli.conversations import messages
from icecli.conversations.messages import ORIGINAL
from icecli.conversations.sessions import session_header
from icecli.index.embedding import fetch_models
from icecli.models import catalog
from icecli.models.language import LanguageModel, Message, ModelFailed, Options, Piece
from icecli.models.providers.connection import Cancellation
from icecli.models.providers.failures import MALFORMED
from icecli.models.providers.failures import blames_message as blames_message
from icecli.models.providers.openai import Fetch, server_facts
from icecli.models.tokens import TokenCounter, load_token_counter
from icecli.sdk.operations import positive, run_indexed
from icecli.sdk.vault import Vault

Json = dict[str, Any]
_OPEN_VAULTS = 64
_DEFAULT_INPUT_TOKENS = 16000
# Claude Code's `metadata.user_id`, as JSON or in its older form. It names an installation and a session.
_CLAUDE_CODE_ID = re.compile(r'\{(?=.*"device_id")(?=.*"session_id").*|user_[0-9a-f]{64}_account_[\w-]*_session_.+')
_WIRES = {"chat": wire, "messages": anthropic_wire, "responses": responses_wire}
_RESPONSES = "responses"  # The state that gives the conversation of each response that a provider holds.
# A system prompt that opens so makes the user's messages material, and not the user's own rules.
_WORKS_ON_TEXT = re.compile(r"(?i)\b(?:translat|summari[sz]|proofread|rewrite|paraphras|classif|moderat|extract)")


@dataclass(frozen=True)
class Caller:
    """With a `session`, the caller may send only its new messages. `hint` names one that is always resent."""

    user: str | None = None
    session: str | None = None
    hint: str | None = None
    api: Api = "chat"
    is_subagent: bool = False

    @property
    def anthropic(self) -> bool:
        return self.api == "messages"


def end_user(body: Json) -> str | None:
    """Return the end user that a request names in OpenAI's or Anthropic's fields. A person's own agent names none."""
    metadata = body.get("metadata")
    in_metadata = metadata.get("user_id") if isinstance(metadata, dict) else None
    fields = {"safety_identifier": body.get("safety_identifier"), "user": body.get("user")}
    if not (isinstance(in_metadata, str) and _CLAUDE_CODE_ID.fullmatch(in_metadata[:1000])):
        fields["metadata.user_id"] = in_metadata
    for name, value in fields.items():
        if value is not None and type(value) not in (str, int):
            raise IceError(f"`{name}` is not text.", "Send the user's id as a string.")
        if value is not None and str(value).strip():
            return str(value)
    return None


def upstream_window(fetch: Fetch, model: str) -> int | None:
    """Return the model's window, or None if the upstream does not tell it in a form that we know."""
    try:
        return server_facts(fetch, model).window
    except MALFORMED:
        return None


class Gateway:
    def __init__(self, vault: Vault, max_input_tokens: int | None, name: str) -> None:
        self.vault = vault
        self._limit = (
            _DEFAULT_INPUT_TOKENS if max_input_tokens is None else positive("max_input_tokens", max_input_tokens)
        )
        self._is_limit_chosen = max_input_tokens is not None
        self._name = name
        self._users: dict[str, Vault] = {}
        self._models: dict[str | None, LanguageModel] = {}
        self._users_lock, self._models_lock = threading.Lock(), threading.Lock()
        fetch_models(vault._store.reporter, insist=False)
        vault.search("ready")  # Builds the index and loads the encoder, which the first request need not wait for.
        load_token_counter()

    def vault_for(self, user: str | None) -> Vault:
        if user is None:
            return self.vault
        opened = self._users.get(user) or self.vault.for_user(user)  # Outside the lock: making a vault takes a while.
        with self._users_lock:
            self._users[user] = vault = self._users.pop(user, opened)
            idle = self._users.pop(next(iter(self._users))) if len(self._users) > _OPEN_VAULTS else None
        if idle:
            threading.Thread(target=idle.close).start()  # It waits for any request that still uses that vault.
        return vault

    def model(self, name: str | None) -> LanguageModel:
        with self._models_lock:
            if name not in self._models:
                self._models[name] = catalog.open_model(name, self.vault._store.reporter, self._limit + REPLY_TOKENS)
            return self._models[name]

    def prepare(self, body: Json, caller: Caller, window: int | None) -> tuple[Json, Callable[[Message | None], None]]:
        """Return the request to send upstream, and a function that records its reply (or None, for a refusal).

        `window` is the upstream's, if it has told it.
        """
        if caller.api == "responses":
            return self._prepare_response(body, caller, window)
        system, said = messages.checked(body.get("messages"))
        opening = [body.get("system"), system, said[0] if said else None]
        fixed = [body.get("system"), system, body.get("tools")]
        builder = self._builder(caller, opening, fixed, window, load_token_counter())
        builder.anthropic = caller.anthropic
        if said:
            prompt = run_indexed(builder.store, builder.prepare, said, fixed, continues=_continues(caller, said))
        else:
            prompt = run_indexed(builder.store, builder.head, fixed)
        if caller.anthropic:
            head = {"system": messages.with_text(body.get("system"), prompt.head)} if prompt.head else {}
            sent = {**body, **head, "messages": [*system, *prompt.messages]}
        else:
            sent = {**body, "messages": [*messages.with_head(system, prompt.head), *prompt.messages]}

        def record(reply: Message | None) -> None:
            if reply:
                run_indexed(builder.store, builder.record, reply)
            if not reply or reply["is_refused"]:
                run_indexed(builder.store, builder.record_refusal)

        return sent, record

    async def complete(self, body: Json, caller: Caller, model_name: str | None) -> AsyncGenerator[Json, None]:
        """Answer it ourselves: the events of a stream, or else the one whole reply.

        A model may keep its caller waiting for long, so it gets no thread of a shared pool. If the caller leaves,
        a provider's call is closed at once, and any other model is stopped at its next piece.
        """
        cancellation = Cancellation()
        worker, loop = ThreadPoolExecutor(1, initializer=cancellation.attach), asyncio.get_running_loop()
        events = self._events(body, caller, model_name, cancellation.is_cancelled)
        try:
            while (event := await loop.run_in_executor(worker, next, events, None)) is not None:
                yield event
        finally:
            cancellation.cancel()
            worker.submit(events.close)
            worker.shutdown(wait=False)

    def _events(
        self, body: Json, caller: Caller, model_name: str | None, has_left: Callable[[], bool]
    ) -> Generator[Json, None, None]:
        api = _WIRES[caller.api]
        request, model = wire.read(api.as_chat(body), REPLY_TOKENS), self.model(model_name)
        if request.unused:
            self._report_unused(request.unused)
        system, said = request.system, request.said
        if not said:  # Most models need a turn to answer. As a subagent's prompt, it is not taken for the user's words.
            system, said = system[:-1], [{"role": "user", "content": system[-1]["content"]}]
            caller = replace(caller, is_subagent=True)
        # A hosted model that reports the window that we opened it with may well have a larger one.
        window = model.window if model.is_local or model.window < self._limit + REPLY_TOKENS else None
        builder = self._builder(caller, [system, said[0]], [*system, *request.options.tools], window, model.count)
        loop = TurnLoop(
            replace(builder, memory_first=True), model, partial(run_indexed, builder.store), has_left=has_left
        )
        loop.as_resent = partial(api.as_resent, body)
        ask = partial(loop.reply, system, said, continues=_continues(caller, said))
        with closing(self._reply(ask, request.options)) as reply:
            pieces, name = wire.raising_failure(reply, model.name), str(body.get("model") or model.name)
            yield from api.events(pieces, name, body) if body.get("stream") else [api.whole(pieces, name, body)]

    def _reply(
        self, ask: Callable[[Options], Generator[Piece, None, None]], options: Options
    ) -> Generator[Piece, None, None]:
        """Ask the model.

        Clients send some hints to every model, so one that refuses a hint is asked again without it.
        """
        has_begun = False
        try:
            with closing(ask(options)) as pieces:
                for piece in pieces:
                    has_begun = True
                    yield piece
        except ModelFailed as error:
            if has_begun or not (hint := wire.refused_hint(error, options)):
                raise
            self._report_unused(hint)
            yield from self._reply(ask, replace(options, **hint))

    def _report_unused(self, names: Iterable[str]) -> None:
        self.vault._store.reporter.notice_once(f"These options are not passed to the model: {', '.join(names)}.")

    def count_tokens(self, body: Json, api: Api, model_name: str | None) -> int:
        """Return an estimate for the request as it came, with no memory."""
        request = wire.read(_WIRES[api].as_chat(body), REPLY_TOKENS)
        count = self.model(model_name).count
        return sum(messages.tokens(each, count) for each in (*request.system, *request.said, *request.options.tools))

    def close(self) -> None:
        for vault in (*self._users.values(), self.vault):
            vault.close()

    def _prepare_response(
        self, body: Json, caller: Caller, window: int | None
    ) -> tuple[Json, Callable[[Json | None], None]]:
        if body.get("background"):
            raise IceError("`background` is not served: the reply could not be recorded.", "Leave it out.")
        system, said = responses_items.read(body)
        is_held = bool(
            body.get("previous_response_id") or responses_items.conversation_id(body)
        )  # The provider has the history.
        if is_held:
            caller = replace(caller, hint=self._held_conversation(body, caller.user))
            self.vault._store.reporter.notice_once(
                "A history that the provider holds (`previous_response_id`, `conversation`) cannot be paged out."
            )
        opening = [body.get("instructions"), system, said[0] if said else body.get("prompt")]
        added_tools = responses_items.added_tools([*system, *said])
        fixed = [body.get("instructions"), system, body.get("tools"), [each[ORIGINAL] for each in added_tools]]
        builder = self._builder(caller, opening, fixed, window, load_token_counter())
        if said:
            continues = is_held or _continues(caller, said)
            prompt = run_indexed(builder.store, builder.prepare, said, fixed, continues=continues)
        else:
            prompt = run_indexed(builder.store, builder.head, fixed)
        forms = {id(message[ORIGINAL]): message for message in prompt.messages if ORIGINAL in message}
        if is_held:
            shown = [forms.get(id(message[ORIGINAL]), message) for message in said]
        else:  # Tools stay on offer when the turn that brought them is paged out.
            shown = [
                *(each for each in responses_items.added_tools(said) if id(each[ORIGINAL]) not in forms),
                *prompt.messages,
            ]
        sent = dict(body)
        if said:
            sent["input"] = responses_items.to_items([*system, *shown], body.get("tools"))
        if prompt.head:  # Unlike a message, `instructions` are not carried into the next response.
            sent["instructions"] = messages.with_text(body.get("instructions"), prompt.head)

        def record(response: Json | None) -> None:
            if response is None:
                run_indexed(builder.store, builder.record_refusal)
                return
            run_indexed(builder.store, builder.record, *map(responses_items.to_message, response["output"]))
            if response["is_refused"]:
                run_indexed(builder.store, builder.record_refusal)
            if response.get("id") and body.get("store") is not False:
                builder.store.ledger.set_state(make_id(repair(response["id"])), _RESPONSES, builder.header.id)

        return sent, record

    def _held_conversation(self, body: Json, user: str | None) -> str:
        """Return our name for the conversation that the request goes on with. It may have begun without us."""
        previous = body.get("previous_response_id")
        known = previous and self.vault_for(user)._store.ledger.state(make_id(repair(previous)), _RESPONSES)
        return known or f"{self._name}:{previous or responses_items.conversation_id(body)}"

    def _builder(
        self, caller: Caller, opening: Any, fixed: Any, window: int | None, count: TokenCounter
    ) -> PromptBuilder:
        store = self.vault_for(caller.user)._store
        name = repair(caller.session or caller.hint or f"{self._name}-{make_id(messages.canonical(opening))}")
        header = run_indexed(store, session_header, store.ledger, name, self._name)
        is_material = caller.is_subagent or bool(_WORKS_ON_TEXT.search(json.dumps(opening[:-1])[:300]))
        is_anonymous = not (caller.session or caller.hint)
        limit = self._limit_for(messages.tokens(fixed, count), window)
        builder = PromptBuilder(store, header, limit, count, is_delegated=is_material, is_anonymous=is_anonymous)
        return replace(builder, never_cuts=True, model_window=window)

    def _limit_for(self, fixed_tokens: int, window: int | None) -> int:
        """Return the size at which old turns are paged out.

        A coding agent's system prompt and tools can fill the limit alone, and it cannot work without its recent turns.
        So the limit grows to leave them room, unless the user chose it and it can be kept.
        """
        limit = self._limit
        if not self._is_limit_chosen or fixed_tokens >= limit:
            limit = max(limit, fixed_tokens + limit // 2)
        return min(limit, prompt_limit(window, REPLY_TOKENS)) if window else limit


def _continues(caller: Caller, said: list[Message]) -> bool:
    return bool(caller.session) and not messages.is_whole_history(said)
