"""One ranking over notes, turns and code."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from icecli.base import limits
from icecli.base.encoding import repair
from icecli.base.errors import require_choice
from icecli.index.files import FileRow
from icecli.index.index import Index
from icecli.retrieval.code import code_hits
from icecli.retrieval.hit import Hit
from icecli.retrieval.notes import note_hits
from icecli.retrieval.query import Query, read_query, with_background
from icecli.retrieval.turns import turn_hits
from icecli.store.notes import current_notes
from icecli.store.store import Store
from icecli.store.turns import sync_turns
from icecli.store.vectors import embed_for_reading
from icecli.store.workspace import Workspace
from icecli.vault.layout import MEMORY_KINDS, NOTE_KINDS
from icecli.workspace import roles

FILE_KINDS = ("code", "doc")
TURN_KINDS = ("turn", "tool")
KINDS = (*MEMORY_KINDS, *FILE_KINDS, *TURN_KINDS)
CURRENT_KINDS = frozenset(KINDS) - {"archive"}

_REFRESH_ROUNDS = 3


@dataclass(frozen=True)
class Scope:
    """What a search may return, and whether it may load the encoder."""

    kinds: Collection[str] = CURRENT_KINDS
    path: str | Path | None = None
    vectors: bool = True
    recent: Sequence[str] = ()  # What was just said, newest first.


def kinds_named(kind: str | None) -> Collection[str]:
    if kind is None:
        return CURRENT_KINDS
    require_choice("kind", kind, KINDS)
    return NOTE_KINDS if kind == "note" else (kind,)


def checked_query(text: str) -> str:
    limits.require_within("query", text, limits.QUERY_CHARS, "Pass the part that matters, or ingest it as a file.")
    return repair(text).strip()


def search(store: Store, text: str, limit: int, scope: Scope, file_limit: int = 0) -> list[Hit]:
    """Best first: up to `limit` hits of each collection, or `file_limit` from files, which cost more."""
    query = with_background(read_query(text), list(scope.recent))
    if not query.weights:
        return []
    encoder = _embed(store, query) if scope.vectors else None
    hits: list[Hit] = []
    if scope.path is None and set(scope.kinds) & set(TURN_KINDS):
        sync_turns(store)
        if encoder:
            embed_for_reading(store, store.index)
        hits += turn_hits(store, _suited(query, store.index, encoder), limit, scope.kinds)
    for vault in (store, *reversed(store.parents)):
        if scope.path is None and set(scope.kinds) & set(MEMORY_KINDS):
            notes = current_notes(vault)
            if encoder:
                embed_for_reading(vault, notes)
            hits += note_hits(vault, notes.notes, _suited(query, notes, encoder), limit, scope.kinds)
        if set(scope.kinds) & set(FILE_KINDS) and (vault is store or scope.path is None):
            hits += _workspace_hits(vault, _suited(query, vault.index, encoder), file_limit or limit, scope)
    return sorted(hits, key=lambda hit: -hit.score)


def _embed(store: Store, query: Query) -> str | None:
    """Give the query its vector, and return the identity of the encoder."""
    loaded = store.encoder()
    if loaded is None:
        return None
    query.vector = loaded[1].encode([query.text], max_tokens=128)[0]
    return loaded[0]


def _suited(query: Query, index: Index, encoder: str | None) -> Query:
    """Vectors of two encoders are never compared."""
    return query if index.get("encoder") == encoder else replace(query, vector=None)


def _workspace_hits(store: Store, query: Query, limit: int, scope: Scope) -> list[Hit]:
    files = store.index.files
    workspace = Workspace(store)
    if not len(files.words) and scope.path is None:
        return []
    for _ in range(_REFRESH_ROUNDS):
        hits = list(islice(code_hits(workspace, files, query, limit, _within(store, workspace, scope)), limit))
        if not workspace.refresh_stale():
            break
    return hits


def _within(store: Store, workspace: Workspace, scope: Scope) -> list[FileRow] | None:
    wanted = set(FILE_KINDS) & set(scope.kinds)
    if scope.path is not None:
        files = workspace.under(scope.path)
    elif len(wanted) == 1:
        files = [file for key in workspace.sources for file in store.index.files.under(key, "")]
    else:
        return None
    return [file for file in files if roles.kind(file.role) in wanted]
