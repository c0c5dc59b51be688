"""Models that run elsewhere, each through its provider's own SDK."""
