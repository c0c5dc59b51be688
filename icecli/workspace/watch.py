"""`ice watch`: keeps the index current as files are saved, and fills in vectors when idle."""

import errno
import math
import os
import sys
import threading
import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout
from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import ObservedWatch

from icecli.base.errors import IceError, from_os_error
from icecli.base.git import git_dir
from icecli.base.report import Reporter, count
from icecli.base.system import with_slashes
from icecli.index.embedding import embed_missing, fetch_models
from icecli.index.recovery import with_index
from icecli.index.refresh import current_notes, sync_turns
from icecli.index.store import Store
from icecli.vault.sources import WHOLE, Source, load_sources
from icecli.workspace.commits import repository_of, sync_commits
from icecli.workspace.files import WATCHER_LOCK
from icecli.workspace.ingest import scan_all
from icecli.workspace.scan import Scan, apply_listing, mark_scanned, scan_source
from icecli.workspace.walk import IGNORE_FILES, IgnoreRules, Walker

LOST = ""  # Stands for a path when events were dropped.
_QUIET_SECONDS = 0.1
_BURST_SECONDS = 0.7
_MOST_WATCHES = 2000  # Each has a thread.
_WANTED: list[type[events.FileSystemEvent]] = [
    *(events.FileCreatedEvent, events.FileModifiedEvent, events.FileDeletedEvent, events.FileMovedEvent),
    *(events.DirCreatedEvent, events.DirDeletedEvent, events.DirMovedEvent, events.EventsLostEvent),
]

_TICK_SECONDS = 0.5
_RETRY_SECONDS = 5.0
_MOST_REVISITS = 100


def cover(folders: Iterable[str], avoided: Iterable[str]) -> dict[str, bool]:
    """Return the fewest watches that see `folders` and nothing in `avoided`, each with whether it is recursive."""
    wanted, mixed = set(folders), set()
    for path in avoided:
        while (parent := os.path.dirname(path)) not in mixed and parent != path:
            mixed.add(path := parent)
    whole = wanted - mixed
    return {folder: folder in whole for folder in wanted if os.path.dirname(folder) not in whole}


class Events(events.FileSystemEventHandler):
    def __init__(self) -> None:
        self._observer = Observer()
        self._watches: dict[tuple[str, bool], ObservedWatch] = {}
        self._paths: set[str] = set()
        self._lock = threading.Lock()
        self._arrived = threading.Event()
        self._observer.start()

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        paths = [LOST] if isinstance(event, events.EventsLostEvent) else filter(None, (event.src_path, event.dest_path))
        with self._lock:
            self._paths.update(with_slashes(os.fsdecode(path)) for path in paths)
        self._arrived.set()

    def watch(self, plan: Mapping[str, bool], renewed: Iterable[str] = ()) -> list[str]:
        """Start these watches, and return the folders that are new. Raise OSError at the system's limit."""
        if len(plan) > _MOST_WATCHES:
            raise OSError(errno.ENOSPC, "too many folders")
        again = set(renewed)
        for key in [key for key in self._watches if plan.get(key[0]) != key[1] or key[0] in again]:
            with suppress(KeyError):  # It ended with its folder.
                self._observer.unschedule(self._watches.pop(key))
        new = [key for key in plan.items() if key not in self._watches]
        for key in new:
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                self._watches[key] = self._observer.schedule(self, key[0], recursive=key[1], event_filter=_WANTED)
        return [folder for folder, _ in new]

    def take(self, timeout: float) -> set[str]:
        """Return the changed paths, once a burst has ended or has gone on for long enough."""
        if self._arrived.wait(timeout):
            deadline = time.monotonic() + _BURST_SECONDS
            self._arrived.clear()
            while self._arrived.wait(_QUIET_SECONDS) and time.monotonic() < deadline:
                self._arrived.clear()
        with self._lock:
            paths, self._paths = self._paths, set()
        return paths

    def close(self) -> None:
        self._observer.stop()
        self._observer.join()


class _Stopped(Exception):
    """Ends a scan in mid-course. The next one resumes it."""


