"""The index's tables. It is a cache, so a new VERSION rebuilds it and nothing migrates."""

VERSION = 11

# Terms arrive stemmed and separated by spaces (base/terms.py), so FTS5 only has to split them.
_FTS = """content='', contentless_delete=1, tokenize="ascii tokenchars '_.'" """

TABLES = f"""
CREATE TABLE meta (key TEXT PRIMARY KEY, value) WITHOUT ROWID;
CREATE TABLE sizes (name TEXT PRIMARY KEY, size INTEGER NOT NULL) WITHOUT ROWID;

CREATE TABLE files (
    id INTEGER PRIMARY KEY, source TEXT NOT NULL, path TEXT NOT NULL, stem TEXT NOT NULL,
    role TEXT NOT NULL, stamp INTEGER NOT NULL, digest TEXT NOT NULL, skipped TEXT NOT NULL,
    chunks INTEGER NOT NULL, UNIQUE (source, path)
);
CREATE INDEX files_by_stem ON files (stem);
CREATE TABLE texts (id INTEGER PRIMARY KEY, text TEXT NOT NULL);
CREATE TABLE chunks (
    id INTEGER PRIMARY KEY, file INTEGER NOT NULL,
    start_line INTEGER NOT NULL, end_line INTEGER NOT NULL, card TEXT NOT NULL
);
CREATE INDEX chunks_by_file ON chunks (file);
CREATE VIRTUAL TABLE files_words USING fts5 (title, body, {_FTS});
CREATE VIRTUAL TABLE chunks_words USING fts5 (title, body, {_FTS});
CREATE TABLE chunks_vectors (id INTEGER PRIMARY KEY, vector BLOB NOT NULL);

CREATE TABLE commits (
    id INTEGER PRIMARY KEY, source TEXT NOT NULL, sha TEXT NOT NULL, time TEXT NOT NULL,
    message TEXT NOT NULL, changed INTEGER NOT NULL, UNIQUE (sha, source)
);
CREATE TABLE commit_files (
    commit_id INTEGER NOT NULL, source TEXT NOT NULL, path TEXT NOT NULL, PRIMARY KEY (commit_id, path)
) WITHOUT ROWID;
CREATE INDEX commit_files_by_path ON commit_files (source, path);
CREATE VIRTUAL TABLE commits_words USING fts5 (title, body, {_FTS});
CREATE TABLE uncommitted (source TEXT NOT NULL, path TEXT NOT NULL, PRIMARY KEY (source, path)) WITHOUT ROWID;

CREATE TABLE note_files (path TEXT PRIMARY KEY, stamp INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE notes (
    id INTEGER PRIMARY KEY, key TEXT NOT NULL, kind TEXT NOT NULL, text TEXT NOT NULL,
    path TEXT NOT NULL, start_line INTEGER NOT NULL, end_line INTEGER NOT NULL,
    heading TEXT NOT NULL, meta TEXT NOT NULL, title TEXT NOT NULL
);
CREATE INDEX notes_by_path ON notes (path, start_line);
CREATE INDEX notes_by_key ON notes (key);
CREATE INDEX notes_by_kind ON notes (kind);
CREATE VIRTUAL TABLE notes_words USING fts5 (title, body, {_FTS});
CREATE TABLE notes_vectors (id INTEGER PRIMARY KEY, vector BLOB NOT NULL);

CREATE TABLE conversations (
    key TEXT PRIMARY KEY, name TEXT NOT NULL, title TEXT NOT NULL, agent TEXT NOT NULL, generation INTEGER NOT NULL,
    length INTEGER NOT NULL, turns INTEGER NOT NULL, started TEXT NOT NULL, updated TEXT NOT NULL
) WITHOUT ROWID;
CREATE TABLE turns (
    id INTEGER PRIMARY KEY, conversation TEXT NOT NULL, position INTEGER NOT NULL,
    spoken INTEGER NOT NULL, key TEXT NOT NULL, role TEXT NOT NULL, time TEXT NOT NULL, speaker TEXT NOT NULL,
    call_id TEXT NOT NULL, status TEXT NOT NULL, size INTEGER NOT NULL, text TEXT NOT NULL
);
CREATE INDEX turns_by_key ON turns (key);
CREATE INDEX turns_by_position ON turns (conversation, position);
CREATE INDEX turns_by_spoken ON turns (conversation, spoken);
CREATE INDEX turns_by_time ON turns (time);
CREATE TABLE speakers (name TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE VIRTUAL TABLE turns_words USING fts5 (title, body, {_FTS});
CREATE TABLE turns_vectors (id INTEGER PRIMARY KEY, vector BLOB NOT NULL);
CREATE TABLE passages (id INTEGER PRIMARY KEY, turn INTEGER NOT NULL, start INTEGER NOT NULL, stop INTEGER NOT NULL);
CREATE INDEX passages_by_turn ON passages (turn);
CREATE TABLE passages_vectors (id INTEGER PRIMARY KEY, vector BLOB NOT NULL);

INSERT INTO turns_words (turns_words, rank) VALUES ('hashsize', 16777216), ('automerge', 8);
INSERT INTO files_words (files_words, rank) VALUES ('hashsize', 67108864), ('automerge', 8);
INSERT INTO chunks_words (chunks_words, rank) VALUES ('hashsize', 67108864), ('automerge', 8);
"""
