"""Times are UTC, and stored as ISO 8601 text so that they sort. Dates are shown in the user's time zone."""

from datetime import UTC, datetime


def now() -> datetime:
    return datetime.now(UTC)


def to_minute(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%MZ")


def from_iso(text: str) -> datetime | None:
    """Parse an ISO time, or return None if the text is not one."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def local_date(time: str | None) -> str:
    """Return the local date of a stored time. A bare date, or invalid text, is returned as written."""
    written = (time or "")[:10]
    is_bare_date = time in (written, f"{written}T00:00:00Z")  # The second is how a transcript's bare date is stored.
    moment = from_iso(time) if time and not is_bare_date else None
    try:
        return moment.astimezone().date().isoformat() if moment else written
    except (OverflowError, ValueError):
        return written  # At the very edge of the calendar.


def to_second(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def has_expired(meta: dict[str, str]) -> bool:
    expires = from_iso(meta.get("expires", ""))
    return expires is not None and expires <= now()
