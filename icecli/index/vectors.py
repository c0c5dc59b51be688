"""The vectors of one collection, in sqlite-vec.

Each is kept twice: as int8 for exact scores, and as sign bits for a quick first scan.
"""

from collections.abc import Collection, Sequence

from icecli.index.database import Database, id_list

_EXACT_UP_TO = 3_000
_SCAN_UP_TO = 200_000  # Past this even the bits are too slow, and only the word matches are scored.
_MOST_NEIGHBOURS = 4096  # sqlite-vec's limit.
_SIMILARITY = "1 - vec_distance_cosine(vec_int8(vector), vec_int8(?))"


class Vectors:
    def __init__(self, db: Database, collection: str) -> None:
        self._db = db
        self._collection = collection
        self._table = f"{collection}_vectors"
        self._bits = f"{collection}_bits"

    def __len__(self) -> int:
        return self._db.size(self._table)

    def add(self, vectors: Sequence[tuple[int, bytes]]) -> None:
        """Rows that were deleted or embedded meanwhile are passed over."""
        waiting = self._db.rows(
            f"SELECT id FROM {self._collection} WHERE id IN (SELECT value FROM json_each(?)) "
            f"AND id NOT IN (SELECT id FROM {self._table})",
            (id_list(id_ for id_, _ in vectors),),
        )
        known = dict(vectors)
        rows = [(id_, known[id_]) for (id_,) in waiting]
        if not rows:
            return
        width = len(rows[0][1])
        self._db.rows(f"CREATE VIRTUAL TABLE IF NOT EXISTS {self._bits} USING vec0 (bits bit[{width}])")
        self._db.many(f"INSERT INTO {self._table} VALUES (?, ?)", rows)
        self._db.many(f"INSERT INTO {self._bits} (rowid, bits) VALUES (?, vec_quantize_binary(vec_int8(?)))", rows)
        self._db.resize(self._table, len(rows))

    def remove(self, ids: Sequence[int]) -> None:
        if not len(self):
            return
        gone = self._db.rows(
            f"DELETE FROM {self._table} WHERE id IN (SELECT value FROM json_each(?)) RETURNING id",
            (id_list(ids),),
        )
        self._db.many(f"DELETE FROM {self._bits} WHERE rowid = ?", gone)
        self._db.resize(self._table, -len(gone))

    def clear(self) -> None:
        self._db.resize(self._table, -len(self))
        self._db.rows(f"DELETE FROM {self._table}; DROP TABLE IF EXISTS {self._bits}")

    def is_sound(self) -> bool:
        tables = [self._table, f"{self._table} JOIN {self._collection} USING (id)", *[self._bits] * bool(len(self))]
        return all(self._db.value(f"SELECT count(*) FROM {table}") == len(self) for table in tables)

    def similarities(self, query: bytes, ids: Collection[int]) -> dict[int, float]:
        """The cosine for each of `ids` that has a vector."""
        sql = f"SELECT id, {_SIMILARITY} FROM {self._table} WHERE id IN (SELECT value FROM json_each(?))"
        return dict(self._db.rows(sql, (query, id_list(ids))))

    def nearest(self, query: bytes, limit: int, within: Collection[int] | None = None) -> dict[int, float]:
        size = len(self)
        if within is not None and len(within) <= 4 * _EXACT_UP_TO:
            found = self.similarities(query, within)
        elif size > _SCAN_UP_TO:
            found = {}
        elif size <= _EXACT_UP_TO or 2 * limit > _MOST_NEIGHBOURS:
            found = dict(self._db.rows(f"SELECT id, {_SIMILARITY} FROM {self._table}", (query,)))
        else:
            sql = f"SELECT rowid FROM {self._bits} WHERE bits MATCH vec_quantize_binary(vec_int8(?)) AND k = ?"
            found = self.similarities(query, [id_ for (id_,) in self._db.rows(sql, (query, 2 * limit))])
        ranked = sorted((id_ for id_ in found if within is None or id_ in within), key=found.__getitem__)
        return {id_: found[id_] for id_ in ranked[-limit:]}
