"""`ice sync`: pull, merge and push. A rerun can continue from wherever a step stopped."""

import random
import re
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from icecli.base.errors import IceError
from icecli.base.report import count
from icecli.index.refresh import current_notes
from icecli.index.store import Store
from icecli.memory.editor import editing
from icecli.memory.merge import IncomingChanges, bring_in, with_own_changes
from icecli.memory.purge import Rewrite, drop_leftovers
from icecli.memory.remote import (
    BASE,
    PUSHING,
    Remote,
    is_from_conversations,
    is_page,
    is_shared,
    memory_ids,
    private_memories,
)
from icecli.vault.blocklist import FORGOTTEN, Blocklist, Forgotten
from icecli.vault.document import Document, Memory
from icecli.vault.folder import load_config
from icecli.vault.layout import CONFIG, INBOX, RULES
from icecli.vault.phrase import GONE, blank
from icecli.vault.privacy import hidden_ids, is_private, save_hidden_ids, unshared_ids
from icecli.vault.repository import Repository
from icecli.vault.scrub import scrub, wording

_ATTEMPTS = 10
_SHARES, _BASE_SHARES = "ice.shareConversations", "ice.baseHasConversations"
_MOST_STRANGERS = 3  # Such as a README and a licence.


def _blank_headings(page: Document, blocklist: Blocklist) -> None:
    """Blank the blocked phrases in a remote page's headings and comments, as they are blanked in our copy."""
    if blocklist.blocks("".join(page.lines)):
        in_memories = {at for block in page.blocks() for at in range(block.start, block.end)}
        for at, line in enumerate(list(page.lines)):
            if at not in in_memories and blocklist.blocks(line):
                page.splice(at, at + 1, [blank(line.rstrip("\r\n"), blocklist.blocks)])


