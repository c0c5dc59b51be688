"""What the index needs of a database. Shared SQL is written in SQLite's dialect."""

import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

from icecli.base.errors import IceError, Unavailable

IN_LIST = "IN (SELECT value FROM json_each(?))"  # Its parameter is an `id_list`, of any length.
WRITE_WAIT_SECONDS = 120.0

Strengths = list[tuple[int, float]]

_EXACT_UP_TO = 3_000

K1, B = 1.2, 0.75


class IndexBroken(IceError):
    def __init__(self, path: Path | None, cause: object) -> None:
        super().__init__(f"The index {path} is damaged ({cause}).", "Delete the vault's cache folder.")
        self.path = path


class IndexOutdated(IndexBroken):
    def __init__(self, path: Path | None) -> None:
        super().__init__(path, "another version of ice made it")


class IndexUnwritable(Unavailable):
    """Locked, read-only or out of space. Readers work around it; writers report it."""

    def __init__(self, cause: object) -> None:
        super().__init__(
            f"The index cannot be written ({cause}).",
            "Check disk space, permissions and other ice processes, then run the command again.",
        )


class IdList(str):
    """A JSON array."""


def id_list(ids: Iterable[int | str]) -> IdList:
    return IdList(json.dumps(list(ids)))


class Words(Protocol):
    """The word index of one collection: which rows hold a term, and how strongly. Terms are asked for together, since
    the store may be a network away.
    """

    def __len__(self) -> int: ...

    def add(self, rows: Sequence[tuple[int, str, str]]) -> None:
        """Add rows, each of an id, its title's terms and its body's terms."""

    def remove(self, ids: Sequence[int]) -> None: ...

    def frequencies(self, terms: Collection[str], cap: int) -> dict[str, int]:
        """Return how many rows hold each term. Past `cap` it may be an estimate."""

    def holding(
        self, terms: Sequence[str], limit: int, within: Collection[int] | None = None, *, titled: bool = False
    ) -> list[int]:
        """Return rows that hold all of `terms`, unranked. If `titled`, one of them must be in the title."""

    def strengths(self, terms: Sequence[str], within: Collection[int] | None = None) -> dict[str, Strengths]:
        """Return BM25's term-frequency part for each term and row: 1 for one mention in a row of average length."""

    def ids_query(self) -> str: ...

    def merge(self) -> None:
        """Make lookups quicker, and drop what is left of deleted rows."""


class Vectors(ABC):
    """The int8 vectors of one collection. A large one is searched by sign bits first, and then scored exactly."""

    def __init__(self, db: "Database", collection: str) -> None:
        self._db = db
        self._collection = collection
        self._table = f"{collection}_vectors"

    def __len__(self) -> int:
        return self._db.size(self._table)

    def add(self, vectors: Sequence[tuple[int, bytes]]) -> None:
        """Add vectors, except for rows that were deleted or embedded meanwhile."""
        known = dict(vectors)
        sql = f"SELECT id FROM {self._collection} WHERE id {IN_LIST} AND {self.lacks_one()}"
        if rows := [(id_, known[id_]) for (id_,) in self._db.rows(sql, (id_list(known),))] if known else []:
            self._insert(rows)
            self._db.resize(self._table, len(rows))

    def lacks_one(self) -> str:
        """Return a condition on the collection's rows."""
        return f"NOT EXISTS (SELECT 1 FROM {self._table} AS own WHERE own.id = {self._collection}.id)"

    def remove(self, ids: Sequence[int]) -> list[int]:
        if not len(self):
            return []
        gone = self._db.rows(f"DELETE FROM {self._table} WHERE id {IN_LIST} RETURNING id", (id_list(ids),))
        self._db.resize(self._table, -len(gone))
        return [id_ for (id_,) in gone]

    def clear(self) -> None:
        self._db.resize(self._table, -len(self))
        self._db.rows(f"DELETE FROM {self._table}")

    def is_sound(self) -> bool:
        tables = (self._table, f"{self._table} JOIN {self._collection} USING (id)")
        return all(self._db.value(f"SELECT count(*) FROM {table}") == len(self) for table in tables)

    def nearest(self, query: bytes, limit: int, within: Collection[int] | None = None) -> dict[int, float]:
        if within is not None and len(within) <= 4 * _EXACT_UP_TO:
            found = self.similarities(query, within)
        else:
            found = self.similarities(
                query, None if len(self) <= _EXACT_UP_TO else self._near_by_bits(query, 2 * limit)
            )
        ranked = sorted((id_ for id_ in found if within is None or id_ in within), key=found.__getitem__)
        return {id_: found[id_] for id_ in ranked[-limit:]}

    @abstractmethod
    def similarities(self, query: bytes, ids: Collection[int] | None) -> dict[int, float]:
        """Return the cosine for each of `ids` that has a vector; with None, for all."""

    @abstractmethod
    def by_id(self, ids: Collection[int]) -> dict[int, bytes]: ...

    @abstractmethod
    def _insert(self, rows: list[tuple[int, bytes]]) -> None: ...

    @abstractmethod
    def _near_by_bits(self, query: bytes, limit: int) -> list[int] | None:
        """Return the rows that are nearest by their sign bits, or None if all must be scored."""


