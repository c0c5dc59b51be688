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


class DatabaseLedger(Ledger):
    def __init__(self, db: Database) -> None:
        self._db = db

    def version(self) -> int:
        return self._db.size(_VERSION) + 2  # 0 and 1 mean "unknown" and "never indexed".

    def extents(self) -> dict[str, tuple[int, int]]:
        rows = self._db.rows("SELECT key, generation, length FROM ledger_heads")
        return {key: (generation, length) for key, generation, length in rows}

    def extent(self, id_: str) -> tuple[int, int] | None:
        rows = self._db.rows("SELECT generation, length FROM ledger_heads WHERE key = ?", (id_,))
        return (rows[0][0], rows[0][1]) if rows else None

    def header(self, id_: str) -> Header | None:
        stored = self._db.value("SELECT header FROM ledger_heads WHERE key = ?", (id_,))
        return Header(**json.loads(stored)) if stored else None

    def read(self, id_: str, offset: int = 0) -> Iterator[tuple[Turn | None, int]]:
        sql = "SELECT number, line FROM ledger_lines WHERE key = ? AND number > ? ORDER BY number LIMIT ?"
        while page := self._db.rows(sql, (id_, offset, _PAGE)):
            yield from ((parse_turn(line.encode()), number) for number, line in page)
            offset = page[-1][0]

    def append(self, header: Header, turns: Sequence[Turn], *, durable: bool = True) -> None:
        with self._db.writing():
            self._db.resize(_VERSION, 1)
            if not turns:
                return
            sql = "INSERT INTO ledger_heads VALUES (?, ?, 0, ?) ON CONFLICT DO NOTHING"
            self._db.rows(sql, (header.id, self.version(), json.dumps(asdict(header))))
            sql = "UPDATE ledger_heads SET length = length + ? WHERE key = ? RETURNING length"
            numbered = enumerate(turns, self._db.value(sql, (len(turns), header.id)) - len(turns) + 1)
            rows = [(header.id, number, turn_line(turn).decode().rstrip("\n")) for number, turn in numbered]
            self._db.many("INSERT INTO ledger_lines VALUES (?, ?, ?)", rows)

    def rewrite(self, header: Header, turns: Sequence[Turn]) -> None:
        with self._db.writing():
            for table in ("ledger_heads", "ledger_lines"):
                self._db.rows(f"DELETE FROM {table} WHERE key = ?", (header.id,))
            self.append(header, turns)

    def save_output(self, turn_id: str, data: bytes) -> None:
        self._put("output", turn_id, data)

    def output(self, turn_id: str) -> bytes | None:
        return self._get("output", turn_id)

    def remove_outputs(self, turn_ids: Iterable[str]) -> None:
        self._remove("output", turn_ids)

    def state(self, id_: str, name: str) -> Any:
        return json.loads(self._get(name, id_) or "null")

    def set_state(self, id_: str, name: str, value: Any) -> None:
        if value is None:
            self._remove(name, [id_])
        else:
            self._put(name, id_, json.dumps(value).encode())

    def having(self, name: str) -> list[str]:
        return [key for (key,) in self._db.rows("SELECT key FROM ledger_blobs WHERE kind = ? ORDER BY key", (name,))]

    def _get(self, kind: str, key: str) -> bytes | None:
        rows = self._db.rows("SELECT data FROM ledger_blobs WHERE kind = ? AND key = ?", (kind, key))
        return bytes(rows[0][0]) if rows else None

    def _put(self, kind: str, key: str, data: bytes) -> None:
        upsert = "ON CONFLICT (tenant, user_id, kind, key) DO UPDATE SET data = excluded.data"
        self._db.rows(f"INSERT INTO ledger_blobs VALUES (?, ?, ?) {upsert}", (kind, key, data))

    def _remove(self, kind: str, keys: Iterable[str]) -> None:
        self._db.rows(f"DELETE FROM ledger_blobs WHERE kind = ? AND key {IN_LIST}", (kind, id_list(keys)))