def watch(root: Path, reporter: Reporter, stop: threading.Event, poll: bool) -> None:
    def raise_if_stopped(*_: object) -> None:
        if stop.is_set():
            raise _Stopped

    with closing(Store(root, Reporter(reporter.notice, raise_if_stopped))) as store:
        store.folder.private("local")
        lock = FileLock(store.folder.inside(WATCHER_LOCK))
        try:
            lock.acquire(timeout=1)
        except Timeout as error:
            raise IceError(f"Another `ice watch` is watching {root}.", "One is enough; or stop that one.") from error
        try:
            with closing(Events()) as events:
                _Watcher(store, events, stop, poll).run()
        except _Stopped:
            return
        finally:
            lock.release()


class _Watcher:
    def __init__(self, store: Store, events: Events, stop: threading.Event, poll: bool) -> None:
        self._store = store
        self._events = events
        self._stop = stop
        self._polls = poll
        self._trees: list[Tree] = []
        self._wants_vectors = threading.Event()
        self._has_ended = threading.Event()

    def run(self) -> None:
        fetch_models(self._store.reporter, insist=False)
        embedder = threading.Thread(target=self._embed_when_asked)
        embedder.start()
        try:
            pause = self._try({LOST})
            self._store.reporter.notice(f"Watching {count(len(self._trees), 'folder')} and the vault. Ctrl-C stops.")
            while not self._stop.wait(pause):
                changed = {LOST} if pause else self._events.take(_TICK_SECONDS)
                pause = self._try(changed) if changed else 0
            if not pause:
                for tree in self._trees:
                    mark_scanned(self._store.index, tree.source)
        finally:
            self._has_ended.set()
            self._wants_vectors.set()
            embedder.join()

    def _try(self, changed: set[str]) -> float:
        """Index the changes. Return how long to wait before scanning everything, or 0 if events will do."""
        started = time.monotonic()
        try:
            with_index(self._store, partial(self._update, changed), scan_all)
        except (IceError, OSError) as error:
            self._store.reporter.notice(f"{error if isinstance(error, IceError) else from_os_error(error)} Retrying.")
            return _RETRY_SECONDS
        self._wants_vectors.set()
        return max(1.0, min(10 * (time.monotonic() - started), 30)) if self._polls else 0

    def _update(self, changed: set[str]) -> None:
        self._store.require_index()
        sources = load_sources(self._store.folder)
        is_afresh = LOST in changed or sources != [tree.source for tree in self._trees]
        if is_afresh:
            self._trees = [Tree(self._store, source) for source in sources]
            scans = [scan for tree in self._trees for scan in tree.scan()]
        else:
            scans = [scan for tree in self._trees for scan in tree.update(changed)]
        renewed, seen = changed, set(changed)
        while new := self._rewatch(renewed):  # What was saved before its watch began sent no event.
            renewed = set()
            seen.update(new)
            scans += [scan for tree in self._trees for scan in tree.update(new)]
        for tree in self._trees:
            if tree.source.root.is_dir() and (is_afresh or tree.may_have_moved(seen)):
                sync_commits(self._store, tree.source)
        current_notes(self._store)
        self._store.refresh_agents_md()
        sync_turns(self._store, wait=5)
        self._report(scans)

    def _rewatch(self, renewed: set[str]) -> list[str]:
        vault = self._store.folder.root
        plan = {
            vault / name: name in ("notes", "sessions") for name in ("", "local", "local/turns", "notes", "sessions")
        }
        watches = {path.as_posix(): recursive for path, recursive in plan.items() if path.is_dir()}
        for tree in self._trees:
            watches |= tree.plan()
        try:
            return [] if self._polls else self._events.watch(watches, renewed)
        except OSError as error:
            self._polls = True
            self._events.watch({})
            self._store.reporter.notice(
                f"The system allows no more watches ({error.strerror}), so folders are polled. "
                "On Linux, raise fs.inotify.max_user_watches."
            )
            return []

    def _report(self, scans: list[Scan]) -> None:
        indexed, removed = sum(scan.indexed for scan in scans), sum(scan.removed for scan in scans)
        if indexed or removed:
            self._store.reporter.notice(f"{time.strftime('%H:%M:%S')} {indexed:,} indexed, {removed:,} removed.")

    def _embed_when_asked(self) -> None:
        if sys.platform == "linux":  # Only there has a thread a priority of its own.
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), 19)
        with closing(Store(self._store.folder.root, Reporter(self._store.reporter.notice_once))) as store:
            while self._wants_vectors.wait() and not self._has_ended.is_set():
                self._wants_vectors.clear()
                try:
                    with_index(store, partial(embed_missing, store, math.inf, stopped=self._has_ended.is_set), scan_all)
                except (IceError, OSError) as error:
                    store.reporter.notice(f"Vectors wait for the next change: {error}")


