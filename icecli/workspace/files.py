"""Reads ingested files as they are now, names them for people, and tells how current their index is."""

import json
import os
from collections.abc import Collection
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from icecli.base.clock import from_iso, now
from icecli.base.errors import NotFound
from icecli.base.git import enclosing_root, main_checkout
from icecli.index.database import IndexUnwritable
from icecli.index.files import FileRow, Files, NewFile
from icecli.index.index import Index
from icecli.index.store import Store
from icecli.vault.blocklist import Blocklist
from icecli.vault.folder import Folder
from icecli.vault.phrase import Phrase
from icecli.vault.sources import Source, load_sources
from icecli.workspace import roles
from icecli.workspace.read import Content, Skipped, document_checksum, read_file
from icecli.workspace.roles import CONVERTED, extension

_REFRESHED = "refreshed"  # Changes whenever a reader indexes a file again.
_REFRESH_WAIT_SECONDS = 2.0  # Enough for other readers to take their turn, and not for an ingest.

WATCHER_LOCK = "local/watching"
_OLD = timedelta(days=1)


def drop_documents(files: Files, phrase: Phrase) -> None:
    """Remove the documents that hold a forgotten phrase. The caller has a write transaction open."""
    for file in files.with_text():
        if extension(file.path) in CONVERTED and phrase.search(files.text(file.id) or ""):
            files.remove(file.source, [file.path])


def unless_forgotten(file: NewFile, folder: Folder) -> NewFile:
    is_blocked = extension(file.path) in CONVERTED and Blocklist(folder).blocks(file.text)
    return NewFile(file.path, file.stamp, skipped="forgotten") if is_blocked else file


class NotIndexed(NotFound):
    """No ingested file is at or beneath a path."""


def _shared_sources(index: Index, own: Collection[str]) -> dict[str, Source]:
    """Return the folders that only other machines have ingested."""
    keys = [key for key in index.files.sources() if key not in own] if index.is_shared else []
    return {key: Source(key, Path(index.get(f"root:{key}", key))) for key in keys}


def linked_checkout(store: Store) -> tuple[Path, Path] | None:
    """Return the linked worktree of this project that the caller works in, if any, and its main checkout."""
    here, project = enclosing_root(store.workplace or Path.cwd()), store.folder.project
    if not (here and project) or (main := main_checkout(here)) == here:
        return None
    return (here, main) if enclosing_root(project) == main else None


def in_own_checkout(store: Store, source: Source) -> Source:
    """Return the source as the caller's worktree has it. Worktrees share an index, and each reads its own files."""
    here, main = linked_checkout(store) or (None, source.root)
    if here and enclosing_root(source.root) == main and (root := here / source.root.relative_to(main)).is_dir():
        return replace(source, root=root)
    return source


