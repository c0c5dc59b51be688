"""Opens files, folders and export ZIPs, and hands each to the reader that knows its format."""

import io
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from icecli.base.encoding import detect, split_bom
from icecli.base.errors import IceError
from icecli.conversations.parsed import Records, Transcript
from icecli.conversations.readers import aider, chatgpt, claude_ai, claude_code, codex, gemini, plain
from icecli.conversations.records import Complain, read_records

_READERS = (chatgpt, claude_ai, codex, gemini, claude_code, plain)
_ENDINGS = (".json", ".jsonl", ".ndjson", ".zip", "chat.history.md")
_SKIPPED_FOLDERS = {".git", ".icevault", "node_modules", "tool-results"}
_HEAD_BYTES = 2**18
_RECORDS_TO_RECOGNISE = 200


class UnknownFormat(IceError):
    def __init__(self, name: object) -> None:
        known = ", ".join((aider.NAME, *(reader.NAME for reader in _READERS)))
        super().__init__(
            f"{name} holds no transcript in a known format.",
            f"The formats are: {known}. The last is a list of OpenAI or Anthropic messages, as JSON or JSON Lines.",
        )


@dataclass
class Input:
    """A file, or a member of a ZIP."""

    path: Path
    size: int
    modified: float
    open: Callable[[], IO[bytes]]
    position: Callable[[], int] = lambda: 0


def list_inputs(path: Path) -> list[Input]:
    if path.is_dir():
        return [each for file in _files_under(path) for each in list_inputs(file)]
    if not path.is_file():
        raise IceError(f"{path} is not a file or a folder.", "Check the path. Save piped output to a file first.")
    status = path.stat()
    with path.open("rb") as file:
        is_zip = file.read(4) == b"PK\x03\x04"
    if not is_zip:
        return [Input(path, status.st_size, status.st_mtime, lambda: path.open("rb"))]
    with _zip_errors_explained(path), zipfile.ZipFile(path) as archive:
        members = [m for m in archive.infolist() if m.filename.endswith(_ENDINGS) and "__MACOSX" not in m.filename]
    return [
        Input(path / m.filename.lstrip("/"), m.file_size, status.st_mtime, partial(_open_member, path, m))
        for m in sorted(members, key=lambda member: member.filename)
    ]


@contextmanager
def reading(source: Input, complain: Complain) -> Iterator[tuple[str, Iterator[Transcript]]]:
    """The format's name, and the conversations, read as they are consumed."""
    with _zip_errors_explained(source.path), source.open() as file:
        start = file.read(_HEAD_BYTES)
        # A transcript is streamed and has no limit on its size, so its start has to tell the encoding.
        is_log = source.path.suffix == ".jsonl"  # An agent that is killed may leave half a character in its log.
        bom, codec = split_bom(start, detect(start, only_unicode=is_log) or "utf-8")
        file.seek(len(bom))
        source.position = file.tell
        head = start[len(bom) :].decode(codec, "replace")
        text = io.TextIOWrapper(file, codec, "surrogateescape" if codec == "utf-8" else "replace")
        if not head.lstrip().startswith(("{", "[")) and aider.START.search(head):
            yield aider.NAME, aider.read(text)
            return
        records = read_records(text, head, complain) if "{" in head else iter(())
        reader, seen = _recognise(records)
        is_unfinished = not seen and head.startswith('{"') and "\n" not in head
        if reader is None and head.strip() not in ("", "[]") and not is_unfinished:
            raise UnknownFormat(source.path)
        reader = reader or plain
        yield reader.NAME, reader.read(Records(chain(seen, records), source.path, complain))


def _recognise(records: Iterator[tuple[int, dict[str, Any]]]) -> tuple[Any, list[tuple[int, dict[str, Any]]]]:
    seen = []
    for line, record in islice(records, _RECORDS_TO_RECOGNISE):
        seen.append((line, record))
        for reader in _READERS:
            if reader.recognises(record):
                return reader, seen
    return None, seen


def _files_under(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(set(folders) - _SKIPPED_FOLDERS)
        paths = (Path(parent, name) for name in sorted(names) if name.lower().endswith(_ENDINGS))
        yield from filter(Path.is_file, paths)


def _open_member(path: Path, member: zipfile.ZipInfo) -> IO[bytes]:
    if member.flag_bits & 1 or member.compress_type not in (0, 8, 12, 14):
        raise zipfile.BadZipFile("it is encrypted, or compressed in an unusual way")
    with zipfile.ZipFile(path) as archive:
        return archive.open(member)  # It keeps the archive's file open until it is closed itself.


@contextmanager
def _zip_errors_explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise IceError(f"{path} cannot be unpacked ({error}).", "Download it again, or unpack it yourself.") from error
