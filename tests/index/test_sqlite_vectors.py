"""The scan of the sign bits reads sqlite-vec's own tables, so it is held to the library's answer."""

import random

import pytest

from icecli.index.sqlite import SqliteDatabase


@pytest.mark.parametrize("dimensions", [24, 384])
def test_the_scan_finds_what_sqlite_vec_finds(dimensions):
    db, chance = SqliteDatabase(None), random.Random(1)
    vectors = db.vectors("chunks")

    def add(ids):
        db.many("INSERT INTO chunks VALUES (?, 0, 1, 1, '')", [(id_,) for id_ in ids])
        vectors.add([(id_, chance.randbytes(dimensions)) for id_ in ids])

    with db.writing():
        add(range(1, 3500))
        vectors.remove([*range(1, 1100), *range(1100, 3500, 7)])
        add(range(4000, 4300))
    sql = "SELECT rowid FROM chunks_bits WHERE bits MATCH vec_quantize_binary(vec_int8(?)) AND k = ?"
    for limit in (1, 300, 4000):
        query = chance.randbytes(dimensions)
        assert vectors._near_by_bits(query, limit) == [id_ for (id_,) in db.rows(sql, (query, limit))]
    db.close()
