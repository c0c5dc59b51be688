"""Ranks the vault's markdown."""

from collections.abc import Collection

from icecli.index.notes import NoteRow, Notes
from icecli.retrieval.hit import Hit
from icecli.retrieval.memory import gather
from icecli.retrieval.query import Query
from icecli.store.store import Store
from icecli.vault.layout import MEMORY_KINDS, NOTE_KINDS

_TRUST = {"inbox": 0.85, "digest": 0.9}


def note_hits(store: Store, notes: Notes, query: Query, limit: int, kinds: Collection[str]) -> list[Hit]:
    hidden = set(MEMORY_KINDS) - set(kinds)
    within = notes.ids_of_kinds(kinds) if hidden - {"archive", "rule", "task"} else None
    evidence = gather(notes.words, notes.vectors, query, limit, within)
    hits = [
        note_hit(store, row, evidence.score(id_) * _TRUST.get(row.kind, 1.0), evidence.why(id_))
        for id_, row in notes.by_id(evidence.candidates).items()
        if row.kind in kinds
    ]
    return sorted(hits, key=lambda hit: (-hit.score, hit.path, hit.start_line))[:limit]


def note_hit(store: Store, row: NoteRow, score: float, why: str) -> Hit:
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
        label=row.title,
        time=row.meta.get("at"),
    )
