"""`ice dream`: upkeep, with a model reading the notes for those that a later one outdates."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import islice
from typing import Any

from icecli.base.encoding import one_line
from icecli.base.files import template
from icecli.base.ids import make_id
from icecli.base.prose import literals
from icecli.base.terms import content_terms
from icecli.base.turn import USER, Turn
from icecli.conversations.requests import is_small_talk
from icecli.index.index import Index
from icecli.index.ledger import Ledger
from icecli.index.store import Store
from icecli.learning.curator import UnusableReply, ask_for_json
from icecli.learning.model_check import is_trusted
from icecli.learning.sentences import is_document, own_sentences
from icecli.memory.editor import MemoryEditor, editing, may_replace, same_reach
from icecli.memory.remember import is_users
from icecli.memory.upkeep import DreamReport, tidy
from icecli.models import usage
from icecli.models.language import LanguageModel
from icecli.retrieval.filters import SearchFilter
from icecli.retrieval.search import search
from icecli.vault.change import Change
from icecli.vault.document import Memory
from icecli.vault.layout import NOTE_KINDS, NOTES
from icecli.vault.scope import with_scope

_KINDS = ("rule", *NOTE_KINDS)
_GROUP_TOKENS = 30_000
_SMALL_GROUP_TOKENS = 400  # A small model loses its way in a long list.
_REPLY_TOKENS = 4000
_MOST_CALLS = 20
_SMALL_MOST_PAIRS = 2
_NEIGHBOURS = 6
_SHOWN_CHARS = 600

_CONVERSATIONS = 3
_OVERLAP = 0.6
_MOST_COMPARED = 200


@dataclass(frozen=True)
class Conflict:
    old: Memory
    new: Memory
    sure: bool


def _find_conflicts(store: Store, model: LanguageModel) -> list[Conflict]:
    """Each answer is kept in the index at once, so that neither a failure nor a dry run has to be paid for again."""
    model = usage.metered(model, background=False)
    notes = {_version(memory): memory for memory in store.folder.all_memories() if memory.kind in _KINDS}
    saved = store.index.get(_key(model), {})
    known = set(saved.get("read", ())) & notes.keys()
    read, found = set(known), saved.get("found", [])
    unread = [memory for version, memory in notes.items() if version not in known] if len(notes) > 1 else []
    for group, covered in islice(_groups(store, model, list(notes.values()), unread), _MOST_CALLS):
        store.reporter.progress(f"Asking {model.name}", len(read), len(notes))
        try:
            answers = _ask(model, group)
        except UnusableReply as failure:
            usage.record_failure(failure)
            store.reporter.notice(str(failure))
            break
        pairs = [[_version(each.old), _version(each.new), each.sure] for each in answers]
        found += [pair for pair in pairs if not known.issuperset(pair[:2])]  # Else the user may have undone it.
        read.update(map(_version, covered))
        store.index.put(_key(model), {"read": sorted(read), "found": found})
    if unread and (left := len(notes) - len(read)):
        store.reporter.notice(f"{left} notes are still unread. Run it again to go on.")
    return [Conflict(notes[old], notes[new], sure) for old, new, sure in found if old in notes and new in notes]


def _mark_settled(index: Index, model: LanguageModel) -> None:
    """What was found has taken effect. If the user undoes it, the next run must not do it again."""
    index.put(_key(model), {**index.get(_key(model), {}), "found": []})


def settle(editor: MemoryEditor, conflicts: Sequence[Conflict]) -> Counter[str]:
    """Counts what was `replaced`, and what was `raised` for review."""
    done: Counter[str] = Counter()
    for conflict in sorted(conflicts, key=lambda each: _age(each.old)):  # So a chain of corrections stays one.
        old, new = conflict.old, conflict.new
        is_kept_apart = editor.is_forgotten("", make_id("pair", *sorted((old.id, new.id))))
        if is_kept_apart or not (is_unchanged(editor, old) and is_unchanged(editor, new)):
            continue
        if conflict.sure and _needs_no_review(old, new):
            editor.archive(old, new.meta["at"], new.id)
            editor.notices.append(f"Replaced {old.id} “{one_line(old.text, 100)}” by “{one_line(new.text, 100)}”")
            done["replaced"] += 1
        elif same_reach(old.meta, new.meta) and "way" not in old.meta:
            done["raised"] += editor.raise_pair(old, new)
    return done


def is_unchanged(editor: MemoryEditor, memory: Memory) -> bool:
    """For a memory that was read before the lock was taken."""
    current = editor.change.document(memory.path).memory(memory.id)
    return current is not None and current.text == memory.text


def _needs_no_review(old: Memory, new: Memory) -> bool:
    """A line that was typed into the file has no date, and within one minute only a section's order tells."""
    if not (old.path == new.path == NOTES and "at" in old.meta and "at" in new.meta):
        return False
    is_newer = _age(old) < _age(new) and (old.meta["at"] != new.meta["at"] or old.heading == new.heading)
    was_read_whole = len(old.text) <= _SHOWN_CHARS
    return is_newer and was_read_whole and may_replace(old, new.kind, new.meta) and (is_users(new) or not is_users(old))


