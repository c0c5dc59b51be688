"""The facade that every front end calls. Methods import on use: agents run `ice` constantly."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Concatenate, ParamSpec, Self, TypeVar

from icecli.base.encoding import repair
from icecli.base.errors import IceError, VaultNotFound, from_os_error, require_choice
from icecli.base.report import OnNotice, OnProgress, Reporter
from icecli.context.assemble import Request, assemble
from icecli.context.item import Context
from icecli.retrieval.hit import Hit
from icecli.retrieval.search import Scope, checked_query, kinds_named, search
from icecli.sdk import _opening
from icecli.store.recovery import with_index
from icecli.store.store import Store
from icecli.store.vectors import EMBED_MODES, embed_missing, fetch_models, seconds_for
from icecli.vault import discovery, layout
from icecli.vault.document import Memory

if TYPE_CHECKING:
    from icecli.store.importing import ImportReport
    from icecli.store.ingest import IngestReport
    from icecli.store.sessions import Session
    from icecli.store.status import Status
    from icecli.vault.history import Operation

P = ParamSpec("P")
T = TypeVar("T")
AnyPath = str | PathLike[str]


@contextmanager
def _os_errors_explained() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise from_os_error(error) from error


def _operation(method: Callable[Concatenate[Vault, P], T]) -> Callable[Concatenate[Vault, P], T]:
    """Threads may share a vault; their calls take turns."""

    @functools.wraps(method)
    def guarded(self: Vault, /, *args: P.args, **kwargs: P.kwargs) -> T:
        with self._lock, _os_errors_explained():
            if method.__name__ not in ("close", "commit_edits"):  # `ice edit config` must be able to mend it.
                self._store.folder.config()
            return method(self, *args, **kwargs)

    return guarded


class Vault:
    """An open vault. Get one from `open`, `discover`, `open_global` or `init`."""

    def __init__(self, _root: Path, _reporter: Reporter) -> None:
        self._store = Store(_root, _reporter)
        self._lock = threading.RLock()

    @classmethod
    def open(
        cls,
        path: AnyPath,
        *,
        create: bool = False,
        on_notice: OnNotice | None = None,
        on_progress: OnProgress | None = None,
    ) -> Self:
        """Open the vault at `path`. Notices go to the `icecli` logger unless `on_notice` takes them."""
        reporter = Reporter(on_notice, on_progress)
        with _os_errors_explained():
            return cls(_opening.open_root(Path(path), create, reporter), reporter)

    @classmethod
    def discover(
        cls,
        start: AnyPath = ".",
        *,
        create: bool = False,
        on_notice: OnNotice | None = None,
        on_progress: OnProgress | None = None,
    ) -> Self:
        """Open the vault that `ICE_VAULT` names, or else the one in or above `start`."""
        reporter = Reporter(on_notice, on_progress)
        with _os_errors_explained():
            return cls(_opening.discover_root(Path(start).resolve(), create, reporter), reporter)

    @classmethod
    def open_global(
        cls, *, create: bool = False, on_notice: OnNotice | None = None, on_progress: OnProgress | None = None
    ) -> Self:
        """Open the vault whose rules and notes join every project's context."""
        if not create and not discovery.global_vault().exists():
            raise VaultNotFound("There is no global vault yet.", "`ice remember --global` makes one.")
        return cls.open(discovery.global_vault(), create=create, on_notice=on_notice, on_progress=on_progress)

    @classmethod
    def init(
        cls,
        path: AnyPath | None = None,
        *,
        approve: Callable[[Sequence[Memory]], bool] | None = None,
        on_notice: OnNotice | None = None,
        on_progress: OnProgress | None = None,
    ) -> Self:
        """Create a vault, or adopt one that came with a project once `approve` has seen its rules."""
        reporter = Reporter(on_notice, on_progress)
        with _os_errors_explained():
            vault = cls(_opening.init_root(Path(path) if path else None, approve, reporter), reporter)
            fetch_models(vault._store)
        return vault

    @property
    def path(self) -> Path:
        return self._store.folder.root

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @_operation
    def close(self) -> None:
        self._store.close()

    @_operation
    def ingest(self, *paths: AnyPath, embed: str = "auto", ignore: bool | None = None) -> IngestReport:
        """Index folders and files; with none, all those ingested before. `ignore` is remembered."""
        from icecli.store.ingest import ingest

        return with_index(self._store, lambda: ingest(self._store, _resolved(paths), embed, ignore))

    @_operation
    def remove_source(self, *paths: AnyPath) -> IngestReport:
        """Drop ingested folders and files from the index. The files themselves are not touched."""
        from icecli.store.ingest import remove

        return with_index(self._store, lambda: remove(self._store, _resolved(paths)))

    @_operation
    def find_transcripts(self, project: AnyPath | None = None) -> dict[str, list[Path]]:
        """The history files that agents on this machine keep for a project, by default the vault's own."""
        from icecli.transcripts.histories import find_histories

        own = self.path.parent if self.path.name == layout.VAULT_NAME else Path.cwd()
        return find_histories(Path(project or own).resolve())

    @_operation
    def import_transcripts(self, *paths: AnyPath, session: str | None = None, embed: str = "auto") -> ImportReport:
        """Add the conversations in files, folders and export ZIPs. Only what is new is added."""
        from icecli.store.importing import import_transcripts

        def work() -> ImportReport:
            report = import_transcripts(self._store, _resolved(paths), session and repair(session))
            fetch_models(self._store, encoder=embed != "none")
            embed_missing(self._store, seconds_for(self._store, embed), files=False)
            return report

        require_choice("--embed mode", embed, EMBED_MODES)
        return with_index(self._store, work)

    @_operation
    def sessions(self) -> list[Session]:
        """The conversations, latest first."""
        from icecli.store.sessions import list_sessions

        return with_index(self._store, lambda: list_sessions(self._store))

    @_operation
    def search(
        self,
        query: str,
        *,
        limit: int = 10,
        kind: str | None = None,
        within: AnyPath | None = None,
        depth: str = "auto",
    ) -> list[Hit]:
        """Notes, turns and code, best first."""
        require_choice("depth", depth, ("fast", "auto"))
        text, limit = checked_query(query), _positive("limit", limit)
        scope = Scope(kinds_named(kind), None if within is None else Path(within), vectors=depth != "fast")
        return with_index(self._store, lambda: search(self._store, text, limit, scope))[:limit]

    @_operation
    def context(
        self,
        query: str | None = None,
        *,
        budget: int | None = None,
        depth: str = "auto",
        format: str = "markdown",
        session: str | None = None,
    ) -> Context:
        """A complete prompt for `query` within `budget` tokens; with no query, a briefing."""
        budget = self._store.folder.config().budget if budget is None else _positive("budget", budget)
        return assemble(
            self._store, Request(checked_query(query or ""), budget, depth, format, session and repair(session))
        )

    @_operation
    def show(self, reference: str, *, around: int = 0) -> Hit:
        """A memory, a conversation, a turn with `around` neighbours each side, or a file's `PATH:FIRST-LAST`."""
        from icecli.retrieval.show import show

        return with_index(self._store, lambda: show(self._store, repair(reference), around))

    @_operation
    def remember(self, text: str, *, rule: bool = False, kind: str | None = None, allow_secret: bool = False) -> Memory:
        """Add a memory, and commit it."""
        from icecli.memory.remember import checked_kind, checked_text, remember

        memory = remember(self._store, checked_text(text, allow_secret), checked_kind(kind, rule))
        self._after_write()
        return memory

    @_operation
    def forget(self, id: str) -> list[Memory]:
        """Remove a memory by its id, or a unique prefix of it."""
        from icecli.memory.forget import forget

        memories = forget(self._store, id)
        self._after_write()
        return memories

    @_operation
    def memories(self, *, kind: str | None = None) -> list[Memory]:
        """What this vault's markdown holds, in file order. The archive is listed only when asked for."""
        if kind:
            require_choice("kind", kind, layout.MEMORY_KINDS)
        kinds = kinds_named(kind)
        return [memory for memory in self._store.folder.all_memories() if memory.kind in kinds]

    @_operation
    def commit_edits(self) -> bool:
        """Commit hand edits now, as an operation that `undo` takes back. False if there were none."""
        from icecli.vault.change import commit_hand_edits

        with self._store.folder.lock():
            return commit_hand_edits(self._store.folder, self._store.reporter, "edit")

    @_operation
    def log(self, *, limit: int = 20) -> list[Operation]:
        """The latest operations, newest first."""
        from icecli.vault.history import operations

        return operations(self._store.folder, _positive("limit", limit))

    @_operation
    def undo(self, operation: str | None = None) -> Operation:
        """Take back an operation, by default the user's last, and return it."""
        from icecli.vault.history import undo

        with self._store.changing("undo") as change:
            undone = undo(change, operation)
        self._after_write()
        return undone

    @_operation
    def status(self) -> Status:
        from icecli.store.status import status

        return with_index(self._store, lambda: status(self._store))

    def _after_write(self) -> None:
        from icecli.store.notes import current_notes

        with_index(self._store, lambda: current_notes(self._store))
        fetch_models(self._store, insist=False)


def _resolved(paths: Sequence[AnyPath]) -> list[Path]:
    return [Path(path).expanduser().resolve() for path in paths]


def _positive(name: str, number: int) -> int:
    if number < 1:
        raise IceError(f"The {name} cannot be {number}.", "Give a number above zero.")
    return min(number, 10**9)
