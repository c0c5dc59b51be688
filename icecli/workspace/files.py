"""Reads ingested files as they are now, and names them for people."""

import json
import os
from collections.abc import Collection
from pathlib import Path

from icecli.base.errors import NotFound
from icecli.index.database import IndexUnwritable
from icecli.index.files import FileRow
from icecli.index.index import Index
from icecli.store.store import Store
from icecli.vault.sources import Source, load_sources
from icecli.workspace import roles
from icecli.workspace.read import Content, Skipped, document_digest, read_file

_REFRESHED = "refreshed"  # Changes whenever a reader indexes a file again.
_REFRESH_WAIT_SECONDS = 2.0  # Enough for other readers to take their turn, and not for an ingest.


class NotIndexed(NotFound):
    """No ingested file is at or beneath a path."""


def shared_sources(index: Index, own: Collection[str]) -> dict[str, Source]:
    """The folders that only other machines have ingested."""
    keys = [key for key in index.files.sources() if key not in own] if index.is_shared else []
    return {key: Source(key, Path(index.get(f"root:{key}", key))) for key in keys}


class Workspace:
    """Made for one operation: it remembers what it has read."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.sources = {source.key: source for source in load_sources(store.folder)}
        self._elsewhere = shared_sources(store.index, self.sources.keys())
        self.sources |= self._elsewhere
        self.stale: dict[int, FileRow] = {}
        self._contents: dict[int, Content | None] = {}
        self._refreshed = store.index.get(_REFRESHED)

    def content(self, file: FileRow) -> Content | None:
        """None if the file is no longer what was indexed; it is then listed in `stale`."""
        if file.id not in self._contents:
            self._contents[file.id] = self._read(file)
        return self._contents[file.id]

    def current(self, file: FileRow) -> Content:
        """As it is now, even if that is not what was indexed. Raises Skipped."""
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
        """The path from the project's folder, or else from the ingested one."""
        source = self.sources[file.source]
        return self.prefix(source) + file.path

    def prefix(self, source: Source) -> str:
        if Path(source.key).is_absolute():
            return f"{source.root.name}/" if len(self.sources) > 1 else ""
        return "" if source.key == "." else f"{source.key}/"

    def under(self, path: str | Path) -> list[FileRow]:
        """The indexed files at or beneath a path, taken from the working folder or as `label` gives it."""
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
        from icecli.workspace.forgotten import unless_forgotten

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
        return Content(*json.loads(stored)) if stored and document_digest(root, file.path) == file.digest else None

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
        try:
            if roles.extension(file.path) in roles.EXTRACTED:
                content = self._read_document(source.root, file)
            else:
                content = read_file(source.root, file.path, file.digest, keep=True)
        except Skipped:
            content = None
        if content is None or content.digest != file.digest:
            self.stale[file.id] = file
            return None
        return content
