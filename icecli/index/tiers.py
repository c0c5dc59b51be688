"""The word index of files or chunks, in two tiers: what a huge pass packed, and all other rows, which are loose.

A row is in one tier only. A usual vault has no packed rows, and never loads numpy for them.
"""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from icecli.index.database import Database, Strengths, id_list

if TYPE_CHECKING:
    from icecli.index.packed import Lookup, PackedWords


class TieredWords:
    def __init__(self, db: Database, collection: str, title_weight: int) -> None:
        self._db = db
        self._collection = collection
        self._title_weight = title_weight
        self.loose = db.words(collection, title_weight)

    def __len__(self) -> int:
        return len(self.loose) + self._packed_size()

    def is_mostly_packed(self) -> bool:
        packed = self._packed_size()
        return packed > 0 and packed > len(self.loose)

    def add(self, rows: Sequence[tuple[int, str, str]]) -> None:
        self.loose.add(rows)

    def add_packed(self, rows: Sequence[tuple[int, bytes, bytes]]) -> None:
        if rows:
            self._packed.add(rows)
            self._db.resize(f"{self._collection} packed", len(rows))

    def remove(self, ids: Sequence[int]) -> None:
        if self._packed_size() and (gone := self._packed.remove(ids)):
            self._db.resize(f"{self._collection} packed", -len(gone))
            ids = [id_ for id_ in ids if id_ not in gone]
        self.loose.remove(ids)

    def look_up_packed(self, terms: Collection[str]) -> "Lookup | None":
        return self._packed.look_up(terms) if terms and self._packed_size() else None

    def frequencies(self, terms: Collection[str], cap: int) -> dict[str, int]:
        packed = self._packed.frequencies(terms) if self._packed_size() else {}
        return {term: rows + packed.get(term, 0) for term, rows in self.loose.frequencies(terms, cap).items()}

    def holding(
        self, terms: Sequence[str], limit: int, within: Collection[int] | None = None, *, titled: bool = False
    ) -> list[int]:
        """In a packed row, a term that is repeated until it weighs as much counts as being in the title."""
        found = self.loose.holding(terms, limit, within, titled=titled)
        if packed := self.look_up_packed(terms):
            found += packed.holding_all(limit - len(found), within, self._title_weight if titled else 0)
        return found

    def strengths(self, terms: Sequence[str], within: Collection[int] | None = None) -> dict[str, Strengths]:
        found = self.loose.strengths(terms, within)
        if packed := self.look_up_packed(terms):
            found = {term: found[term] + packed.strengths(term, within) for term in terms}
        return found

    def ids_query(self) -> str:
        if not self._packed_size():
            return self.loose.ids_query()
        return f"{self.loose.ids_query()} UNION ALL SELECT value FROM json_each('{id_list(self._packed.ids())}')"

    def merge(self) -> None:
        self.loose.merge()
        if self._packed_size():
            self._packed.merge()

    def _packed_size(self) -> int:
        return 0 if self._db.is_shared else self._db.size(f"{self._collection} packed")

    @cached_property
    def _packed(self) -> "PackedWords":
        from icecli.index.packed import PackedWords

        return PackedWords(self._db, self._collection, self._title_weight)
