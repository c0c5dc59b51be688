"""A word index in PostgreSQL's full-text search. Terms arrive stemmed, so they are cast, not parsed."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache
from itertools import accumulate

from icecli.index.database import IN_LIST, Database, id_list
from icecli.index.strength import strength

_MOST_MENTIONS = 24
_MOST_TERMS = 20_000  # A tsvector holds a megabyte.
_COUNTED = 5  # Times the cap. Past that a term is simply common: there is no order to estimate from.
# A term gets one position for each mention. ts_rank() gives these values for 1, 2, 3… positions, so it tells how many.
_RANKS = [total / 1.64493406685 + 1e-4 for total in accumulate(1 / n**2 for n in range(1, _MOST_MENTIONS + 1))]


class PostgresWords:
    def __init__(self, db: Database, collection: str, title_weight: float) -> None:
        self._db = db
        self._table = f"{collection}_words"
        self._title_weight = title_weight

    def __len__(self) -> int:
        return self._db.size(self._table)

    def add(self, rows: Sequence[tuple[int, str, str]]) -> None:
        made = [(id_, *self._terms(title.split(), body.split())) for id_, title, body in rows]
        self._db.many(f"INSERT INTO {self._table} VALUES (?, ?, ?)", made)
        self._resize(len(made), sum(length for _, _, length in made))

    def remove(self, ids: Sequence[int]) -> None:
        gone = self._db.rows(f"DELETE FROM {self._table} WHERE id {IN_LIST} RETURNING length", (id_list(ids),))
        self._resize(-len(gone), -sum(length for (length,) in gone))

    def frequency(self, term: str, cap: int) -> int:
        sql = f"SELECT count(*) FROM (SELECT 1 FROM {self._table} WHERE terms @@ ?::tsquery LIMIT ?) AS found"
        found = int(self._db.value(sql, (_lexeme(term), _COUNTED * cap)))
        return found if found < _COUNTED * cap else max(found, len(self) // 8)

    def holding(
        self, terms: Sequence[str], limit: int, within: Collection[int] | None = None, *, titled: bool = False
    ) -> list[int]:
        lexemes = list(map(_lexeme, terms))
        query = " & ".join([*lexemes, *[f"({' | '.join(f'{lexeme}:A' for lexeme in lexemes)})"] * titled])
        sql = f"SELECT id FROM {self._table} WHERE terms @@ ?1::tsquery {_filter(within)} LIMIT {int(limit)}"
        return [id_ for (id_,) in self._db.rows(sql, (query, id_list(within or ())))]

    def strengths(self, term: str, within: Collection[int] | None = None) -> list[tuple[int, float]]:
        average = self._db.size(f"{self._table} length") / max(1, len(self)) or 1
        rank = "ts_rank('{1,1,1,1}', terms, ?1::tsquery)"
        sql = f"SELECT id, {rank}, length FROM {self._table} WHERE terms @@ ?1::tsquery {_filter(within)}"
        rows = self._db.rows(sql, (_lexeme(term), id_list(within or ())))
        return [(id_, strength(bisect_left(_RANKS, ranked) + 1, length, average)) for id_, ranked, length in rows]

    def ids_query(self) -> str:
        return f"SELECT id FROM {self._table}"

    def merge(self) -> None:
        """Autovacuum does it."""

    def _terms(self, title: list[str], body: list[str]) -> tuple[str, int]:
        in_title, mentions = Counter(title), Counter(body)
        for term, times in in_title.items():
            mentions[term] += max(1, round(self._title_weight * times))
        kept = mentions.most_common(_MOST_TERMS) if len(mentions) > _MOST_TERMS else mentions.items()
        listed = [_lexeme(term) + _positions(min(times, _MOST_MENTIONS), term in in_title) for term, times in kept]
        return " ".join(listed), len(title) + len(body)

    def _resize(self, rows: int, length: int) -> None:
        if rows:
            self._db.resize(self._table, rows)
            self._db.resize(f"{self._table} length", length)


def _filter(within: Collection[int] | None) -> str:
    return "" if within is None else "AND id = ANY(?2)"


def _lexeme(term: str) -> str:
    return "'" + term[:120].replace("\\", "").replace("'", "''") + "'"


@cache
def _positions(count: int, in_title: bool) -> str:
    return ":" + ",".join(f"{at}{'A' * (in_title and at == 1)}" for at in range(1, count + 1))
