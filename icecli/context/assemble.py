"""Builds a context: what is pinned, then what is recalled, then the request."""

from dataclasses import dataclass
from datetime import datetime

from icecli.base.errors import require_choice
from icecli.context import briefing, conversation, pinned
from icecli.context.budget import Packer
from icecli.context.formats import FORMATS
from icecli.context.item import Context, Item
from icecli.context.recall import RECALLED_KINDS, candidates, choose
from icecli.models.ruler import load_ruler
from icecli.retrieval.hit import Hit
from icecli.retrieval.query import is_small_talk
from icecli.retrieval.scope import Scope
from icecli.store.freshness import old_scans
from icecli.store.recovery import with_index
from icecli.store.store import Store
from icecli.store.turns import conversation_id, sync_turns

DEPTHS = ("pinned", "fast", "auto", "deep")
_LATEST_RESULTS = 3


@dataclass(frozen=True)
class Request:
    query: str
    budget: int
    depth: str = "auto"
    format: str = "markdown"
    session: str | None = None
    agent: str | None = None
    as_of: datetime | None = None

    @property
    def recalls(self) -> bool:
        is_chatter = self.query and self.depth != "fast" and is_small_talk(self.query)
        return self.depth != "pinned" and not is_chatter


def assemble(store: Store, request: Request) -> Context:
    require_choice("depth", request.depth, DEPTHS)
    require_choice("format", request.format, tuple(FORMATS))
    if not (request.session or request.recalls):
        return _start(store, request, None).context()
    return with_index(store, lambda: _assemble(store, request))


def brief(store: Store, packer: Packer, agent: str | None, current: str | None, *, with_last: bool = True) -> None:
    """What an agent should know before any question is asked."""
    folders = briefing.workspace_map(store)
    packer.fill(briefing.awaiting_review(store))
    if with_last:
        packer.fill_in_order(conversation.last_conversation(store, current), share=0.2)
    packer.fill(briefing.important_notes(store, agent), share=0.7 if folders else 1.0)
    packer.fill(folders)


def _start(store: Store, request: Request, session: str | None) -> Packer:
    packer = Packer(FORMATS[request.format], load_ruler(), request.budget)
    packer.pin(pinned.rules(store, request.agent), request.query)
    if packer.request != request.query:
        store.reporter.notice("The request does not fit the budget, so its middle is cut. Raise --budget.")
    packer.fill(pinned.instructions(store, session, request.agent) if session else [])
    packer.fill(pinned.tasks(store, request.agent), share=0.5)
    return packer


def _search(store: Store, request: Request, recent: list[Item]) -> list[Hit]:
    scope = Scope(
        RECALLED_KINDS,
        vectors=request.depth != "fast",
        deep=request.depth == "deep",
        recent=[item.text for item in recent[:3]],
        agent=request.agent,
        as_of=request.as_of,
    )
    return candidates(store, request.query, request.budget, scope) if request.recalls and request.query else []


def _assemble(store: Store, request: Request) -> Context:
    session, recent = None, []
    if request.session:
        sync_turns(store)
        session = conversation_id(store, request.session)
        recent = conversation.recent_turns(store, session, request.query)
    found = _search(store, request, recent)  # Before the ruler is needed: it may still be loading.
    packer = _start(store, request, session)
    if session:
        packer.fill_in_order(conversation.tool_results(store, session, _LATEST_RESULTS), share=0.3)
        packer.fill_in_order(recent, share=0.35 if request.recalls else 0.8)
        said = " ".join(" ".join(item.text for item in packer.chosen).split())
        packer.fill([item for item in conversation.digest(store, session) if item.text not in said], share=0.2)
    if request.recalls and request.query:
        good, weak = choose(store, found, request.query, packer.chosen)
        packer.fill(good)
        packer.left_out += weak
    elif request.recalls:
        brief(store, packer, request.agent, session, with_last=not recent)
    for advice in old_scans(store):
        store.reporter.notice_once(advice)
    return packer.context()
