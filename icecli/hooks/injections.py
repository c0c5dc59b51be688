"""The record of what hooks gave each conversation, and the items that the user has muted. It holds ids, no text."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from icecli.base.clock import now, to_second
from icecli.base.errors import IceError, NotFound
from icecli.base.ids import resolve_prefix
from icecli.context.item import Item
from icecli.index.ledger import Ledger

_INJECTED, _MUTED, _EVERY_CONVERSATION = "injected", "muted", "all"
_MOST = 300


@dataclass(frozen=True)
class Injection:
    time: str
    id: str
    kind: str
    why: str
    tokens: int


def record_injections(ledger: Ledger, conversation: str, items: Sequence[Item]) -> None:
    """Add to a conversation's record. Items that have no id, such as the lines of the map, are summed by kind."""
    time, unnamed = to_second(now()), dict.fromkeys((item.kind for item in items if not item.id), 0)
    new = []
    for item in items:
        if item.id:
            kind = "pointer" if item.source.is_pointer else "handoff" if item.section == "last" else item.kind
            new.append(Injection(time, item.id, kind, item.why, item.tokens))
        else:
            unnamed[item.kind] += item.tokens
    new += [Injection(time, "", kind, "briefing", tokens) for kind, tokens in unnamed.items()]
    if new:
        kept = [*injections(ledger, conversation), *new][-_MOST:]
        ledger.set_state(conversation, _INJECTED, list(map(asdict, kept)))


def injections(ledger: Ledger, conversation: str) -> list[Injection]:
    return [Injection(**each) for each in ledger.state(conversation, _INJECTED) or ()]


def latest_conversation(ledger: Ledger) -> str | None:
    """Return the conversation that was last given anything."""
    return max(ledger.having(_INJECTED), key=lambda id_: injections(ledger, id_)[-1].time, default=None)


def muted(ledger: Ledger) -> list[str]:
    return list(ledger.state(_EVERY_CONVERSATION, _MUTED) or ())


def mute(ledger: Ledger, prefix: str) -> str:
    """Keep hooks from giving an item again, and return its id. Search and `ice context` still find it."""
    kinds = {each.id: each.kind for id_ in ledger.having(_INJECTED) for each in injections(ledger, id_) if each.id}
    if not (id_ := resolve_prefix(prefix, kinds)):
        raise NotFound(f"No hook has given anything with the id {prefix!r}.", "`ice injected` lists the ids.")
    if kinds[id_] in ("rule", "instruction"):
        raise IceError("A rule cannot be muted, since rules always hold.", f"Remove it with `ice forget {id_}`.")
    ledger.set_state(_EVERY_CONVERSATION, _MUTED, list(dict.fromkeys([*muted(ledger), id_])))
    return id_


def unmute(ledger: Ledger, prefix: str) -> str:
    if not (id_ := resolve_prefix(prefix, muted(ledger))):
        raise NotFound(f"Nothing with the id {prefix!r} is muted.", "`ice injected` lists what is.")
    ledger.set_state(_EVERY_CONVERSATION, _MUTED, [each for each in muted(ledger) if each != id_] or None)
    return id_
