"""Finds a project's histories on this machine, and hands each file to the reader that knows its format."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import apsw

from icecli.agents import (
    KNOWN_AGENTS,
    aider,
    chatgpt,
    claude_ai,
    claude_code,
    cline,
    codex,
    copilot,
    gemini,
    opencode,
    plain,
    specstory,
)
from icecli.agents.history_files import opencode_databases
from icecli.agents.transcript import AgentDatabase, Records, Transcript
from icecli.base.encoding import detect, split_bom
from icecli.base.git import checkouts
from icecli.conversations.inputs import Complain, Input, Unreadable, read_records, unpacked

Reading = tuple[str, Iterator[Transcript]]  # The format's name, and the conversations, read as they are consumed.

_DATABASE_READERS = (opencode,)
_TEXT_READERS = (specstory, aider)
_JSON_READERS = (copilot, cline, chatgpt, claude_ai, codex, gemini, claude_code, plain)
_EXPORT_READERS = (chatgpt, claude_ai, plain)  # An agent's log may have no turn yet, but an export must.

_SQLITE = b"SQLite format 3\0"
_HEAD_BYTES = 2**18
_RECORDS_TO_RECOGNISE = 200
_WRAPPER_DEPTH = 3
_BUSY_MILLISECONDS = 5000
_DATABASE_FAULTS = (
    apsw.SQLError,
    apsw.CorruptError,
    apsw.NotADBError,
    apsw.CantOpenError,
    apsw.BusyError,
    UnicodeDecodeError,
)
_MANIFEST = re.compile(r'"(?:export|download)_url"|"data_files"')


class UnknownFormat(Unreadable):
    def __init__(self, name: object, cause: str = "") -> None:
        known = ", ".join(reader.NAME for reader in (*_DATABASE_READERS, *_TEXT_READERS, *_JSON_READERS))
        super().__init__(
            f"{name} holds no transcript in a known format{f': {cause}' if cause else ''}.",
            f"The formats are: {known}. The last is a list of OpenAI or Anthropic messages, as JSON or JSON Lines.",
        )


@contextmanager
def reading(source: Input, complain: Complain, project: Sequence[Path]) -> Iterator[Reading]:
    """Open a source with the reader that knows it. From a shared database, only conversations in `project` are read."""
    with unpacked(source) as file:
        start = file.read(_HEAD_BYTES)
        if not start.startswith(_SQLITE):
            yield _read_text(source.path, file, start, complain)
            return
    with _database(source.path, complain, project) as database:
        tables = {name for (name,) in database.connection.execute("SELECT name FROM sqlite_master")}
        reader = next((reader for reader in _DATABASE_READERS if reader.recognises(tables)), None)
        if reader is None:
            raise UnknownFormat(source.path, "it is the SQLite database of another program")
        yield reader.NAME, reader.read(database)


def holds_only_other_projects(path: Path, project: Sequence[Path]) -> bool:
    if path.suffix != ".db":
        return False
    try:
        with _database(path, lambda line, problem: None, project) as database:
            return not opencode.sessions(database)
    except Unreadable:
        return False  # Importing it says why.


@contextmanager
def _database(path: Path, complain: Complain, project: Sequence[Path]) -> Iterator[AgentDatabase]:
    """Read-only and in one transaction, as its program may be writing to it."""
    if not path.is_file():
        raise UnknownFormat(path, "a database must be unpacked first")
    is_shared = any(path.samefile(each) for each in opencode_databases())
    try:
        with closing(apsw.Connection(str(path), flags=apsw.SQLITE_OPEN_READONLY)) as connection:
            connection.set_busy_timeout(_BUSY_MILLISECONDS)
            connection.execute("BEGIN")
            yield AgentDatabase(connection, project if is_shared else None, complain)
    except _DATABASE_FAULTS as error:
        raise Unreadable(
            f"The database {path} cannot be read ({error}).", "Close the program that writes it, and try again."
        ) from error


def _read_text(path: Path, file: IO[bytes], start: bytes, complain: Complain) -> Reading:
    # A transcript is streamed and has no limit on its size, so its start has to tell the encoding.
    is_log = ".jsonl" in path.suffixes  # An agent that is killed may leave half a character in its log.
    bom, codec = split_bom(start, detect(start, only_unicode=is_log) or "utf-8")
    file.seek(len(bom))
    head = start[len(bom) :].decode(codec, "replace")
    text = io.TextIOWrapper(file, codec, "surrogateescape" if codec == "utf-8" else "replace")
    if not head.lstrip().startswith(("{", "[")):
        for text_reader in _TEXT_READERS:
            if text_reader.recognises(head):
                return text_reader.NAME, text_reader.read(text)
        if path.suffix == ".md":  # JSON in it is an example.
            raise UnknownFormat(path, "" if head.strip() else "it is empty")
    records = read_records(text, head, complain) if "{" in head else iter(())
    seen = []
    for line, record in islice(records, _RECORDS_TO_RECOGNISE):
        seen.append((line, record))
        for reader in _JSON_READERS:
            if reader.recognises(record):
                return _read_json(reader, Records(chain(seen, records), path, complain))
    for reader in _EXPORT_READERS:
        if any(any(_unwrapped(reader, record)) for _, record in seen):
            inner = ((line, each) for line, record in chain(seen, records) for each in _unwrapped(reader, record))
            return _read_json(reader, Records(inner, path, complain))
    is_unfinished = not head.strip() or (not seen and head.startswith('{"') and "\n" not in head)
    if is_unfinished and path.suffix not in (".json", ".zst"):  # Its agent has only begun to write it.
        return plain.NAME, iter(())
    raise _explained(path, head, seen[0][1] if seen else None)


def _read_json(reader: Any, records: Records) -> Reading:
    transcripts = reader.read(records)
    return reader.NAME, _not_empty(transcripts, records.path) if reader in _EXPORT_READERS else transcripts


def _not_empty(transcripts: Iterator[Transcript], path: Path) -> Iterator[Transcript]:
    has_text = False
    for transcript in transcripts:
        messages = iter(transcript.parsed)
        first = next(messages, None)
        has_text = has_text or first is not None
        transcript.parsed = chain([first] if first else [], messages)
        yield transcript
    if not has_text and ".jsonl" not in path.suffixes:
        raise Unreadable(
            f"{path} looks like an export, but no message in it has text that can be read.",
            "Its chats are empty or marked as not to be remembered, or their form is new. Try a fresh export.",
        )


def _unwrapped(reader: Any, value: Any, depth: int = _WRAPPER_DEPTH) -> Iterator[dict[str, Any]]:
    """Return the conversations inside a wrapper such as `{"data": {"items": [...]}}`, whatever its keys."""
    if isinstance(value, dict) and reader.is_conversation(value):
        yield value
    elif isinstance(value, dict | list) and depth:
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _unwrapped(reader, inner, depth - 1)


def _explained(path: Path, head: str, first: dict[str, Any] | None) -> Unreadable:
    start = head.strip()
    if first and _MANIFEST.search(head):
        return Unreadable(
            f"{path} is an export's manifest: it has links to the conversations, but not their text.",
            "Download the conversations' ZIP from its link, and import that.",
        )
    if first:
        cause = f"nothing in it has the shape of a message (its keys are {', '.join(islice(first, 8))})"
    elif re.fullmatch(r'|\[\s*\]|\{\s*(?:"\w+"\s*:\s*\[\s*\]\s*)?\}', start):
        cause = "it is empty"
    elif start.startswith("<"):
        cause = "it is a web page or XML; an export's conversations are in its JSON files"
    elif start.startswith(("{", "[")):
        cause = "its JSON is cut off or broken, or holds no objects"
    elif path.suffix in (".gz", ".tgz", ".tar", ".7z", ".rar", ".xz", ".bz2"):
        cause = "it must be unpacked first"
    elif path.suffix == ".json":
        cause = "it starts with something that is not JSON, such as a comment or a code fence"
    else:
        cause = ""
    return UnknownFormat(path, cause)


def find_histories(project: Path) -> dict[str, list[Path]]:
    # It loads every reader.

    folders = checkouts(project)
    found = {}
    for agent in KNOWN_AGENTS:
        paths = {path for folder in folders for path in agent.histories(folder)}
        if files := sorted(path for path in paths if not holds_only_other_projects(path, folders)):
            found[agent.title] = files
    return found
