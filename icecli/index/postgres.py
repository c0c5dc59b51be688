"""The index in PostgreSQL: vectors in pgvector, words in full-text search, and the connection."""

import json
import re
import time
from array import array
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from itertools import islice
from typing import Any, NamedTuple

import psycopg
from psycopg.types.string import TextLoader

from icecli.base.encoding import repair
from icecli.base.errors import IceError, Unavailable
from icecli.index import postgres_setup
from icecli.index.database import (
    IN_LIST,
    WRITE_WAIT_SECONDS,
    Database,
    IdList,
    IndexUnwritable,
    Strengths,
    Vectors,
    id_list,
    strength,
)
from icecli.index.postgres_setup import BITS, WIDTH, connect, reason, require_ready

_MOST_MENTIONS = 24  # A term gets one position for each.
_TERM_CHARS = 120
_MOST_TERMS = 20_000  # A tsvector holds a megabyte.
_COUNTED = 5  # Times the cap. Past that a term is simply common: there is no order to estimate from.

_ROWS_PER_STATEMENT = 500
_ATTEMPTS = 3
_SETTINGS = {
    "search_path": f"{postgres_setup.SCHEMA}, public",
    "jit": "off",
    "random_page_cost": "1.1",
    "hnsw.ef_search": "400",
    "hnsw.iterative_scan": "relaxed_order",
}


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
        """Search the shared graph. If other tenants crowd this one out of it, scan its own vectors."""
        if len(query) != WIDTH:
            return None
        order = f"{BITS} <~> binary_quantize(?::halfvec)"
        sql = f"SELECT id FROM {self._table} WHERE vector_dims(vector) = {WIDTH} ORDER BY {order} LIMIT ?"
        found = [id_ for (id_,) in self._db.rows(sql, (_literal(query), limit))]
        return found if len(found) >= min(limit, len(self)) else None


def _literal(vector: bytes) -> str:
    return f"[{','.join(map(str, array('b', vector)))}]"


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
        """Do nothing, since autovacuum merges the index."""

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


class Tenancy(NamedTuple):
    tenant: str
    user_id: str
    clone: str


