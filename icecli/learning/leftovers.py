"""Finds what an earlier version extracted and today's would not. Whatever a person has had a say in stays."""

import re
from collections.abc import Iterator

from icecli.base.encoding import one_line
from icecli.base.turn import USER, Turn
from icecli.index.refresh import sync_turns
from icecli.index.store import Store
from icecli.learning.marks import extract
from icecli.vault.change import HAND_EDIT
from icecli.vault.document import Document, Memory, asked_about
from icecli.vault.folder import Folder
from icecli.vault.layout import ARCHIVE, INBOX, NOTES, RULES, TASKS
from icecli.vault.phrase import GONE
from icecli.vault.repository import Repository

_FILES = (RULES, NOTES, TASKS, INBOX)
_BY_A_PERSON = ("review", "remember", "edit", HAND_EDIT)


def find_leftovers(store: Store) -> list[Memory]:
    memories = [memory for name in _FILES for memory in store.folder.memories(name)]
    extracted = [m for m in memories if m.meta.get("by") == "extraction" and not asked_about(m.meta)]
    if not extracted:
        return []
    sync_turns(store)
    turns = {row.turn.id: row.turn for row in store.index.turns.by_key([m.meta.get("from", "") for m in extracted])}
    unwanted = [memory for memory in extracted if not _would_be_kept(memory, turns.get(memory.meta.get("from", "")))]
    if not unwanted:
        return []
    as_extracted, reviewed = _read_history(store.folder)
    # The correction of a person's note is all that is left of that note.
    corrections = {old.meta.get("next") for old in store.folder.memories(ARCHIVE) if "by" not in old.meta}
    return [m for m in unwanted if (m.path, m.id, m.text) in as_extracted and m.id not in reviewed | corrections]


def _would_be_kept(memory: Memory, turn: Turn | None) -> bool:
    """If its turn is on another machine, or lost sentences to a forget, the memory's own words are judged."""
    text = one_line(memory.text).casefold()
    return any(
        proposal.id == memory.id or text in (quote := one_line(proposal.quote).casefold()) or quote in text
        for proposal in extract(turn if turn and GONE not in turn.text else Turn("", USER, memory.text))
    )


def _read_history(folder: Folder) -> tuple[set[tuple[str, str, str]], set[str]]:
    """The file, id and text of all that compaction wrote, and the ids that a person has dealt with.

    A memory's mark is the same after it was accepted or edited, so only git can tell.
    """
    as_extracted: set[tuple[str, str, str]] = set()
    reviewed: set[str] = set()
    for operation, sign, memory in _changed_memories(folder):
        if operation == "compact" and sign == "+":
            as_extracted.add((memory.path, memory.id, memory.text))
        elif operation in _BY_A_PERSON and sign == "+":
            reviewed.add(memory.id)
        elif operation == "review":
            reviewed |= asked_about(memory.meta)
    return as_extracted, reviewed


def _changed_memories(folder: Folder) -> Iterator[tuple[str, str, Memory]]:
    options = ("--patch", "--unified=0", "--no-color", "--no-ext-diff", "--no-textconv", "--no-show-signature")
    for name in _FILES:
        log = Repository(folder.root).git("log", "--format=%x00%s", "--full-history", *options, "--", name)
        for commit in log.split(b"\0")[1:]:
            operation = commit.partition(b":")[0].decode("utf-8", "replace")
            hunks = commit.partition(b"\n@@")[2]
            for sign in "+-":
                lines = re.findall(rb"(?m)^[%b](.*\n)" % sign.encode(), hunks + b"\n")
                yield from ((operation, sign, memory) for memory in Document(name, b"".join(lines)).memories())
