"""What a background job has to tell the user, kept for their next command."""

import os

from icecli.store.store import Store
from icecli.vault.document import Memory
from icecli.vault.layout import RULES

_FILE = "local/unannounced"


def announce_later(store: Store, rules: list[Memory]) -> None:
    if rules:
        with store.folder.inside(_FILE).open("a") as file:
            file.writelines(f"{rule.id}\n" for rule in rules)


def take_announcements(store: Store) -> list[Memory]:
    """The rules that were pinned in the background, and still are. Each is given once."""
    path = store.folder.inside(_FILE)
    if not (path.exists() and os.access(path.parent, os.W_OK)):
        return []
    try:
        taken = path.rename(path.with_name(f"announcing-{os.getpid()}"))
    except FileNotFoundError:
        return []  # Another command has taken them.
    ids = taken.read_text().split()
    taken.unlink()
    return [rule for rule in store.folder.memories(RULES) if rule.id in ids]
