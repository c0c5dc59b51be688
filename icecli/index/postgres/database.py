"""One connection to PostgreSQL. The scope is set in each transaction and ends with it, so pools are safe."""

import json
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import psycopg
from psycopg.types.string import TextLoader

from icecli.base.encoding import repair
from icecli.base.errors import IceError, Unavailable
from icecli.index.database import IN_LIST, WRITE_WAIT_SECONDS, Database, IdList, IndexUnwritable
from icecli.index.postgres import schema
from icecli.index.postgres.connection import connect, reason, require_ready
from icecli.index.postgres.vectors import PostgresVectors
from icecli.index.postgres.words import PostgresWords

_ROWS_PER_STATEMENT = 500
_ATTEMPTS = 3
_SETTINGS = {
    "search_path": f"{schema.SCHEMA}, public",
    "jit": "off",
    "random_page_cost": "1.1",
    "hnsw.ef_search": "400",
    "hnsw.iterative_scan": "relaxed_order",
}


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
        """COPY is not allowed under row-level security."""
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
        """A planner that still takes the tables for empty ones reads them whole."""
        self.rows("SELECT refresh_statistics()")

    def scrub(self) -> list[str]:
        return ["deleted rows in PostgreSQL's files, log and backups, and other clones' rows until they sync"]

    def empty_index(self) -> None:
        """The ledger stays, and so do other clones' notes."""
        kept = {"sizes": " WHERE name !~ '^(last |ledger )|@' OR name LIKE ?"}
        with self.writing():
            for table in filter(self.has_table, schema.INDEX_TABLES):
                self.rows(f"DELETE FROM {table}{kept.get(table, '')}", (f"%@{self._scope.clone}",))

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _counter(self, name: str) -> str:
        return f"{name}@{self._scope.clone}" if schema.is_per_clone(name) else name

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
    """PostgreSQL's text holds no NUL. The ledger's lines are JSON, so they keep theirs."""
    if isinstance(value, IdList):
        items = (str(item).replace("\\", "\\\\").replace('"', '\\"') for item in json.loads(value))
        value = "{" + ",".join(f'"{item}"' for item in items) + "}"
    return repair(value).replace("\0", "\ufffd") if isinstance(value, str) else value