def _merge_inputs(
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
    _blank_headings(base, blocklist)
    _blank_headings(theirs, blocklist)
    return base.to_bytes(), versions[1], theirs.to_bytes()


@dataclass(frozen=True)
class SyncReport:
    """`added` and `removed` are what the remote changed here. `purges` counts all that the vault has had.

    `sent` and `withdrawn` count the memories that this sync added to the remote, and removed from it.
    `private` counts the rules, notes and tasks that stay here until they are shared.
    """

    added: tuple[Memory, ...]
    removed: tuple[Memory, ...]
    raised: int
    pushed: bool
    purges: int
    sent: int = 0
    withdrawn: int = 0
    private: int = 0


def sync(store: Store, url: str | None, conversations: bool | None, adopt: Callable[[int], bool] | None) -> SyncReport:
    with FileLock(store.folder.private("local") / "syncing"):
        remote = Remote(Repository(store.folder.root), url)
        if conversations is not None:
            remote.set(_SHARES, str(conversations).lower())
        run = _Sync(store, remote, adopt)
        for attempt in range(_ATTEMPTS):
            if (pushed := run.attempt()) is not None:
                added, removed = tuple(run.incoming.added), tuple(run.incoming.removed)
                purges, private = len(run.record().purges), len(private_memories(store))
                return SyncReport(added, removed, run.incoming.raised, pushed, purges, run.sent, run.withdrawn, private)
            time.sleep(random.uniform(0, 0.2 * attempt))
    raise IceError("Others kept pushing first.", "What arrived is merged. Sync again.")


class _Sync:
    def __init__(self, store: Store, remote: Remote, adopt: Callable[[int], bool] | None) -> None:
        self._store, self._remote, self._adopt = store, remote, adopt
        self._shares_private = remote.setting(_SHARES) == "true"
        shared_before = remote.setting(_BASE_SHARES) == "true"
        self._starts_sharing = self._shares_private and not shared_before
        self._stops_sharing = shared_before and not self._shares_private
        self._adopted: set[str] = set()
        self.incoming = IncomingChanges()
        self.sent = self.withdrawn = 0

    def record(self, blobs: dict[str, str] | None = None) -> Forgotten:
        return Forgotten.parse(
            self._store.folder.read(FORGOTTEN) if blobs is None else self._remote.read(blobs.get(FORGOTTEN))
        )

    def attempt(self) -> bool | None:
        """Try to sync once. Return whether it pushed, or None if it must start again."""
        remote = self._remote
        self._store.reporter.progress("Syncing", 0, 0)
        theirs = remote.fetch()
        their_blobs, base = remote.blobs(theirs), remote.base(theirs)
        if RULES not in their_blobs and len(their_blobs) > _MOST_STRANGERS:
            raise IceError(
                "That repository holds other files, and no vault.", "Give the vault an empty one of its own."
            )
        their_record = self.record(their_blobs)
        behind = their_record.purges - self.record().purges - self._adopted
        if behind and (base or self._has_held(their_record.purged)):  # A new teammate has nothing to purge.
            self._adopt_purges(behind, their_record.purged)
            return None
        with self._store.folder.lock():
            self._merge(base, theirs, their_blobs)
            our_blobs = self._outgoing(theirs, their_blobs)
        has_purged = bool(self.record().purges - their_record.purges)
        blobs = {name: blob for name, blob in their_blobs.items() if not self._is_synced(name)} | our_blobs
        if self._stops_sharing and any(map(is_from_conversations, their_blobs)):
            self._store.reporter.notice_once(
                "Digests and INBOX.md stop syncing. What the remote has of them stays there."
            )
        if blobs == their_blobs:
            return False
        if not base or self._starts_sharing:
            self._store.reporter.notice(
                f"Sharing {', '.join(sorted(our_blobs))}. Raw conversations stay on this machine."
            )
        before, after = self._differing(their_blobs, blobs), self._differing(blobs, their_blobs)
        if not remote.push(remote.snapshot(blobs, None if has_purged else theirs), theirs):
            return None
        self.sent, self.withdrawn = len(after - before), len(before - after)
        if has_purged:  # The remote's old history was fetched just now.
            with self._store.folder.lock():
                drop_leftovers(Repository(self._store.folder.root))
        return True

    def _differing(self, blobs: dict[str, str], others: dict[str, str]) -> set[tuple[str, str]]:
        """Return the path and text of each live memory in those files of a snapshot that the other has otherwise."""
        names = [name for name in blobs if blobs[name] != others.get(name) and name not in (CONFIG, FORGOTTEN)]
        memories = (memory for name in names for memory in Document(name, self._remote.read(blobs[name])).memories())
        return {(memory.path, memory.text) for memory in memories if memory.kind != "archive"}

    def _is_synced(self, name: str) -> bool:
        return is_shared(name) or (self._shares_private and is_from_conversations(name))

    def _merge(self, base: str | None, theirs: str | None, their_blobs: dict[str, str]) -> None:
        remote, base_blobs = self._remote, self._base_blobs(base, theirs, their_blobs)
        with editing(self._store, "sync") as editor:
            sides = base_blobs, self._own_blobs(), their_blobs
            files = {
                name: (
                    remote.read(sides[0].get(name)),
                    remote.read(sides[1].get(name)),
                    remote.read(sides[2].get(name)),
                )
                for name in sorted(filter(self._is_synced, {name for side in sides for name in side}))
                if len({side.get(name) for side in sides}) > 1
            }
            if withheld := [name for name, (_, ours, _) in files.items() if ours != self._store.folder.read(name)]:
                raise IceError(f"{withheld[0]} holds what looks like a secret.", "Remove it, and sync again.")
            folder = self._store.folder
            hidden, blocklist = hidden_ids(folder), Blocklist(folder)
            hidden -= {memory.id for memory in folder.all_memories(with_comments=True)} if hidden else set()
            files |= {
                name: _merge_inputs(name, each, hidden, blocklist) for name, each in files.items() if is_page(name)
            }
            arrived = bring_in(editor, files, _validate_config)
            editor.change.subject = f"{len(arrived.added)} added, {len(arrived.removed)} removed"
        remote.point(BASE, theirs)
        remote.point(PUSHING, None)
        remote.set(_BASE_SHARES, str(self._shares_private).lower())
        self.incoming = IncomingChanges(
            self.incoming.added + arrived.added,
            self.incoming.removed + arrived.removed,
            self.incoming.raised + arrived.raised,
        )

    def _outgoing(self, theirs: str | None, their_blobs: dict[str, str]) -> dict[str, str]:
        """Return the files to push: the remote's with this vault's changes, less all that is private."""
        folder, remote, blobs = self._store.folder, self._remote, self._own_blobs()
        committed = {
            name: Document(name, remote.read(blob))
            for name, blob in remote.blobs("HEAD").items()
            if is_page(name) and (name in blobs or name == INBOX)
        }
        memories = [memory for page in committed.values() for memory in page.memories(with_comments=True)]
        published = memory_ids(Repository(folder.root), theirs) if any(map(is_private, memories)) else set()
        unshared, unchanged = unshared_ids(memories, published)
        hidden = hidden_ids(folder) - {memory.id for memory in memories}
        save_hidden_ids(folder, hidden)
        blocklist = Blocklist(folder)
        new_purges = self.record().purged - self.record(their_blobs).purged
        purging = Blocklist(folder, new_purges)  # A purged phrase goes for everyone.
        hidden -= blocklist.ids
        for name in filter(is_page, filter(self._is_synced, {*blobs, *their_blobs})):
            if blobs.get(name) == their_blobs.get(name):
                continue
            data = remote.read(their_blobs.get(name))
            seen, ours = Document(name, data), committed.get(name) or Document(name, b"")
            whole = ours.to_bytes()
            ours.remove(unshared)
            purged = {m.id for m in seen.memories(with_comments=True) if m.id in hidden and purging.blocks(wording(m))}
            seen.remove(unchanged | (hidden - purged))
            if (seen.to_bytes(), ours.to_bytes()) == (data, whole):
                continue
            if not purging.blocks("".join(seen.lines)):
                _blank_headings(seen, blocklist)
            blobs.pop(name, None)
            if page := with_own_changes(data, seen, ours):
                blobs[name] = remote.write(page)
        return blobs

    def _own_blobs(self) -> dict[str, str]:
        return {name: blob for name, blob in self._remote.blobs("HEAD").items() if self._is_synced(name)}

    def _base_blobs(self, base: str | None, theirs: str | None, their_blobs: dict[str, str]) -> dict[str, str]:
        """Return the files of the merge base.

        If the remote was reset, and not by a purge, what it lacks was never deleted.
        """
        blobs = self._remote.blobs(base)
        purges = {frozenset(self.record(each).purges) for each in (blobs, their_blobs, None)}
        if not theirs or not (len(purges) > 1 or self._remote.descends(theirs, base)):
            return {}
        has_private = self._remote.setting(_BASE_SHARES) == "true"
        return {name: blob for name, blob in blobs.items() if has_private or not is_from_conversations(name)}

    def _has_held(self, ids: set[str]) -> bool:
        folder = self._store.folder
        with folder.lock():
            is_in_files = any(memory.id in ids for memory in folder.all_memories(with_comments=True))
            return is_in_files or bool(Rewrite(Repository(folder.root), ids, None).objects_left())

    def _adopt_purges(self, purges: set[str], ids: set[str]) -> None:
        going = [memory for memory in self._store.folder.all_memories(with_comments=True) if memory.id in ids]
        if going:  # By id alone, since a notice may be logged.
            listed = ", ".join(memory.id for memory in going)
            self._store.reporter.notice(f"Purged on the remote, and still here: {listed}. `ice show ID` prints one.")
        if not (self._adopt and self._adopt(len(purges))):
            raise IceError(
                f"The remote has had {count(len(purges), 'purge')} that this vault has not, so nothing was pushed.",
                "Run `ice sync --yes` to take the same memories out of this vault and its history.",
            )
        with self._store.folder.lock():
            with self._store.changing("forget") as change:
                for name in self._store.folder.stamps():
                    scrub(change.document(name), ids, None)
            rewrite = Rewrite(Repository(self._store.folder.root), ids, None)
            rewrite.run()
            if left := rewrite.objects_left():
                raise IceError(
                    f"The git object {left[0]} still holds what the remote has purged.",
                    "Remove what keeps it in the vault's .git, such as a worktree or a .keep file, and sync again.",
                )
            current_notes(self._store).scrub()
        self._adopted |= purges
        self.incoming.removed.extend(going)
        self._store.reporter.notice(f"Adopted {count(len(purges), 'purge')}.")


def _validate_config(data: bytes) -> None:
    """Refuse settings that this version cannot read, which would lock the user out of their vault."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, CONFIG)).write_bytes(data)
        try:
            load_config(path)
        except IceError as error:
            problem = error.problem.replace(str(path), f"The remote's {CONFIG}")
            raise IceError(problem, "Nothing was changed. Upgrade ice, or have that file corrected.") from error