class Database(ABC):
    is_shared = False  # Other machines use it too, and may not have the files.
    path: Path | None = None  # Of its file, if it is one.

    @abstractmethod
    def rows(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]: ...

    @abstractmethod
    def many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None: ...

    @abstractmethod
    def writing(self, wait: float = WRITE_WAIT_SECONDS) -> AbstractContextManager[None]:
        """Open a write transaction, one writer at a time. It may be nested."""

    @abstractmethod
    def resize(self, name: str, by: int) -> None: ...

    @abstractmethod
    def words(self, collection: str, title_weight: float) -> Words: ...

    @abstractmethod
    def vectors(self, collection: str) -> Vectors: ...

    @abstractmethod
    def is_whole(self) -> bool: ...

    @abstractmethod
    def shrink(self) -> None: ...

    @abstractmethod
    def scrub(self) -> list[str]:
        """Leave no byte of deleted rows. Returns what could not be cleaned."""

    @abstractmethod
    def close(self) -> None: ...

    def has_table(self, name: str) -> bool:
        """Return whether a table exists. A shared database lacks the newer ones until `ice db setup` is run again."""
        return True

    def value(self, sql: str, parameters: Sequence[Any] = ()) -> Any:
        rows = self.rows(sql, parameters)
        return rows[0][0] if rows else None

    def get(self, key: str, default: Any = None) -> Any:
        stored = self.value("SELECT value FROM meta WHERE key = ?", (key,))
        return default if stored is None else json.loads(stored)

    def put(self, key: str, value: Any) -> None:
        with self.writing():
            self.rows("DELETE FROM meta WHERE key = ?", (key,))
            self.rows("INSERT INTO meta VALUES (?, ?)", (key, json.dumps(value)))

    def size(self, name: str) -> int:
        """Return a table's row count. Kept by hand, since count(*) reads the whole table."""
        return int(self.value("SELECT size FROM sizes WHERE name = ?", (name,)) or 0)

    def first_new_id(self, table: str, count: int) -> int:
        """Reserve ids. They are never reused, so a vector computed for a deleted row cannot land on a new one."""
        self.resize(f"last {table}", count)
        return self.size(f"last {table}") - count + 1


def strength(mentions: float, length: float, average_length: float) -> float:
    return mentions * (K1 + 1) / (mentions + K1 * (1 - B + B * length / average_length))


def fts5_strength(row: Any, title_weight: Any) -> float:
    """Return BM25's term-frequency part for a query of one term, on a table of a title and a body."""
    if (average_length := row.aux_data) is None:  # It is kept for the query's later rows.
        average_length = row.aux_data = row.column_total_size(-1) / row.row_count
    in_title, in_body = row.phrase_locations(0)
    mentions = title_weight * len(in_title) + len(in_body)
    return strength(mentions, row.column_size(-1), average_length)
