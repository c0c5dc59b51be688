"""What a background job has to tell the user, kept for their next command."""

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
    """The rules that were pinned in the background, and still are. Each is given once."""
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
