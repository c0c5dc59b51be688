"""A conversation with a model, on top of a vault."""

import os
from collections.abc import Generator
from dataclasses import replace
from functools import partial

from icecli.apps.loops import TurnLoop, prompt_limit, run_loop
from icecli.apps.prompt import PromptBuilder
from icecli.apps.tools import Toolbox
from icecli.base.encoding import repair
from icecli.base.errors import IceError
from icecli.base.files import template
from icecli.base.turn import USER
from icecli.context.item import Item
from icecli.conversations.sessions import find_session, session_header
from icecli.conversations.tool_output import excerpt
from icecli.index.embedding import fetch_models
from icecli.index.store import Store
from icecli.models.catalog import open_model, require_chosen
from icecli.models.language import Finish, LanguageModel, Message, Options, explain
from icecli.retrieval.filters import SearchFilter
from icecli.retrieval.search import search, validated_query
from icecli.retrieval.show import show
from icecli.sdk.operations import positive, run_indexed, uses_index
from icecli.vault.document import Memory

REPLY_TOKENS = 2048
_AGENT = "ice chat"
_TOOL_STEPS = 4
_SHOWN_CHARS = 4000


def open_turn_loop(
    store: Store, session: str, model: LanguageModel, limit: int, agent: str, **traits: bool
) -> TurnLoop:
    header = run_indexed(store, session_header, store.ledger, repair(session), agent)
    return TurnLoop(
        PromptBuilder(store, header, limit, model.count, memory_first=True, **traits),
        model,
        partial(run_indexed, store),
    )


def memory_tools(store: Store, toolbox: Toolbox) -> None:
    """Add the read-only tools with which a model searches and shows memory."""

    def search_memory(query: str) -> str:
        """Search notes, earlier conversations, tool outputs and the project's files."""
        hits = run_indexed(store, search, store, validated_query(query), 5, SearchFilter())[:5]
        return "\n\n".join(f"{hit.id} {hit.flag}\n{hit.text[:700]}" for hit in hits) or "Nothing was found."

    def show_memory(reference: str, containing: str = "") -> str:
        """Read an id, or PATH:FIRST-LAST, in full; or only its lines that contain some text."""
        text = run_indexed(store, show, store, validated_query(reference), 0, None).text
        text = "\n".join(line for line in text.split("\n") if containing.lower() in line.lower())
        return text if len(text) <= _SHOWN_CHARS else excerpt(text, _SHOWN_CHARS)

    toolbox.add(search_memory)
    toolbox.add(show_memory)


class Chat:
    """After each `say`: what was recalled is in `sources`, the rules stated in `pinned`, all that was sent in
    `prompt`, and how the reply ended in `usage`.
    """

    def __init__(self, _store: Store, _session: str | None, _model: str | None, _window: int | None) -> None:
        store = self._store = _store
        require_chosen(_model)
        fetch_models(store.reporter, insist=False)
        model = open_model(_model, store.reporter, _window and positive("window", _window))
        known = _session and run_indexed(store, find_session, store, repair(_session))
        name = known or _session or f"chat-{os.urandom(4).hex()}"
        self._loop = open_turn_loop(
            store, name, model, prompt_limit(model.window, REPLY_TOKENS), _AGENT, is_attended=True
        )
        self._toolbox = Toolbox()
        if model.knows_tools and model.window >= 4096:
            memory_tools(store, self._toolbox)
        self.session: str = self._loop.builder.header.id
        self.model: str = model.name
        self.sources: tuple[Item, ...] = ()
        self.pinned: tuple[Memory, ...] = ()
        self.prompt: list[Message] = []
        self.usage = Finish()

    @uses_index
    def history(self) -> list[str]:
        """Return what the user said lately in this conversation, or else in the last chat; oldest first."""
        turns = self._store.index.turns
        chats = [row.key for row in turns.conversations(50) if row.agent == _AGENT]
        spoken = (turns.latest_spoken(id_, 200) for id_ in (self.session, *chats))
        return [row.turn.text for row in reversed(next(filter(None, spoken), [])) if row.turn.role == USER]

    def say(self, text: str, *, max_tokens: int = REPLY_TOKENS, whole: bool = False) -> Generator[str, None, None]:
        """Yield the reply as it comes. Closing the iterator stops the model, and keeps what it has said.

        A refusal or an empty reply raises. Text that was cut off gets a notice, or with `whole` raises too.
        """
        if not text.strip():
            raise IceError("There is nothing to say.", "Give some text.")
        loop, system = self._loop, [{"role": "system", "content": template("prompts/chat.md").strip()}]
        options = Options(min(max_tokens, loop.model.window - loop.builder.limit), tools_are_optional=True)
        self.sources, self.pinned, self.usage = (), (), Finish()
        has_text = False
        try:
            for piece in run_loop(loop, system, repair(text), self._toolbox, options, _TOOL_STEPS):
                self._take_prompt()
                if isinstance(piece, Finish):
                    self.usage = piece
                elif isinstance(piece, str):
                    has_text = has_text or bool(piece.strip())
                    yield piece
        finally:  # A rule is pinned even if the model never answers.
            self._take_prompt()
        if self.usage.outcome == "wants_tools":
            self.usage = replace(self.usage, outcome="failed", reason="it went on calling tools")
        if self.usage.cut_off and has_text and not whole:
            self._store.reporter.notice(str(explain(self.model, self.usage)))
        elif not self.usage.succeeded:
            raise explain(self.model, self.usage)

    def _take_prompt(self) -> None:
        """Count the latest prompt's tokens, once. Each step has a prompt of its own."""
        prompt, self._loop.prompt = self._loop.prompt, None
        if prompt:
            self.prompt = list(self._loop.sent)
            self.sources, self.pinned = self.sources + prompt.sources, self.pinned + prompt.pinned
