"""The int8 vectors of one collection. A large one is searched by their sign bits first, and then scored exactly."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence

from icecli.index.database import IN_LIST, Database, id_list

_EXACT_UP_TO = 3_000


class Vectors(ABC):
    def __init__(self, db: Database, collection: str) -> None:
        self._db = db
        self._collection = collection
        self._table = f"{collection}_vectors"

    def __len__(self) -> int:
        return self._db.size(self._table)

    def add(self, vectors: Sequence[tuple[int, bytes]]) -> None:
        """Rows that were deleted or embedded meanwhile are passed over."""
        known = dict(vectors)
        sql = f"SELECT id FROM {self._collection} WHERE id {IN_LIST} AND {self.lacks_one()}"
        if rows := [(id_, known[id_]) for (id_,) in self._db.rows(sql, (id_list(known),))] if known else []:
            self._insert(rows)
            self._db.resize(self._table, len(rows))

    def lacks_one(self) -> str:
        """A condition on the collection's rows."""
        return f"NOT EXISTS (SELECT 1 FROM {self._table} AS own WHERE own.id = {self._collection}.id)"

    def remove(self, ids: Sequence[int]) -> list[int]:
        if not len(self):
            return []
        gone = self._db.rows(f"DELETE FROM {self._table} WHERE id {IN_LIST} RETURNING id", (id_list(ids),))
        self._db.resize(self._table, -len(gone))
        return [id_ for (id_,) in gone]

    def clear(self) -> None:
        self._db.resize(self._table, -len(self))
        self._db.rows(f"DELETE FROM {self._table}")

    def is_sound(self) -> bool:
        tables = (self._table, f"{self._table} JOIN {self._collection} USING (id)")
        return all(self._db.value(f"SELECT count(*) FROM {table}") == len(self) for table in tables)

    def nearest(self, query: bytes, limit: int, within: Collection[int] | None = None) -> dict[int, float]:
        if within is not None and len(within) <= 4 * _EXACT_UP_TO:
            found = self.similarities(query, within)
        else:
            found = self.similarities(
                query, None if len(self) <= _EXACT_UP_TO else self._near_by_bits(query, 2 * limit)
            )
        ranked = sorted((id_ for id_ in found if within is None or id_ in within), key=found.__getitem__)
        return {id_: found[id_] for id_ in ranked[-limit:]}

    @abstractmethod
    def similarities(self, query: bytes, ids: Collection[int] | None) -> dict[int, float]:
        """The cosine for each of `ids` that has a vector; with None, for all."""

    @abstractmethod
    def by_id(self, ids: Collection[int]) -> dict[int, bytes]: ...

    @abstractmethod
    def _insert(self, rows: list[tuple[int, bytes]]) -> None: ...

    @abstractmethod
    def _near_by_bits(self, query: bytes, limit: int) -> list[int] | None:
        """None if all must be scored."""
