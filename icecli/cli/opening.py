"""A command's vault and its input."""

import os
import sys

from icecli import Vault, VaultNotFound
from icecli.base.encoding import decode
from icecli.base.errors import IceError
from icecli.base.limits import QUERY_CHARS
from icecli.base.report import OnNotice, OnProgress
from icecli.cli import terminal


def open_vault(
    *,
    create: bool = False,
    use_global: bool = False,
    on_notice: OnNotice | None = None,
    on_progress: OnProgress | None = None,
) -> Vault:
    opener = Vault.open_global if use_global else Vault.discover
    vault = opener(create=create, on_notice=on_notice or terminal.warn, on_progress=on_progress or terminal.progress)
    for rule in vault.announcements():
        terminal.warn(f"Pinned from a conversation: {rule.text} (`ice forget {rule.id}` removes it)")
    return vault


def open_for_recall() -> Vault:
    """Open the project's vault, or the global one outside any project."""
    try:
        return open_vault()
    except VaultNotFound as missing:
        if os.environ.get("ICE_VAULT"):
            raise
        try:
            return open_vault(use_global=True)
        except VaultNotFound:
            raise missing from None


def read_text(words: list[str], limit: int = QUERY_CHARS) -> str:
    """Join the words. Stdin takes the place of a first or last `-`, as a paragraph of its own."""
    if "-" not in (*words[:1], *words[-1:]):
        return " ".join(words)
    piped = decode(sys.stdin.buffer.read(4 * limit + 8))  # Enough to see that it is over `limit` characters.
    if piped is None:
        raise IceError("The input is binary, not text.", "Pipe in text.")
    parts = (" ".join(words[:-1]), piped) if words[-1] == "-" else (piped.rstrip("\n"), " ".join(words[1:]))
    return "\n\n".join(filter(None, parts))
