"""Short stable ids, and the lookup of one by its prefix."""

import hashlib
from collections.abc import Iterable

from icecli.base.errors import IceError

_ALPHABET = "0123456789abcdefghjkmnpqrstvwxyz"  # No i, l, o or u: they are misread.


def make_id(*parts: str) -> str:
    """Hash `parts` to an id of ten characters."""
    digest = hashlib.blake2b("\0".join(parts).encode("utf-8", "surrogatepass"), digest_size=8).digest()
    number = int.from_bytes(digest)
    return "".join(_ALPHABET[number >> shift & 31] for shift in range(0, 50, 5))


def resolve_prefix(prefix: str, ids: Iterable[str]) -> str | None:
    """Return the one id that starts with `prefix`, or None. Raise if several do."""
    matches = sorted({known for known in ids if prefix and known.startswith(prefix)})
    if prefix in matches:
        return prefix
    if len(matches) > 1:
        raise IceError(f"{prefix!r} could mean {', '.join(matches[:5])}.", "Give more of the id.")
    return matches[0] if matches else None
