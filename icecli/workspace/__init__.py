"""Walks, reads and chunks the folders that a user ingests."""
