"""Connects to PostgreSQL, checks that it is safe to go on, and creates the tables.

Every key leads with the tenant and the user, and row-level security enforces both.
"""

import os
import secrets
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

import psycopg
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict

from icecli.base.errors import IceError, Unavailable
from icecli.base.report import OnNotice
from icecli.base.secrets import redact

SCHEMA = "ice"
WIDTH = 384  # The default encoder's. Vectors of another width are kept too, and scanned.
BITS = f"binary_quantize(vector)::bit({WIDTH})"

_TEXT, _NUMBER = 'text COLLATE "C" NOT NULL', "bigint NOT NULL"
_TYPES = {"": _TEXT, "n": _NUMBER, "j": "json NOT NULL", "b": "bytea NOT NULL"}
_TYPES |= {"t": "tsvector NOT NULL", "v": "halfvec NOT NULL"}
# Columns, in the order that shared SQL inserts them; then the primary key, and other indexes.
_INDEX_TABLES = {
    "meta": ("key value", "key"),
    "sizes": ("name size:n", "name"),
    "files": ("id:n source path stem role stamp:n digest skipped chunks:n", "id", "source, path", "stem"),
    "chunks": ("id:n file:n start_line:n end_line:n card", "id", "file"),
    "texts": ("id:n text", "id"),
    "note_files": ("path stamp:n", "path"),
    "notes": ("id:n key kind text path start_line:n end_line:n heading meta:j title", "id", "path", "key", "kind"),
    "conversations": ("key name title agent generation:n length:n turns:n started updated", "key"),
    "turns": (
        "id:n conversation position:n spoken:n key role time speaker call_id status size:n text",
        *("id", "key", "conversation, position", "conversation, spoken", "time"),
    ),
    "speakers": ("name", "name"),
    **{f"{name}_words": ("id:n terms:t length:n", "id") for name in ("files", "chunks", "notes", "turns")},
    **{f"{name}_vectors": ("id:n vector:v", "id") for name in ("chunks", "notes", "turns")},
}
_LEDGER_TABLES = {
    "ledger_heads": ("key generation:n length:n header", "key"),
    "ledger_lines": ("key number:n line", "key, number"),
    "ledger_blobs": ("kind key data:b", "kind, key"),
}
_PASSAGE_TABLES = {
    "passages": ("id:n turn:n start:n stop:n", "id", "turn"),
    "passages_vectors": ("id:n vector:v", "id"),
}
_COMMIT_TABLES = {
    "commits": ("id:n source sha time message changed:n", "id", "sha"),
    "commit_files": ("commit_id:n source path", "commit_id, path", "source, path"),
    "commits_words": ("id:n terms:t length:n", "id"),
    "uncommitted": ("source path", "source, path"),
}
INDEX_TABLES = (*_INDEX_TABLES, *_PASSAGE_TABLES, *_COMMIT_TABLES)

_VERSION = f"SELECT coalesce(obj_description(to_regnamespace('{SCHEMA}'), 'pg_namespace'), '0')::int"


def is_per_clone(table: str) -> bool:
    """Return whether each clone has its own rows in a table, as for notes, whose truth is each clone's markdown."""
    return table.startswith("note")


def search_index(table: str) -> str | None:
    if table.endswith("_words"):  # A pending list would be read through by every search.
        return f"CREATE INDEX {table}_search ON {table} USING gin (terms) WITH (gin_pending_list_limit = 1024)"
    if table.endswith("_vectors"):
        where = f"WHERE vector_dims(vector) = {WIDTH}"
        return f"CREATE INDEX {table}_search ON {table} USING hnsw (({BITS}) bit_hamming_ops) {where}"
    return None


