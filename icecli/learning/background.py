"""The conversations that wait for the curator to read them in the background, and when each is due."""

import json
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from icecli.base.errors import IceError
from icecli.base.files import write_atomically
from icecli.base.ids import make_id
from icecli.conversations.sessions import session_header
from icecli.index.store import Store
from icecli.models.choices import has_curator_choice

_IDLE_SECONDS = 20 * 60  # Some agents have no event for the end, and any may be killed.
_FIRST_RETRY_SECONDS = 10 * 60
_LAST_RETRY_SECONDS = 24 * 3600


@dataclass(frozen=True)
class _Waiting:
    session: str
    agent: str
    due: float
    failures: int = 0

    def after_failure(self) -> "_Waiting":
        delay = min(_FIRST_RETRY_SECONDS * 2**self.failures, _LAST_RETRY_SECONDS)
        return replace(self, due=time.time() + delay, failures=self.failures + 1)


def schedule(vault: Path, session: str, agent: str, *, has_ended: bool) -> None:
    """Queue a conversation for the curator. What is said while the vault has no curator is not queued."""
    from icecli.models.catalog import curator_name

    if curator_name(vault) is None:
        return
    entry = _Waiting(session, agent, time.time() + (0 if has_ended else _IDLE_SECONDS))
    with _lock(vault):
        before = _read(_path(vault, entry))
        if before and before.failures:
            entry = replace(before, due=max(before.due, entry.due))
        _write(vault, entry)


def curator_to_offer(vault: Path, connected: Sequence[str]) -> str | None:
    """Return an installed agent, preferably a connected one. None once this vault has a choice, even of `none`."""
    from icecli.models import programs

    if not connected or has_curator_choice(vault):
        return None
    return min(programs.installed_agents(), key=lambda name: name.partition(":")[2] not in connected, default=None)


def count_waiting(vault: Path) -> int:
    return len(_waiting(vault))


def is_due(vault: Path) -> bool:
    return has_curator_choice(vault) and bool(_due(vault))


def curate(store: Store, seconds: float) -> None:
    """Read what is due, the latest first. No call starts after `seconds`, or beyond the daily cap."""
    from icecli.learning.compact import compact
    from icecli.models import catalog, usage
    from icecli.models.language import ModelFailed

    vault, deadline = store.folder.root, time.monotonic() + seconds
    while (due := _due(vault)) and time.monotonic() < deadline and usage.calls_left():
        if not catalog.curator_name(vault):
            return
        entry = due[0]
        try:
            model = catalog.open_curator(vault, None, store.reporter)
            id_ = session_header(store.ledger, entry.session).id
            report = compact(store, [id_], model, background=True, seconds=deadline - time.monotonic())
        except usage.CapReached:
            return
        except IceError as error:
            usage.record_failure(error)
            for each in due if isinstance(error, ModelFailed) else [entry]:  # The others would fail alike.
                _settle(vault, each, each.after_failure())
            continue
        if report.unread:
            _settle(vault, entry, entry.after_failure())
        elif time.monotonic() < deadline:
            _settle(vault, entry, None)


def _settle(vault: Path, entry: _Waiting, successor: _Waiting | None) -> None:
    with _lock(vault):
        if successor:
            _write(vault, successor)
        elif _read(_path(vault, entry)) == entry:  # Otherwise more was said meanwhile.
            _path(vault, entry).unlink()


def _due(vault: Path) -> list[_Waiting]:
    due = [entry for entry in _waiting(vault) if entry.due <= time.time()]
    return sorted(due, key=lambda entry: (entry.failures, -entry.due))


def _waiting(vault: Path) -> list[_Waiting]:
    return [entry for path in (vault / "local" / "curate").glob("*.json") if (entry := _read(path))]


def _read(path: Path) -> _Waiting | None:
    try:
        return _Waiting(**json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):  # `ice compact` still finds what is unread.
        return None


def _write(vault: Path, entry: _Waiting) -> None:
    write_atomically(_path(vault, entry), json.dumps(asdict(entry)).encode())


def _path(vault: Path, entry: _Waiting) -> Path:
    return vault / "local" / "curate" / f"{make_id(entry.session, entry.agent)}.json"


def _lock(vault: Path) -> AbstractContextManager[object]:
    from filelock import FileLock

    return FileLock(vault / "local" / "curate.lock")
