"""Vectors in sqlite-vec. Each is kept twice: as int8 for exact scores, and as sign bits for a quick first scan."""

from collections.abc import Collection, Sequence

from icecli.index.database import IN_LIST, id_list
from icecli.index.vectors import Vectors

_SCAN_UP_TO = 200_000  # Past this even the bits are too slow, and only the word matches are scored.
_MOST_NEIGHBOURS = 4096  # For more, all are scored.


class SqliteVectors(Vectors):
    def remove(self, ids: Sequence[int]) -> list[int]:
        if gone := super().remove(ids):
            self._db.many(f"DELETE FROM {self._collection}_bits WHERE rowid = ?", [(id_,) for id_ in gone])
        return gone

    def clear(self) -> None:
        super().clear()
        self._db.rows(f"DROP TABLE IF EXISTS {self._collection}_bits")

    def is_sound(self) -> bool:
        bits = self._db.value(f"SELECT count(*) FROM {self._collection}_bits") if len(self) else 0
        return super().is_sound() and bits == len(self)

    def similarities(self, query: bytes, ids: Collection[int] | None) -> dict[int, float]:
        sql = f"SELECT id, 1 - vec_distance_cosine(vec_int8(vector), vec_int8(?)) FROM {self._table}"
        return dict(
            self._db.rows(sql, (query,))
            if ids is None
            else self._db.rows(f"{sql} WHERE id {IN_LIST}", (query, id_list(ids)))
        )

    def by_id(self, ids: Collection[int]) -> dict[int, bytes]:
        return dict(self._db.rows(f"SELECT id, vector FROM {self._table} WHERE id {IN_LIST}", (id_list(ids),)))

    def _insert(self, rows: list[tuple[int, bytes]]) -> None:
        bits = f"{self._collection}_bits"
        self._db.rows(f"CREATE VIRTUAL TABLE IF NOT EXISTS {bits} USING vec0 (bits bit[{len(rows[0][1])}])")
        self._db.many(f"INSERT INTO {self._table} VALUES (?, ?)", rows)
        self._db.many(f"INSERT INTO {bits} (rowid, bits) VALUES (?, vec_quantize_binary(vec_int8(?)))", rows)

    def _near_by_bits(self, query: bytes, limit: int) -> list[int] | None:
        if len(self) > _SCAN_UP_TO:
            return []
        return None if limit > _MOST_NEIGHBOURS else self._scan_bits(query, limit)

    def _scan_bits(self, query: bytes, limit: int) -> list[int]:
        """The rows that `bits MATCH ? AND k = ?` gives. That passes over all rows `k` times, so its blocks are read."""
        import numpy as np

        table = f"{self._collection}_bits"
        blocks = self._db.rows(
            f"SELECT validity, rowids, vectors FROM {table}_chunks "
            f"JOIN {table}_vector_chunks00 AS block ON block.rowid = chunk_id ORDER BY chunk_id"
        )
        if not blocks:
            return []
        wanted = np.packbits(np.frombuffer(query, np.int8) > 0, bitorder="little")
        word = np.uint8 if len(wanted) % 8 else np.uint64
        ids, distances = [], []
        for validity, rowids, vectors in blocks:
            # Of rows that are equally near, sqlite-vec takes those of the first block, and of a block the last.
            used = np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little").nonzero()[0][::-1]
            differing = np.frombuffer(vectors, word).reshape(8 * len(validity), -1) ^ wanted.view(word)
            distances.append(np.einsum("ij->i", np.bitwise_count(differing).astype(np.uint16))[used])
            ids.append(np.frombuffer(rowids, np.int64)[used])
        nearest: list[int] = np.concatenate(ids)[np.concatenate(distances).argsort(kind="stable")[:limit]].tolist()
        return nearest
