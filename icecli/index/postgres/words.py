"""A word index in PostgreSQL's full-text search. Terms arrive stemmed, so they are cast, not parsed."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache

from icecli.base.encoding import repair
from icecli.index.database import IN_LIST, Database, Strengths, id_list
from icecli.index.strength import strength

_MOST_MENTIONS = 24  # A term gets one position for each.
_TERM_CHARS = 120
_MOST_TERMS = 20_000  # A tsvector holds a megabyte.
_COUNTED = 5  # Times the cap. Past that a term is simply common: there is no order to estimate from.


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

    def frequencies(self, terms: Collection[str], cap: int) -> dict[str, int]:
        count = f"SELECT count(*) FROM (SELECT 1 FROM {self._table} WHERE terms @@ term LIMIT ?2) AS found"
        sql = f"SELECT ({count}) FROM unnest(?1::tsquery[]) WITH ORDINALITY AS asked (term, at) ORDER BY at"
        rows, common = self._db.rows(sql, (id_list(map(_lexeme, terms)), _COUNTED * cap)), len(self) // 8
        return {term: n if n < _COUNTED * cap else max(n, common) for term, (n,) in zip(terms, rows, strict=True)}

    def holding(
        self, terms: Sequence[str], limit: int, within: Collection[int] | None = None, *, titled: bool = False
    ) -> list[int]:
        lexemes = list(map(_lexeme, terms))
        query = " & ".join(lexemes)
        if titled:
            query += f" & ({' | '.join(f'{lexeme}:A' for lexeme in lexemes)})"
        sql = f"SELECT id FROM {self._table} WHERE terms @@ ?1::tsquery {_filter(within)} LIMIT {int(limit)}"
        return [id_ for (id_,) in self._db.rows(sql, (query, id_list(within or ())))]

    def strengths(self, terms: Sequence[str], within: Collection[int] | None = None) -> dict[str, Strengths]:
        """Each row is read once: the terms are marked with a weight that is otherwise unused, and the rest dropped."""
        if not terms:
            return {}
        average = self._db.size(f"{self._table} length") / max(1, len(self)) or 1
        found: dict[str, Strengths] = {_stored(term): [] for term in terms}
        asked = "unnest(ts_filter(setweight(terms, 'B', ?3::text[]), '{b}'))"
        rows = self._db.rows(
            f"SELECT lexeme, id, cardinality(positions), length FROM {self._table}, {asked} "
            f"WHERE terms @@ ?1::tsquery {_filter(within)}",
            (" | ".join(map(_lexeme, terms)), id_list(within or ()), id_list(found)),
        )
        for term, id_, mentions, length in rows:
            found[term].append((id_, strength(mentions, length, average)))
        return {term: found[_stored(term)] for term in terms}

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


def _stored(term: str) -> str:
    return repair(term[:_TERM_CHARS]).replace("\\", "").replace("\0", "\ufffd")


def _lexeme(term: str) -> str:
    return "'" + _stored(term).replace("'", "''") + "'"


@cache
def _positions(count: int, in_title: bool) -> str:
    return ":" + ",".join("1A" if in_title and at == 1 else str(at) for at in range(1, count + 1))
