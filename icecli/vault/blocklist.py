"""Keeps what was forgotten from coming back. Memories are known by id, and text only by a salted hash."""

import hashlib
import json
import re
import unicodedata
from collections import defaultdict
from dataclasses import astuple, dataclass, field
from typing import Any

from icecli.base.encoding import decode, without_escapes
from icecli.base.errors import IceError
from icecli.base.files import write_atomically
from icecli.base.ids import make_id
from icecli.vault.folder import Folder
from icecli.vault.phrase import Phrase, readings

FORGOTTEN = "forgotten.txt"
PURGING = "local/purging"  # What a purge that has not ended is to remove, as ids and a hash.
_HEADER = "# Ids of forgotten memories and turns. Import, compaction and sync do not bring them back."
_FORGOT, _PURGED, _PURGE = "forgot", "purged", "purge"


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


OWN_FILE, SHARED_FILE = "local/blocked.json", "local/blocked-elsewhere.json"
Shared = dict[str, list[Any] | None]  # A user's phrases on all machines, by digest. None for one that was lifted.
_WORD = r"[\u0e00-\u0eff\u3040-\u9fff\uac00-\ud7af]|[^\W_\u0e00-\u0eff\u3040-\u9fff\uac00-\ud7af]+"  # Slow to compile.


class Blocklist:
    """An entry counts while its id is in the versioned record, so `undo` lifts it too."""

    def __init__(self, folder: Folder, ids: set[str] | None = None) -> None:
        """`ids` stand in for that record."""
        self._folder = folder
        if ids is None:
            ids = Forgotten.parse(folder.read(FORGOTTEN)).ids
        self.ids = ids
        name = OWN_FILE
        try:
            stored = json.loads(folder.read(name) or "{}")
            self._own = {Phrase(*fields): str(id_) for id_, *fields in stored.get("texts", ())}
            self._lifted = set(stored.get("lifted", ()))
            self._released = _WordHashes(stored, self.ids)
            name = SHARED_FILE
            self._shared: Shared = json.loads(folder.read(name) or "{}")
            elsewhere = [Phrase(*fields) for fields in self._shared.values() if fields]
        except (ValueError, TypeError, AttributeError) as error:
            raise IceError(
                f"{folder.root / name} is damaged.", "Delete it. What was forgotten stays blocked by its id."
            ) from error
        lifted = self._lifted | {digest for digest, fields in self._shared.items() if not fields}
        phrases = [phrase for phrase, id_ in self._own.items() if id_ in self.ids]
        phrases += [phrase for phrase in elsewhere if phrase not in self._own]
        self._phrases = [phrase for phrase in phrases if phrase.digest not in lifted]

    def blocks(self, text: str) -> bool:
        """Whether it holds a blocked phrase."""
        read = readings(text) if self._phrases else []
        return any(phrase.is_in(read) for phrase in self._phrases) or self._released.blocks(text)

    def fingerprint(self) -> str:
        """It changes whenever what is blocked does."""
        released = (digest for id_, _, _, digest in self._released.entries if id_ in self.ids)
        return make_id(*sorted(self.ids), *released, *sorted(phrase.digest for phrase in self._phrases))

    def add(self, id_: str, phrase: Phrase) -> None:
        """`id_` is what it is forgotten under. The caller holds the lock."""
        self._own[phrase] = id_
        self._save()

    def lift(self, text: str) -> None:
        """The user has asked to remember exactly this again. The caller holds the lock."""
        lifted = {phrase.digest for phrase in self._phrases if phrase.is_exactly(text)}
        self._lifted |= lifted
        if self._released.lift(text) or lifted:
            self._save()

    def merged_into(self, shared: Shared) -> Shared:
        """With what was forgotten, undone and lifted on this machine."""
        merged = dict(shared)
        for phrase, id_ in self._own.items():
            if id_ in self.ids:
                merged.setdefault(phrase.digest, list(astuple(phrase)))
            elif merged.get(phrase.digest):
                del merged[phrase.digest]
        return merged | dict.fromkeys(self._lifted)

    def keep_copy(self, shared: Shared) -> None:
        if shared != self._shared:
            self._folder.private("local")
            write_atomically(self._folder.inside(SHARED_FILE), json.dumps(shared).encode())

    def _save(self) -> None:
        stored = {
            "format": 1,
            "key": self._released.key.hex(),
            "phrases": self._released.entries,
            "texts": [(id_, *astuple(phrase)) for phrase, id_ in self._own.items()],
            "lifted": sorted(self._lifted),
        }
        write_atomically(self._folder.inside(OWN_FILE), json.dumps(stored).encode())


class _WordHashes:
    """Version 0.1 kept a phrase as a keyed hash of its whole words, which cannot be converted."""

    def __init__(self, stored: dict[str, Any], ids: set[str]) -> None:
        self.key = bytes.fromhex(stored.get("key", ""))
        self.entries: list[tuple[str, int, int, str]] = [(a, b, c, d) for a, b, c, d in stored.get("phrases", ())]
        self._by_opening: dict[int, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
        for id_, first_length, size, digest in self.entries:
            if id_ in ids:
                self._by_opening[first_length][size].add(digest)

    def blocks(self, text: str) -> bool:
        if not self._by_opening:
            return False
        forms = {text, without_escapes(text), unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)}
        return any(
            self._hash(words[at : at + size]) in digests
            for words in (re.findall(_WORD, form.casefold()) for form in forms)
            for at, word in enumerate(words)
            if len(word) in self._by_opening
            for size, digests in self._by_opening[len(word)].items()
        )

    def lift(self, text: str) -> bool:
        digest, before = self._hash(re.findall(_WORD, text.casefold())), len(self.entries)
        self.entries = [entry for entry in self.entries if entry[3] != digest]
        return len(self.entries) < before

    def _hash(self, words: list[str]) -> str:
        return hashlib.blake2b(" ".join(words).encode("utf-8", "replace"), key=self.key, digest_size=12).hexdigest()
