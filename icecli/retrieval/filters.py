"""What a search may return."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from icecli.base.clock import from_iso, has_expired, now
from icecli.base.errors import BadArgument, require_choice
from icecli.retrieval.query import find_period
from icecli.vault.document import asked_about
from icecli.vault.layout import AGENT_MEMORY, MEMORY_KINDS, NOTE_KINDS

FILE_KINDS = ("code", "doc")
TURN_KINDS = ("turn", "tool")
COMMIT = "commit"
KINDS = (*MEMORY_KINDS, *FILE_KINDS, *TURN_KINDS, COMMIT)
CURRENT_KINDS = frozenset(KINDS) - {"archive"}


@dataclass(frozen=True)
class SearchFilter:
    kinds: Collection[str] = CURRENT_KINDS
    path: str | Path | None = None
    vectors: bool = True  # Whether the encoder may be loaded.
    deep: bool = False
    recent: Sequence[str] = ()  # What was just said, newest first.
    agent: str | None = None
    as_of: datetime | None = None

    def shows(self, kind: str, meta: dict[str, str]) -> bool:
        """Return whether a memory is of a wanted kind, is visible to this agent, and held at the time."""
        if meta.get("agent", self.agent) != self.agent or asked_about(meta):
            return False
        if meta.get("by") == f"{AGENT_MEMORY}{self.agent}":  # The agent has the original.
            return False
        if self.as_of is None:
            return kind in self.kinds and (kind == "archive" or not has_expired(meta))
        start, end = from_iso(meta.get("at", "")), from_iso(meta.get("until") or meta.get("expires", ""))
        was = meta.get("kind", "note") if kind == "archive" and end else kind
        return was in self.kinds and (start is None or start <= self.as_of) and (end is None or self.as_of < end)


def kinds_named(kind: str | None) -> Collection[str]:
    if kind is None:
        return CURRENT_KINDS
    require_choice("kind", kind, KINDS)
    return NOTE_KINDS if kind == "note" else (kind,)


def read_moment(text: str | None) -> datetime | None:
    """Parse the time for `--as-of`. A day, or a longer period, means its end."""
    if text is None:
        return None
    if "T" in text.upper().replace(" ", "T", 1)[10:11] and (moment := from_iso(text)):
        return moment
    period = find_period(text, now().date())
    if period is None or len(period.phrase) < len(text.strip()):
        raise BadArgument(f"{text!r} is no date.", "Give one such as 2026-03-01, 2026-03-01T14:30Z or yesterday.")
    return datetime.fromisoformat(f"{period.end}T00:00Z") - timedelta(seconds=1)
