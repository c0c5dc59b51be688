"""Keeps what was forgotten from coming back. Text is known only by a keyed hash, which stays under `local/`."""

import hashlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable

from icecli.base.errors import IceError
from icecli.base.files import write_atomically
from icecli.base.ids import make_id
from icecli.vault.folder import Folder
from icecli.vault.forgotten import FORGOTTEN, Forgotten

_FILE = "local/blocked.json"
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff\uac00-\ud7af]|[^\W_\u0e00-\u0eff\u3040-\u9fff\uac00-\ud7af]+")


class Blocklist:
    """An entry counts while its id is in the versioned record, so `undo` lifts it too."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self.ids = Forgotten.parse(folder.read(FORGOTTEN)).ids
        try:
            stored = json.loads(folder.read(_FILE) or "{}")
            self._key = bytes.fromhex(stored.get("key") or os.urandom(32).hex())
            self._entries: list[tuple[str, int, int, str]] = [(a, b, c, d) for a, b, c, d in stored.get("phrases", ())]
        except (ValueError, TypeError, AttributeError) as error:
            raise IceError(
                f"{folder.root / _FILE} is damaged.", "Delete it. What was forgotten stays blocked by its id."
            ) from error
        self._by_opening: dict[int, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
        for id_, first_length, size, digest in self._entries:
            if id_ in self.ids:
                self._by_opening[first_length][size].add(digest)

    def blocks(self, text: str) -> bool:
        """Whether it holds a blocked phrase, whatever the case and punctuation."""
        if not self._by_opening:
            return False
        words = _WORD.findall(text.casefold())
        return any(
            self._hash(words[at : at + size]) in digests
            for at, word in enumerate(words)
            if len(word) in self._by_opening
            for size, digests in self._by_opening[len(word)].items()
        )

    def fingerprint(self) -> str:
        """It changes whenever what is blocked does."""
        return make_id(*sorted(self.ids), *(digest for id_, _, _, digest in self._entries if id_ in self.ids))

    def add(self, phrases: Iterable[tuple[str, str]]) -> None:
        """Each is the id that it is forgotten under, and its text. The caller holds the lock."""
        split = [(id_, _WORD.findall(text.casefold())) for id_, text in phrases]
        self._save([*self._entries, *((id_, len(w[0]), len(w), self._hash(w)) for id_, w in split if w)])

    def lift(self, text: str) -> None:
        """The user has asked to remember exactly this again."""
        digest = self._hash(_WORD.findall(text.casefold()))
        if any(entry[3] == digest for entry in self._entries):
            self._save([entry for entry in self._entries if entry[3] != digest])

    def _hash(self, words: list[str]) -> str:
        return hashlib.blake2b(" ".join(words).encode("utf-8", "replace"), key=self._key, digest_size=12).hexdigest()

    def _save(self, entries: list[tuple[str, int, int, str]]) -> None:
        self._entries = list(dict.fromkeys(entries))
        stored = {"format": 1, "key": self._key.hex(), "phrases": self._entries}
        write_atomically(self._folder.inside(_FILE), json.dumps(stored).encode())
