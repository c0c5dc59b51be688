"""`ice dream`: upkeep, with what conversations and a model can add to it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace

from icecli.base.ids import make_id
from icecli.base.terms import content_terms
from icecli.base.turn import USER, Turn
from icecli.base.values import literals
from icecli.learning.conflicts import find_conflicts, is_unchanged, mark_settled, settle
from icecli.learning.leftovers import find_leftovers
from icecli.learning.sentences import is_document, own_sentences
from icecli.memory.editor import MemoryEditor, editing
from icecli.memory.upkeep import DreamReport, tidy
from icecli.models.language import LanguageModel
from icecli.retrieval.query import is_small_talk
from icecli.store.ledger import Ledger
from icecli.store.store import Store
from icecli.vault.change import Change
from icecli.vault.document import Memory

_CONVERSATIONS = 3
_OVERLAP = 0.6
_MOST_COMPARED = 200


@dataclass(frozen=True)
class Dream(DreamReport):
    """`leftovers` are what an earlier version extracted and this one would not. `dropped` counts those that went."""

    replaced: int
    dropped: int
    leftovers: tuple[Memory, ...]


def dream(
    store: Store, dry_run: bool, model: LanguageModel | None, approve: Callable[[Sequence[Memory]], bool] | None
) -> Dream:
    """No lock is held while the model or the user is asked. All that changes is one operation."""
    conflicts = find_conflicts(store, model) if model else []
    said_often, leftovers = recurring(store.ledger), tuple(find_leftovers(store))
    unwanted = leftovers if leftovers and not dry_run and approve and approve(leftovers) else ()

    def apply(editor: MemoryEditor) -> Dream:
        dropped = [memory for memory in unwanted if is_unchanged(editor, memory)]
        for memory in dropped:
            editor.remove(memory)
        done = settle(editor, conflicts)
        tidied = tidy(editor, said_often)
        editor.change.subject += f", {done['replaced']} replaced, {len(dropped)} dropped"
        counts = asdict(replace(tidied, raised=tidied.raised + done["raised"]))
        return Dream(**counts, replaced=done["replaced"], dropped=len(dropped), leftovers=leftovers)

    if dry_run:
        return apply(MemoryEditor(store, Change(store.folder)))
    with editing(store, "dream") as editor:
        report = apply(editor)
    if model:
        mark_settled(store.index, model)
    return report


def recurring(ledger: Ledger) -> list[tuple[str, str, dict[str, str]]]:
    """The id, text and mark of a note to propose for each."""
    said = [
        (conversation, turn, sentence.text, terms)
        for conversation in sorted(ledger.extents())
        for turn in ledger.turns(conversation)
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
    shared = len(terms & others)
    return shared >= _OVERLAP * (len(terms) + len(others) - shared) and literals(text) == literals(other)
