"""The public API. docs/python.md lists it. The other names in this package serve our own front ends."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from icecli.apps.agent import Agent
    from icecli.apps.chat import Chat
    from icecli.apps.client import Client, init
    from icecli.context.item import Context, Item
    from icecli.memory.forget import Forgetting
    from icecli.memory.lookup import Provenance
    from icecli.retrieval.hit import Hit
    from icecli.sdk.vault import Vault
    from icecli.vault.document import Memory
    from icecli.vault.history import Operation

__all__ = [
    "Agent",
    "Chat",
    "Client",
    "Context",
    "Forgetting",
    "Hit",
    "Item",
    "Memory",
    "Operation",
    "Provenance",
    "Vault",
    "init",
]

_HOMES = {
    "Agent": "apps.agent",
    "Chat": "apps.chat",
    "Client": "apps.client",
    "init": "apps.client",
    "Context": "context.item",
    "Forgetting": "memory.forget",
    "Hit": "retrieval.hit",
    "Item": "context.item",
    "Memory": "vault.document",
    "Operation": "vault.history",
    "Provenance": "memory.lookup",
    "Vault": "sdk.vault",
}


def __getattr__(name: str) -> Any:
    """Import a public name on use, since most calls need few of them."""
    if name not in _HOMES:
        raise AttributeError(f"module 'icecli.sdk' has no attribute {name!r}")
    return getattr(import_module(f"icecli.{_HOMES[name]}"), name)
