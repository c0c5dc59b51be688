"""One ingested folder as the watcher knows it, so that a change costs a look at its own folder only."""

import os
from collections.abc import Collection

from icecli.store.scan import Scan, apply_listing, scan_source
from icecli.store.store import Store
from icecli.vault.sources import WHOLE, Source
from icecli.workspace.events import cover
from icecli.workspace.ignore import IGNORE_FILES, Rules
from icecli.workspace.walk import Walker

_MOST_REVISITS = 100


class Tree:
    def __init__(self, store: Store, source: Source) -> None:
        self._store = store
        self.source = source
        self._root = source.root.as_posix()
        self._folders: dict[str, Rules | None] = {}
        self._avoided: set[str] = set()

    def plan(self) -> dict[str, bool]:
        """What to watch. The parent of a named file, or of a folder that is missing, will tell when it comes."""
        named = [self.source.root / part for part in self.source.parts]
        beside = [path.parent for path in named if not path.is_dir()] + [self.source.root / ".git" / "info"]
        return {path.as_posix(): False for path in beside if path.is_dir()} | cover(self._folders, self._avoided)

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
