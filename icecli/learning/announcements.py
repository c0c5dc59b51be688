"""Queues the rules that were pinned in the background, until the user is told. Every command imports this module."""

import os

from icecli.vault.document import Memory
from icecli.vault.folder import Folder
from icecli.vault.layout import RULES

_FILE = "local/unannounced"


def announce_later(folder: Folder, rules: list[Memory]) -> None:
    if rules:
        with folder.inside(_FILE).open("a") as file:
            file.writelines(f"{rule.id}\n" for rule in rules)


def take_announcements(folder: Folder) -> list[Memory]:
    """Return the rules that were pinned in the background and still exist. Each is returned once."""
    path = folder.inside(_FILE)
    if not (path.exists() and os.access(path.parent, os.W_OK)):
        return []
    try:
        taken = path.rename(path.with_name(f"announcing-{os.getpid()}"))
    except FileNotFoundError:
        return []  # Another command has taken them.
    ids = taken.read_text().split()
    taken.unlink()
    return [rule for rule in folder.memories(RULES) if rule.id in ids]
