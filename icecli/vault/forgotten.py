"""The versioned record of what must not come back. It holds ids, never text."""

from dataclasses import dataclass, field

from icecli.base.encoding import decode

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
