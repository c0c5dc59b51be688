"""The ledger in a shared database. These tables are the only copy of the turns, unlike the rest of the index."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from typing import Any

from icecli.base.turn import Turn
from icecli.index.database import IN_LIST, Database, id_list
from icecli.index.ledger import Header, Ledger, parse_turn, turn_line

_VERSION = "ledger version"
_PAGE = 2000


class LedgerRows:
    def __init__(self, db: Database) -> None:
        self._db = db

    def version(self) -> int:
        return self._db.size(_VERSION) + 2  # 0 and 1 mean "unknown" and "never indexed".

    def extents(self, only: str | None = None) -> dict[str, tuple[int, int]]:
        sql = "SELECT key, generation, length FROM ledger_heads"
        if only is not None:
            sql += " WHERE key = ?"
        return {key: (generation, length) for key, generation, length in self._db.rows(sql, (only,))}

    def header(self, key: str) -> str | None:
        return str(self._db.value("SELECT header FROM ledger_heads WHERE key = ?", (key,)) or "") or None

    def lines(self, key: str, after: int) -> Iterator[tuple[int, str]]:
        sql = "SELECT number, line FROM ledger_lines WHERE key = ? AND number > ? ORDER BY number LIMIT ?"
        while page := self._db.rows(sql, (key, after, _PAGE)):
            yield from page
            after = page[-1][0]

    def write(self, key: str, header: str, lines: Sequence[str], replace: bool) -> None:
        with self._db.writing():
            self._db.resize(_VERSION, 1)
            if replace:
                for table in ("ledger_heads", "ledger_lines"):
                    self._db.rows(f"DELETE FROM {table} WHERE key = ?", (key,))
            if lines:
                sql = "INSERT INTO ledger_heads VALUES (?, ?, 0, ?) ON CONFLICT DO NOTHING"
                self._db.rows(sql, (key, self.version(), header))
                sql = "UPDATE ledger_heads SET length = length + ? WHERE key = ? RETURNING length"
                numbered = enumerate(lines, self._db.value(sql, (len(lines), key)) - len(lines) + 1)
                self._db.many("INSERT INTO ledger_lines VALUES (?, ?, ?)", [(key, *each) for each in numbered])

    def get(self, kind: str, key: str) -> bytes | None:
        rows = self._db.rows("SELECT data FROM ledger_blobs WHERE kind = ? AND key = ?", (kind, key))
        return bytes(rows[0][0]) if rows else None

    def put(self, kind: str, key: str, data: bytes) -> None:
        upsert = "ON CONFLICT (tenant, user_id, kind, key) DO UPDATE SET data = excluded.data"
        self._db.rows(f"INSERT INTO ledger_blobs VALUES (?, ?, ?) {upsert}", (kind, key, data))

    def remove(self, kind: str, keys: Iterable[str]) -> None:
        self._db.rows(f"DELETE FROM ledger_blobs WHERE kind = ? AND key {IN_LIST}", (kind, id_list(keys)))

    def keys(self, kind: str) -> list[str]:
        return [key for (key,) in self._db.rows("SELECT key FROM ledger_blobs WHERE kind = ? ORDER BY key", (kind,))]


class DatabaseLedger(Ledger):
    def __init__(self, db: Database) -> None:
        self._records = LedgerRows(db)

    def version(self) -> int:
        return self._records.version()

    def extents(self) -> dict[str, tuple[int, int]]:
        return self._records.extents()

    def extent(self, id_: str) -> tuple[int, int] | None:
        return self._records.extents(id_).get(id_)

    def header(self, id_: str) -> Header | None:
        stored = self._records.header(id_)
        return Header(**json.loads(stored)) if stored else None

    def read(self, id_: str, offset: int = 0) -> Iterator[tuple[Turn | None, int]]:
        return ((parse_turn(line.encode()), number) for number, line in self._records.lines(id_, offset))

    def append(self, header: Header, turns: Sequence[Turn], *, durable: bool = True) -> None:
        self._records.write(header.id, json.dumps(asdict(header)), _lines(turns), replace=False)

    def rewrite(self, header: Header, turns: Sequence[Turn]) -> None:
        self._records.write(header.id, json.dumps(asdict(header)), _lines(turns), replace=True)

    def save_output(self, turn_id: str, data: bytes) -> None:
        self._records.put("output", turn_id, data)

    def output(self, turn_id: str) -> bytes | None:
        return self._records.get("output", turn_id)

    def remove_outputs(self, turn_ids: Iterable[str]) -> None:
        self._records.remove("output", turn_ids)

    def state(self, id_: str, name: str) -> Any:
        return json.loads(self._records.get(name, id_) or "null")

    def set_state(self, id_: str, name: str, value: Any) -> None:
        if value is None:
            self._records.remove(name, [id_])
        else:
            self._records.put(name, id_, json.dumps(value).encode())

    def having(self, name: str) -> list[str]:
        return self._records.keys(name)


def _lines(turns: Sequence[Turn]) -> list[str]:
    return [turn_line(turn).decode().rstrip("\n") for turn in turns]
