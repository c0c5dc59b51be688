"""The shared store: PostgreSQL, with its full-text search and pgvector. It needs the extra `postgres`."""
