"""Checks the working agent's requests against the conversation: what it quotes, and what the user answered."""

import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from functools import partial

from icecli.base.clock import now, to_second
from icecli.base.prose import sentence_ids
from icecli.base.terms import content_terms
from icecli.base.turn import ASSISTANT, REWOUND, USER, Turn
from icecli.conversations.hook_state import HOOK_STATE, HookState, changing_hook_state, hook_state
from icecli.conversations.turns import clean
from icecli.index.ledger import Ledger
from icecli.index.store import Store
from icecli.learning.announcements import announce_later
from icecli.learning.evidence import Finding, Ruling, answered_by, find_quote, has_quote, weigh_evidence
from icecli.memory.remember import Evidence, Remembered, RememberRequest, remember
from icecli.models.tokens import load_token_counter
from icecli.vault.document import WAITS, Memory
from icecli.vault.layout import RULES

AUTO_PINNED_TOKENS = 1000
_TAKEN = "quoted"
_AT_HAND = timedelta(hours=12)
_CONVERSATIONS = 5  # An MCP server is not told which conversation it serves, and several may be active.
_TURNS = 200
_LONGEST_STATEMENT = 300
# A plain answer is a sentence of its own, or a yes and a comma with no condition after it.
_YES = re.compile(
    r"(?:(?:yes|yeah|yep|ja|oui|s[ií]|sim|да|はい|是的?|네)(?:[ ,]+(?:please|thanks))?"
    r"(?:,? (?:please )?(?:do|keep|pin|save|enforce)(?: (?:it|that|this))?(?: as a rule)?)?"
    r"|y|ok|okay|sure|keep it|please do)(?:\s*(?:[.!。\n]|$)|, (?:and|then)\b)(?!\W*(?:but|only|except|unless)\b)"
)
_NO = re.compile(r"(?:no|nope|n|nein|non|não|нет|いいえ|不|아니요)(?:[ ,]+thanks)?\s*(?:[.!。\n]|$)")


def remember_quoted(store: Store, request: RememberRequest, quote: str) -> Remembered:
    """Save an agent's memory, as the user's if the quote shows that they said it. Otherwise it is the agent's own."""
    conversation, evidence = _weigh(store, request, quote)
    if request.memory_kind == "rule" and evidence.is_verbatim:
        request = replace(request, text=evidence.said)
        store.reporter.notice(f"Your wording goes beyond the quote, so the user's own is used: {evidence.said}")
    with store.folder.lock():
        pinned = store.folder.memories(RULES)
        if request.memory_kind == "rule" and evidence.said and not fits_beside(pinned, request.text):
            reason = f"rules are pinned unasked only up to {AUTO_PINNED_TOKENS:,} tokens"
            evidence = Evidence({**evidence.meta, WAITS: reason})
        result = remember(store, replace(request, evidence=evidence))
        memory = result.memory
        if evidence.said:
            taken = store.ledger.state(conversation, _TAKEN) or {}
            for id_ in sentence_ids(evidence.said):
                taken[id_] = taken.get(id_) or memory.kind == "rule"
            store.ledger.set_state(conversation, _TAKEN, taken)
    if conversation and store.ledger.state(conversation, HOOK_STATE):
        with changing_hook_state(store, conversation) as state:
            state.known.append(memory.id)  # The agent has just written it, so no hook need tell it.
    if memory.kind == "rule" and memory.id not in {rule.id for rule in pinned}:
        announce_later(store.folder, [memory])
        store.reporter.notice(f"Tell the user that this is now a rule, and that `ice forget {memory.id}` removes it.")
    return result


def is_taken(ledger: Ledger, conversation: str, kind: str, said: str) -> bool:
    """Return whether the agent already saved these words, even if that was undone. A note does not block a rule."""
    taken = ledger.state(conversation, _TAKEN) or {}
    ids = sentence_ids(said)
    return bool(ids) and all(id_ in taken and (taken[id_] or kind != "rule") for id_ in ids)


def fits_beside(pinned: list[Memory], rule: str) -> bool:
    return load_token_counter()("\n- ".join(["", *(memory.text for memory in pinned), rule])) <= AUTO_PINNED_TOKENS


def recorded_answer(store: Store, subject: str) -> bool | None:
    """Return the user's plain yes or no, if their last turn answers a question that showed them `subject`."""
    for _, turns in _at_hand(store):
        at = max((at for at, turn in enumerate(turns) if turn.role == USER), default=0)
        asked = turns[at - 1].text if at and turns[at - 1].role == ASSISTANT else ""
        if re.search("[?？]", asked) and has_quote(asked, subject):
            answer = turns[at].text.strip().casefold()
            return True if _YES.match(answer) else False if _NO.match(answer) else None
    return None


def _weigh(store: Store, request: RememberRequest, quote: str) -> tuple[str, Evidence]:
    """Return the conversation that has the quote, and what it proves. The user's words beat an agent's echo."""
    is_rule, project = request.memory_kind == "rule", store.folder.project
    found = []
    for conversation, turns in _at_hand(store):
        if (at := find_quote(quote, turns)) is None:
            continue
        # To make a sentence clear by itself, an agent may name the project, or anything that came up earlier.
        known = "\n".join([project.name if project else "", *(turn.text for turn in turns[:at])])
        weigh = partial(weigh_evidence, request.memory_kind, request.text, quote, turns[at], answered_by(turns, at))
        finding = weigh(known)
        meta = {"from": turns[at].id} if turns[at].id else {"heard": conversation}
        if finding.said:
            meta["quote"] = sentence_ids(finding.said)[0]
        if finding.ruling == Ruling.PIN or (finding.ruling == Ruling.NOTE and _restates(request.text, finding.said)):
            found.append((conversation, Evidence({**meta, "said": USER}, finding.said)))
        elif is_rule and _may_pin_as_said(weigh(request.text)):  # The names that the agent added are left out.
            found.append((conversation, Evidence({**meta, "said": USER}, finding.said, is_verbatim=True)))
        else:
            found.append((conversation, Evidence(meta | ({WAITS: finding.reason} if is_rule else {"said": ASSISTANT}))))
    unfound = Evidence({WAITS: "the quote is in no recent conversation"} if is_rule else {})
    return max(found, key=lambda each: bool(each[1].said), default=("", unfound))


def _may_pin_as_said(finding: Finding) -> bool:
    """Return whether the user's own short statement can stand in for a rule that only adds words to it."""
    is_statement = len(finding.said) <= _LONGEST_STATEMENT and not re.search("[?？]", finding.said)
    return is_statement and (finding.drifted or finding.ruling == Ruling.PIN)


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
        turns = [row.turn for row in reversed(store.index.turns.latest_spoken(id_, _TURNS))]
        heard = _unrecorded(turns, states.get(id_, HookState()))
        yield id_, [turn for turn in turns if turn.status != REWOUND] + heard


def _unrecorded(turns: list[Turn], state: HookState) -> list[Turn]:
    """Return what the hooks heard that is not among `turns` yet, ending with the last prompt."""
    heard = {each["id"]: each for each in (*state.prompts[:-1], *state.said, *state.prompts[-1:])}
    texts = {turn.text for turn in turns}
    # The last prompt may repeat an earlier one, such as "yes". It is new if it came after all that is recorded.
    is_new = bool(turns) and turns[-1].role == ASSISTANT and state.prompted > turns[-1].time
    latest = state.prompts[-1]["id"] if state.prompts and is_new else ""
    cleaned = {id_: Turn("", each["role"], clean(each["role"], each["content"])) for id_, each in heard.items()}
    return [turn for id_, turn in cleaned.items() if id_ == latest or turn.text not in texts]
