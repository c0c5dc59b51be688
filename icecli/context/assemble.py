"""Builds a context: what is pinned, then what is recalled, then the request."""

from dataclasses import dataclass
from datetime import datetime

from icecli.base.encoding import one_line
from icecli.base.errors import require_choice
from icecli.context import conversation, pinned
from icecli.context.budget import Packer
from icecli.context.excerpts import excerpts
from icecli.context.formats import FORMATS
from icecli.context.item import Context, Item
from icecli.context.pinned import paths_named
from icecli.context.recall import RECALLED_KINDS, candidates, choose
from icecli.conversations.requests import asks_where_we_left_off, topic_words
from icecli.conversations.sessions import conversation_id
from icecli.index.refresh import sync_turns
from icecli.index.store import Store
from icecli.models.tokens import load_token_counter
from icecli.retrieval.filters import SearchFilter
from icecli.retrieval.hit import Hit
from icecli.retrieval.query import changes_subject, is_small_talk
from icecli.workspace.files import old_scans

DEPTHS = ("pinned", "fast", "auto", "deep")
_LATEST_RESULTS = 3


@dataclass(frozen=True)
class ContextRequest:
    query: str
    budget: int
    depth: str = "auto"
    format: str = "markdown"
    session: str | None = None
    agent: str | None = None
    as_of: datetime | None = None

    def __post_init__(self) -> None:
        require_choice("depth", self.depth, DEPTHS)
        require_choice("format", self.format, tuple(FORMATS))

    @property
    def recalls(self) -> bool:
        is_chatter = self.query and self.depth != "fast" and is_small_talk(self.query)
        return self.depth != "pinned" and (not is_chatter or asks_where_we_left_off(self.query))

    @property
    def needs_index(self) -> bool:
        """Rules and tasks alone are read straight from the files."""
        return bool(self.session) or self.recalls


def assemble(store: Store, request: ContextRequest) -> Context:
    """The steps of `ice context`, in order. Each takes its share of the room that the earlier ones left."""
    # 1. Search.
    session, recent = None, []
    if request.session:
        sync_turns(store)
        session = conversation_id(store, request.session)
        recent = conversation.recent_turns(store, session, request.query)
    wants_handoff = request.recalls and asks_where_we_left_off(request.query)
    has_subject = topic_words(request.query) if wants_handoff else request.query
    found = _search(store, request, recent) if request.recalls and has_subject else []

    # 2. Pin the rules and the request, then the conversation's instructions and the tasks.
    packer = Packer(FORMATS[request.format], load_token_counter(), request.budget)
    named = pinned.scoped_rules(store, request.agent, paths_named(request.query))
    pinned.warn_of_drops(store)
    packer.pin([*pinned.rules(store, request.agent), *named], request.query)
    if packer.request != request.query:
        store.reporter.notice("The request does not fit the budget, so its middle is cut. Raise the budget.")
    if session:
        packer.fill(pinned.instructions(store.ledger, session, request.agent))
    packer.fill(pinned.tasks(store.folder, store.reporter, request.agent), share=0.5)

    # 3. Add where the work left off, if that is the question, and the conversation so far.
    if wants_handoff:
        from icecli.context import handoff  # Imported on use, like the briefing: most calls need neither.

        packer.fill(handoff.left_off(store, topic=topic_words(request.query)))
    if session and found and changes_subject(request.query, _just_said(recent), found[0].score):
        packer.fill_in_order(recent[:2], share=0.1)
    elif session:
        packer.fill_in_order(conversation.tool_results(store, session, _LATEST_RESULTS), share=0.3)
        packer.fill_in_order(recent, share=0.35 if request.recalls else 0.8)
        shown = one_line(" ".join(item.text for item in packer.chosen))
        packer.fill([item for item in conversation.digest(store, session) if item.text not in shown], share=0.2)

    # 4. Fill the rest with the good hits, or with a briefing if nothing was asked.
    if request.recalls and request.query:
        good, weak = choose(store, found, request.query, packer.chosen)
        good = excerpts(store, good, request.query, packer.budget - packer.used(), packer.count_tokens)
        packer.fill(pinned.with_their_rules(store, request.agent, good))
        packer.left_out += weak
    elif request.recalls:
        from icecli.context import briefing

        briefing.add_briefing(store, packer, request.agent, session, with_last=not recent)
    elif not request.query:
        packer.fill(pinned.scopes(store, request.agent))

    # 5. Put it in reading order, and render it.
    if request.needs_index:
        for advice in old_scans(store.folder, store.index):
            store.reporter.notice_once(advice)
    return packer.context()


def _just_said(recent: list[Item]) -> list[str]:
    return [item.text for item in recent[:3]]


def _search(store: Store, request: ContextRequest, recent: list[Item]) -> list[Hit]:
    filters = SearchFilter(
        RECALLED_KINDS,
        vectors=request.depth != "fast",
        deep=request.depth == "deep",
        recent=_just_said(recent),
        agent=request.agent,
        as_of=request.as_of,
    )
    return candidates(store, request.query, request.budget, filters)