def _groups(
    store: Store, model: LanguageModel, notes: list[Memory], unread: list[Memory]
) -> Iterator[tuple[list[Memory], list[Memory]]]:
    """The notes for one prompt, and those of them that are shown with all their neighbours."""
    if not unread:
        return
    room = min(_SMALL_GROUP_TOKENS if model.is_local else _GROUP_TOKENS, model.window // 2)
    by_id = {memory.id: memory for memory in notes}
    cost = {memory.id: model.count(_line(memory)) + 1 for memory in notes}
    if sum(cost.values()) <= room:
        yield notes, unread
        return
    group: set[str] = set()
    covered: list[Memory] = []
    for memory in sorted(unread, key=_age, reverse=True):
        hits = search(store, one_line(memory.text, _SHOWN_CHARS), _NEIGHBOURS + 1, SearchFilter(_KINDS))
        near = list(dict.fromkeys([memory.id, *(hit.id for hit in hits if hit.id in by_id)]))[: _NEIGHBOURS + 1]
        while len(near) > 2 and sum(cost[id_] for id_ in near) > room:
            near.pop()
        if covered and sum(cost[id_] for id_ in group.union(near)) > room:
            yield [by_id[id_] for id_ in group], covered
            group, covered = set(), []
        group.update(near)
        covered.append(memory)
    yield [by_id[id_] for id_ in group], covered


def _ask(model: LanguageModel, group: list[Memory]) -> list[Conflict]:
    listing = "\n".join(map(_line, sorted(group, key=_age)))
    messages = [{"role": "system", "content": template("prompts/conflict.md")}, {"role": "user", "content": listing}]
    room = min(_REPLY_TOKENS, model.window // 4)
    items = ask_for_json(model, messages, room, _schema(group, model.is_local), "replace")["replace"]
    shown = {memory.id: memory for memory in group}
    named = [(str(i.get("old")), str(i.get("new")), i.get("sure")) for i in items if isinstance(i, dict)]
    return [
        Conflict(shown[old], shown[new], sure is True and is_trusted(model))
        for old, new, sure in named
        if old in shown and new in shown and old != new
    ]


def _schema(group: list[Memory], is_bounded: bool) -> dict[str, Any]:
    """A small model's reply is bounded, or it invents ids and repeats itself until it is cut off."""

    def strict(**properties: Any) -> dict[str, Any]:
        return {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}

    id_ = {"type": "string", "enum": sorted(memory.id for memory in group)} if is_bounded else {"type": "string"}
    pairs = {"type": "array", "items": strict(old=id_, new=id_, sure={"type": "boolean"})}
    return strict(replace={**pairs, "maxItems": _SMALL_MOST_PAIRS} if is_bounded else pairs)


def _line(memory: Memory) -> str:
    about = (memory.meta.get("at", "undated")[:10], "rule" if memory.kind == "rule" else "", memory.topic)
    text = one_line(with_scope(memory.scope, memory.text), _SHOWN_CHARS)
    return f"[{memory.id}] ({', '.join(filter(None, about))}) {text}"


def _age(memory: Memory) -> tuple[str, str, int]:
    return memory.meta.get("at", ""), memory.path, memory.start_line


def _version(memory: Memory) -> str:
    return make_id(memory.id, memory.text)


def _key(model: LanguageModel) -> str:
    return f"conflicts {make_id(model.name)}"


@dataclass(frozen=True)
class Dream(DreamReport):
    """The report of upkeep, with the number of notes that a model found to be outdated."""

    replaced: int


def dream(store: Store, dry_run: bool, model: LanguageModel | None) -> Dream:
    """Tidy the vault in one operation. No lock is held while the model is asked."""
    conflicts = _find_conflicts(store, model) if model else []
    said_often = recurring(store.ledger)

    def apply(editor: MemoryEditor) -> Dream:
        done = settle(editor, conflicts)
        tidied = tidy(editor, said_often)
        editor.change.subject += f", {done['replaced']} replaced"
        counts = asdict(replace(tidied, raised=tidied.raised + done["raised"]))
        return Dream(**counts, replaced=done["replaced"])

    if dry_run:
        return apply(MemoryEditor(store, Change(store.folder)))
    with editing(store, "dream") as editor:
        report = apply(editor)
    if model:
        _mark_settled(store.index, model)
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
