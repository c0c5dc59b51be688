"""`ice import`: reads transcripts into the ledger, a batch at a time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from itertools import chain, count, islice
from pathlib import Path

from icecli.base.clock import to_second
from icecli.base.encoding import one_line, repair
from icecli.base.errors import from_os_error
from icecli.base.ids import make_id
from icecli.base.secrets import redact
from icecli.base.turn import Turn
from icecli.conversations.histories import checkouts
from icecli.conversations.inputs import Input, Unreadable, list_inputs
from icecli.conversations.parsed import ParsedMessage, Transcript
from icecli.conversations.recording import add_turns, pass_over
from icecli.conversations.sessions import session_header
from icecli.conversations.sources import UnknownFormat, reading
from icecli.conversations.tidy import tidied
from icecli.conversations.turns import fingerprint, numbered, timed
from icecli.store.ledger import Header, session_id
from icecli.store.store import Store
from icecli.store.turns import sync_turns
from icecli.vault.layout import VAULT_NAME

_BATCH_CHARS = 4_000_000
_OPENING_TURNS = 8
_PROBLEMS_SHOWN = 5


@dataclass(frozen=True)
class ImportReport:
    """`sessions` are the conversations that gained turns; `problems` counts the records that were skipped."""

    files: dict[str, int]
    sessions: tuple[str, ...]
    turns: int
    known: int
    problems: int


@dataclass
class _Importer:
    store: Store
    session: str | None
    total_bytes: int
    is_paused: bool
    project: list[Path]
    only: str | None
    done_bytes: int = 0
    files: Counter[str] = field(default_factory=Counter)
    gained: Counter[str] = field(default_factory=Counter)
    seen: int = 0
    problems: int = 0
    batch: list[tuple[Header, list[Turn]]] = field(default_factory=list)
    batch_chars: int = 0
    met: set[str] = field(default_factory=set)

    def read(self, source: Input) -> None:
        problems: list[str] = []
        before = self.problems

        def complain(line: int | None, problem: str) -> None:
            self.problems += 1
            if len(problems) < _PROBLEMS_SHOWN:
                problems.append(f"{source.path}{f', line {line}' if line else ''}: {problem}.")

        def skip(line: int, problem: str) -> None:
            complain(line, f"skipped, {problem}")

        try:
            with reading(source, skip, self.project) as (agent, transcripts):
                for transcript in (each for each in transcripts if self.only in (None, each.name)):
                    self._take(source, agent, transcript, timed(transcript.parsed, partial(complain, None)))
        except UnknownFormat:
            self.problems = before  # It is no transcript, so none of its lines was skipped.
            raise
        finally:
            if self.problems > before:
                self._tell(source.path, problems, self.problems - before)
        self.files[agent] += 1

    def _tell(self, path: Path, shown: list[str], total: int) -> None:
        for problem in dict.fromkeys(shown):
            self.store.reporter.notice(problem)
        if more := total - len(shown):
            self.store.reporter.notice(f"{path}: and {more:,} more like those.")

    def flush(self) -> None:
        batch, self.batch, self.batch_chars = self.batch, [], 0
        with self.store.folder.lock(), self.store.index.writing():
            for header, turns in batch:
                self.seen += len(turns)
                if self.is_paused:
                    pass_over(self.store.ledger, header.id, (turn.id for turn in turns))
                    continue
                # The transcript itself outlives a power cut, so thousands of files need not each be synced.
                self.gained[header.id] += add_turns(self.store, header, turns, durable=False)

    def _take(self, source: Input, agent: str, transcript: Transcript, parsed: Iterator[ParsedMessage]) -> None:
        opening = list(islice(parsed, _OPENING_TURNS))
        if not opening or self._has_original(transcript):
            return
        header = self._header(source, agent, transcript, opening)
        self.met.add(header.id)
        modified = to_second(datetime.fromtimestamp(source.modified, UTC))
        start = next((str(each.time) for each in opening if each.time), modified)
        self.batch.append((header, []))
        for turn in tidied(numbered(header.id, chain(opening, parsed), start)):
            self.batch[-1][1].append(turn)
            self.batch_chars += len(turn.text) + 200
            if self.batch_chars > _BATCH_CHARS:
                self.flush()
                self.batch.append((header, []))
                self.store.reporter.progress("Importing", self.done_bytes + source.position(), self.total_bytes)

    def _has_original(self, transcript: Transcript) -> bool:
        """Whether the conversation was imported from its own agent's file. Hooks alone may have heard only a part."""
        if not transcript.copy_of:
            return False
        id_ = session_id(transcript.copy_of)
        header = self.store.ledger.header(id_)
        return id_ in self.met or bool(header and header.origin)

    def _header(self, source: Input, agent: str, transcript: Transcript, opening: list[ParsedMessage]) -> Header:
        origin, name = repair(str(source.path)), repair(transcript.name)
        if self.session:
            return session_header(self.store.ledger, self.session, agent)
        id_ = session_id(name) if name else self._id_by_opening(origin, opening)
        title = one_line(redact(repair(transcript.title)), 120)
        return Header(id_, name, title, agent, origin, repair(transcript.branch))

    def _id_by_opening(self, origin: str, opening: list[ParsedMessage]) -> str:
        """A conversation with no name is the one that opens the same way, unless another file's goes on otherwise."""
        for number in count():
            id_ = make_id(fingerprint(opening[0]), str(number))
            if any(header.id == id_ for header, _ in self.batch):
                self.flush()
            header = self.store.ledger.header(id_)
            if header is None:
                return id_
            kept = (turn for turn, _ in islice(self.store.ledger.read(id_), _OPENING_TURNS + 1) if turn)
            theirs = list(dict.fromkeys(turn.id for turn in tidied(kept)))
            ours = [turn.id for turn in tidied(numbered(id_, opening, ""))]
            shared = sum(a == b for a, b in zip(ours, theirs, strict=False))
            was_rewound = header.origin == origin and id_ not in self.met
            if shared == min(len(ours), len(theirs)) or was_rewound:
                break
        return id_


