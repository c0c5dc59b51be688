"""`ice import`: reads transcripts into the ledger."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from io import BytesIO
from itertools import chain, islice
from pathlib import Path

from icecli.agents.transcript import ParsedMessage, Transcript
from icecli.base.clock import to_second
from icecli.base.encoding import one_line, repair
from icecli.base.errors import IceError, from_os_error
from icecli.base.git import checkouts
from icecli.base.secrets import redact
from icecli.base.turn import DELEGATE, USER, Turn
from icecli.conversations.inputs import Input, Unreadable, list_inputs
from icecli.conversations.openings import OPENING_TURNS, SameOpening
from icecli.conversations.recording import add_turns, mark_rewound, pass_over
from icecli.conversations.sessions import session_header
from icecli.conversations.sources import UnknownFormat, reading
from icecli.conversations.tidying import tidied
from icecli.conversations.turns import fingerprint, numbered, timed
from icecli.index.ledger import Header, session_id
from icecli.index.refresh import sync_turns
from icecli.index.store import Store

_BATCH_CHARS = 4_000_000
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
    openings: dict[str, SameOpening] = field(default_factory=dict)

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
        opening = list(islice(parsed, OPENING_TURNS))
        if not opening or self._has_original(transcript):
            return
        header = self._header(source, agent, transcript, opening)
        self.met.add(header.id)
        modified = to_second(datetime.fromtimestamp(source.modified, UTC))
        start = next((str(each.time) for each in opening if each.time), modified)
        self.batch.append((header, []))
        prompts = set()
        for turn in tidied(numbered(header.id, chain(opening, parsed), start)):
            if turn.role == USER:
                prompts.add(turn.id)
                turn = replace(turn, role=DELEGATE) if transcript.is_scripted else turn
            self.batch[-1][1].append(turn)
            self.batch_chars += len(turn.text) + 200
            if self.batch_chars > _BATCH_CHARS:
                self.flush()
                self.batch.append((header, []))
                self.store.reporter.progress("Importing", self.done_bytes + source.position(), self.total_bytes)
        rewound = {each.turn_id for each in transcript.rewound}
        if transcript.deletes_rewound and not self.session:
            rewound = {turn.id for turn in self.store.ledger.turns(header.id) if turn.role == USER} - prompts
        if rewound:
            self.flush()
            mark_rewound(self.store, header, rewound, prompts - rewound)

    def _has_original(self, transcript: Transcript) -> bool:
        """Return whether the conversation was imported from its own agent's file.

        Hooks alone may have heard only a part.
        """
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
        first = fingerprint(opening[0])
        alike = self.openings.get(first) or SameOpening(self.store.ledger, first)
        is_newly_shared = first not in self.openings and alike.id_of(0) in self.met
        if is_newly_shared:  # Most openings are met once, and are not worth the memory.
            self.openings[first] = alike
        if is_newly_shared or alike.unread is not None:
            self.flush()
        return alike.find(opening, origin, self.met, self.is_paused)


def import_transcripts(
    store: Store,
    paths: Sequence[Path],
    session: str | None,
    paused: bool = False,
    only: str | None = None,
    part: bytes | None = None,
) -> ImportReport:
    """Import transcripts. A file that was named must be one, but other files in a folder or a ZIP are left alone.

    If `paused`, what is new is only marked, so that no later import takes it. `only` names the one conversation
    to take from a database, wherever it ran. `part` is read in place of the whole file.
    """
    store.require_index()
    sync_turns(store, wait=120)
    inputs = {path: list_inputs(path) for path in paths}
    if part is not None:
        inputs = {path: [replace(inputs[path][0], size=len(part), open=partial(BytesIO, part))] for path in paths}
    size = sum(source.size for sources in inputs.values() for source in sources)
    root = store.folder.root
    project = [Path(root.anchor)] if only else checkouts(store.folder.project or Path.cwd())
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


def has_turns(paths: Sequence[Path], project: Path) -> bool:
    """Return whether any path holds a turn. If none does, raise why a path could not be read, as an import does."""
    folders, failures = checkouts(project), list[IceError]()
    for path in paths:
        is_read, errors = False, list[IceError]()
        for source in list_inputs(path):
            try:
                with reading(source, lambda line, problem: None, folders) as (_, transcripts):
                    if any(next(iter(transcript.parsed), None) for transcript in transcripts):
                        return True
                is_read = True
            except Unreadable as error:
                if _is_worth_telling(error, source, path):
                    errors.append(error)
            except PermissionError as error:
                errors.append(from_os_error(error))
        if not is_read:
            failures += errors or [UnknownFormat(path)]
    if failures:
        raise failures[0]
    return False


def _is_worth_telling(error: Unreadable, source: Input, named: Path) -> bool:
    """Return whether to report a failure.

    A folder or a ZIP may hold other files, but an export's main file must be readable.
    """
    return not isinstance(error, UnknownFormat) or source.path == named or source.path.name.startswith("conversations")


def _read_all(run: _Importer, path: Path, sources: list[Input]) -> Unreadable | None:
    """Return why nothing at `path` could be read, if so."""
    before = run.files.total()
    failures: list[Unreadable] = []
    for source in sources:
        try:
            run.read(source)
        except Unreadable as error:
            if _is_worth_telling(error, source, path):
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