class Workspace:
    """Made for one operation: it remembers what it has read."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.sources = {source.key: in_own_checkout(store, source) for source in load_sources(store.folder)}
        self._elsewhere = _shared_sources(store.index, self.sources.keys())
        self.sources |= self._elsewhere
        self.stale: dict[int, FileRow] = {}
        self._contents: dict[int, Content | None] = {}
        self._refreshed = store.index.get(_REFRESHED)

    def content(self, file: FileRow) -> Content | None:
        """Return a file's content, or None if it is no longer what was indexed. It is then listed in `stale`."""
        if file.id not in self._contents:
            self._contents[file.id] = self._read(file)
        return self._contents[file.id]

    def current(self, file: FileRow) -> Content:
        """Return a file's content as it is now, even if that is not what was indexed.

        Raise Skipped if it is unreadable.
        """
        return self.content(file) or read_file(self.sources[file.source].root, file.path)

    def refresh_stale(self) -> bool:
        """Index the stale files again. True if a search should be repeated: some reader changed the index."""
        stale, self.stale = list(self.stale.values()), {}
        try:
            for row in stale:
                self._index_again(row)
        except IndexUnwritable:
            self._store.reporter.notice_once("Files that changed since the last ingest are left out.")
            return False
        before, self._refreshed = self._refreshed, self._store.index.get(_REFRESHED)
        if not stale and before == self._refreshed:
            return False
        self._contents.clear()
        return True

    def label(self, file: FileRow) -> str:
        """Return the path from the project's folder, or else from the ingested one."""
        source = self.sources[file.source]
        return self.prefix(source) + file.path

    def prefix(self, source: Source) -> str:
        if Path(source.key).is_absolute():
            return f"{source.root.name}/" if len(self.sources) > 1 else ""
        return "" if source.key == "." else f"{source.key}/"

    def under(self, path: str | Path) -> list[FileRow]:
        """Return the indexed files at or beneath a path, taken from the working folder or as `label` gives it."""
        absolute = Path(path).expanduser().resolve()
        given = Path(path).as_posix()
        for reading in ("absolute", "label", "in source"):
            found = []
            for source in self.sources.values():
                part = self._part(source, absolute, given, reading)
                found += [] if part is None else self._store.index.files.under(source.key, part)
            if found:
                return found
        raise NotIndexed(f"Nothing is indexed at {path}.", "Check the path, or run `ice ingest` on it.")

    def _index_again(self, row: FileRow) -> None:
        from icecli.workspace.analyse import FileJob, analyse

        index, root = self._store.index, self.sources[row.source].root
        new = analyse(FileJob(root, row.path, 0, "", True, index.is_shared)) if (root / row.path).exists() else None
        with index.writing(_REFRESH_WAIT_SECONDS):
            if index.files.by_id([row.id]).get(row.id) != row:
                return  # Another process was first.
            if new:
                index.files.put(row.source, [unless_forgotten(new, self._store.folder)])
            else:
                index.files.remove(row.source, [row.path])
            index.put(_REFRESHED, os.urandom(8).hex())

    def _read_document(self, root: Path, file: FileRow) -> Content | None:
        stored = self._store.index.files.text(file.id)
        return Content(*json.loads(stored)) if stored and document_checksum(root, file.path) == file.checksum else None

    def _part(self, source: Source, absolute: Path, given: str, reading: str) -> str | None:
        if reading == "in source":
            return given
        if reading == "label":
            prefix = self.prefix(source)
            return f"{given}/".removeprefix(prefix).rstrip("/") if f"{given}/".startswith(prefix) else None
        if source.root.is_relative_to(absolute):
            return ""
        return absolute.relative_to(source.root).as_posix() if absolute.is_relative_to(source.root) else None

    def _read(self, file: FileRow) -> Content | None:
        source = self.sources.get(file.source)
        if source is None:
            return None
        is_here = source.key not in self._elsewhere and source.root.is_dir()
        if not is_here and (stored := self._store.index.files.text(file.id)):
            return Content(*json.loads(stored))
        if not is_here:
            self._store.reporter.notice_once(source.missing_notice())
            return None
        if not (source.root / file.path).exists() and linked_checkout(self._store):
            return None  # The main checkout may have it, so it stays in the index.
        try:
            if roles.extension(file.path) in roles.CONVERTED:
                content = self._read_document(source.root, file)
            else:
                content = read_file(source.root, file.path, file.checksum, keep=True)
        except Skipped:
            content = None
        if content is None or content.checksum != file.checksum:
            self.stale[file.id] = file
            return None
        return content


def _is_watched(folder: Folder) -> bool:
    from filelock import FileLock, Timeout

    path = folder.inside(WATCHER_LOCK)
    try:
        if path.exists():
            with FileLock(path, timeout=0):
                return False
    except (Timeout, OSError) as error:
        return isinstance(error, Timeout)
    return False


def old_scans(folder: Folder, index: Index) -> list[str]:
    """Return a line of advice for each folder that nothing has looked at for a day."""
    times = {source.root: from_iso(index.get(f"scanned:{source.key}", "")) for source in load_sources(folder)}
    old = {root: time for root, time in times.items() if time and now() - time > _OLD and root.is_dir()}
    if not old or _is_watched(folder):
        return []
    return [
        f"{root} was last scanned on {time:%Y-%m-%d}, so newer files are missing. Run `ice ingest`, or `ice watch`."
        for root, time in old.items()
    ]


def unfinished_scans(folder: Folder, index: Index) -> list[str]:
    """Return a line of advice for each folder whose first scan into this index is under way, cut off or not begun."""
    sources = [] if index.is_stand_in else load_sources(folder)
    return [
        f"{source.root} is not fully indexed, so some of its files are missing. `ice ingest` finishes it."
        for source in sources
        if not index.get(f"scanned:{source.key}") and source.root.is_dir()
    ]
