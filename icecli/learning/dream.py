"""`ice dream`: upkeep, with what conversations and a model can add to it."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from icecli.base.encoding import one_line
from icecli.base.files import template
from icecli.base.ids import make_id
from icecli.base.report import Reporter
from icecli.base.terms import content_terms
from icecli.base.turn import USER, Turn
from icecli.base.values import literals
from icecli.index.index import Index
from icecli.learning.sentences import is_document, own_sentences
from icecli.memory.editor import MemoryEditor, editing, may_replace
from icecli.memory.upkeep import (
    DreamReport,
    near_pairs,
    tidy,
)
from icecli.models.language import LanguageModel, Options, read_json
from icecli.retrieval.query import is_small_talk
from icecli.store.ledger import Ledger
from icecli.store.store import Store
from icecli.vault.change import Change
from icecli.vault.document import Memory

_CONVERSATIONS = 3
_OVERLAP = 0.6
_MOST_COMPARED = 200
_MOST_QUESTIONS = 200
_SHOWN_CHARS = 400
_SCHEMA = {
    "type": "object",
    "properties": {"both_true": {"type": "boolean"}},
    "required": ["both_true"],
    "additionalProperties": False,
}


def dream(store: Store, dry_run: bool, model: LanguageModel | None) -> DreamReport:
    said_often, reader = recurring(store.ledger), MemoryEditor(store, Change(store.folder))
    doubted = (
        conflicts(store.index, store.reporter, model, list(near_pairs(reader))) if model else set()
    )  # Slow, so no lock is held.
    if dry_run:
        return tidy(reader, said_often, doubted)
    with editing(store, "dream") as editor:
        return tidy(editor, said_often, doubted)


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
    return len(terms & others) >= _OVERLAP * len(terms | others) and literals(text) == literals(other)


def conflicts(
    index: Index, reporter: Reporter, model: LanguageModel, pairs: Sequence[tuple[Memory, Memory]]
) -> set[tuple[str, str]]:
    """Their ids. Answers are kept in the index, so that a second run agrees with the first and costs nothing."""
    keyed = {f"both true {make_id(model.name, a.text, b.text)}": (a, b) for a, b in pairs if _is_worth_asking(a, b)}
    answers = {key: index.get(key) for key in reversed(keyed)}
    waiting = [key for key, answer in answers.items() if answer is None]
    asked = waiting[:_MOST_QUESTIONS]
    for done, key in enumerate(asked):
        reporter.progress(f"Asking {model.name}", done, len(asked))
        answers[key] = _both_true(model, *keyed[key])
        index.put(key, answers[key])
    if unread := sum(answers[key] is None for key in asked):
        reporter.notice(f"{unread} of the model's replies could not be read. Run it again, or try another model.")
    if left := len(waiting) - len(asked):
        reporter.notice(f"{left} older pairs are left. Run it again to go on.")
    return {(old.id, new.id) for key, (old, new) in keyed.items() if answers[key] is False}


def _is_worth_asking(old: Memory, new: Memory) -> bool:
    one, other = content_terms(old.text), content_terms(new.text)
    return may_replace(old, new.kind, new.meta) and 4 * len(one & other) >= min(len(one), len(other))


def _both_true(model: LanguageModel, old: Memory, new: Memory) -> bool | None:
    pair = f"Earlier: {one_line(old.text, _SHOWN_CHARS)}\nLater: {one_line(new.text, _SHOWN_CHARS)}"
    messages = [{"role": "system", "content": template("prompts/conflict.md")}, {"role": "user", "content": pair}]
    pieces = model.stream(messages, Options(400, schema=_SCHEMA))
    try:
        answer = read_json("".join(piece for piece in pieces if isinstance(piece, str))).get("both_true")
    except ValueError:
        return None
    return answer if isinstance(answer, bool) else None
