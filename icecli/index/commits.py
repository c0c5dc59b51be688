"""The index of the ingested folders' git history: commits, the files that each touched, and what is not committed."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from icecli.index.database import IN_LIST, Database, id_list

ID_CHARS = 10  # How much of its hash names a commit.
_SHORTEST_PREFIX = 7  # Git's own. A shorter one could be a word.

_COMMIT = "SELECT id, source, sha, time, message, changed FROM commits WHERE message != ''"
_ITS_FILE = "files.source = commit_files.source AND files.path = commit_files.path"
_FROM_FILES = f"files CROSS JOIN commit_files ON {_ITS_FILE} CROSS JOIN commits ON commit_id = commits.id"
_TOUCH = "SELECT commits.id, files.id, changed, time FROM"


class NewCommit(NamedTuple):
    """One with no message was left out. Its hash is kept, so that it is not read again."""

    sha: str
    time: str = ""
    message: str = ""
    paths: Sequence[str] = ()  # The first of them, if `changed` is large.
    changed: int = 0
    title_terms: str = ""
    body_terms: str = ""


class CommitRow(NamedTuple):
    id: int
    source: str
    sha: str
    time: str
    message: str
    changed: int  # Files.

    @property
    def key(self) -> str:
        return self.sha[:ID_CHARS]


class Touch(NamedTuple):
    """A commit changed a file that is in the index now, along with `changed - 1` others."""

    commit: int
    file: int
    changed: int
    time: str


class Commits:
    def __init__(self, db: Database) -> None:
        self._db = db
        self.words = db.words("commits", title_weight=2.0)

    def is_available(self) -> bool:
        """Return False for a shared database that `ice db setup` has not brought up to date."""
        return self._db.has_table("commits")

    def hashes(self, source: str) -> set[str]:
        return {sha for (sha,) in self._db.rows("SELECT sha FROM commits WHERE source = ?", (source,))}

    def add(self, source: str, commits: Sequence[NewCommit]) -> None:
        self.remove(source, [commit.sha for commit in commits])
        numbered = list(enumerate(commits, self._db.first_new_id("commits", len(commits))))
        self._db.many(
            "INSERT INTO commits VALUES (?, ?, ?, ?, ?, ?)",
            [(id_, source, c.sha, c.time, c.message, c.changed) for id_, c in numbered],
        )
        self._db.many(
            "INSERT INTO commit_files VALUES (?, ?, ?)",
            [(id_, source, path) for id_, c in numbered for path in c.paths],
        )
        self.words.add([(id_, c.title_terms, c.body_terms) for id_, c in numbered if c.message])

    def remove(self, source: str, hashes: Collection[str]) -> None:
        sql = f"DELETE FROM commits WHERE source = ? AND sha {IN_LIST} RETURNING id, message != ''"
        if ids := [id_ for id_, is_indexed in self._db.rows(sql, (source, id_list(hashes))) if is_indexed]:
            self._db.rows(f"DELETE FROM commit_files WHERE commit_id {IN_LIST}", (id_list(ids),))
            self.words.remove(ids)

    def drop(self, source: str) -> None:
        """Delete all that is known of a folder's history."""
        self.remove(source, self.hashes(source))
        self.set_uncommitted(source, ())
        self._db.rows("DELETE FROM meta WHERE key = ?", (f"history:{source}",))

    def sources(self) -> list[str]:
        return [source for (source,) in self._db.rows("SELECT DISTINCT source FROM commits")]

    def all(self) -> list[CommitRow]:
        return [CommitRow(*row) for row in self._db.rows(_COMMIT)]

    def by_id(self, ids: Collection[int]) -> list[CommitRow]:
        return [CommitRow(*row) for row in self._db.rows(f"{_COMMIT} AND id {IN_LIST}", (id_list(ids),))]

    def latest_time(self, source: str) -> str:
        return str(self._db.value("SELECT max(time) FROM commits WHERE source = ?", (source,)) or "")

    def by_prefix(self, prefix: str) -> list[CommitRow]:
        if len(prefix) < _SHORTEST_PREFIX or not len(self.words):
            return []
        sql = f"{_COMMIT} AND sha >= ? AND sha < ? LIMIT 20"
        return [CommitRow(*row) for row in self._db.rows(sql, (prefix, f"{prefix}g"))]

    def paths(self, ids: Collection[int]) -> dict[int, list[str]]:
        """Return what each commit touched, whether or not it is still there."""
        found: dict[int, list[str]] = {id_: [] for id_ in ids}
        sql = f"SELECT commit_id, path FROM commit_files WHERE commit_id {IN_LIST} ORDER BY path"
        for id_, path in self._db.rows(sql, (id_list(ids),)):
            found[id_].append(path)
        return found

    def touches_by(self, commits: Collection[int]) -> list[Touch]:
        sql = f"{_TOUCH} commits CROSS JOIN commit_files ON commit_id = commits.id CROSS JOIN files ON {_ITS_FILE}"
        sql += f" WHERE commits.id {IN_LIST} AND skipped = ''"
        return [Touch(*row) for row in self._db.rows(sql, (id_list(commits),))]

    def touches_of(self, files: Collection[int]) -> list[Touch]:
        sql = f"{_TOUCH} {_FROM_FILES} WHERE files.id {IN_LIST}"
        return [Touch(*row) for row in self._db.rows(sql, (id_list(files),))]

    def counts(self, files: Collection[int], most_changed: int) -> dict[int, int]:
        """Return how many commits touched each file, of those that changed at most `most_changed`."""
        sql = (
            f"SELECT files.id, count(*) FROM {_FROM_FILES} WHERE files.id {IN_LIST} AND changed <= ? GROUP BY files.id"
        )
        return dict(self._db.rows(sql, (id_list(files), most_changed)))

    def set_uncommitted(self, source: str, paths: Collection[str]) -> None:
        """Record which of `paths` are uncommitted. Only indexed files are kept."""
        self._db.rows("DELETE FROM uncommitted WHERE source = ?", (source,))
        sql = f"SELECT source, path FROM files WHERE source = ? AND path {IN_LIST} AND skipped = ''"
        self._db.many("INSERT INTO uncommitted VALUES (?, ?)", self._db.rows(sql, (source, id_list(paths))))

    def uncommitted(self) -> list[int]:
        """Return the files that differed from HEAD when their folder was last scanned."""
        same = "files.source = uncommitted.source AND files.path = uncommitted.path"
        return [id_ for (id_,) in self._db.rows(f"SELECT id FROM uncommitted CROSS JOIN files ON {same}")]
