"""Marks what was said before a correction, so that an old value is never offered as current."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from icecli.base.clock import from_iso, local_date
from icecli.base.terms import content_terms
from icecli.index.notes import NoteRow, Notes
from icecli.retrieval.hit import Hit
from icecli.retrieval.words import match_words

_MOST = 60


@dataclass(frozen=True)
class _Correction:
    turn: str
    date: str
    subject: set[str]
    old_value: set[str]
    new_value: set[str]

    def is_stated(self, hit: Hit, terms: set[str], follows_one: bool) -> bool:
        if self.new_value and self.new_value <= terms:
            return False
        needed = 1 if len(self.subject) == 2 else len(self.subject) // 2 + 1  # Most of its words, or one of two.
        is_about_it = follows_one or len(self.subject & terms) >= needed
        return hit.id == self.turn or (bool(self.old_value) and self.old_value <= terms and is_about_it)


def mark_outdated(notes: Notes, hits: Sequence[Hit], as_of: datetime | None = None) -> list[Hit]:
    said = sorted((hit for hit in hits if hit.session or hit.kind == "digest"), key=lambda h: (h.path, h.start_line))
    archived = notes.ids_of_kinds(["archive"]) if said else set()
    if not archived:
        return list(hits)
    terms = {hit.id: content_terms(hit.text[:5000]) for hit in said}
    if len(archived) > _MOST:
        wanted = list(dict.fromkeys(term for hit in hits for term in sorted(terms.get(hit.id, ()))))[:400]
        archived = set(match_words(notes.words, dict.fromkeys(wanted, 1.0), archived).best(_MOST))
    flags: dict[str, str] = {}
    for row in notes.by_id(archived).values():
        until = from_iso(row.meta.get("until", ""))
        if "next" in row.meta and until and (as_of is None or until <= as_of):
            flags |= _flags(_correction(notes, row), said, terms)
    return [replace(hit, flag=flags[hit.id]) if hit.id in flags else hit for hit in hits]


def _flags(correction: _Correction, said: Sequence[Hit], terms: dict[str, set[str]]) -> dict[str, str]:
    flags, last = {}, ("", 0)
    for hit in said:
        if correction.is_stated(hit, terms[hit.id], follows_one=last == (hit.path, hit.start_line - 1)):
            flags[hit.id], last = f"outdated since {correction.date}", (hit.path, hit.start_line)
    return flags


def _correction(notes: Notes, row: NoteRow) -> _Correction:
    current = row
    for _ in range(50):  # A value can come back: only what differs from today's is outdated.
        if not ("next" in current.meta and (later := notes.by_key_prefix(current.meta["next"]))):
            break
        current = later[0]
    old, new = content_terms(row.text), content_terms(current.text) if current is not row else set()
    lost = _numbers(old - new) or old - new
    if not lost and new - old:  # "Moved from 5432 to 6543" names the old value too.
        lost = _numbers(old) or old
    return _Correction(
        row.meta.get("from", "") if lost else "",
        local_date(row.meta["until"]),
        old & new or old,
        lost,
        _numbers(new - old) or new - old,
    )


def _numbers(terms: set[str]) -> set[str]:
    return {term for term in terms if any(map(str.isdigit, term))}
