"""Infinite Context Engine: local, git-versioned memory for LLM agents."""

from icecli.base.errors import BudgetTooSmall, IceError, NotFound, VaultNotFound

TYPE_CHECKING = False  # Every call imports this, and `typing` is slow to import.
if TYPE_CHECKING:
    from typing import Any

    from icecli.sdk import Context, Hit, Item, Memory, Vault

__all__ = [
    "BudgetTooSmall",
    "Context",
    "Hit",
    "IceError",
    "Item",
    "Memory",
    "NotFound",
    "Vault",
    "VaultNotFound",
]


def __getattr__(name: str) -> "Any":
    """Imports on use, so that `ice --help` and the ingest workers start quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'icecli' has no attribute {name!r}")
    import icecli.sdk

    return getattr(icecli.sdk, name)
