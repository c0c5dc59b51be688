"""The ledger holds the raw turns of every conversation: one JSON Lines file each, under `local/turns/`.

A later turn with an earlier one's id replaces it.

The first line is a header with the format number. A later line with an earlier turn's id revises that turn.
"""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, BinaryIO

from icecli.base.errors import IceError
from icecli.base.files import stamp, write_atomically
from icecli.base.ids import make_id
from icecli.base.report import Reporter
from icecli.base.system import flush_to_disk
from icecli.base.turn import Turn
from icecli.vault.folder import Folder

_TURN_FIELDS = [field.name for field in fields(Turn)]

FORMAT = 1
_TURNS, _OUTPUTS, _STATES = "local/turns", "local/outputs", "local/state"
_PASSING_STATES = ("hook", "injected")  # Written at every prompt. They describe windows, which a power cut ends too.


@dataclass(frozen=True)
class Header:
    id: str
    name: str = ""  # The id that its agent, or the user, gave it.
    title: str = ""
    agent: str = ""
    origin: str = ""  # The file that it was imported from.
    branch: str = ""  # The git branch of its latest live turn, or else the one that its transcript names.


def session_id(name: str) -> str:
    """Return the id for a conversation's name. A name is any text, so it never becomes a path."""
    return make_id("session", name)


class Ledger(ABC):
    """Writers of turns hold the vault's lock and a write transaction on the index."""

    @abstractmethod
    def version(self) -> int:
        """Return a number that changes with every write, or 0 if that is unknown."""

    @abstractmethod
    def extents(self) -> dict[str, tuple[int, int]]:
        """Return each conversation's generation, which changes when it is rewritten, and the offset of its end."""

    @abstractmethod
    def extent(self, id_: str) -> tuple[int, int] | None: ...

    @abstractmethod
    def header(self, id_: str) -> Header | None: ...

    @abstractmethod
    def read(self, id_: str, offset: int = 0) -> Iterator[tuple[Turn | None, int]]:
        """Yield each whole record from `offset`, as its turn if it holds one, with the offset after it."""

    @abstractmethod
    def append(self, header: Header, turns: Sequence[Turn], *, durable: bool = True) -> None: ...

    @abstractmethod
    def rewrite(self, header: Header, turns: Sequence[Turn]) -> None:
        """Replace a conversation's turns. With none, the conversation is deleted."""

    @abstractmethod
    def save_output(self, turn_id: str, data: bytes) -> None: ...

    @abstractmethod
    def output(self, turn_id: str) -> bytes | None: ...

    @abstractmethod
    def remove_outputs(self, turn_ids: Iterable[str]) -> None: ...

    @abstractmethod
    def state(self, id_: str, name: str) -> Any:
        """Return what some feature keeps for a conversation, as JSON; None if nothing."""

    @abstractmethod
    def set_state(self, id_: str, name: str, value: Any) -> None: ...

    @abstractmethod
    def having(self, name: str) -> list[str]:
        """Return the conversations that have a state of this name."""

    def turns(self, id_: str) -> list[Turn]:
        """Return a whole conversation, each turn in its latest revision."""
        return list({turn.id: turn for turn, _ in self.read(id_) if turn}.values()) if self.header(id_) else []

    def whole_text(self, turn: Turn) -> str:
        data = self.output(turn.id) if turn.size else None
        return turn.text if data is None else data.decode("utf-8", "replace")


def turn_line(turn: Turn) -> bytes:
    record = {name: value for name in _TURN_FIELDS if (value := getattr(turn, name)) or name == "text"}
    return json.dumps(record, ensure_ascii=False).encode() + b"\n"


def parse_turn(line: bytes) -> Turn | None:
    try:
        record = json.loads(line)
        return Turn(**{name: record[name] for name in _TURN_FIELDS if name in record})
    except (ValueError, TypeError):
        return None


