"""Conversations: one reader a format, and the ledger of raw turns."""
