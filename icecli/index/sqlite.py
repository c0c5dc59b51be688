"""The index in SQLite: tables, vectors in sqlite-vec, words in FTS5, and the connection.

The index is a cache, so a new VERSION rebuilds it and needs no migration.
"""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import apsw

from icecli.base.errors import IceError
from icecli.index.database import (
    IN_LIST,
    K1,
    WRITE_WAIT_SECONDS,
    Database,
    IndexBroken,
    IndexOutdated,
    IndexUnwritable,
    Strengths,
    Vectors,
    fts5_strength,
    id_list,
)

VERSION = 11

# Terms arrive stemmed and separated by spaces (base/terms.py), so FTS5 only has to split them.
_FTS = """content='', contentless_delete=1, tokenize="ascii tokenchars '_.'" """

TABLES = f"""
CREATE TABLE meta (key TEXT PRIMARY KEY, value) WITHOUT ROWID;
CREATE TABLE sizes (name TEXT PRIMARY KEY, size INTEGER NOT NULL) WITHOUT ROWID;

CREATE TABLE files (
    id INTEGER PRIMARY KEY, source TEXT NOT NULL, path TEXT NOT NULL, stem TEXT NOT NULL,
    role TEXT NOT NULL, stamp INTEGER NOT NULL, digest TEXT NOT NULL, skipped TEXT NOT NULL,
    chunks INTEGER NOT NULL, UNIQUE (source, path)
);
CREATE INDEX files_by_stem ON files (stem);
CREATE TABLE texts (id INTEGER PRIMARY KEY, text TEXT NOT NULL);
CREATE TABLE chunks (
    id INTEGER PRIMARY KEY, file INTEGER NOT NULL,
    start_line INTEGER NOT NULL, end_line INTEGER NOT NULL, card TEXT NOT NULL
);
CREATE INDEX chunks_by_file ON chunks (file);
CREATE VIRTUAL TABLE files_words USING fts5 (title, body, {_FTS});
CREATE VIRTUAL TABLE chunks_words USING fts5 (title, body, {_FTS});
CREATE TABLE chunks_vectors (id INTEGER PRIMARY KEY, vector BLOB NOT NULL);

CREATE TABLE commits (
    id INTEGER PRIMARY KEY, source TEXT NOT NULL, sha TEXT NOT NULL, time TEXT NOT NULL,
    message TEXT NOT NULL, changed INTEGER NOT NULL, UNIQUE (sha, source)
);
CREATE TABLE commit_files (
    commit_id INTEGER NOT NULL, source TEXT NOT NULL, path TEXT NOT NULL, PRIMARY KEY (commit_id, path)
) WITHOUT ROWID;
CREATE INDEX commit_files_by_path ON commit_files (source, path);
CREATE VIRTUAL TABLE commits_words USING fts5 (title, body, {_FTS});
CREATE TABLE uncommitted (source TEXT NOT NULL, path TEXT NOT NULL, PRIMARY KEY (source, path)) WITHOUT ROWID;

CREATE TABLE note_files (path TEXT PRIMARY KEY, stamp INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE notes (
    id INTEGER PRIMARY KEY, key TEXT NOT NULL, kind TEXT NOT NULL, text TEXT NOT NULL,
    path TEXT NOT NULL, start_line INTEGER NOT NULL, end_line INTEGER NOT NULL,
    heading TEXT NOT NULL, meta TEXT NOT NULL, title TEXT NOT NULL
);
CREATE INDEX notes_by_path ON notes (path, start_line);
CREATE INDEX notes_by_key ON notes (key);
CREATE INDEX notes_by_kind ON notes (kind);
CREATE VIRTUAL TABLE notes_words USING fts5 (title, body, {_FTS});
CREATE TABLE notes_vectors (id INTEGER PRIMARY KEY, vector BLOB NOT NULL);

CREATE TABLE conversations (
    key TEXT PRIMARY KEY, name TEXT NOT NULL, title TEXT NOT NULL, agent TEXT NOT NULL, generation INTEGER NOT NULL,
    length INTEGER NOT NULL, turns INTEGER NOT NULL, started TEXT NOT NULL, updated TEXT NOT NULL
) WITHOUT ROWID;
CREATE TABLE turns (
    id INTEGER PRIMARY KEY, conversation TEXT NOT NULL, position INTEGER NOT NULL,
    spoken INTEGER NOT NULL, key TEXT NOT NULL, role TEXT NOT NULL, time TEXT NOT NULL, speaker TEXT NOT NULL,
    call_id TEXT NOT NULL, status TEXT NOT NULL, size INTEGER NOT NULL, text TEXT NOT NULL
);
CREATE INDEX turns_by_key ON turns (key);
CREATE INDEX turns_by_position ON turns (conversation, position);
CREATE INDEX turns_by_spoken ON turns (conversation, spoken);
CREATE INDEX turns_by_time ON turns (time);
CREATE TABLE speakers (name TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE VIRTUAL TABLE turns_words USING fts5 (title, body, {_FTS});
CREATE TABLE turns_vectors (id INTEGER PRIMARY KEY, vector BLOB NOT NULL);
CREATE TABLE passages (id INTEGER PRIMARY KEY, turn INTEGER NOT NULL, start INTEGER NOT NULL, stop INTEGER NOT NULL);
CREATE INDEX passages_by_turn ON passages (turn);
CREATE TABLE passages_vectors (id INTEGER PRIMARY KEY, vector BLOB NOT NULL);

INSERT INTO turns_words (turns_words, rank) VALUES ('hashsize', 16777216), ('automerge', 8);
INSERT INTO files_words (files_words, rank) VALUES ('hashsize', 67108864), ('automerge', 8);
INSERT INTO chunks_words (chunks_words, rank) VALUES ('hashsize', 67108864), ('automerge', 8);
"""


_SCAN_UP_TO = 200_000  # Past this even the bits are too slow, and only the word matches are scored.
_MOST_NEIGHBOURS = 4096  # For more, all are scored.

_FEW_ROWS = 2000  # For these, a function of ours beats bm25(), which first reads the term's whole list for its IDF.
_WORTH_A_LEAP = 1500  # Rows.

_READ_WAIT_MS = 1000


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
        """Return the rows that `bits MATCH ? AND k = ?` gives.

        That passes over all rows `k` times, so its blocks are read.
        """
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
        """Count the rows that hold a term. Past `cap`, estimate from how soon that many were found."""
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
    """Return the first and last id of each group."""
    runs: list[list[int]] = []
    for id_ in sorted(ids):
        if runs and id_ - runs[-1][1] < _WORTH_A_LEAP:
            runs[-1][1] = id_
        else:
            runs.append([id_, id_])
    return runs


def _phrase(term: str) -> str:
    return '"' + term.replace('"', '""') + '"'


class SqliteDatabase(Database):
    def __init__(self, path: Path | None, *, read_only: bool = False) -> None:
        """Open the database. With no path, it is in memory."""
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
                    self.rows(f"{TABLES}; PRAGMA user_version = {VERSION}")
        if self.value("PRAGMA user_version") != VERSION:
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
