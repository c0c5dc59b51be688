"""Lists what there is to read in a file, a folder or an export's ZIP, and streams its JSON objects."""

import json
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, BinaryIO, TextIO, cast

import pyzstd

from icecli.base.errors import IceError
from icecli.base.limits import RECORD_CHARS
from icecli.vault.places import vaults_folder

Numbered = Iterator[tuple[int, Any]]
Complain = Callable[[int, str], None]

_WRAPPED = ("conversations", "messages")
_READ_CHARS = 2**20
_GAP = re.compile(r"[\s,:\ufeff]*")
_MOST_DIGITS = 4300  # Python refuses to read a longer integer, so it is kept as text.
_decoder = json.JSONDecoder(strict=False, parse_int=lambda text: int(text) if len(text) <= _MOST_DIGITS else text)


def read_records(text: TextIO, head: str, complain: Complain) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each JSON object with its line number. `head` is the start of `text`, which is still unread."""
    values = _lines(text, complain) if _is_json_lines(head) else _Document(text).values(complain)
    for line, value in values:
        if isinstance(value, dict):
            yield line, value
        else:
            complain(line, "not a JSON object")


def _is_json_lines(head: str) -> bool:
    start = head.lstrip()
    if start.startswith("["):
        return False
    lines = [line.rstrip() for line in start.split("\n")[:20]]
    if len([line for line in lines if line]) > 1:
        return any(line.startswith("{") and line.endswith("}") for line in lines)
    return not re.search(rf'(?<!\\)"(?:{"|".join(_WRAPPED)})"\s*:\s*\[', start)


def _lines(text: TextIO, complain: Complain) -> Numbered:
    number = 0
    while line := text.readline(RECORD_CHARS):
        number += 1
        if len(line) == RECORD_CHARS:
            complain(number, f"longer than {RECORD_CHARS:,} characters")
            while line and not line.endswith("\n"):
                line = text.readline(_READ_CHARS)
        elif body := line.strip().lstrip("\ufeff"):
            try:
                yield number, _decoder.decode(body.removesuffix(","))
            except (ValueError, RecursionError):
                if line.endswith("\n"):  # Else its agent is still writing it.
                    complain(number, "not valid JSON")


class _Document:
    """Holds one element at a time, so an export of any size fits in memory."""

    def __init__(self, text: TextIO) -> None:
        self._text = text
        self._buffer = ""
        self._at = 0
        self._line = 1

    def values(self, complain: Complain) -> Numbered:
        try:
            while opening := self._peek():
                yield from self._array() if opening == "[" else self._object()
        except json.JSONDecodeError as error:
            line = self._line + self._buffer.count("\n", self._at, error.pos)
            complain(line, "the JSON is cut off or broken here, so the rest of the file is not read")
        except RecursionError:
            complain(self._line, "nested too deeply, so the rest of the file is not read")

    def _array(self) -> Numbered:
        self._advance(self._at + 1)
        while self._peek() != "]":
            yield self._line, self._value()
        self._advance(self._at + 1)

    def _object(self) -> Numbered:
        """Yield the elements of a wrapped array, and then what else the object holds."""
        line, rest = self._line, {}
        if self._peek() != "{":
            raise json.JSONDecodeError("Expecting an object", self._buffer, self._at)
        self._advance(self._at + 1)
        while self._peek() != "}":
            key = str(self._value())
            if key in _WRAPPED and self._peek() == "[":
                yield from self._array()
            else:
                rest[key] = self._value()
        self._advance(self._at + 1)
        yield line, rest

    def _value(self) -> Any:
        self._peek()
        while True:
            try:
                value, end = _decoder.raw_decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                may_be_unread = error.msg.startswith("Unterminated") or error.pos > len(self._buffer) - 16
                if not (may_be_unread and self._read_more()):
                    raise
            else:
                if end < len(self._buffer) or not self._read_more():  # A number may go on.
                    self._advance(end)
                    return value

    def _peek(self) -> str:
        while True:
            gap = _GAP.match(self._buffer, self._at)
            self._advance(gap.end() if gap else self._at)
            if self._at < len(self._buffer) or not self._read_more():
                return self._buffer[self._at : self._at + 1]

    def _advance(self, to: int) -> None:
        self._line += self._buffer.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        held = len(self._buffer) - self._at
        more = self._text.read(max(_READ_CHARS, held)) if held < RECORD_CHARS else ""
        if more:
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)


Opener = Callable[[], AbstractContextManager[IO[bytes]]]

_ENDINGS = (".json", ".jsonl", ".ndjson", ".jsonl.zst", ".zip", ".db", "chat.history.md")
_DATED_MARKDOWN = re.compile(r"\d{4}-\d\d-\d\d.*\.md")  # As SpecStory names its files.
_SKIPPED_FOLDERS = {".git", ".icevault", "node_modules", "tool-results"}
_ZIP, _ZSTANDARD = b"PK\x03\x04", b"\x28\xb5\x2f\xfd"
_ZIP_DEPTH = 2  # Some exports are a ZIP of ZIPs.


class Unreadable(IceError):
    """A file that should hold conversations, and why they cannot be read."""


@dataclass
class Input:
    """A file, or a member of a ZIP."""

    path: Path
    size: int
    modified: float
    open: Opener
    position: Callable[[], int] = lambda: 0


def list_inputs(path: Path) -> list[Input]:
    if path.is_dir():
        return _without_second_copies([each for file in _files_under(path) for each in list_inputs(file)])
    if not path.is_file():
        raise IceError(f"{path} is not a file or a folder.", "Check the path. Save piped output to a file first.")
    status = path.stat()
    source = Input(path, status.st_size, status.st_mtime, lambda: path.open("rb"))
    with source.open() as file:
        is_zip = file.read(4) == _ZIP
    return _without_second_copies(list(_members(source, _ZIP_DEPTH))) if is_zip else [source]


@contextmanager
def unpacked(source: Input) -> Iterator[IO[bytes]]:
    """Open a source's bytes, decompressed if need be."""
    with _damage_explained(source.path), source.open() as file:
        # A reader that reaches the end closes the file, while its last turns are still being imported.
        source.position = lambda: source.size if file.closed else file.tell()
        is_compressed = file.read(4) == _ZSTANDARD
        file.seek(0)
        yield cast(IO[bytes], pyzstd.ZstdFile(cast(BinaryIO, file))) if is_compressed else file


