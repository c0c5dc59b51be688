"""Builds a context: what is pinned, then what is recalled, then the request."""

from dataclasses import dataclass

from icecli.base.errors import require_choice
from icecli.context import briefing, pinned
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


def assemble(store: Store, request: Request) -> Context:
    require_choice("depth", request.depth, DEPTHS)
    require_choice("format", request.format, tuple(FORMATS))
    if request.depth == "pinned" or (request.query and request.depth == "auto" and is_small_talk(request.query)):
        return _start(store, request).context()
    return with_index(store, lambda: (_answer if request.query else _brief)(store, request))


def _start(store: Store, request: Request) -> Packer:
    packer = Packer(FORMATS[request.format], load_ruler(), request.budget)
    packer.pin(pinned.rules(store), request.query)
    if packer.request != request.query:
        store.reporter.notice("The request does not fit the budget, so its middle is cut. Raise --budget.")
    packer.fill(pinned.tasks(store), share=0.5)
    return packer


def _answer(store: Store, request: Request) -> Context:
    good, weak = recall(store, request.query, request.budget, vectors=request.depth != "fast")
    packer = _start(store, request)
    packer.fill(good)
    packer.left_out += weak
    return packer.context()


def _brief(store: Store, request: Request) -> Context:
    packer = _start(store, request)
    folders = briefing.workspace_map(store)
    packer.fill(briefing.awaiting_review(store))
    packer.fill(briefing.important_notes(store), share=0.7 if folders else 1.0)
    packer.fill(folders)
    return packer.context()
