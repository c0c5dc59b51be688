"""The default store: one disposable file, with FTS5 and sqlite-vec."""
