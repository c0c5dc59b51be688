"""The vault folder: its markdown, git history, lock and settings."""
