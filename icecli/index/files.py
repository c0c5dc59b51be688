"""The index of the workspace: files, their chunks, and their words. Text is kept only for PDF and Word files.

A row is in one tier only. A usual vault has no packed rows, and never loads numpy for them.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from icecli.index.database import IN_LIST, Database, Strengths, id_list

if TYPE_CHECKING:
    from icecli.index.packed import Lookup, PackedWords

ROLES = ("source", "doc", "test", "other", "history", "built")  # What a file is for, in the order of embedding.
CARD_NAME_CHARS = 90  # A chunk's card is the names that it defines, cut to this; a semicolon; and a summary.

_FILE = "SELECT id, source, path, role, digest FROM files WHERE skipped = ''"
_CHUNK = "SELECT id, file, start_line, end_line, card FROM chunks"
_UNDER = "source = ?1 AND (?2 = '' OR path = ?2 OR (path >= ?2 || '/' AND path < ?2 || '0'))"


class TieredWords:
    def __init__(self, db: Database, collection: str, title_weight: int) -> None:
        self._db = db
        self._collection = collection
        self._title_weight = title_weight
        self.loose = db.words(collection, title_weight)

    def __len__(self) -> int:
        return len(self.loose) + self._packed_size()

    def is_mostly_packed(self) -> bool:
        packed = self._packed_size()
        return packed > 0 and packed > len(self.loose)

    def add(self, rows: Sequence[tuple[int, str, str]]) -> None:
        self.loose.add(rows)

    def add_packed(self, rows: Sequence[tuple[int, bytes, bytes]]) -> None:
        if rows:
            self._packed.add(rows)
            self._db.resize(f"{self._collection} packed", len(rows))

    def remove(self, ids: Sequence[int]) -> None:
        if self._packed_size() and (gone := self._packed.remove(ids)):
            self._db.resize(f"{self._collection} packed", -len(gone))
            ids = [id_ for id_ in ids if id_ not in gone]
        self.loose.remove(ids)

    def look_up_packed(self, terms: Collection[str]) -> "Lookup | None":
        return self._packed.look_up(terms) if terms and self._packed_size() else None

    def frequencies(self, terms: Collection[str], cap: int) -> dict[str, int]:
        packed = self._packed.frequencies(terms) if self._packed_size() else {}
        return {term: rows + packed.get(term, 0) for term, rows in self.loose.frequencies(terms, cap).items()}

    def holding(
        self, terms: Sequence[str], limit: int, within: Collection[int] | None = None, *, titled: bool = False
    ) -> list[int]:
        """Return the rows that hold all the terms.

        In a packed row, a much repeated term counts as being in the title.
        """
        found = self.loose.holding(terms, limit, within, titled=titled)
        if packed := self.look_up_packed(terms):
            found += packed.holding_all(limit - len(found), within, self._title_weight if titled else 0)
        return found

    def strengths(self, terms: Sequence[str], within: Collection[int] | None = None) -> dict[str, Strengths]:
        found = self.loose.strengths(terms, within)
        if packed := self.look_up_packed(terms):
            found = {term: found[term] + packed.strengths(term, within) for term in terms}
        return found

    def ids_query(self) -> str:
        if not self._packed_size():
            return self.loose.ids_query()
        return f"{self.loose.ids_query()} UNION ALL SELECT value FROM json_each('{id_list(self._packed.ids())}')"

    def merge(self) -> None:
        self.loose.merge()
        if self._packed_size():
            self._packed.merge()

    def _packed_size(self) -> int:
        return 0 if self._db.is_shared else self._db.size(f"{self._collection} packed")

    @cached_property
    def _packed(self) -> "PackedWords":
        from icecli.index.packed import PackedWords

        return PackedWords(self._db, self._collection, self._title_weight)


class NewChunk(NamedTuple):
    start_line: int
    end_line: int
    card: str
    title_terms: str
    body_terms: str
    title_codes: bytes = b""  # In a packed file, these stand in for the terms.
    body_codes: bytes = b""


@dataclass
class NewFile:
    path: str
    stamp: int
    stem: str = ""
    role: str = ""
    checksum: str = ""
    skipped: str = ""  # The reason, kept so that the file is not read again.
    title_terms: str = ""
    body_terms: str = ""
    chunks: list[NewChunk] = field(default_factory=list)
    text: str = ""  # For a shared store, or of a file that is slow to read.
    title_codes: bytes | None = None  # Only of a packed file. Its body is that of its chunks.


class FileRow(NamedTuple):
    id: int
    source: str
    path: str
    role: str
    checksum: str


class ChunkRow(NamedTuple):
    id: int
    file: int
    start_line: int
    end_line: int
    card: str


class Files:
    def __init__(self, db: Database) -> None:
        self._db = db
        self.file_words = TieredWords(db, "files", title_weight=3)
        self.words = TieredWords(db, "chunks", title_weight=3)
        self.vectors = db.vectors("chunks")

    def states(self, source: str, under: str = "") -> dict[str, tuple[int, str, str]]:
        """Return each known path's stamp, checksum and reason for being skipped."""
        sql = f"SELECT path, stamp, digest, skipped FROM files WHERE {_UNDER}"
        return {row[0]: row[1:] for row in self._db.rows(sql, (source, under))}

    def version(self) -> list[int]:
        """Return a value that changes whenever a file is added, replaced or removed."""
        return [self._db.size("last files"), len(self.file_words)]

    def sources(self) -> list[str]:
        found = [""]
        while source := self._db.value("SELECT min(source) FROM files WHERE source > ?", (found[-1],)):
            found.append(source)  # DISTINCT would read every file's row.
        return found[1:]

    def put(self, source: str, files: Sequence[NewFile]) -> None:
        """Add or replace files. A chunk whose card has not changed keeps its vector."""
        paths = [file.path for file in files]
        kept = self._vectors_by_card(source, paths)
        self.remove(source, paths)
        numbered = list(enumerate(files, self._db.first_new_id("files", len(files))))
        owned = [(id_, file, chunk) for id_, file in numbered for chunk in file.chunks]
        chunks = list(enumerate(owned, self._db.first_new_id("chunks", len(owned))))
        self._db.many(
            "INSERT INTO files VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            [
                (id_, source, f.path, f.stem, f.role, f.stamp, f.checksum, f.skipped, len(f.chunks))
                for id_, f in numbered
            ],
        )
        self._db.many(
            "INSERT INTO chunks VALUES (?, ?, ?, ?, ?)",
            [(id_, file, c.start_line, c.end_line, c.card) for id_, (file, _, c) in chunks],
        )
        self.vectors.add([(id_, kept[f.path, c.card]) for id_, (_, f, c) in chunks if (f.path, c.card) in kept])
        self._db.many("INSERT INTO texts VALUES (?, ?)", [(id_, f.text) for id_, f in numbered if f.text])
        self._add_words([(id_, f) for id_, f in numbered if not f.skipped], [(id_, f, c) for id_, (_, f, c) in chunks])

    def restamp(self, source: str, stamps: dict[str, int]) -> None:
        rows = [(stamp, source, path) for path, stamp in stamps.items()]
        self._db.many("UPDATE files SET stamp = ? WHERE source = ? AND path = ?", rows)

    def distrust_stamps(self) -> None:
        self._db.rows("UPDATE files SET stamp = 0")

    def remove(self, source: str, paths: Collection[str]) -> None:
        sql = f"DELETE FROM files WHERE source = ? AND path {IN_LIST} RETURNING id, skipped"
        files = [id_ for id_, skipped in self._db.rows(sql, (source, id_list(paths))) if not skipped]
        if files:
            rows = self._db.rows(f"DELETE FROM chunks WHERE file {IN_LIST} RETURNING id", (id_list(files),))
            chunks = [id_ for (id_,) in rows]
            self.vectors.remove(chunks)
            self._db.rows(f"DELETE FROM texts WHERE id {IN_LIST}", (id_list(files),))
            self.file_words.remove(files)
            self.words.remove(chunks)

    def by_id(self, ids: Collection[int]) -> dict[int, FileRow]:
        return {row[0]: FileRow(*row) for row in self._db.rows(f"{_FILE} AND id {IN_LIST}", (id_list(ids),))}

    def text(self, id_: int) -> str | None:
        text: str | None = self._db.value("SELECT text FROM texts WHERE id = ?", (id_,))
        return text

    def with_text(self) -> list[FileRow]:
        return [FileRow(*row) for row in self._db.rows(f"{_FILE} AND id IN (SELECT id FROM texts)")]

    def by_stem(self, stem: str) -> list[FileRow]:
        return [FileRow(*row) for row in self._db.rows(f"{_FILE} AND stem = ?", (stem,))]

    def under(self, source: str, path: str) -> list[FileRow]:
        return [FileRow(*row) for row in self._db.rows(f"{_FILE} AND {_UNDER} ORDER BY path", (source, path))]

    def sizes(self) -> list[tuple[int, str, str, str, int]]:
        """Return each file's id, source, path, role and number of chunks."""
        return self._db.rows("SELECT id, source, path, role, chunks FROM files WHERE chunks > 0")

    def chunks(self, ids: Collection[int]) -> list[ChunkRow]:
        return [ChunkRow(*row) for row in self._db.rows(f"{_CHUNK} WHERE id {IN_LIST}", (id_list(ids),))]

    def chunk_ids(self, files: Collection[int]) -> list[int]:
        return [id_ for (id_,) in self._db.rows(f"SELECT id FROM chunks WHERE file {IN_LIST}", (id_list(files),))]

    def unembedded(self, source: str, role: str, after: int, limit: int) -> list[tuple[int, str, str]]:
        """Return the id, path and card of the next chunks that have no vector."""
        return self._db.rows(
            "SELECT chunks.id, path, card FROM chunks CROSS JOIN files ON files.id = file "
            "WHERE chunks.id > ? AND source = ? AND role = ? "
            f"AND {self.vectors.lacks_one()} ORDER BY chunks.id LIMIT ?",
            (after, source, role, limit),
        )

    def _add_words(self, files: list[tuple[int, NewFile]], chunks: list[tuple[int, NewFile, NewChunk]]) -> None:
        self.file_words.add([(id_, f.title_terms, f.body_terms) for id_, f in files if f.title_codes is None])
        self.words.add([(id_, c.title_terms, c.body_terms) for id_, f, c in chunks if f.title_codes is None])
        self.file_words.add_packed(
            [
                (id_, f.title_codes, b"".join([c.body_codes for c in f.chunks]))
                for id_, f in files
                if f.title_codes is not None
            ]
        )
        self.words.add_packed([(id_, c.title_codes, c.body_codes) for id_, f, c in chunks if f.title_codes is not None])

    def _vectors_by_card(self, source: str, paths: Collection[str]) -> dict[tuple[str, str], bytes]:
        sql = "SELECT chunks.id, path, card FROM files CROSS JOIN chunks ON file = files.id"
        sql += f" WHERE source = ? AND path {IN_LIST}"
        cards = {id_: (path, card) for id_, path, card in self._db.rows(sql, (source, id_list(paths)))}
        return {cards[id_]: vector for id_, vector in self.vectors.by_id(cards).items()} if cards else {}
