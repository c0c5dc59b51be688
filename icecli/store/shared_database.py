"""Whether a vault's index and ledger are in PostgreSQL, and under which scope."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from icecli.base.errors import IceError, Unavailable
from icecli.base.files import write_atomically
from icecli.base.git import remote_address
from icecli.base.ids import make_id
from icecli.base.settings import user_setting
from icecli.vault.folder import Folder
from icecli.vault.layout import RELEASED_FILE
from icecli.vault.places import place_of

if TYPE_CHECKING:
    from icecli.index.postgres.database import PostgresDatabase

_THE_VAULT_ITSELF = "-"
_OLD_DEFAULT = "default"  # The tenant of every project, up to version 0.2.
_TENANT = "local/tenant"


def require_driver() -> None:
    if not find_spec("psycopg"):
        raise IceError(
            "PostgreSQL needs psycopg, which is not installed.", 'In your clone of ice: pip install ".[postgres]"'
        )


def shared_database(root: Path, user: str | None) -> "PostgresDatabase | None":
    if not (url := user_setting("database_url")):
        return None
    require_driver()
    import socket

    from icecli.index.postgres.database import PostgresDatabase, Tenancy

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
    """A vault with no SQLite index has always used a database, though perhaps from another path or host."""
    table = "note_files" if folder.inside("cache/index.db").exists() else "sizes"
    return bool(database.rows(f"SELECT 1 FROM {table} LIMIT 1"))


def _new_tenant(folder: Folder) -> str:
    project = folder.project
    remote = remote_address(project) if project and (project / ".git").exists() else ""
    return f"project-{make_id(ascii(remote)) if remote else os.urandom(8).hex()}"
