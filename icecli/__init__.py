"""Infinite Context Engine: local, git-versioned memory for LLM agents."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from icecli.base.errors import BudgetTooSmall, IceError, NotFound, VaultNotFound

if TYPE_CHECKING:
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


def __getattr__(name: str) -> Any:
    """Imports on use, so that `ice --help` and the ingest workers start quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'icecli' has no attribute {name!r}")
    return getattr(import_module("icecli.sdk"), name)
