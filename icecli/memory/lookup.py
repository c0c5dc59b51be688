"""Finds a memory by its id, and tells where it came from and what became of it (`ice why`)."""

import re
from dataclasses import dataclass

from icecli.base.errors import NotFound
from icecli.base.ids import resolve_prefix
from icecli.base.prose import sentence_ids, split_sentences
from icecli.base.terms import content_terms
from icecli.conversations.hook_state import source_turn_id
from icecli.conversations.sessions import all_instructions, find_session
from icecli.index.embedding import embed_for_reading
from icecli.index.notes import NoteRow
from icecli.index.refresh import to_memory
from icecli.index.store import Store
from icecli.retrieval.filters import SearchFilter
from icecli.retrieval.hit import Hit
from icecli.retrieval.notes import close_notes, note_hit
from icecli.retrieval.turns import turn_hit
from icecli.vault.document import Memory, asked_about
from icecli.vault.history import Operation, hand_edits_of, operations_on
from icecli.vault.layout import INBOX, NOTE_KINDS
from icecli.vault.repository import Repository

_SHORTEST_PREFIX = 4  # A shorter one starts some id by chance.


def find_memory(store: Store, prefix: str) -> Memory:
    """Find a memory of this vault by an id prefix. A live copy is preferred to an archived one."""
    rows = store.notes.by_key_prefix(prefix)
    if (id_ := resolve_prefix(prefix, (row.key for row in rows))) is None:
        raise no_such_memory(store, prefix)
    return next(to_memory(row) for row in rows if row.key == id_)


def may_be_replaced_by(store: Store, memory: Memory, agent: str | None) -> list[Memory]:
    """Return the memories that are close to a new one, and that it could replace."""
    kinds = {"rule": ("rule",), "task": ("task",), "inbox": ()}.get(memory.kind, NOTE_KINDS)

    def is_peer(row: NoteRow, _: bool, new: NoteRow) -> bool:
        return row.kind in kinds and row.key != new.key

    embed_for_reading(store, store.notes_index)
    hits = [note_hit(store, row, 0.0, "") for row in store.notes.by_keys([memory.id])[:1]]
    filters = SearchFilter(agent=agent)
    return [to_memory(row) for hit in hits for row in close_notes(store, store.notes, hit, filters, is_peer)]


def no_such_memory(store: Store, prefix: str) -> NotFound:
    return something_else(store, prefix) or NotFound(
        f"No memory has the id {prefix!r}.",
        "`ice list` and `ice search` show the ids.",
    )


def not_in_inbox(store: Store, prefix: str) -> NotFound:
    rows = store.notes.by_key_prefix(prefix) if len(prefix) >= _SHORTEST_PREFIX else []
    if not rows:
        return something_else(store, prefix) or NotFound(
            f"Nothing in the inbox has the id {prefix!r}.", "`ice review` lists what waits."
        )
    id_ = rows[0].key
    if asking := [item.id for item in store.folder.memories(INBOX) if id_ in asked_about(item.meta)]:
        return NotFound(f"{id_} is not in the inbox, but a question about it is.", f"Give its id, {asking[0]}.")
    return NotFound(
        f"{id_} is in {rows[0].path}, and does not wait for review.",
        f"`ice edit {id_}` changes it, and `ice forget {id_}` removes it.",
    )


def something_else(store: Store, id_: str) -> NotFound | None:
    """Return an error that says what this id names, if that is not one of this vault's memories."""

    def error(what: str, remedy: str) -> NotFound:
        return NotFound(f"{id_} is {what}.", remedy)

    if len(id_) < _SHORTEST_PREFIX:
        return None
    if any(memory.id.startswith(id_) for memory in all_instructions(store.ledger)):
        return error("an instruction for one conversation, and in no file", f"`ice forget {id_}` removes it.")
    if any(vault.is_global and vault.notes.by_key_prefix(id_) for vault in store.parents):
        return NotFound(f"{id_} is in the global vault.", "Change it there, as with `ice forget --global`.")
    if store.index.turns.by_key_prefix(id_):
        return error("a turn, not a memory", f"`ice show {id_}` prints it, and `ice forget {id_}` removes it.")
    if session := find_session(store, id_):
        commands = f"`ice show {session}` prints it.\n`ice forget --session {session}` removes it."
        return error("a conversation, not a memory", commands)
    if _is_operation(Repository(store.folder.root), id_):
        return error("an operation, not a memory", f"`ice undo {id_}` takes it back.")
    if store.index.commits.by_prefix(id_):
        return error("a commit of the project, not a memory", f"`ice show {id_}` prints it.")
    return None


def _is_operation(repository: Repository, id_: str) -> bool:
    is_hex = bool(re.fullmatch("[0-9a-f]+", id_))  # Git would also take HEAD, or a branch.
    return is_hex and not repository.attempt("rev-parse", "--quiet", "--verify", f"{id_}^{{commit}}")[0]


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
    hand_edits: tuple[Operation, ...] = ()  # Each has the wording that it `removed`, and the one that it `added`.


def why(store: Store, prefix: str) -> Provenance:
    store, memory = _locate(store, prefix)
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
        tuple(hand_edits_of(store.folder, memory)),
    )


def _locate(store: Store, prefix: str) -> tuple[Store, Memory]:
    if found := [memory for memory in all_instructions(store.ledger) if prefix and memory.id.startswith(prefix)]:
        return store, found[0]
    for vault in store.parents:
        lent = [row for row in vault.notes.by_key_prefix(prefix) if not vault.withholds(row.meta)]
        if lent and not store.notes.by_key_prefix(prefix):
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
    notes, found = store.notes, {memory.id: memory}
    waiting = [memory]
    while waiting:
        last = waiting.pop(0)
        rows = notes.with_meta("next", last.id) if earlier else notes.by_keys([last.meta.get("next", "")])
        waiting += (new := [to_memory(row) for row in rows if row.key not in found and not store.withholds(row.meta)])
        found |= {each.id: each for each in new}
    return list(found.values())[1:]
