"""Definitions: where they are, who uses them, and which of them a query means."""
