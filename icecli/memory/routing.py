"""Sends each proposed memory to its place."""

from datetime import timedelta

from icecli.base.clock import from_iso, now, to_minute
from icecli.memory.endings import ENDING, end
from icecli.memory.extract import Proposal
from icecli.memory.keeper import Keeper
from icecli.memory.rules import FOR_NOW
from icecli.models.ruler import load_ruler
from icecli.store.instructions import add_instruction
from icecli.vault.document import Memory
from icecli.vault.layout import RULES

_AUTO_PINNED_TOKENS = 1000
_TASK_LIFE = timedelta(days=7)


def route(keeper: Keeper, conversation: str, proposal: Proposal, attended: bool) -> Memory | None:
    """None if it is known already, was forgotten, or has expired."""
    said = from_iso(proposal.turn.time) or now()
    meta = {"at": to_minute(said), "from": proposal.turn.id, "by": proposal.by}
    if keeper.is_forgotten(proposal.text, proposal.id, proposal.turn.id):
        return None
    if proposal.kind == ENDING:
        is_new = not keeper.knows(proposal.id, "", "")
        return end(keeper, conversation, proposal.text, proposal.id, meta, attended) if is_new else None
    if proposal.kind == FOR_NOW:
        return add_instruction(keeper.store, conversation, proposal.id, proposal.text, meta)
    if proposal.kind == "task":
        if said + _TASK_LIFE < now():
            return None
        meta["expires"] = to_minute(said + _TASK_LIFE)
    if keeper.knows(proposal.id, proposal.text, meta["at"]):
        return None
    if proposal.sure and (proposal.kind != "rule" or _has_room(keeper, proposal.text)):
        return keeper.add(proposal.text, proposal.kind, meta, proposal.id)
    return keeper.add(proposal.text, "inbox", {**meta, "kind": proposal.kind}, proposal.id)


def _has_room(keeper: Keeper, rule: str) -> bool:
    pinned = [memory.text for memory in keeper.change.document(RULES).memories()]
    if load_ruler()("\n- ".join(["", *pinned, rule])) <= _AUTO_PINNED_TOKENS:
        return True
    keeper.store.reporter.notice_once(
        f"Rules are pinned automatically only up to {_AUTO_PINNED_TOKENS:,} tokens. The rest wait for `ice review`."
    )
    return False
