"""A command's vault and its input."""

import os

from icecli import Vault, VaultNotFound
from icecli.base.encoding import decode
from icecli.base.errors import IceError
from icecli.base.report import OnNotice, OnProgress
from icecli.cli import quick, terminal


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
    """Outside any project, the global vault still has rules to give."""
    try:
        return open_vault()
    except VaultNotFound as missing:
        if os.environ.get("ICE_VAULT"):
            raise
        try:
            return open_vault(use_global=True)
        except VaultNotFound:
            raise missing from None


def joined_text(words: list[str], stdin: bytes) -> str:
    """What was piped takes the place of a first or last `-`, as a paragraph of its own."""
    if not quick.wants_stdin(words):
        return " ".join(words)
    piped = _piped_text(stdin)
    parts = (" ".join(words[:-1]), piped) if words[-1] == "-" else (piped.rstrip("\n"), " ".join(words[1:]))
    return "\n\n".join(filter(None, parts))


def _piped_text(data: bytes) -> str:
    text = decode(data)
    if text is None:
        raise IceError("The input is binary, not text.", "Pipe in text.")
    return text