def _create(table: str, columns: str, primary: str, *indexes: str) -> Iterator[str]:
    scope = ["tenant", "user_id"]
    if is_per_clone(table):
        scope.append("clone")
    current = {name: f"nullif(current_setting('ice.{name}', true), '')" for name in scope}
    own = [f"{name} {_TYPES[kind]}" for name, _, kind in (column.partition(":") for column in columns.split())]
    own += [f"{name} {_TEXT} DEFAULT {value}" for name, value in current.items()]
    yield f"CREATE TABLE {table} ({', '.join(own)}, PRIMARY KEY ({', '.join(scope)}, {primary}))"
    yield from (f"CREATE INDEX ON {table} ({', '.join(scope)}, {index})" for index in indexes)
    yield from filter(None, [search_index(table)])
    yield f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY"
    condition = " AND ".join(f"{name} = (SELECT {value})" for name, value in current.items())
    yield f"CREATE POLICY scoped ON {table} USING ({condition}) WITH CHECK ({condition})"


# Append a step for each change, and leave released ones alone: the ledger's tables are users' data.
STEPS = (
    ";\n".join(sql for table, about in (_INDEX_TABLES | _LEDGER_TABLES).items() for sql in _create(table, *about)),
    ";\n".join(sql for table, about in _PASSAGE_TABLES.items() for sql in _create(table, *about)),
    ";\n".join(sql for table, about in _COMMIT_TABLES.items() for sql in _create(table, *about)),
    # New patterns for secrets: have every file read again. Row-level security would hide the rows from an UPDATE.
    "ALTER TABLE files ALTER stamp TYPE bigint USING 0, ALTER digest TYPE text COLLATE \"C\" USING '';"
    "ALTER TABLE note_files ALTER stamp TYPE bigint USING 0",
)


_STATISTICS = f"""CREATE OR REPLACE FUNCTION refresh_statistics() RETURNS void LANGUAGE sql SECURITY DEFINER
SET search_path = {SCHEMA}, pg_temp AS 'ANALYZE {", ".join(table for table in INDEX_TABLES if table != "texts")}'"""


def reason(error: Exception) -> str:
    return " ".join(redact(str(error)).split("\n")[0].split())[:200].rstrip(".")


def connect(url: str, remedy: str = "Check ICE_DATABASE_URL.") -> psycopg.Connection[Any]:
    try:
        options = psycopg.conninfo.conninfo_to_dict(url)
    except psycopg.Error as error:  # Its message would repeat the password.
        raise IceError("The database URL is malformed.", "Give one such as postgresql://USER@HOST/NAME.") from error
    try:
        settings: dict[str, Any] = {
            "connect_timeout": 5,
            "application_name": "ice",
            **options,
            "client_encoding": "UTF8",
        }
        return psycopg.connect(autocommit=True, prepare_threshold=None, **settings)
    except psycopg.Error as error:
        raise Unavailable(f"PostgreSQL cannot be reached ({reason(error)}).", remedy) from error


def require_ready(connection: psycopg.Connection[Any]) -> None:
    """Refuse a database without row-level security, which is all that parts one tenant from another."""
    try:
        bypass = "SELECT rolsuper OR rolbypassrls FROM pg_roles WHERE rolname = current_user"
        ((bypasses, version),) = connection.execute(f"SELECT ({bypass}), ({_VERSION})").fetchall()
    except psycopg.Error as error:
        raise Unavailable(f"PostgreSQL cannot be used ({reason(error)}).", "Check ICE_DATABASE_URL.") from error
    if bypasses:
        raise IceError(
            "That database role bypasses row-level security, so ice will not use it.",
            "Run `ice db setup` with it, and set ICE_DATABASE_URL to the URL that this prints.",
        )
    if not 0 < version <= len(STEPS):  # An older schema works, without what the later steps add.
        remedy = "Upgrade ice." if version > len(STEPS) else "Run `ice db setup` as its administrator."
        raise IceError(f"The database has schema {version}, and this ice needs {len(STEPS)}.", remedy)