class Tree:
    def __init__(self, store: Store, source: Source) -> None:
        self._store = store
        self.source = source
        self._root = source.root.as_posix()
        self._folders: dict[str, IgnoreRules | None] = {}
        self._avoided: set[str] = set()

    def plan(self) -> dict[str, bool]:
        """Return what to watch. The parent of a named file, or of a missing folder, will tell when it appears."""
        named = [self.source.root / part for part in self.source.parts]
        beside = [path.parent for path in named if not path.is_dir()] + [self.source.root / ".git" / "info"]
        beside += self._git_folders()
        return {path.as_posix(): False for path in beside if path.is_dir()} | cover(self._folders, self._avoided)

    def may_have_moved(self, paths: Collection[str]) -> bool:
        """Return whether changes at `paths` can mean another HEAD, or other uncommitted files."""
        places = tuple(f"{place.as_posix().rstrip('/')}/" for place in (self.source.root, *self._git_folders()))
        vault = f"{self._store.folder.root.as_posix()}/"
        return any(f"{path}/".startswith(places) and not f"{path}/".startswith(vault) for path in paths)

    def _git_folders(self) -> list[Path]:
        """Return the folders in which git writes whenever HEAD moves."""
        repository = repository_of(self.source)
        return [(git_dir(repository) / name).resolve() for name in ("", "logs", "reftable")] if repository else []

    def scan(self) -> list[Scan]:
        if not self.source.root.is_dir():
            self._store.reporter.notice_once(self.source.missing_notice())
            self._folders = {}
            return []
        scan = scan_source(self._store, self.source)
        self._folders, self._avoided = scan.listing.folders, scan.listing.avoided
        return [scan]

    def update(self, paths: Collection[str]) -> list[Scan]:
        own = [path for path in paths if f"{path}/".startswith(f"{self._root.rstrip('/')}/")]
        folders = {parent for path in own if (parent := os.path.dirname(path)) in self._folders}
        has_new_rules = any(os.path.basename(p) in IGNORE_FILES or p.endswith("/.git/info/exclude") for p in own)
        is_simple = list(self.source.parts) == [WHOLE] and self.source.root.is_dir() and self._root not in own
        if own and (has_new_rules or not is_simple or len(folders) > _MOST_REVISITS):
            return self.scan()
        for path in self._folders.keys() & own:  # Deleted or moved, and perhaps there again as another.
            self._forget(path, set())
        return [self._revisit(folder) for folder in sorted(folders) if folder in self._folders]

    def _revisit(self, folder: str) -> Scan:
        walker = Walker(self.source.root, self._store.folder.root)
        passed = walker.revisit(folder, self._folders)
        under = folder[len(self._root) :].strip("/")
        kept = tuple(f"{path[len(self._root) :].strip('/')}/" for path in passed)
        known = self._store.index.files.states(self.source.key, under)
        self._forget(folder, passed)
        self._folders |= walker.listing.folders
        self._avoided |= walker.listing.avoided
        seen = {path: state for path, state in known.items() if not path.startswith(kept)}
        return apply_listing(self._store, self.source, walker.listing, seen)

    def _forget(self, folder: str, but: set[str]) -> None:
        kept = tuple(f"{path}/" for path in but)

        def stays(path: str) -> bool:
            return not f"{path}/".startswith(f"{folder}/") or f"{path}/".startswith(kept)

        self._folders = {path: rules for path, rules in self._folders.items() if stays(path)}
        self._avoided = set(filter(stays, self._avoided))
