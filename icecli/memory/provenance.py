"""`ice why`: where a memory came from, and what became of it."""

from dataclasses import dataclass

from icecli.base.sentences import sentence_ids, split_sentences
from icecli.base.terms import content_terms
from icecli.conversations.hook_state import source_turn_id
from icecli.conversations.instructions import all_instructions
from icecli.memory.lookup import find_memory
from icecli.retrieval.hit import Hit
from icecli.retrieval.turns import turn_hit
from icecli.store.notes import current_notes, to_memory
from icecli.store.store import Store
from icecli.store.turns import sync_turns
from icecli.vault.document import Memory
from icecli.vault.history import Operation, operations_on


@dataclass(frozen=True)
class Provenance:
    """`replaced` and `replaced_by` run from the nearest version outward."""

    memory: Memory
    author: str
    turn: Hit | None
    quote: str
    replaced: tuple[Memory, ...]
    replaced_by: tuple[Memory, ...]
    operations: tuple[Operation, ...]


def why(store: Store, prefix: str) -> Provenance:
    store, memory = _locate(store, prefix)
    sync_turns(store)
    rows = store.index.turns.by_key([source_turn_id(store.ledger, memory.meta)])
    turn = turn_hit(store.folder.root, rows[0], 1.0, "source") if rows else None
    return Provenance(
        memory,
        memory.meta.get("by", "person"),
        turn,
        _quote(memory, turn.text) if turn else "",
        tuple(_versions(store, memory, earlier=True)),
        tuple(_versions(store, memory, earlier=False)),
        tuple(operations_on(store.folder, memory)),
    )


def _locate(store: Store, prefix: str) -> tuple[Store, Memory]:
    if found := [memory for memory in all_instructions(store.ledger) if prefix and memory.id.startswith(prefix)]:
        return store, found[0]
    for vault in store.parents:
        lent = [row for row in current_notes(vault).notes.by_key_prefix(prefix) if not vault.withholds(row.meta)]
        if lent and not current_notes(store).notes.by_key_prefix(prefix):
            return vault, find_memory(vault, prefix)
    return store, find_memory(store, prefix)


def _quote(memory: Memory, said: str) -> str:
    if memory.text in said:
        return memory.text
    wanted = content_terms(memory.text)
    sentences = [sentence for line in said.split("\n") for sentence in split_sentences(line)]
    quoted = (sentence for sentence in sentences if memory.meta.get("quote") in sentence_ids(sentence))
    return next(quoted, "") or max(sentences, key=lambda sentence: len(wanted & content_terms(sentence)), default="")


def _versions(store: Store, memory: Memory, earlier: bool) -> list[Memory]:
    notes, found = current_notes(store).notes, {memory.id: memory}
    waiting = [memory]
    while waiting:
        last = waiting.pop(0)
        rows = notes.with_meta("next", last.id) if earlier else notes.by_keys([last.meta.get("next", "")])
        waiting += (new := [to_memory(row) for row in rows if row.key not in found and not store.withholds(row.meta)])
        found |= {each.id: each for each in new}
    return list(found.values())[1:]
