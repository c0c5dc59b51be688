"""The public API. docs/python.md lists it; every other module is private."""

from icecli.context.item import Context, Item
from icecli.retrieval.hit import Hit
from icecli.sdk._vault import Vault
from icecli.vault.document import Memory

__all__ = ["Context", "Hit", "Item", "Memory", "Vault"]