class PostgresDatabase(Database):
    is_shared = True

    def __init__(self, url: str, scope: Tenancy) -> None:
        self._url = url
        self._scope = scope
        self._connection: psycopg.Connection[Any] | None = None
        self._is_writing = False
        self._set_scope = ""
        self._tables_found: set[str] = set()

    def opened(self) -> "PostgresDatabase":
        self._cursor()
        return self

    def rows(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        return self._run(self._bound(sql, parameters))

    def many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        """Insert many rows. COPY is not allowed under row-level security."""
        waiting, insert = iter(rows), re.fullmatch(r"(INSERT .* VALUES )(\([?, ]+\))(.*)", sql)
        while batch := list(islice(waiting, _ROWS_PER_STATEMENT)):
            if insert:
                self._run(insert[1] + ",".join(self._bound(insert[2], row) for row in batch) + insert[3])
            else:
                self._run(";".join(self._bound(sql, row) for row in batch))

    @contextmanager
    def writing(self, wait: float = WRITE_WAIT_SECONDS) -> Iterator[None]:
        if self._is_writing:
            yield
            return
        lock = self._bound("SELECT pg_advisory_xact_lock(hashtext(?), hashtext(?))", self._scope[:2])
        try:
            self._run(f"BEGIN; SET LOCAL lock_timeout = {max(1, int(wait * 1000))}; {lock}")
            self._is_writing = True
            yield
            self._run("COMMIT")
        finally:
            self._is_writing = False
            if self._connection and self._connection.info.transaction_status:
                self.close()  # That rolls it back, whatever state the connection is in.

    def has_table(self, name: str) -> bool:
        if name not in self._tables_found and self.value("SELECT to_regclass(?)", (name,)):
            self._tables_found.add(name)
        return name in self._tables_found

    def size(self, name: str) -> int:
        return super().size(self._counter(name))

    def resize(self, name: str, by: int) -> None:
        upsert = "ON CONFLICT (tenant, user_id, name) DO UPDATE SET size = sizes.size + ?2"
        self.rows(f"INSERT INTO sizes VALUES (?1, ?2) {upsert}", (self._counter(name), by))

    def words(self, collection: str, title_weight: float) -> PostgresWords:
        return PostgresWords(self, collection, title_weight)

    def vectors(self, collection: str) -> PostgresVectors:
        return PostgresVectors(self, collection)

    def is_whole(self) -> bool:
        return True  # Its pages are the server's business.

    def shrink(self) -> None:
        """Update the statistics, since a planner that takes the tables for empty ones reads them whole."""
        self.rows("SELECT refresh_statistics()")

    def scrub(self) -> list[str]:
        return ["deleted rows in PostgreSQL's files, log and backups, and other clones' rows until they sync"]

    def empty_index(self) -> None:
        """Delete the index. The ledger stays, and so do other clones' notes."""
        kept = {"sizes": " WHERE name !~ '^(last |ledger )|@' OR name LIKE ?"}
        with self.writing():
            for table in filter(self.has_table, postgres_setup.INDEX_TABLES):
                self.rows(f"DELETE FROM {table}{kept.get(table, '')}", (f"%@{self._scope.clone}",))

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _counter(self, name: str) -> str:
        return f"{name}@{self._scope.clone}" if postgres_setup.is_per_clone(name) else name

    def _cursor(self) -> psycopg.ClientCursor[Any]:
        if self._connection is None:
            connection = connect(self._url)
            try:
                require_ready(connection)
            except BaseException:
                connection.close()
                raise
            connection.adapters.register_loader("json", TextLoader)
            self._connection = connection
            settings = _SETTINGS | {f"ice.{name}": value for name, value in self._scope._asdict().items()}
            self._set_scope = "SELECT " + ", ".join(
                self._bound("set_config(?, ?, true)", pair) for pair in settings.items()
            )
        return psycopg.ClientCursor(self._connection)

    def _bound(self, sql: str, parameters: Sequence[Any]) -> str:
        return self._cursor().mogrify(
            _translated(sql), {str(n): _adapted(value) for n, value in enumerate(parameters, 1)}
        )

    def _run(self, sql: str) -> list[Any]:
        """Outside `writing`, the statements of one message are one transaction, and are safe to send again."""
        for attempt in range(_ATTEMPTS):
            cursor = self._cursor()
            try:
                cursor.execute((sql if self._is_writing else f"{self._set_scope}; {sql}").encode())
                while cursor.nextset():
                    pass
                return cursor.fetchall() if cursor.description else []
            except psycopg.Error as error:
                is_dropped = cursor.connection.closed
                if is_dropped and not self._is_writing and attempt + 1 < _ATTEMPTS:
                    self.close()
                    time.sleep(0.2 * attempt)
                    continue
                raise _explained(error, is_dropped) from error
        raise AssertionError


def _explained(error: psycopg.Error, is_dropped: bool) -> IceError:
    if is_dropped:
        return Unavailable(
            f"The connection to PostgreSQL was lost ({reason(error)}).", "Do it again: nothing is kept twice."
        )
    if isinstance(
        error, psycopg.errors.LockNotAvailable | psycopg.errors.ReadOnlySqlTransaction | psycopg.errors.DiskFull
    ):
        return IndexUnwritable(reason(error))
    return Unavailable(
        f"PostgreSQL refused a statement ({reason(error)}).", "Run `ice db setup`, or `ice status --check`."
    )


@lru_cache(maxsize=512)
def _translated(sql: str) -> str:
    highest = 0

    def named(match: re.Match[str]) -> str:
        nonlocal highest
        number = int(match[1] or highest + 1)
        highest = max(highest, number)
        return f"%({number})s"

    return re.sub(r"\?(\d*)", named, sql.replace(IN_LIST, "= ANY(?)").replace("CROSS JOIN", "JOIN"))


def _adapted(value: Any) -> Any:
    """Adapt a value to PostgreSQL, whose text holds no NUL. The ledger's lines are JSON, so they keep theirs."""
    if isinstance(value, IdList):
        items = (str(item).replace("\\", "\\\\").replace('"', '\\"') for item in json.loads(value))
        value = "{" + ",".join(f'"{item}"' for item in items) + "}"
    return repair(value).replace("\0", "\ufffd") if isinstance(value, str) else value
