"""The whole index: one database, and a part for each collection."""

from collections.abc import Iterator

from icecli.index.commits import Commits
from icecli.index.database import Database, Words
from icecli.index.files import Files
from icecli.index.notes import Notes
from icecli.index.sqlite import SqliteDatabase
from icecli.index.turns import Turns

MAP_KEY = "map"  # The last map of the workspace, which has the names of files and definitions.
_INDEXED_COMMITS = "SELECT id FROM commits WHERE message != ''"


class Index:
    def __init__(self, db: Database, *, is_stand_in: bool = False) -> None:
        self._db = db
        self.is_stand_in = is_stand_in
        self.is_shared = db.is_shared
        self.files = Files(db)
        self.commits = Commits(db)
        self.notes = Notes(db)
        self.turns = Turns(db)
        self.writing = db.writing
        self.get = db.get
        self.put = db.put
        self.close = db.close

    def use_encoder(self, name: str) -> bool:
        """Drop the vectors of any other encoder, and return whether there was one."""
        with self.writing():
            previous = self.get("encoder")
            if previous != name:
                for vectors in (self.files.vectors, self.notes.vectors, self.turns.vectors):
                    vectors.clear()
                self.turns.passages.clear_vectors()
                self.put("encoder", name)
        return previous not in (None, name)

    def is_sound(self) -> bool:
        """Return whether the database is undamaged and its tables agree with each other."""
        parts = (self.files.file_words, self.files.words, self.notes.words, self.turns.words)
        rows = ("files WHERE skipped = ''", "chunks", "notes", "turns")
        with self.writing():
            return (
                self._db.is_whole()
                and all(
                    self._covers(words, f"SELECT id FROM {table}") for words, table in zip(parts, rows, strict=True)
                )
                and all(part.vectors.is_sound() for part in (self.files, self.notes, self.turns))
                and self.turns.passages.is_sound()
                and (not self.commits.is_available() or self._covers(self.commits.words, _INDEXED_COMMITS))
                and self._db.value("SELECT coalesce(sum(chunks), 0) FROM files") == len(self.files.words)
            )

    def scrub(self) -> list[str]:
        """Overwrite what is left of deleted rows, and return what could not be cleaned."""
        with self.writing():
            self.turns.drop_unused_speakers()
            self.put(MAP_KEY, None)
            for words in (
                self.notes.words,
                self.turns.words,
                self.commits.words,
                self.files.file_words,
                self.files.words,
            ):
                words.merge()
        return self._db.scrub()

    def stored_texts(self) -> Iterator[str]:
        """Yield the stored text of notes, conversations and commits, so that a purge can verify it."""
        columns = {"notes": "text, heading, title", "turns": "text, speaker", "conversations": "name, title"}
        columns |= {"commits": "message"} if self.commits.is_available() else {}
        for table, names in columns.items():
            yield from ("\0".join(row) for row in self._db.rows(f"SELECT {names} FROM {table}"))

    def tidy(self) -> None:
        """Merge the word indexes and release free pages, after a large change."""
        for words in (self.files.file_words, self.files.words):
            with self.writing():
                words.merge()
        self._db.shrink()

    def _covers(self, words: Words, ids: str) -> bool:
        queries = (words.ids_query(), ids, f"{words.ids_query()} INTERSECT {ids}")
        return all(self._db.value(f"SELECT count(*) FROM ({sql}) AS found") == len(words) for sql in queries)


def stand_in() -> Index:
    """Return an empty in-memory index, for use while the real one is unavailable."""
    return Index(SqliteDatabase(None), is_stand_in=True)
