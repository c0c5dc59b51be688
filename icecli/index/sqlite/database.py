"""The SQLite connection: opening, transactions, and its errors in our terms."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import apsw

from icecli.base.errors import IceError
from icecli.index.database import WRITE_WAIT_SECONDS, Database, IndexBroken, IndexOutdated, IndexUnwritable
from icecli.index.sqlite import schema
from icecli.index.sqlite.vectors import SqliteVectors
from icecli.index.sqlite.words import SqliteWords
from icecli.index.strength import fts5_strength

_READ_WAIT_MS = 1000


class SqliteDatabase(Database):
    def __init__(self, path: Path | None, *, read_only: bool = False) -> None:
        """With no path, the database is in memory."""
        self.path = path
        try:
            self._connection = _connect(path, read_only)
        except apsw.Error as error:
            raise _translate(self.path, error) from error
        try:
            self._prepare()
        except IceError:
            self.close()
            raise

    def rows(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        try:
            return self._connection.execute(sql, parameters).fetchall()
        except apsw.Error as error:
            raise _translate(self.path, error) from error

    def many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        try:
            self._connection.executemany(sql, rows)
        except apsw.Error as error:
            raise _translate(self.path, error) from error

    @contextmanager
    def writing(self, wait: float = WRITE_WAIT_SECONDS) -> Iterator[None]:
        if self._connection.in_transaction:
            yield
            return
        self._connection.set_busy_timeout(int(wait * 1000))
        try:
            self.rows("BEGIN IMMEDIATE")
            yield
            self.rows("COMMIT")
        finally:
            self._connection.set_busy_timeout(_READ_WAIT_MS)
            if self._connection.in_transaction:
                self.rows("ROLLBACK")

    def resize(self, name: str, by: int) -> None:
        self.rows("INSERT INTO sizes VALUES (?1, ?2) ON CONFLICT DO UPDATE SET size = size + ?2", (name, by))

    def words(self, collection: str, title_weight: float) -> SqliteWords:
        return SqliteWords(self, collection, title_weight)

    def vectors(self, collection: str) -> SqliteVectors:
        return SqliteVectors(self, collection)

    def shrink(self) -> None:
        with self.writing():
            self.rows("PRAGMA incremental_vacuum")

    def is_whole(self) -> bool:
        return bool(self.value("PRAGMA quick_check(1)") == "ok")

    def scrub(self) -> list[str]:
        self._connection.set_busy_timeout(30_000)
        try:
            self.rows("PRAGMA temp_store = FILE; VACUUM; PRAGMA temp_store = MEMORY")
            is_busy = self.value("PRAGMA wal_checkpoint(TRUNCATE)")
        finally:
            self._connection.set_busy_timeout(_READ_WAIT_MS)
        if is_busy:
            return [f"{self.path}-wal, which another process is reading; purge again when it has ended"]
        return []

    def close(self) -> None:
        self._connection.close(force=True)

    def _prepare(self) -> None:
        if self.value("PRAGMA user_version") == 0:
            self.rows("PRAGMA page_size = 8192; PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL")
            with self.writing(wait=5):
                if self.value("PRAGMA user_version") == 0:
                    self.rows(f"{schema.TABLES}; PRAGMA user_version = {schema.VERSION}")
        if self.value("PRAGMA user_version") != schema.VERSION:
            raise IndexOutdated(self.path)
        self.rows(
            "PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY; PRAGMA cache_size = -65536;"
            "PRAGMA journal_size_limit = 33554432"
        )


def _connect(path: Path | None, read_only: bool) -> apsw.Connection:
    if path and read_only:
        flags = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
        connection = apsw.Connection(f"{path.as_uri()}?immutable=1", flags=flags)
    else:
        connection = apsw.Connection(str(path or ":memory:"))
    connection.set_busy_timeout(_READ_WAIT_MS)
    connection.register_fts5_function("strength", fts5_strength)  # type: ignore[arg-type]
    spec = find_spec("sqlite_vec")  # Importing the package would import numpy.
    assert spec and spec.origin
    connection.enable_load_extension(True)
    connection.load_extension(str(Path(spec.origin).with_name("vec0")))
    connection.enable_load_extension(False)
    return connection


def _translate(path: Path | None, error: apsw.Error) -> IceError:
    unwritable = (
        apsw.BusyError,
        apsw.CantOpenError,
        apsw.FullError,
        apsw.IOError,
        apsw.LockedError,
        apsw.PermissionsError,
        apsw.ProtocolError,
        apsw.ReadOnlyError,
    )
    return IndexUnwritable(error) if isinstance(error, unwritable) else IndexBroken(path, error)
