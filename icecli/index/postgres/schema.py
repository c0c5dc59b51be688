"""The tables. Every key leads with the tenant and the user, and row-level security fills in and filters both."""

from collections.abc import Iterator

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


def is_per_clone(table: str) -> bool:
    """Markdown is the truth for notes, and each clone has its own."""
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
