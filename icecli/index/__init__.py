"""The disposable SQLite index. All SQL lives here."""
