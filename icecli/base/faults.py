"""A log for what goes wrong where nobody is watching. `ice status` shows it."""

from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

from icecli.base.clock import now, to_second
from icecli.base.encoding import one_line, repair
from icecli.base.files import ice_home
from icecli.base.secrets import redact

_NAME = "hook.log"
_KEPT_LINES = 200
_SHOWN_FOR = timedelta(days=3)


def log_fault(vault: Path | None, message: str) -> None:
    """In the vault, or in the user's own folder when there is none to write to."""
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
    """A fault may quote what is being purged."""
    for path in _logs(vault):
        lines = _lines(path)
        if (kept := [line for line in lines if not holds(line)]) != lines:
            path.write_text("\n".join([*kept, ""]), "utf-8")


def _logs(vault: Path | None) -> list[Path]:
    return [*([vault / "local" / _NAME] if vault else []), ice_home() / _NAME]


def _lines(path: Path) -> list[str]:
    return path.read_text("utf-8", "replace").splitlines() if path.is_file() else []
