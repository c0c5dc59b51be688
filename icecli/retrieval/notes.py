"""Ranks the vault's markdown."""

from dataclasses import replace

from icecli.base.clock import local_date
from icecli.index.notes import NoteRow, Notes
from icecli.retrieval.evidence import freshness, gather
from icecli.retrieval.filters import SearchFilter
from icecli.retrieval.hit import Hit
from icecli.retrieval.query import Query
from icecli.retrieval.references import staleness
from icecli.store.store import Store
from icecli.vault.layout import MEMORY_KINDS, NOTE_KINDS
from icecli.vault.scope import SCOPE

_TRUST = {"inbox": 0.85, "digest": 0.9}
_PER_WEIGHT = 0.01  # Importance breaks ties; it never outweighs relevance.


def note_hits(store: Store, notes: Notes, query: Query, limit: int, filters: SearchFilter) -> list[Hit]:
    hidden = set(MEMORY_KINDS) - set(filters.kinds)
    is_narrow = hidden - {"archive", "rule", "task"} and not filters.as_of
    if query.vector and 2 * len(notes.vectors) < len(notes.words):
        query = query.with_vector(None)  # The few notes that have a vector so far would crowd out the rest.
    evidence = gather(
        notes.words, notes.vectors, query, limit, notes.ids_of_kinds(filters.kinds) if is_narrow else None
    )
    rows = {id_: row for id_, row in notes.by_id(evidence.candidates).items() if visible(store, row, filters)}
    scores = {id_: evidence.score(id_) * _standing(row) for id_, row in rows.items()}
    ranked = sorted(rows, key=lambda id_: (-scores[id_], rows[id_].path, rows[id_].start_line))
    best = list(notes.with_whole_lists({id_: rows[id_] for id_ in ranked}).items())[:limit]
    hits = [note_hit(store, row, scores[id_], evidence.why(id_)) for id_, row in best]
    flags = doubts(notes) if hits else {}
    hits = [replace(hit, flag=hit.flag or flags.get(hit.id, "")) for hit in hits]
    return [replace(hit, kind="note") if filters.as_of and hit.kind == "archive" else hit for hit in hits]


def doubts(notes: Notes) -> dict[str, str]:
    """Flags by id. Until a pair is reviewed, its older half is not offered as simply true."""
    pairs = [row.meta["between"].split(",") for row in notes.awaiting_a_choice()]
    live = {row.key for row in notes.by_keys([pair[-1] for pair in pairs]) if row.kind != "archive"} if pairs else set()
    return {pair[0]: f"may be replaced by {pair[-1]}" for pair in pairs if pair[-1] in live}


def visible(store: Store, row: NoteRow, filters: SearchFilter) -> bool:
    """Of a vault that only joins another, the inbox, tasks and digests are its own business."""
    kind = row.meta.get("kind", "note") if row.kind == "archive" else row.kind
    is_lent = kind in ("rule", *NOTE_KINDS) and not store.withholds(row.meta)
    return filters.shows(row.kind, row.meta) and (not store.is_parent or is_lent)


def note_hit(store: Store, row: NoteRow, score: float, why: str) -> Hit:
    if row.kind == "archive":
        flag = f"held until {local_date(row.meta['until'])}" if "until" in row.meta else "archived"
    else:
        stale = staleness(store, row.text, row.meta) if row.kind in NOTE_KINDS else ""
        flag = stale and f"may be stale: {stale}"
    scope = row.meta.get(SCOPE, "")
    return Hit(
        id=row.key,
        kind="note" if row.kind in NOTE_KINDS else row.kind,
        source=str(store.folder.root),
        path=row.path,
        start_line=row.start_line,
        end_line=row.end_line,
        text=row.text,
        score=round(score, 4),
        why=why,
        label=": ".join(filter(None, (scope and f"In {scope}", row.title))),
        time=row.meta.get("at"),
        flag=flag,
    )


def weight_of(row: NoteRow) -> int:
    """A note typed by hand has none written down, and counts as a deliberate one."""
    weight = row.meta.get("weight", "")
    return int(weight) if weight in tuple("123456789") else 6


def _standing(row: NoteRow) -> float:
    fading = freshness(row.meta.get("at", "")) if row.kind == "digest" else 1.0
    return _TRUST.get(row.kind, 1.0) * fading * (1 + _PER_WEIGHT * (weight_of(row) - 6))
