"""Keeps what was forgotten from coming back. Memories are known by id, and text only by a salted hash."""

import json
from dataclasses import astuple, dataclass, field
from typing import Any

from icecli.base.encoding import decode
from icecli.base.errors import IceError
from icecli.base.files import write_atomically
from icecli.base.ids import make_id
from icecli.base.stored_hashes import BlockedWordHashes
from icecli.vault.folder import Folder
from icecli.vault.phrase import Phrase, readings

FORGOTTEN = "forgotten.txt"
PURGING = "local/purging"  # What a purge that has not ended is to remove, as ids and a hash.
_HEADER = "# Ids of forgotten memories and turns. Import, compaction and sync do not bring them back."
_FORGOT, _PURGED, _PURGE = "forgot", "purged", "purge"

OWN_FILE, SHARED_FILE = "local/blocked.json", "local/blocked-elsewhere.json"
Shared = dict[str, list[Any] | None]  # A user's phrases on all machines, by checksum. None for one that was lifted.


@dataclass
class Forgotten:
    ids: set[str] = field(default_factory=set)
    purged: set[str] = field(default_factory=set)  # Those that were also taken out of history.
    purges: set[str] = field(default_factory=set)  # One id for each purge, so that clones can count them.

    @classmethod
    def parse(cls, data: bytes) -> "Forgotten":
        found = cls()
        lists = {_FORGOT: found.ids, _PURGED: found.purged, _PURGE: found.purges}
        for line in (decode(data) or "").splitlines():
            word, _, id_ = line.strip().partition(" ")
            lists.get(word, set()).add(id_)
        found.ids |= found.purged
        return found

    def to_bytes(self) -> bytes:
        lists = {_PURGE: self.purges, _PURGED: self.purged, _FORGOT: self.ids - self.purged}
        lines = [f"{word} {id_}" for word, ids in lists.items() for id_ in sorted(ids)]
        return "\n".join([_HEADER, *lines, ""]).encode() if lines else b""


class Blocklist:
    """An entry counts while its id is in the versioned record, so `undo` lifts it too."""

    def __init__(self, folder: Folder, ids: set[str] | None = None) -> None:
        """Load the blocklist. `ids`, if given, replace the vault's record of forgotten ids."""
        self._folder = folder
        if ids is None:
            ids = Forgotten.parse(folder.read(FORGOTTEN)).ids
        self.ids = ids
        name = OWN_FILE
        try:
            stored = json.loads(folder.read(name) or "{}")
            self._own = {Phrase(*fields): str(id_) for id_, *fields in stored.get("texts", ())}
            self._lifted = set(stored.get("lifted", ()))
            self._word_hashes = BlockedWordHashes(stored, self.ids)
            name = SHARED_FILE
            self._shared: Shared = json.loads(folder.read(name) or "{}")
            elsewhere = [Phrase(*fields) for fields in self._shared.values() if fields]
        except (ValueError, TypeError, AttributeError) as error:
            raise IceError(
                f"{folder.root / name} is damaged.", "Delete it. What was forgotten stays blocked by its id."
            ) from error
        lifted = self._lifted | {checksum for checksum, fields in self._shared.items() if not fields}
        phrases = [phrase for phrase, id_ in self._own.items() if id_ in self.ids]
        phrases += [phrase for phrase in elsewhere if phrase not in self._own]
        self._phrases = [phrase for phrase in phrases if phrase.checksum not in lifted]

    def blocks(self, text: str) -> bool:
        """Return whether it holds a blocked phrase."""
        read = readings(text) if self._phrases else []
        return any(phrase.is_in(read) for phrase in self._phrases) or self._word_hashes.blocks(text)

    def fingerprint(self) -> str:
        """Return a hash that changes whenever what is blocked does."""
        old = (checksum for id_, _, _, checksum in self._word_hashes.entries if id_ in self.ids)
        return make_id(*sorted(self.ids), *old, *sorted(phrase.checksum for phrase in self._phrases))

    def add(self, id_: str, phrase: Phrase) -> None:
        """Block a phrase, which is forgotten under `id_`. The caller holds the lock."""
        self._own[phrase] = id_
        self._save()

    def lift(self, text: str) -> None:
        """Unblock a phrase that the user has asked to remember again. The caller holds the lock."""
        lifted = {phrase.checksum for phrase in self._phrases if phrase.is_exactly(text)}
        self._lifted |= lifted
        if self._word_hashes.lift(text) or lifted:
            self._save()

    def merged_into(self, shared: Shared) -> Shared:
        """Return the shared blocklist with what was forgotten, undone and lifted on this machine."""
        merged = dict(shared)
        for phrase, id_ in self._own.items():
            if id_ in self.ids:
                merged.setdefault(phrase.checksum, list(astuple(phrase)))
            elif merged.get(phrase.checksum):
                del merged[phrase.checksum]
        return merged | dict.fromkeys(self._lifted)

    def keep_copy(self, shared: Shared) -> None:
        if shared != self._shared:
            self._folder.private("local")
            write_atomically(self._folder.inside(SHARED_FILE), json.dumps(shared).encode())

    def _save(self) -> None:
        stored = {
            "format": 1,
            "key": self._word_hashes.key.hex(),
            "phrases": self._word_hashes.entries,
            "texts": [(id_, *astuple(phrase)) for phrase, id_ in self._own.items()],
            "lifted": sorted(self._lifted),
        }
        write_atomically(self._folder.inside(OWN_FILE), json.dumps(stored).encode())
