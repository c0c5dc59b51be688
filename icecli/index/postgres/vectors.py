"""Vectors in pgvector: int8 values as halves, which hold them exactly, and HNSW on their sign bits."""

import json
from array import array
from collections.abc import Collection

from icecli.index.database import IN_LIST, id_list
from icecli.index.postgres.schema import BITS, WIDTH
from icecli.index.vectors import Vectors


class PostgresVectors(Vectors):
    def similarities(self, query: bytes, ids: Collection[int] | None) -> dict[int, float]:
        sql = f"SELECT id, 1 - (vector <=> ?::halfvec) FROM {self._table}"
        if ids is not None:
            sql += f" WHERE id {IN_LIST}"
        return dict(self._db.rows(sql, (_literal(query), id_list(ids or ()))))

    def by_id(self, ids: Collection[int]) -> dict[int, bytes]:
        rows = self._db.rows(f"SELECT id, vector::text FROM {self._table} WHERE id {IN_LIST}", (id_list(ids),))
        return {id_: array("b", json.loads(text)).tobytes() for id_, text in rows}

    def _insert(self, rows: list[tuple[int, bytes]]) -> None:
        self._db.many(f"INSERT INTO {self._table} VALUES (?, ?)", [(id_, _literal(vector)) for id_, vector in rows])

    def _near_by_bits(self, query: bytes, limit: int) -> list[int] | None:
        """The graph is everyone's. If others crowd this tenant out of it, its own vectors are scanned."""
        if len(query) != WIDTH:
            return None
        order = f"{BITS} <~> binary_quantize(?::halfvec)"
        sql = f"SELECT id FROM {self._table} WHERE vector_dims(vector) = {WIDTH} ORDER BY {order} LIMIT ?"
        found = [id_ for (id_,) in self._db.rows(sql, (_literal(query), limit))]
        return found if len(found) >= min(limit, len(self)) else None


def _literal(vector: bytes) -> str:
    return f"[{','.join(map(str, array('b', vector)))}]"
