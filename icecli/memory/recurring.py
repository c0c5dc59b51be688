"""Finds what the user has said in several conversations."""

from collections import Counter, defaultdict

from icecli.base.ids import make_id
from icecli.base.terms import content_terms
from icecli.base.turn import USER, Turn
from icecli.memory.sentences import is_document, own_sentences
from icecli.memory.values import literals
from icecli.retrieval.query import is_small_talk
from icecli.store.store import Store

_CONVERSATIONS = 3
_OVERLAP = 0.6
_MOST_COMPARED = 200


def recurring(store: Store) -> list[tuple[str, str, dict[str, str]]]:
    """The id, text and mark of a note to propose for each."""
    said = [
        (conversation, turn, sentence.text, terms)
        for conversation in sorted(store.ledger.extents())
        for turn in store.ledger.turns(conversation)
        if turn.role == USER and not is_document(turn.text)
        for sentence in own_sentences(turn.text)
        if len(terms := content_terms(sentence.text)) >= 3
        and not (sentence.is_question or is_small_talk(sentence.text))
    ]
    frequency = Counter(term for *_, terms in said for term in terms)
    groups: list[tuple[Turn, str, set[str], set[str]]] = []
    by_term: dict[str, list[int]] = defaultdict(list)
    for conversation, turn, text, terms in sorted(said, key=lambda each: (each[1].time, each[1].id)):
        rare = sorted((term for term in terms if frequency[term] > 1), key=lambda term: (frequency[term], term))[:3]
        near = (groups[at] for term in rare for at in by_term[term][:_MOST_COMPARED])
        if group := next((g for g in near if _is_alike(g[1], g[2], text, terms)), None):
            group[3].add(conversation)
            continue
        for term in terms:
            by_term[term].append(len(groups))
        groups.append((turn, text, terms, {conversation}))
    return [
        (make_id(turn.id, text), text, {"from": turn.id, "by": "dream", "kind": "fact", "seen": str(len(where))})
        for turn, text, _, where in groups
        if len(where) >= _CONVERSATIONS
    ]


def _is_alike(text: str, terms: set[str], other: str, others: set[str]) -> bool:
    return len(terms & others) >= _OVERLAP * len(terms | others) and literals(text) == literals(other)
