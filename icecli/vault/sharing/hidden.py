"""Keeps a phrase that is blocked here out of this vault, without taking it from the teammates who wrote it."""

import re

from icecli.vault.blocklist import Blocklist
from icecli.vault.document import Document
from icecli.vault.forgetting.phrase import GONE, blank
from icecli.vault.forgetting.scrub import wording


def blank_headings(page: Document, blocklist: Blocklist) -> None:
    """Blank the blocked phrases in a remote page's headings and comments, as they are blanked in our copy."""
    if blocklist.blocks("".join(page.lines)):
        in_memories = {at for block in page.blocks() for at in range(block.start, block.end)}
        for at, line in enumerate(list(page.lines)):
            if at not in in_memories and blocklist.blocks(line):
                page.splice(at, at + 1, [blank(line.rstrip("\r\n"), blocklist.blocks)])


def merge_inputs(
    name: str, versions: tuple[bytes, bytes, bytes], hidden: set[str], blocklist: Blocklist
) -> tuple[bytes, bytes, bytes]:
    """Return the base, ours and theirs, adjusted so that what was hidden here does not look like our own edit."""
    base, ours, theirs = (Document(name, data) for data in versions)
    held = (memory for memory in (theirs.memories(with_comments=True) if hidden else ()) if memory.id in hidden)
    if unblocked := {memory.id for memory in held if not blocklist.blocks(wording(memory))}:
        base.remove(unblocked)  # So they arrive again, and so do their headings.
        for blanked in (line for line in ours.lines if line.startswith("#") and GONE in line):
            pattern = re.escape(blanked).replace(re.escape(GONE), ".+")
            for at, line in enumerate(list(base.lines)):
                if line not in ours.lines and re.fullmatch(pattern, line):
                    base.splice(at, at + 1, [blanked.rstrip("\r\n")])
    blank_headings(base, blocklist)
    blank_headings(theirs, blocklist)
    return base.to_bytes(), versions[1], theirs.to_bytes()