def import_transcripts(
    store: Store, paths: Sequence[Path], session: str | None, paused: bool = False, only: str | None = None
) -> ImportReport:
    """A file that was named must be a transcript; in a folder or a ZIP, others are left alone.

    If `paused`, what is new is only marked, so that no later import takes it. `only` names the one conversation
    to take from a database, wherever it ran.
    """
    store.require_index()
    sync_turns(store, wait=120)
    inputs = {path: list_inputs(path) for path in paths}
    size = sum(source.size for sources in inputs.values() for source in sources)
    root = store.folder.root
    project = [Path(root.anchor)] if only else checkouts(root.parent if root.name == VAULT_NAME else Path.cwd())
    run = _Importer(store, session, size, paused, project, only)
    try:
        failures = [failure for path, sources in inputs.items() if (failure := _read_all(run, path, sources))]
    finally:
        run.flush()
    turns = run.gained.total()
    if failures:
        for failure in failures[1:]:
            store.reporter.notice(str(failure))
        if turns:
            store.reporter.notice(f"The rest was imported. New turns: {turns:,}.")
        raise failures[0]
    return ImportReport(dict(run.files), tuple(+run.gained), turns, run.seen - turns, run.problems)


def _read_all(run: _Importer, path: Path, sources: list[Input]) -> Unreadable | None:
    """Why nothing at `path` could be read, if so."""
    before = run.files.total()
    failures: list[Unreadable] = []
    for source in sources:
        try:
            run.read(source)
        except UnknownFormat as error:
            if source.path == path or source.path.name.startswith("conversations"):  # An export's main file.
                failures.append(error)
        except Unreadable as error:
            failures.append(error)
        except PermissionError as error:
            if source.path == path or error.filename != str(source.path):
                raise
            run.store.reporter.notice(str(from_os_error(error)))
        finally:
            run.done_bytes += source.size
            run.store.reporter.progress("Importing", run.done_bytes, run.total_bytes)
    if run.files.total() == before:
        return failures[0] if failures else UnknownFormat(path)
    for failure in failures:
        run.problems += 1
        run.store.reporter.notice(str(failure))
    return None
