"""A word index in FTS5."""

import json
from collections.abc import Collection, Sequence

from icecli.index.database import Database, Strengths, id_list
from icecli.index.strength import K1

_FEW_ROWS = 2000  # For these, a function of ours beats bm25(), which first reads the term's whole list for its IDF.
_WORTH_A_LEAP = 1500  # Rows.


class SqliteWords:
    def __init__(self, db: Database, collection: str, title_weight: float) -> None:
        self._db = db
        self._table = f"{collection}_words"
        self._title_weight = title_weight
        self._scope: Collection[int] | None = None

    def __len__(self) -> int:
        return self._db.size(self._table)

    def add(self, rows: Sequence[tuple[int, str, str]]) -> None:
        self._db.resize(self._table, len(rows))
        self._db.many(f"INSERT INTO {self._table} (rowid, title, body) VALUES (?, ?, ?)", rows)

    def remove(self, ids: Sequence[int]) -> None:
        self._db.resize(self._table, -len(ids))
        self._db.many(f"DELETE FROM {self._table} WHERE rowid = ?", [(id_,) for id_ in sorted(ids)])

    def frequencies(self, terms: Collection[str], cap: int) -> dict[str, int]:
        return {term: self._frequency(term, cap) for term in terms}

    def _frequency(self, term: str, cap: int) -> int:
        """Past `cap` it is estimated from how soon that many were found."""
        found, last = self._db.rows(
            f"SELECT count(*), max(rowid) FROM (SELECT rowid FROM {self._table}(?) LIMIT ?)",
            (_phrase(term), cap),
        )[0]
        if found < cap:
            return int(found)
        low, high = self._db.rows(
            f"SELECT (SELECT min(id) FROM {self._table}_docsize), (SELECT max(id) FROM {self._table}_docsize)"
        )[0]
        return min(len(self), int(cap * (high - low + 1) / (last - low + 1)))

    def holding(
        self, terms: Sequence[str], limit: int, within: Collection[int] | None = None, *, titled: bool = False
    ) -> list[int]:
        phrases = list(map(_phrase, terms))
        query = " AND ".join(phrases)
        if titled:
            query += f" AND title: ({' OR '.join(phrases)})"
        sql = f"SELECT rowid FROM {self._table}(?) {self._filter(within)} LIMIT ?"
        return [id_ for (id_,) in self._db.rows(sql, (query, limit))]

    def strengths(self, terms: Sequence[str], within: Collection[int] | None = None) -> dict[str, Strengths]:
        """The caller applies its own IDF, since FTS5's is next to zero in a small table. An enormous column weight
        saturates bm25() at IDF * (k1 + 1), which gives the factor to divide by.
        """
        table = self._table
        if within is not None and len(within) <= _FEW_ROWS:
            return self._strengths_of_few(terms, within)
        strength = f"bm25({table}, ?, 1.0) * {K1 + 1} / bm25({table}, 1e12, 1e12)"
        sql = f"SELECT rowid, {strength} FROM {table}(?) {self._filter(within)}"
        return {term: self._db.rows(sql, (self._title_weight, _phrase(term))) for term in terms}

    def _strengths_of_few(self, terms: Sequence[str], within: Collection[int]) -> dict[str, Strengths]:
        """Related rows lie close together, so most of a common term's list can be leapt over."""
        table, runs = self._table, json.dumps(_runs(within))
        sql = (
            f"SELECT {table}.rowid, strength({table}, ?) FROM json_each(?) AS run CROSS JOIN {table}(?) "
            f"{self._filter(within)} AND {table}.rowid BETWEEN run.value ->> 0 AND run.value ->> 1"
        )
        return {term: self._db.rows(sql, (self._title_weight, runs, _phrase(term))) for term in terms}

    def ids_query(self) -> str:
        return f"SELECT id FROM {self._table}_docsize"

    def merge(self) -> None:
        """Join the index's segments."""
        self._db.rows(f"INSERT INTO {self._table} ({self._table}) VALUES ('optimize')")

    def _filter(self, within: Collection[int] | None) -> str:
        if within is None:
            return ""
        scope = f"{self._table}_scope"
        if within is not self._scope:
            self._db.rows(
                f"CREATE TEMP TABLE IF NOT EXISTS {scope} (id INTEGER PRIMARY KEY); DELETE FROM {scope};"
                f"INSERT OR IGNORE INTO {scope} SELECT value FROM json_each(?)",
                (id_list(within),),
            )
            self._scope = within
        return f"WHERE +{self._table}.rowid IN {scope}"  # Without the plus, FTS5 starts the query anew for each id.


def _runs(ids: Collection[int]) -> list[list[int]]:
    """The first and last id of each group."""
    runs: list[list[int]] = []
    for id_ in sorted(ids):
        if runs and id_ - runs[-1][1] < _WORTH_A_LEAP:
            runs[-1][1] = id_
        else:
            runs.append([id_, id_])
    return runs


def _phrase(term: str) -> str:
    return '"' + term.replace('"', '""') + '"'