class FileLedger(Ledger):
    def __init__(self, folder: Folder, reporter: Reporter) -> None:
        self._folder = folder
        self._reporter = reporter

    def version(self) -> int:
        path = self._folder.inside(_TURNS)
        return stamp(path.stat()) if path.is_dir() else 1

    def extents(self) -> dict[str, tuple[int, int]]:
        path = self._folder.inside(_TURNS)
        names = os.listdir(path) if path.is_dir() else []
        found = {name[:-6]: self.extent(name[:-6], path) for name in names if name.endswith(".jsonl")}
        return {id_: extent for id_, extent in found.items() if extent}

    def extent(self, id_: str, folder: Path | None = None) -> tuple[int, int] | None:
        try:
            status = os.lstat(f"{folder or self._folder.inside(_TURNS)}/{id_}.jsonl")
        except FileNotFoundError:
            return None
        return status.st_ino % 2**62, status.st_size

    def header(self, id_: str) -> Header | None:
        try:
            with self._path(id_).open("rb") as file:
                record = json.loads(file.readline())
            version = record["format"]
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError):
            return Header(id_)  # Its turns are still good.
        if version != FORMAT:
            raise IceError(f"{self._path(id_)} has format {version}.", "Upgrade ice to read it.")
        return Header(id_, *(str(record.get(name, "")) for name in ("name", "title", "agent", "origin", "branch")))

    def read(self, id_: str, offset: int = 0) -> Iterator[tuple[Turn | None, int]]:
        with self._path(id_).open("rb") as file:
            file.seek(offset)
            for line in file:
                if not line.endswith(b"\n"):
                    return  # Being written, or cut off by a crash.
                turn = parse_turn(line) if offset else None
                if offset and turn is None:
                    self._reporter.notice_once(f"{self._path(id_)} has a damaged line, which is passed over.")
                offset += len(line)
                yield turn, offset

    def append(self, header: Header, turns: Sequence[Turn], *, durable: bool = True) -> None:
        path = self._path(header.id)
        path.parent.mkdir(exist_ok=True)
        os.utime(path.parent)  # Before as well as after, in case of a crash between.
        with path.open("a+b") as file:
            _drop_partial_line(file)
            file.write((b"" if file.tell() else _header_line(header)) + b"".join(map(turn_line, turns)))
            file.flush()
            if durable:
                flush_to_disk(file.fileno())
        os.utime(path.parent)

    def rewrite(self, header: Header, turns: Sequence[Turn]) -> None:
        if turns:
            write_atomically(self._path(header.id), _header_line(header) + b"".join(map(turn_line, turns)))
        else:
            self._path(header.id).unlink(missing_ok=True)

    def save_output(self, turn_id: str, data: bytes) -> None:
        write_atomically(self._output_path(turn_id), data)

    def output(self, turn_id: str) -> bytes | None:
        path = self._output_path(turn_id)
        return path.read_bytes() if path.is_file() else None

    def remove_outputs(self, turn_ids: Iterable[str]) -> None:
        for turn_id in turn_ids:
            self._output_path(turn_id).unlink(missing_ok=True)

    def state(self, id_: str, name: str) -> Any:
        path = self._folder.inside(f"{_STATES}/{name}/{id_}.json")
        try:
            return json.loads(path.read_bytes())
        except FileNotFoundError:
            return None
        except ValueError:
            self._reporter.notice_once(f"{path} is damaged, and is passed over.")
            return None

    def set_state(self, id_: str, name: str, value: Any) -> None:
        path = self._folder.inside(f"{_STATES}/{name}/{id_}.json")
        if value is None:
            path.unlink(missing_ok=True)
        else:
            write_atomically(path, json.dumps(value, ensure_ascii=False).encode(), durable=name not in _PASSING_STATES)

    def having(self, name: str) -> list[str]:
        return sorted(path.stem for path in self._folder.inside(f"{_STATES}/{name}").glob("*.json"))

    def _output_path(self, turn_id: str) -> Path:
        return self._folder.inside(f"{_OUTPUTS}/{turn_id}.txt")

    def _path(self, id_: str) -> Path:
        return self._folder.inside(f"{_TURNS}/{id_}.jsonl")


def _header_line(header: Header) -> bytes:
    return json.dumps({"format": FORMAT, **asdict(header)}).encode() + b"\n"


def _drop_partial_line(file: BinaryIO) -> None:
    """Drop a last line that a crash cut off, and that was therefore never confirmed."""
    end = size = file.seek(0, os.SEEK_END)
    while end:
        start = file.seek(max(0, end - 4096))
        last = file.read(end - start).rfind(b"\n")
        end = start + last + 1
        if last >= 0:
            break
    if end < size:
        file.truncate(end)
    file.seek(end)
