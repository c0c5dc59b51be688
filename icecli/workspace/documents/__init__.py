"""Files that are not code: PDF, Word, tables and markdown."""
