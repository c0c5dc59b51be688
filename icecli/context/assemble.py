"""Builds a context: what is pinned, then what is recalled, then the request."""

from dataclasses import dataclass

from icecli.base.errors import require_choice
from icecli.context import briefing, conversation, pinned
from icecli.context.budget import Packer
from icecli.context.formats import FORMATS
from icecli.context.item import Context
from icecli.context.recall import recall
from icecli.models.ruler import load_ruler
from icecli.retrieval.query import is_small_talk
from icecli.store.recovery import with_index
from icecli.store.store import Store

DEPTHS = ("pinned", "fast", "auto")


@dataclass(frozen=True)
class Request:
    query: str
    budget: int
    depth: str = "auto"
    format: str = "markdown"
    session: str | None = None


def assemble(store: Store, request: Request) -> Context:
    require_choice("depth", request.depth, DEPTHS)
    require_choice("format", request.format, tuple(FORMATS))
    if not (request.session or _recalls(request)):
        return _start(store, request).context()
    return with_index(store, lambda: _assemble(store, request))


def _recalls(request: Request) -> bool:
    is_chatter = request.query and request.depth == "auto" and is_small_talk(request.query)
    return request.depth != "pinned" and not is_chatter


def _start(store: Store, request: Request) -> Packer:
    packer = Packer(FORMATS[request.format], load_ruler(), request.budget)
    packer.pin(pinned.rules(store), request.query)
    if packer.request != request.query:
        store.reporter.notice("The request does not fit the budget, so its middle is cut. Raise --budget.")
    packer.fill(pinned.tasks(store), share=0.5)
    return packer


def _assemble(store: Store, request: Request) -> Context:
    packer = _start(store, request)
    recent = conversation.recent_turns(store, request.session, request.query) if request.session else []
    packer.fill_in_order(recent, share=0.35 if _recalls(request) else 1.0)
    if _recalls(request) and request.query:
        shown = [item for item in packer.chosen if item.section == "recent"]
        good, weak = recall(store, request.query, request.budget, request.depth != "fast", recent, shown)
        packer.fill(good)
        packer.left_out += weak
    elif _recalls(request):
        _brief(store, packer, has_session=bool(recent))
    return packer.context()


def _brief(store: Store, packer: Packer, has_session: bool) -> None:
    folders = briefing.workspace_map(store)
    packer.fill(briefing.awaiting_review(store))
    if not has_session:
        packer.fill_in_order(conversation.last_turns(store), share=0.2)
    packer.fill(briefing.important_notes(store), share=0.7 if folders else 1.0)
    packer.fill(folders)
