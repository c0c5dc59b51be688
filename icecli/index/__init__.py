"""The index. All SQL lives here: what both stores share, and a package for each one's own."""
