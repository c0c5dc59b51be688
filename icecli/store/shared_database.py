"""Whether a vault's index and ledger are in PostgreSQL, and under which scope."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from icecli.base.errors import IceError
from icecli.base.ids import make_id
from icecli.base.settings import user_setting

if TYPE_CHECKING:
    from icecli.index.postgres.database import PostgresDatabase

_THE_VAULT_ITSELF = "-"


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

    clone = make_id(socket.gethostname(), str(root))
    return PostgresDatabase(url, Tenancy(user_setting("tenant"), user or _THE_VAULT_ITSELF, clone))
