"""Tells the user what is going on: notices, progress, and a log of faults that nobody was watching."""

from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

from icecli.base.clock import now, to_second
from icecli.base.encoding import one_line, repair
from icecli.base.files import ice_home

OnNotice = Callable[[str], None]
OnProgress = Callable[[str, int, int], None]  # Stage, done, total (0 when unknown).
SEARCHABLE = "Preparing vectors"  # An ingest's words are saved. The total is the chunks that have no vector.

_NAME = "hook.log"
_KEPT_LINES = 200
_SHOWN_FOR = timedelta(days=3)


class Reporter:
    def __init__(self, on_notice: OnNotice | None = None, on_progress: OnProgress | None = None) -> None:
        self._on_notice = on_notice or _log
        self._on_progress = on_progress
        self._said: set[str] = set()

    def notice(self, message: str) -> None:
        self._on_notice(message)

    def notice_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self.notice(message)

    def progress(self, stage: str, done: int, total: int) -> None:
        if self._on_progress:
            self._on_progress(stage, done, total)


def _log(message: str) -> None:
    import logging

    logging.getLogger("icecli").warning(message)


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def log_fault(vault: Path | None, message: str) -> None:
    """Append to the vault's log, or to the one in ICE_HOME if that cannot be written."""
    from icecli.base.secrets import redact

    line = f"{to_second(now())} {one_line(redact(repair(message)), 400)}"
    for path in _logs(vault):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("\n".join([*_lines(path)[-_KEPT_LINES:], line, ""]), "utf-8")
            return
        except OSError:
            continue


def recent_faults(vault: Path) -> list[str]:
    since = to_second(now() - _SHOWN_FOR)
    return sorted(line for path in _logs(vault) for line in _lines(path) if line >= since)[-5:]


def erase_faults(vault: Path, holds: Callable[[str], bool]) -> None:
    """Remove the log lines that quote what is being purged."""
    for path in _logs(vault):
        lines = _lines(path)
        if (kept := [line for line in lines if not holds(line)]) != lines:
            path.write_text("\n".join([*kept, ""]), "utf-8")


def _logs(vault: Path | None) -> list[Path]:
    return [*([vault / "local" / _NAME] if vault else []), ice_home() / _NAME]


def _lines(path: Path) -> list[str]:
    return path.read_text("utf-8", "replace").splitlines() if path.is_file() else []
