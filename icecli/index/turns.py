"""The index of conversations: their turns, and the vectors of long turns' passages."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from icecli.base.prose import WHOLE_UP_TO, split_passages
from icecli.base.terms import index_terms
from icecli.base.turn import RESULT, SPOKEN, Turn
from icecli.index.database import IN_LIST, Database, id_list

_EMBEDDED_CHARS = 20_000  # The rest of a huge paste is found by its words.
_ALL_CUT = "passages cut"
_PAGE = 500

_CONVERSATION = "SELECT key, name, title, agent, generation, length, turns, started, updated FROM conversations"
_TURN = "SELECT id, conversation, position, spoken, key, role, text, time, speaker, call_id, status, size FROM turns"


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
            for start, end in split_passages(text[:_EMBEDDED_CHARS])
        ]
        if rows and self._db.has_table("passages"):
            numbered = enumerate(rows, self._db.first_new_id("passages", len(rows)))
            self._db.many("INSERT INTO passages VALUES (?, ?, ?, ?)", [(id_, *row) for id_, row in numbered])
            self._db.resize("passages", len(rows))

    def add_missing(self) -> None:
        """Add the passages once, for a shared database whose turns were indexed before there were any."""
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
        """Return the turns that hold the `limit` nearest passages."""
        if not len(self.vectors):
            return set()
        near = self.vectors.nearest(query, 4 * limit)
        best = sorted(near, key=near.__getitem__)[-limit:]
        return {turn for (turn,) in self._db.rows(f"SELECT turn FROM passages WHERE id {IN_LIST}", (id_list(best),))}

    def similarities(self, query: bytes, turns: Collection[int]) -> dict[tuple[int, int], float]:
        """Return the cosine of each of their passages that has a vector, by its turn and its start."""
        if not len(self.vectors):
            return {}
        rows = self._db.rows(f"SELECT id, turn, start FROM passages WHERE turn {IN_LIST}", (id_list(turns),))
        cosines = self.vectors.similarities(query, [id_ for id_, _, _ in rows])
        return {(turn, start): cosines[id_] for id_, turn, start in rows if id_ in cosines}

    def unembedded(self, before: int, limit: int) -> list[tuple[int, str]]:
        """Return the passages that have no vector, newest first. With `before` 0, start from the very newest."""
        if len(self) == len(self.vectors):
            return []
        rows = self._db.rows(
            "SELECT id, start, stop, (SELECT substr(text, 1, ?) FROM turns WHERE turns.id = turn) FROM passages "
            f"WHERE id < ? AND {self.vectors.lacks_one()} ORDER BY id DESC LIMIT ?",
            (_EMBEDDED_CHARS, before or 2**62, limit),
        )
        return [(id_, text[start:stop]) for id_, start, stop, text in rows]


class ConversationRow(NamedTuple):
    key: str
    name: str
    title: str
    agent: str
    generation: int = 0
    length: int = 0  # How much of the ledger's file is indexed.
    turns: int = 0
    started: str = ""
    updated: str = ""


class TurnRow(NamedTuple):
    id: int
    conversation: str
    position: int
    spoken: int  # Its position among the spoken turns; 0 for a tool's.
    turn: Turn


class TurnPosition(NamedTuple):
    """What ranking needs of a turn, without its text."""

    conversation: str
    spoken: int
    speaker: str
    time: str


class Turns:
    def __init__(self, db: Database) -> None:
        self._db = db
        self.words = db.words("turns", title_weight=0.5)
        self.vectors = db.vectors("turns")
        self.passages = Passages(db)

    def spoken_count(self) -> int:
        return self._db.size("spoken")

    def conversations(self, limit: int = 2**31) -> list[ConversationRow]:
        """Return the conversations, latest first."""
        rows = self._db.rows(f"{_CONVERSATION} ORDER BY updated DESC, key LIMIT ?", (limit,))
        return [ConversationRow(*row) for row in rows]

    def conversation(self, key: str) -> ConversationRow | None:
        return next(map(ConversationRow._make, self._db.rows(f"{_CONVERSATION} WHERE key = ?", (key,))), None)

    def conversations_starting(self, prefix: str) -> list[str]:
        """By id, or by a name that is a UUID: `chat1` is no short form of `chat12`.

        A subagent's name starts with its parent's, and gives way to it.
        """
        rows = self._db.rows(
            "SELECT key, name FROM conversations WHERE substr(key, 1, length(?1)) = ?1 "
            "OR (name LIKE ?2 AND substr(name, 1, length(?1)) = ?1)",
            (prefix, "________-____-____-%"),
        )
        return [key for key, name in rows if "/" not in name] or [key for key, _ in rows]

    def add(self, conversation: ConversationRow, turns: Sequence[tuple[Turn, str]]) -> None:
        """Append turns, each with the text to index. One that is there already is revised in its place."""
        key = conversation.key
        latest = {turn.id: (turn, text) for turn, text in turns}
        known = {row.turn.id: row for row in self.by_key(latest) if row.conversation == key}
        position, spoken = self._db.rows(
            "SELECT (SELECT max(position) FROM turns WHERE conversation = ?1),"
            "(SELECT max(spoken) FROM turns WHERE conversation = ?1)",
            (key,),
        )[0]
        position, spoken, rows = position or 0, spoken or 0, []
        self._remove([row.id for id_, row in known.items() if row.turn != latest[id_][0]])
        for turn, text in latest.values():
            if old := known.get(turn.id):
                rows += [] if old.turn == turn else [(old.position, old.spoken, turn, text)]
            else:
                position += 1
                if turn.role in SPOKEN:
                    spoken += 1
                rows.append((position, spoken if turn.role in SPOKEN else 0, turn, text))
        self._insert(key, rows)
        times = sorted(filter(None, (conversation.started, conversation.updated, *(turn.time for turn, _ in turns))))
        row = conversation._replace(
            turns=conversation.turns + len(latest) - len(known), started="".join(times[:1]), updated="".join(times[-1:])
        )
        self._db.rows("DELETE FROM conversations WHERE key = ?", (key,))
        self._db.rows("INSERT INTO conversations VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)

    def remove_conversation(self, key: str) -> None:
        self._remove([id_ for (id_,) in self._db.rows("SELECT id FROM turns WHERE conversation = ?", (key,))])
        self._db.rows("DELETE FROM conversations WHERE key = ?", (key,))

    def by_id(self, ids: Collection[int]) -> list[TurnRow]:
        return self._turns(f"id {IN_LIST}", id_list(ids))

    def by_key(self, keys: Collection[str]) -> list[TurnRow]:
        return self._turns(f"key {IN_LIST}", id_list(keys))

    def known_keys(self, keys: Collection[str]) -> set[str]:
        return {key for (key,) in self._db.rows(f"SELECT key FROM turns WHERE key {IN_LIST}", (id_list(keys),))}

    def keys_with_status(self, conversation: str, status: str) -> set[str]:
        sql = "SELECT key FROM turns WHERE conversation = ? AND spoken > 0 AND status = ?"
        return {key for (key,) in self._db.rows(sql, (conversation, status))}

    def by_key_prefix(self, prefix: str) -> list[TurnRow]:
        return self._turns("key BETWEEN ?1 AND ?1 || '~' LIMIT 5", prefix)

    def between(self, conversation: str, first: int, last: int) -> list[TurnRow]:
        return self._turns("conversation = ? AND position BETWEEN ? AND ? ORDER BY position", conversation, first, last)

    def spoken_between(self, conversation: str, first: int, last: int) -> list[TurnRow]:
        condition = "conversation = ? AND spoken BETWEEN ? AND ? ORDER BY spoken"
        return self._turns(condition, conversation, max(first, 1), last)

    def latest_spoken(self, conversation: str, limit: int) -> list[TurnRow]:
        """Return a conversation's latest spoken turns, newest first."""
        return self._turns("conversation = ? AND spoken > 0 ORDER BY spoken DESC LIMIT ?", conversation, limit)

    def latest_results(self, conversation: str, limit: int) -> list[TurnRow]:
        """Return a conversation's latest tool results, newest first."""
        condition = "conversation = ? AND spoken = 0 AND role = ? ORDER BY position DESC LIMIT ?"
        return self._turns(condition, conversation, RESULT, limit)

    def places(self, ids: Collection[int]) -> dict[int, TurnPosition]:
        rows = self._db.rows(
            f"SELECT id, conversation, spoken, speaker, time FROM turns WHERE id {IN_LIST}", (id_list(ids),)
        )
        return {row[0]: TurnPosition(*row[1:]) for row in rows}

    def neighbours(self, ids: Collection[int], reach: int) -> set[int]:
        rows = self._db.rows(
            "SELECT near.id FROM turns AS own CROSS JOIN turns AS near ON near.conversation = own.conversation "
            f"AND near.spoken BETWEEN own.spoken - ?1 AND own.spoken + ?1 "
            f"WHERE near.spoken > 0 AND own.spoken > 0 AND own.id {IN_LIST}",
            (reach, id_list(ids)),
        )
        return {id_ for (id_,) in rows}

    def spoken_during(self, start: str, end: str, limit: int) -> set[int]:
        sql = "SELECT id FROM turns WHERE time >= ? AND time < ? AND spoken > 0 ORDER BY time LIMIT ?"
        return {id_ for (id_,) in self._db.rows(sql, (start, end, limit))}

    def drop_unused_speakers(self) -> None:
        self._db.rows("DELETE FROM speakers WHERE name NOT IN (SELECT speaker FROM turns)")

    def speakers(self) -> list[str]:
        return [name for (name,) in self._db.rows("SELECT name FROM speakers")]

    def unembedded(self, before: int, limit: int) -> list[tuple[int, str, str]]:
        """Return the newest spoken turns that have no vector, each with the turn before it."""
        return self._db.rows(
            "SELECT id, substr(text, 1, 3000), coalesce((SELECT substr(text, CASE WHEN length(text) > 200 "
            "THEN length(text) - 199 ELSE 1 END) FROM turns AS earlier WHERE conversation = turns.conversation "
            "AND spoken = turns.spoken - 1 AND turns.spoken > 1), '') FROM turns "
            f"WHERE id < ? AND spoken > 0 AND {self.vectors.lacks_one()} ORDER BY id DESC LIMIT ?",
            (before, limit),
        )

    def _turns(self, condition: str, *parameters: Any) -> list[TurnRow]:
        rows = self._db.rows(f"{_TURN} WHERE {condition}", parameters)
        return [TurnRow(row[0], row[1], row[2], row[3], Turn(*row[4:])) for row in rows]

    def _insert(self, conversation: str, rows: list[tuple[int, int, Turn, str]]) -> None:
        numbered = list(enumerate(rows, self._db.first_new_id("turns", len(rows))))
        self._db.many(
            "INSERT INTO turns VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            [
                (
                    id_,
                    conversation,
                    position,
                    spoken,
                    t.id,
                    t.role,
                    t.time,
                    t.speaker,
                    t.call_id,
                    t.status,
                    t.size,
                    t.text,
                )
                for id_, (position, spoken, t, _) in numbered
            ],
        )
        speakers = {(turn.speaker,) for _, spoken, turn, _ in rows if spoken and turn.speaker}
        self._db.many("INSERT INTO speakers VALUES (?) ON CONFLICT DO NOTHING", speakers)
        self._db.resize("spoken", sum(spoken > 0 for _, spoken, _, _ in rows))
        self.passages.add((id_, turn.text) for id_, (_, spoken, turn, _) in numbered if spoken)
        self.words.add(
            [
                (id_, "" if spoken else index_terms(t.speaker), index_terms(text))
                for id_, (_, spoken, t, text) in numbered
            ]
        )

    def _remove(self, ids: list[int]) -> None:
        if ids:
            gone = self._db.rows(f"DELETE FROM turns WHERE id {IN_LIST} RETURNING spoken", (id_list(ids),))
            self._db.resize("spoken", -sum(spoken > 0 for (spoken,) in gone))
            self.vectors.remove(ids)
            self.words.remove(ids)
            self.passages.remove(ids)
