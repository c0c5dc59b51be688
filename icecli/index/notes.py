"""The index of the vault's markdown."""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from icecli.base.terms import index_terms
from icecli.index.database import IN_LIST, Database, id_list

# What the index adds to a memory's own `meta`. A space keeps these apart from any key of a mark.
PAGE_NAMES = "page names"  # The file's name, and the title, aliases and tags of its front matter.
LIST = "in list"  # Which of its file's numbered lists it is part of.
STEP = "step number"
UNBRIEFED = "not briefed"
DERIVED = (PAGE_NAMES, LIST, STEP, UNBRIEFED)

_NOTE = "SELECT id, key, kind, text, path, start_line, end_line, heading, meta, title FROM notes"


class NoteRow(NamedTuple):
    key: str
    kind: str
    text: str
    path: str
    start_line: int
    end_line: int
    heading: str
    meta: dict[str, str]
    title: str  # What the file's name and the heading say of it.


class Notes:
    def __init__(self, db: Database) -> None:
        self._db = db
        self.words = db.words("notes", title_weight=0.7)
        self.vectors = db.vectors("notes")

    def stamps(self) -> dict[str, int]:
        return dict(self._db.rows("SELECT path, stamp FROM note_files"))

    def put(self, path: str, stamp: int | None, notes: Sequence[NoteRow]) -> None:
        """Bring one file's rows up to date; with no stamp, the file is gone."""
        known = defaultdict(list)
        for row in self._db.rows(f"{_NOTE} WHERE path = ? ORDER BY id DESC", (path,)):
            known[row[3], _title_words(row[9], row[8])].append(row)
        added, moved = [], []
        for note in notes:
            values = (*note[:7], json.dumps(note.meta), note.title)
            same = known[note.text, _title_words(note.title, values[7])]
            if not same:
                added.append(values)
            elif (old := same.pop())[1:] != values:
                moved.append((old[0], *values))
        self._remove([row[0] for rows in known.values() for row in rows])
        new = [(id_, *values) for id_, values in enumerate(added, self._db.first_new_id("notes", len(added)))]
        self._db.rows(f"DELETE FROM notes WHERE id {IN_LIST}", (id_list(row[0] for row in moved),))
        self._db.many("INSERT INTO notes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", moved + new)
        self._db.rows("DELETE FROM note_files WHERE path = ?", (path,))
        if stamp is not None:
            self._db.rows("INSERT INTO note_files VALUES (?, ?)", (path, stamp))
        titles = [_title_words(str(row[9]), str(row[8])) for row in new]
        self.words.add([(row[0], index_terms(t), index_terms(str(row[3]))) for row, t in zip(new, titles, strict=True)])

    def insert(self, note: NoteRow, shift: int, stamp: int) -> None:
        """Index one memory that was put into a file along with `shift` lines."""
        sql = "UPDATE notes SET start_line = start_line + ?1, end_line = end_line + ?1"
        self._db.rows(f"{sql} WHERE path = ?2 AND start_line > ?3", (shift, note.path, note.end_line - shift))
        id_ = self._db.first_new_id("notes", 1)
        self._db.rows(
            "INSERT INTO notes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (id_, *note[:7], json.dumps(note.meta), note.title),
        )
        self.words.add([(id_, index_terms(note.title), index_terms(note.text))])
        self.restamp(note.path, stamp)

    def restamp(self, path: str, stamp: int) -> None:
        self._db.rows("UPDATE note_files SET stamp = ? WHERE path = ?", (stamp, path))

    def by_id(self, ids: Collection[int]) -> dict[int, NoteRow]:
        return {row[0]: _note(row) for row in self._db.rows(f"{_NOTE} WHERE id {IN_LIST}", (id_list(ids),))}

    def by_key_prefix(self, prefix: str) -> list[NoteRow]:
        sql = f"{_NOTE} WHERE key BETWEEN ?1 AND ?1 || '~' ORDER BY kind = 'archive', id"
        return [_note(row) for row in self._db.rows(sql, (prefix,))]

    def by_keys(self, keys: Collection[str]) -> list[NoteRow]:
        return [_note(row) for row in self._db.rows(f"{_NOTE} WHERE key {IN_LIST}", (id_list(keys),))]

    def in_file(self, path: str) -> list[NoteRow]:
        return [_note(row) for row in self._db.rows(f"{_NOTE} WHERE path = ? ORDER BY start_line", (path,))]

    def awaiting_a_choice(self) -> list[NoteRow]:
        return [_note(row) for row in self._db.rows(f"{_NOTE} WHERE kind = 'inbox' AND meta ->> 'between' IS NOT NULL")]

    def naming_code(self) -> list[NoteRow]:
        """Return the notes that may name a file or a symbol."""
        sql = f"{_NOTE} WHERE meta ->> 'code' IS NOT NULL OR text LIKE ? ORDER BY path, start_line"
        return [_note(row) for row in self._db.rows(sql, ("%/%.%",))]

    def with_meta(self, name: str, value: str) -> list[NoteRow]:
        """Return the notes whose metadata has this value. `name` is one of ours, never a user's."""
        return [_note(row) for row in self._db.rows(f"{_NOTE} WHERE meta ->> '{name}' = ?", (value,))]

    def ids_of_kinds(self, kinds: Collection[str]) -> set[int]:
        return {id_ for (id_,) in self._db.rows(f"SELECT id FROM notes WHERE kind {IN_LIST}", (id_list(kinds),))}

    def weightiest(self, kind: str, limit: int) -> list[NoteRow]:
        order = "coalesce(meta ->> 'weight', '6') DESC, coalesce(meta ->> 'at', '') DESC, path, start_line"
        sql = f"{_NOTE} WHERE kind = ? AND meta ->> '{UNBRIEFED}' IS NULL ORDER BY {order} LIMIT ?"
        return list(self.with_whole_lists({row[0]: _note(row) for row in self._db.rows(sql, (kind, limit))}).values())

    def with_whole_lists(self, rows: dict[int, NoteRow]) -> dict[int, NoteRow]:
        """Give the first row of each numbered list the whole list's text, and leave out its other rows."""
        lists = defaultdict(list)
        for path in {row.path for row in rows.values() if LIST in row.meta}:
            sql = f"{_NOTE} WHERE path = ? AND meta ->> '{LIST}' IS NOT NULL ORDER BY start_line"
            for step in map(_note, self._db.rows(sql, (path,))):
                lists[path, step.meta[LIST]].append(step)
        whole = {}
        for id_, row in rows.items():
            if LIST not in row.meta:
                whole[id_] = row
            elif steps := lists.pop((row.path, row.meta[LIST]), None):
                text = _list_text(steps)
                whole[id_] = row._replace(text=text, start_line=steps[0].start_line, end_line=steps[-1].end_line)
        return whole

    def counts(self) -> dict[str, int]:
        return dict(self._db.rows("SELECT kind, count(*) FROM notes GROUP BY kind"))

    def unembedded(self, after: int, limit: int) -> list[tuple[int, str]]:
        return self._db.rows(
            "SELECT id, CASE title WHEN '' THEN text ELSE title || ': ' || text END FROM notes "
            f"WHERE id > ? AND {self.vectors.lacks_one()} ORDER BY id LIMIT ?",
            (after, limit),
        )

    def _remove(self, ids: list[int]) -> None:
        if ids:
            self._db.rows(f"DELETE FROM notes WHERE id {IN_LIST}", (id_list(ids),))
            self.vectors.remove(ids)
            self.words.remove(ids)


def _title_words(title: str, meta: str) -> str:
    return f"{title} {json.loads(meta).get(PAGE_NAMES, '')}" if PAGE_NAMES in meta else title


def _list_text(steps: list[NoteRow]) -> str:
    lines, last = [], -1
    for step in steps:
        if STEP in step.meta:
            last = max(last + 1, int(step.meta[STEP]))  # Markdown lets every step be written as `1.`.
            lines.append(f"{last}. " + step.text.replace("\n", "\n   "))
        else:
            lines.append(step.text)
    return "\n".join(lines)


def _note(row: Any) -> NoteRow:
    return NoteRow._make((*row[1:8], json.loads(row[8]), row[9]))
