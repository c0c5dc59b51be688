"""The methods of `Vault` for ingested folders and the index."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

from icecli.sdk._base import AnyPath, Base, resolved

if TYPE_CHECKING:
    from icecli.store.ingest import IngestReport
    from icecli.store.status import Status


class Workspace(Base):
    def ingest(self, *paths: AnyPath, embed: str = "auto", ignore: bool | None = None) -> IngestReport:
        """Index folders and files; with none, all those ingested before. `ignore` is remembered."""
        from icecli.store.ingest import ingest

        return self._indexed(lambda: ingest(self._store, resolved(paths), embed, ignore))

    def remove_source(self, *paths: AnyPath) -> IngestReport:
        """Drop ingested folders and files from the index. The files themselves are not touched."""
        from icecli.store.ingest import remove

        return self._indexed(lambda: remove(self._store, resolved(paths)))

    def watch(self, stop: threading.Event | None = None, *, poll: bool = False) -> None:
        """Keep the index current until `stop` is set. It has connections of its own, so the vault stays usable."""
        from icecli.store.watch import watch

        watch(self.path, self._store.reporter, stop or threading.Event(), poll)

    def check(self) -> list[str]:
        """Compare the index with the files, and repair it. Returns what was wrong."""
        from icecli.store.check import check

        return self._indexed(lambda: check(self._store))

    def status(self) -> Status:
        from icecli.retrieval.references import stale_notes
        from icecli.store.status import status

        return self._indexed(lambda: status(self._store, stale_notes(self._store)))