def set_up(url: str, role: str, password: str, reset_password: bool) -> tuple[bool, list[str]]:
    """Create the tables and the role in one repeatable transaction.

    Return whether a password was set, and any warnings.
    """
    try:
        with (
            connect(url, "Check the URL. The database must exist: `createdb` makes one.") as connection,
            connection.transaction(),
        ):
            connection.execute(f"SELECT pg_advisory_xact_lock(hashtext('{SCHEMA}'))")
            _migrate(connection)
            return _grant(connection, role, password, reset_password), _let_searches_use_their_index(connection)
    except psycopg.Error as error:
        raise IceError(
            f"The database could not be set up ({reason(error)}).",
            "It needs an administrator's URL, and pgvector 0.8 or later on the server.",
        ) from error


def _migrate(connection: psycopg.Connection[Any]) -> None:
    ((version,),) = connection.execute(_VERSION).fetchall()
    if version > len(STEPS):
        raise IceError(f"A newer ice has set this database up (schema {version}).", "Upgrade ice.")
    connection.execute("CREATE EXTENSION IF NOT EXISTS vector SCHEMA public")
    connection.execute(f"CREATE SCHEMA IF NOT EXISTS {SCHEMA}; SET LOCAL search_path = {SCHEMA}, public")
    for step in (*STEPS[version:], _STATISTICS, f"COMMENT ON SCHEMA {SCHEMA} IS '{len(STEPS)}'"):
        connection.execute(step.encode())


def _grant(connection: psycopg.Connection[Any], role: str, password: str, reset_password: bool) -> bool:
    name = sql.Identifier(role)
    found = connection.execute("SELECT rolsuper OR rolbypassrls FROM pg_roles WHERE rolname = %s", (role,)).fetchall()
    if found and found[0][0]:
        raise IceError(f"The role {role} bypasses row-level security.", "Name another: `ice db setup --role NAME`.")
    if not found or reset_password:
        statement = sql.SQL("ALTER ROLE {} LOGIN PASSWORD {}" if found else "CREATE ROLE {} LOGIN PASSWORD {}")
        hashed = connection.pgconn.encrypt_password(password.encode(), role.encode(), b"scram-sha-256")
        connection.execute(statement.format(name, sql.Literal(hashed.decode())))
    grants = "GRANT USAGE ON SCHEMA {0} TO {1}; GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {0} TO {1}"
    connection.execute(sql.SQL(grants).format(sql.Identifier(SCHEMA), name))
    return not found or reset_password


def _let_searches_use_their_index(connection: psycopg.Connection[Any]) -> list[str]:
    """Under row-level security, the planner gives an index only to operators that are marked as leaking nothing."""
    try:
        with connection.transaction():
            connection.execute("ALTER FUNCTION pg_catalog.ts_match_vq(tsvector, tsquery) LEAKPROOF")
    except psycopg.errors.InsufficientPrivilege:
        return [
            "Only a superuser can let word searches use their index. Until one runs this, they read a tenant's rows."
        ]
    return []


def set_up_for_application(url: str, role: str, on_notice: OnNotice) -> str:
    """Set up the database, and return the URL for `role`. It has the password only if that was set just now."""
    chosen = os.environ.get("ICE_DATABASE_PASSWORD")
    password = chosen or secrets.token_urlsafe(24)
    is_set, warnings = set_up(url, role, password, reset_password=bool(chosen))
    for warning in warnings:
        on_notice(warning)
    parts = {name: quote(str(value), safe=".,") for name, value in conninfo_to_dict(url).items()}
    place = parts.pop("host", "") + (f":{parts.pop('port')}" if "port" in parts else "")
    name = parts.pop("dbname", parts.get("user", ""))
    options = "&".join(f"{key}={value}" for key, value in parts.items() if key not in ("user", "password"))
    user = quote(role, safe="")
    if is_set:
        user += f":{quote(password, safe='')}"
    return f"postgresql://{user}@{place}/{name}?{options}".rstrip("?")
