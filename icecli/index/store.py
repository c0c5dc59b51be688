"""An open vault: its folder, its encoder, and its index and ledger in SQLite or PostgreSQL."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from icecli.base.errors import IceError, Unavailable
from icecli.base.files import write_atomically
from icecli.base.git import remote_address
from icecli.base.ids import make_id
from icecli.base.report import Reporter
from icecli.base.settings import user_setting
from icecli.index.database import IndexUnwritable
from icecli.index.database_ledger import DatabaseLedger
from icecli.index.index import Index, stand_in
from icecli.index.ledger import FileLedger, Ledger
from icecli.index.notes import Notes
from icecli.index.sqlite import SqliteDatabase
from icecli.models.encoder import Encoder, installed_encoder, load_encoder
from icecli.vault import agents_md
from icecli.vault.discovery import global_vault, is_adopted
from icecli.vault.folder import Folder
from icecli.vault.layout import RELEASED_FILE
from icecli.vault.places import place_of
from icecli.vault.privacy import is_marked_private

if TYPE_CHECKING:
    from icecli.index.postgres import PostgresDatabase
    from icecli.vault.change import Change

_THE_VAULT_ITSELF = "-"
_OLD_DEFAULT = "default"  # The tenant of every project, up to version 0.2.
_TENANT = "local/tenant"

_INDEX = "cache/index.db"


def require_driver() -> None:
    if not find_spec("psycopg"):
        raise IceError(
            "PostgreSQL needs psycopg, which is not installed.", 'In your clone of ice: pip install ".[postgres]"'
        )


def _shared_database(root: Path, user: str | None) -> "PostgresDatabase | None":
    if not (url := user_setting("database_url")):
        return None
    require_driver()
    import socket

    from icecli.index.postgres import PostgresDatabase, Tenancy

    own = root.parents[2] if user else root  # A served user's vault lies inside the one that is served.
    folder = Folder(own)
    # The rows of a vault's notes are kept under the path that it had, also after it has moved out of its project.
    first_path = Path(place.old_path) if (place := place_of(own)) and place.old_path else own

    def database(tenant: str, user_id: str, path: Path) -> PostgresDatabase:
        return PostgresDatabase(url, Tenancy(tenant, user_id, make_id(socket.gethostname(), str(path))))

    tenant = user_setting("tenant") or _own_tenant(folder, database(_OLD_DEFAULT, _THE_VAULT_ITSELF, first_path))
    return database(tenant, user or _THE_VAULT_ITSELF, first_path / root.relative_to(own))


def _own_tenant(folder: Folder, old_default: "PostgresDatabase") -> str:
    """Choose the vault's tenant at its first use of a database, and keep it. Clones of one remote choose the same."""
    if saved := folder.read(_TENANT).decode("utf-8", "replace").strip():
        return saved
    try:
        was_there = bool(folder.read(RELEASED_FILE)) and _has_used(folder, old_default)
    except Unavailable:
        return _OLD_DEFAULT  # Nothing is saved, so it is asked again once the server answers.
    finally:
        old_default.close()
    with folder.lock():
        if not folder.read(_TENANT):
            write_atomically(folder.inside(_TENANT), (_OLD_DEFAULT if was_there else _new_tenant(folder)).encode())
    return folder.read(_TENANT).decode()


def _has_used(folder: Folder, database: "PostgresDatabase") -> bool:
    """Return whether the vault has used this database. One with no SQLite index has, perhaps from another host."""
    table = "note_files" if folder.inside("cache/index.db").exists() else "sizes"
    return bool(database.rows(f"SELECT 1 FROM {table} LIMIT 1"))


def _new_tenant(folder: Folder) -> str:
    project = folder.project
    remote = remote_address(project) if project and (project / ".git").exists() else ""
    return f"project-{make_id(ascii(remote)) if remote else os.urandom(8).hex()}"


class Store:
    def __init__(
        self,
        root: Path,
        reporter: Reporter,
        *,
        parent: Path | None = None,
        is_parent: bool = False,
        is_served: bool = False,
        workplace: Path | None = None,
    ) -> None:
        """Open a vault. `parent` is another whose rules and notes are added to this one's.

        It defaults to the global vault; for a served user's vault, it is the one that is served.
        """
        self.thread_lock = threading.RLock()
        self.folder = Folder(root)
        self.reporter = reporter
        self.workplace = workplace  # Where the caller works, if not in the current folder.
        self._index: Index | None = None
        self._inode = 0
        self.notes_stand_in: Index | None = None  # Holds the current notes while the real index is locked.
        self._fault: IceError | None = None
        self.is_parent = is_parent
        self.is_global = root == global_vault()
        self._parent_root = parent or global_vault()
        self._is_served, self._has_served_parent = is_served, parent is not None
        self._parents: list[Store] = []
        self._shared = None if self.is_global else _shared_database(root, user=root.name if parent else None)
        self.ledger: Ledger = DatabaseLedger(self._shared) if self._shared else FileLedger(self.folder, reporter)

    @property
    def parents(self) -> list["Store"]:
        """Return the vaults whose rules and notes join this one's, widest first."""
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

    @property
    def notes_index(self) -> Index:
        """Return the index that has the notes as of the last refresh."""
        return self.notes_stand_in or self.index

    @property
    def notes(self) -> Notes:
        return self.notes_index.notes

    def require_index(self) -> None:
        """Raise if the real index could not be opened, for work that an in-memory stand-in cannot do."""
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
        """Return the encoder's identity and the encoder, or None if it is not downloaded or does not load."""
        installed = installed_encoder()
        try:
            return (installed[0], load_encoder(*installed)) if installed else None
        except IceError as error:
            self.reporter.notice_once(f"{error} Until then, search uses words only.")
            return None

    def reopen_if_replaced(self) -> None:
        """Close the index if another process has deleted or rebuilt it, so that the next use opens the new one."""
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