def _files_under(folder: Path) -> Iterator[Path]:
    vaults = vaults_folder()
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in set(folders) - _SKIPPED_FOLDERS if Path(parent, name) != vaults)
        paths = (Path(parent, name) for name in sorted(names))
        yield from (path for path in paths if _may_be_transcript(path) and path.is_file())


def _may_be_transcript(path: Path) -> bool:
    """Return whether to read a file found in a folder. Other markdown may quote a transcript, so it must be named."""
    is_saved_chat = _DATED_MARKDOWN.fullmatch(path.name) or path.match(".specstory/history/*.md")
    return bool(is_saved_chat) or path.name.lower().endswith(_ENDINGS)


def _without_second_copies(sources: list[Input]) -> list[Input]:
    """Drop Cline's second copy of each task, which is the task as it was sent to the model."""
    shown = (source.path for source in sources if source.path.name == "ui_messages.json")
    sent = {path.with_name("api_conversation_history.json") for path in shown}
    return [source for source in sources if source.path not in sent]


def _members(source: Input, depth: int) -> Iterator[Input]:
    with _damage_explained(source.path), source.open() as file, zipfile.ZipFile(file) as archive:
        members = sorted(archive.infolist(), key=lambda member: member.filename)
    for member in members:
        name = member.filename.lstrip("/")
        if not _may_be_transcript(Path(name)) or "__MACOSX" in name:
            continue
        inner = Input(source.path / name, member.file_size, source.modified, partial(_open_member, source, member))
        if not name.lower().endswith(".zip"):
            yield inner
        elif depth > 1 and _is_zip(inner):
            yield from _members(inner, depth - 1)


def _is_zip(source: Input) -> bool:
    with _damage_explained(source.path), source.open() as file:
        return zipfile.is_zipfile(file)


@contextmanager
def _open_member(source: Input, member: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
    if member.flag_bits & 1 or member.compress_type not in (0, 8, 12, 14):
        raise zipfile.BadZipFile("it is encrypted, or compressed in an unusual way")
    with source.open() as file, zipfile.ZipFile(file) as archive, archive.open(member) as opened:
        yield opened


@contextmanager
def _damage_explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, pyzstd.ZstdError, EOFError) as error:
        raise Unreadable(
            f"{path} cannot be unpacked ({error}).", "Download it again, or unpack it yourself."
        ) from error
