"""An open vault: its folder, its index and its encoder."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from icecli.base.errors import IceError, Unavailable
from icecli.base.report import Reporter
from icecli.index.database import IndexUnwritable
from icecli.index.index import Index, stand_in
from icecli.index.sqlite.database import SqliteDatabase
from icecli.models.encoder import Encoder, installed_encoder, load_encoder
from icecli.store.database_ledger import DatabaseLedger
from icecli.store.file_ledger import FileLedger
from icecli.store.ledger import Ledger
from icecli.store.shared_database import shared_database
from icecli.vault import agents_md
from icecli.vault.discovery import global_vault, is_adopted
from icecli.vault.folder import Folder
from icecli.vault.sharing.privacy import is_marked_private

if TYPE_CHECKING:
    from icecli.vault.change import Change

_INDEX = "cache/index.db"


class Store:
    def __init__(
        self,
        root: Path,
        reporter: Reporter,
        *,
        parent: Path | None = None,
        is_parent: bool = False,
        is_served: bool = False,
    ) -> None:
        """`parent` is a vault whose rules and notes are added to this one's.

        It defaults to the global vault; for a served user's vault, it is the one that is served.
        """
        self.thread_lock = threading.RLock()
        self.folder = Folder(root)
        self.reporter = reporter
        self.workplace: Path | None = None  # Where an agent works, if not in the current folder.
        self.is_hurried = False  # A hook has seconds, so it leaves the rebuilding of an index to others.
        self._index: Index | None = None
        self._inode = 0
        self._fault: IceError | None = None
        self.is_parent = is_parent
        self.is_global = root == global_vault()
        self._parent_root = parent or global_vault()
        self._is_served, self._has_served_parent = is_served, parent is not None
        self._parents: list[Store] = []
        self._shared = None if self.is_global else shared_database(root, user=root.name if parent else None)
        self.ledger: Ledger = DatabaseLedger(self._shared) if self._shared else FileLedger(self.folder, reporter)

    @property
    def parents(self) -> list["Store"]:
        """The vaults whose rules and notes join this one's, widest first."""
        if not (self._parents or self.is_parent or self.is_global) and is_adopted(self._parent_root):
            self._parents = [Store(self._parent_root, self.reporter, is_parent=True, is_served=self._has_served_parent)]
        return self._parents

    def withholds(self, meta: Mapping[str, str]) -> bool:
        """Return whether a memory is hidden from the end user for whom this vault was opened as a parent.

        What a served vault learned from conversations may be some other end user's, who was not named.
        """
        return self._is_served and is_marked_private(meta)

    @property
    def index_path(self) -> Path:
        return self.folder.inside(_INDEX)

    @property
    def index(self) -> Index:
        if self._index is None:
            self._index = self._open_index()
        return self._index

    def require_index(self) -> None:
        """For work that a stand-in cannot do."""
        if self.index.is_stand_in:
            raise self._fault or IndexUnwritable("it could not be opened")

    @contextmanager
    def changing(self, operation: str) -> Iterator["Change"]:
        from icecli.vault.change import changing

        with changing(self.folder, self.reporter, operation) as change:
            yield change
        self.refresh_agents_md()

    def refresh_agents_md(self) -> None:
        if problem := agents_md.refresh(self.folder):
            self.reporter.notice_once(problem)

    def encoder(self) -> tuple[str, Encoder] | None:
        """The encoder and its identity, if it is on this machine and loads."""
        installed = installed_encoder()
        try:
            return (installed[0], load_encoder(*installed)) if installed else None
        except IceError as error:
            self.reporter.notice_once(f"{error} Until then, search uses words only.")
            return None

    def reopen_if_replaced(self) -> None:
        """Another process may have deleted or rebuilt the index since it was opened."""
        if self._index and self._inode != self._current_inode():
            self._close_index()

    def discard_index(self) -> None:
        if self._shared:
            self._shared.empty_index()
            return
        self._close_index()
        try:
            for suffix in ("", "-wal", "-shm"):
                Path(f"{self.index_path}{suffix}").unlink(missing_ok=True)
        except OSError as error:
            self._index = self._stand_in(error)

    def close(self) -> None:
        for parent in self._parents:
            parent.close()
        self._close_index()
        if self._shared:
            self._shared.close()

    def _close_index(self) -> None:
        if self._index:
            self._index.close()
            self._index = None

    def _open_index(self) -> Index:
        try:
            self.folder.private("cache")
            is_read_only = not os.access(self.index_path.parent, os.W_OK)
            index = Index(
                self._shared.opened() if self._shared else SqliteDatabase(self.index_path, read_only=is_read_only)
            )
        except (OSError, Unavailable) as error:
            return self._stand_in(error)
        self._inode = self._current_inode()
        return index

    def _stand_in(self, cause: Exception) -> Index:
        reason = cause.problem if isinstance(cause, IceError) else f"The index cannot be opened ({cause})."
        self.reporter.notice_once(f"{reason} Only rules and notes are available for now.")
        self._fault = cause if isinstance(cause, IceError) else None
        self._inode = -1  # Matches no file, so the next operation tries the real one again.
        return stand_in()

    def _current_inode(self) -> int:
        try:
            return self.index_path.stat().st_ino
        except OSError:
            return 0
