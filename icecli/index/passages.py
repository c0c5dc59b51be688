"""The vectors of long turns' passages. A passage is only a place in its turn, which holds the text."""

from collections.abc import Collection, Iterable

from icecli.base.passages import WHOLE_UP_TO, cut_passages
from icecli.index.database import IN_LIST, Database, id_list

_EMBEDDED_CHARS = 20_000  # The rest of a huge paste is found by its words.
_ALL_CUT = "passages cut"
_PAGE = 500


class Passages:
    def __init__(self, db: Database) -> None:
        self._db = db
        self.vectors = db.vectors("passages")

    def __len__(self) -> int:
        return self._db.size("passages")

    def add(self, turns: Iterable[tuple[int, str]]) -> None:
        rows = [
            (turn, start, end)
            for turn, text in turns
            if len(text) > WHOLE_UP_TO
            for start, end in cut_passages(text[:_EMBEDDED_CHARS])
        ]
        if rows and self._db.has_table("passages"):
            numbered = enumerate(rows, self._db.first_new_id("passages", len(rows)))
            self._db.many("INSERT INTO passages VALUES (?, ?, ?, ?)", [(id_, *row) for id_, row in numbered])
            self._db.resize("passages", len(rows))

    def add_missing(self) -> None:
        """Once, for a shared database whose turns were indexed before there were passages."""
        if not self._db.is_shared or self._db.get(_ALL_CUT) or not self._db.has_table("passages"):
            return
        sql = (
            "SELECT id, text FROM turns WHERE id > ? AND spoken > 0 AND length(text) > ? "
            "AND NOT EXISTS (SELECT 1 FROM passages WHERE turn = turns.id) ORDER BY id LIMIT ?"
        )
        with self._db.writing():
            after = 0
            while page := self._db.rows(sql, (after, WHOLE_UP_TO, _PAGE)):
                self.add(page)
                after = page[-1][0]
            self._db.put(_ALL_CUT, True)

    def remove(self, turns: Collection[int]) -> None:
        if not len(self):
            return
        gone = self._db.rows(f"DELETE FROM passages WHERE turn {IN_LIST} RETURNING id", (id_list(turns),))
        self._db.resize("passages", -len(gone))
        self.vectors.remove([id_ for (id_,) in gone])

    def clear_vectors(self) -> None:
        if self._db.has_table("passages"):
            self.vectors.clear()

    def is_sound(self) -> bool:
        sql = "SELECT count(*) FROM passages JOIN turns ON turns.id = turn"
        return not len(self) or (self._db.value(sql) == len(self) and self.vectors.is_sound())

    def nearest_turns(self, query: bytes, limit: int) -> set[int]:
        """The turns that hold the `limit` nearest passages."""
        if not len(self.vectors):
            return set()
        near = self.vectors.nearest(query, 4 * limit)
        best = sorted(near, key=near.__getitem__)[-limit:]
        return {turn for (turn,) in self._db.rows(f"SELECT turn FROM passages WHERE id {IN_LIST}", (id_list(best),))}

    def similarities(self, query: bytes, turns: Collection[int]) -> dict[tuple[int, int], float]:
        """The cosine of each of their passages that has a vector, by its turn and its start."""
        if not len(self.vectors):
            return {}
        rows = self._db.rows(f"SELECT id, turn, start FROM passages WHERE turn {IN_LIST}", (id_list(turns),))
        cosines = self.vectors.similarities(query, [id_ for id_, _, _ in rows])
        return {(turn, start): cosines[id_] for id_, turn, start in rows if id_ in cosines}

    def unembedded(self, before: int, limit: int) -> list[tuple[int, str]]:
        """The newest first; with `before` 0, from the very newest."""
        if len(self) == len(self.vectors):
            return []
        rows = self._db.rows(
            "SELECT id, start, stop, (SELECT substr(text, 1, ?) FROM turns WHERE turns.id = turn) FROM passages "
            f"WHERE id < ? AND {self.vectors.lacks_one()} ORDER BY id DESC LIMIT ?",
            (_EMBEDDED_CHARS, before or 2**62, limit),
        )
        return [(id_, text[start:stop]) for id_, start, stop, text in rows]
