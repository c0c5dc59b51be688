"""Checks what the working agent asks to remember against the conversation."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta

from icecli.base.clock import now, to_second
from icecli.base.prose import sentence_ids
from icecli.base.terms import content_terms
from icecli.base.turn import ASSISTANT, USER, Turn
from icecli.conversations.hook_state import HOOK_STATE, HookState, hook_state
from icecli.conversations.turns import clean
from icecli.index.ledger import Ledger
from icecli.index.store import Store
from icecli.learning.announcements import announce_later
from icecli.learning.evidence import Ruling, answered_by, find_quote, weigh_evidence
from icecli.memory.remember import Evidence, Remembered, RememberRequest, remember
from icecli.models.tokens import load_token_counter
from icecli.vault.document import Memory
from icecli.vault.layout import RULES

AUTO_PINNED_TOKENS = 1000
_TAKEN = "quoted"
_AT_HAND = timedelta(hours=12)
_CONVERSATIONS = 5  # An MCP server is not told which conversation it serves, and several may be active.
_TURNS = 200


def remember_quoted(store: Store, request: RememberRequest, quote: str) -> Remembered:
    """Save an agent's memory as the user's if the conversation bears out its quote, or else send it to the inbox."""
    conversation, evidence = _weigh(store, request, quote)
    is_rule = request.memory_kind == "rule"
    if (
        request.memory_kind == "rule"
        and not evidence.doubt
        and not fits_beside(store.folder.memories(RULES), request.text)
    ):
        evidence = replace(evidence, doubt=f"rules are pinned unasked only up to {AUTO_PINNED_TOKENS:,} tokens")
    with store.folder.lock():
        pinned = store.folder.memories(RULES)
        if is_rule and (twin := _extracted_twin(pinned, evidence)) and not request.replaces:
            if not request.checks:
                return Remembered(twin, is_duplicate=True)
            request = replace(request, text=twin.text)
        result = remember(store, replace(request, evidence=evidence))
        memory = result.memory
        if evidence.said and memory.kind != "inbox":
            taken = store.ledger.state(conversation, _TAKEN) or {}
            for id_ in sentence_ids(evidence.said):
                taken[id_] = taken.get(id_) or memory.kind == "rule"
            store.ledger.set_state(conversation, _TAKEN, taken)
    if memory.kind == "inbox":
        store.reporter.notice(f"It waits because {evidence.doubt}.")
    elif memory.kind == "rule" and memory.id not in {rule.id for rule in pinned}:
        announce_later(store.folder, [memory])
        store.reporter.notice(f"Tell the user that this is now a rule, and that `ice forget {memory.id}` removes it.")
    return result


def is_taken(ledger: Ledger, conversation: str, kind: str, said: str) -> bool:
    """Return whether the agent already saved these words, even if that was undone. A note does not block a rule."""
    taken = ledger.state(conversation, _TAKEN) or {}
    ids = sentence_ids(said)
    return bool(ids) and all(id_ in taken and (taken[id_] or kind != "rule") for id_ in ids)


def _weigh(store: Store, request: RememberRequest, quote: str) -> tuple[str, Evidence]:
    """Return the conversation that has the quote, and what it proves. The user's words beat an agent's echo."""
    at_hand = list(_at_hand(store))
    found = []
    for conversation, turns in at_hand:
        if (at := find_quote(quote, turns)) is None:
            continue
        finding = weigh_evidence(request.memory_kind, request.text, quote, turns[at], answered_by(turns, at))
        meta = {"from": turns[at].id} if turns[at].id else {"heard": conversation}
        if finding.said:
            meta["quote"] = sentence_ids(finding.said)[0]
        if finding.ruling == Ruling.PIN or (finding.ruling == Ruling.NOTE and _restates(request.text, finding.said)):
            evidence = Evidence({**meta, "said": USER}, finding.said)
        elif finding.ruling == Ruling.NOTE:
            evidence = Evidence({**meta, "said": ASSISTANT})
        else:
            evidence = Evidence(meta, doubt=finding.reason)
        found.append((conversation, evidence))
    if found:
        return max(found, key=lambda each: bool(each[1].said))
    if at_hand:
        return "", Evidence({}, doubt="the quote is not in the conversation")
    return "", Evidence(
        {}, doubt="no conversation is recorded to check it against" if request.memory_kind == "rule" else ""
    )


def _restates(text: str, said: str) -> bool:
    """Return whether `text` restates what the user said. An answer that quotes their question does not."""
    terms = content_terms(text)
    return bool(said) and not said.endswith(("?", "？")) and 2 * len(terms & content_terms(said)) > len(terms)


def _at_hand(store: Store) -> Iterator[tuple[str, list[Turn]]]:
    """Yield the active conversations, latest first. A turn that only a hook has heard has no id yet."""
    states = {id_: hook_state(store.ledger, id_) for id_ in store.ledger.having(HOOK_STATE)}
    active = {row.key: row.updated for row in store.index.turns.conversations(_CONVERSATIONS)}
    for id_, state in states.items():
        active[id_] = max(active.get(id_, ""), state.prompted)
    recent = [id_ for id_ in active if active[id_] >= to_second(now() - _AT_HAND)]
    for id_ in sorted(recent, key=active.__getitem__, reverse=True)[:_CONVERSATIONS]:
        turns = [row.turn for row in sorted(store.index.turns.latest_spoken(id_, _TURNS), key=lambda row: row.position)]
        recorded, state = {turn.text for turn in turns}, states.get(id_, HookState())
        heard = [(said["role"], said["content"]) for said in (*state.said, *state.prompts)]
        unrecorded = [Turn("", role, clean(role, text)) for role, text in heard]
        yield id_, turns + [turn for turn in unrecorded if turn.text not in recorded]


def _extracted_twin(pinned: list[Memory], evidence: Evidence) -> Memory | None:
    """Return the rule that extraction already made from the same words."""
    ids = sentence_ids(evidence.said)
    same = (rule for rule in pinned if rule.meta.get("by") == "extraction" and sentence_ids(rule.text) == ids)
    return next(same, None)


def fits_beside(pinned: list[Memory], rule: str) -> bool:
    return load_token_counter()("\n- ".join(["", *(memory.text for memory in pinned), rule])) <= AUTO_PINNED_TOKENS
