"""The ledger in a shared database. A turn and its index rows are written in one transaction."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from typing import Any

from icecli.base.turn import Turn
from icecli.index.database import Database
from icecli.index.ledger_rows import LedgerRows
from icecli.store.ledger import Header, Ledger, parse_turn, turn_line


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
