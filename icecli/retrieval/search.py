"""Searches notes, turns, code and commits, and merges their hits into one ranking."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice

from icecli.base import limits
from icecli.base.encoding import repair
from icecli.index.embedding import embed_for_reading
from icecli.index.files import FileRow
from icecli.index.index import Index
from icecli.index.store import Store
from icecli.retrieval.branches import label_branches
from icecli.retrieval.code import code_hits
from icecli.retrieval.commits import FileSignals, commit_hits
from icecli.retrieval.filters import COMMIT, FILE_KINDS, TURN_KINDS, SearchFilter
from icecli.retrieval.hit import Hit, merged
from icecli.retrieval.links import linked_notes
from icecli.retrieval.notes import note_hits
from icecli.retrieval.outdated import mark_outdated
from icecli.retrieval.query import Query, changes_subject, readings
from icecli.retrieval.turns import turn_hits
from icecli.vault.layout import MEMORY_KINDS
from icecli.workspace import roles
from icecli.workspace.files import Workspace, unfinished_scans

_REFRESH_ROUNDS = 3
_LESS_LIKELY = 0.8  # The weight of hits for a follow-up question's second interpretation.


def validated_query(text: str) -> str:
    limits.require_within("query", text, limits.QUERY_CHARS, "Pass the part that matters, or ingest it as a file.")
    return repair(text).strip()


def search(store: Store, text: str, limit: int, filters: SearchFilter, file_limit: int = 0) -> list[Hit]:
    """Return hits, best first: up to `limit` from each collection, or `file_limit` from files, which cost more."""
    first, *others = readings(text, filters.recent)
    hits = _hits(store, first, limit, filters, file_limit)
    if others and changes_subject(text, filters.recent, max((hit.score for hit in hits), default=0.0)):
        others = []
    for query in others:
        found = _hits(store, query, limit, filters, file_limit)
        hits = merged(hits, [replace(hit, score=round(hit.score * _LESS_LIKELY, 4)) for hit in found])
    return sorted(hits, key=lambda hit: -hit.score)


def _hits(store: Store, query: Query, limit: int, filters: SearchFilter, file_limit: int) -> list[Hit]:
    if not query.weights:
        return []
    hits: list[Hit] = []
    with _embedding(store, query, filters) as encoder:  # Files come first: their words are matched meanwhile.
        for vault in (store, *reversed(store.parents)) if set(filters.kinds) & set(FILE_KINDS) else ():
            if filters.path is None or vault is store:
                hits += _workspace_hits(vault, _suited(query, vault.index, encoder), file_limit or limit, filters)
    if filters.path is None:
        hits = _memory_hits(store, query, encoder, limit, filters) + hits
    if COMMIT in filters.kinds:
        for vault in (store, *reversed(store.parents)) if filters.path is None else (store,):
            hits += commit_hits(vault, query, limit, filters)
    return hits


def _memory_hits(store: Store, query: Query, encoder: str | None, limit: int, filters: SearchFilter) -> list[Hit]:
    hits: list[Hit] = []
    if set(filters.kinds) & set(TURN_KINDS):
        hits += turn_hits(store, _suited(query, store.index, encoder), limit, filters)
    indexes = {vault: vault.notes_index for vault in (store, *reversed(store.parents))}
    if set(filters.kinds) & set(MEMORY_KINDS):
        for vault, index in indexes.items():
            if encoder:
                embed_for_reading(vault, index)
            hits += note_hits(vault, index.notes, _suited(query, index, encoder), limit, filters)
    found = sorted(hits, key=lambda hit: -hit.score)
    if filters.deep:
        for vault, index in indexes.items():
            hits = merged(hits, linked_notes(vault, index, _suited(query, index, encoder), found, filters))
    return label_branches(store, mark_outdated(indexes[store].notes, hits, filters.as_of))


@contextmanager
def _embedding(store: Store, query: Query, filters: SearchFilter) -> Iterator[str | None]:
    """Embed the query in a thread, and any new turns meanwhile. Yield the encoder's identity."""
    loaded = store.encoder() if filters.vectors else None
    if loaded is None:
        yield None
        return
    from concurrent.futures import ThreadPoolExecutor  # Slow to import, and depth `fast` needs none.

    with ThreadPoolExecutor(1) as pool:  # One short text cannot keep two cores busy.
        query.encoded = pool.submit(loaded[1].encode_query, query.text).result
        if filters.path is None and set(filters.kinds) & set(TURN_KINDS):
            embed_for_reading(store, store.index)
        yield loaded[0]


def _suited(query: Query, index: Index, encoder: str | None) -> Query:
    """Return the query, without its vector if another encoder built this index: their vectors cannot be compared."""
    return query if index.get("encoder") == encoder else query.with_vector(None)


def _workspace_hits(store: Store, query: Query, limit: int, filters: SearchFilter) -> list[Hit]:
    for advice in unfinished_scans(store.folder, store.index):
        store.reporter.notice_once(advice)
    files = store.index.files
    if not len(files.words) and filters.path is None:
        return []
    workspace = Workspace(store)
    for _ in range(_REFRESH_ROUNDS):
        signals, within = FileSignals(store.index, query, filters.recent), _within(store.index, workspace, filters)
        hits = list(islice(code_hits(workspace, files, query, signals, limit, within), limit))
        if not workspace.refresh_stale():
            break
    return hits


def _within(index: Index, workspace: Workspace, filters: SearchFilter) -> list[FileRow] | None:
    wanted = set(FILE_KINDS) & set(filters.kinds)
    if filters.path is not None:
        files = workspace.under(filters.path)
    elif len(wanted) == 1:
        files = [file for key in workspace.sources for file in index.files.under(key, "")]
    else:
        return None
    return [file for file in files if roles.kind(file.role) in wanted]
