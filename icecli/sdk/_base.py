"""What every part of `Vault` shares: opening, closing, and one caller at a time."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Concatenate, ParamSpec, Self, TypeVar

from icecli.base.errors import IceError, VaultNotFound, from_os_error
from icecli.base.report import OnNotice, OnProgress, Reporter
from icecli.sdk import _opening
from icecli.store.notes import current_notes
from icecli.store.recovery import with_index
from icecli.store.store import Store
from icecli.store.vectors import fetch_models
from icecli.vault import discovery
from icecli.vault.document import Memory
from icecli.vault.layout import USERS_FOLDER

P = ParamSpec("P")
T = TypeVar("T")
V = TypeVar("V", bound="Base")
AnyPath = str | PathLike[str]


@contextmanager
def _os_errors_explained() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise from_os_error(error) from error


def operation(method: Callable[Concatenate[V, P], T]) -> Callable[Concatenate[V, P], T]:
    """Threads may share a vault; their calls take turns."""

    @functools.wraps(method)
    def guarded(self: V, /, *args: P.args, **kwargs: P.kwargs) -> T:
        with self._lock, _os_errors_explained():
            if method.__name__ not in (
                "close",
                "commit_edits",
                "announcements",
            ):  # `ice edit config` must be able to mend it.
                self._store.folder.config()
            return method(self, *args, **kwargs)

    return guarded


class Base:
    def __init__(self, _root: Path, _reporter: Reporter, _beneath: Path | None = None) -> None:
        self._store = Store(_root, _reporter, beneath=_beneath)
        self._lock = threading.RLock()

    @classmethod
    def open(
        cls,
        path: AnyPath,
        *,
        create: bool = False,
        on_notice: OnNotice | None = None,
        on_progress: OnProgress | None = None,
    ) -> Self:
        """Open the vault at `path`. Notices go to the `icecli` logger unless `on_notice` takes them."""
        reporter = Reporter(on_notice, on_progress)
        with _os_errors_explained():
            return cls(_opening.open_root(Path(path), create, reporter), reporter)

    @classmethod
    def discover(
        cls,
        start: AnyPath = ".",
        *,
        create: bool = False,
        on_notice: OnNotice | None = None,
        on_progress: OnProgress | None = None,
    ) -> Self:
        """Open the vault that `ICE_VAULT` names, or else the one in or above `start`."""
        reporter = Reporter(on_notice, on_progress)
        with _os_errors_explained():
            return cls(_opening.discover_root(Path(start).resolve(), create, reporter), reporter)

    @classmethod
    def open_global(
        cls, *, create: bool = False, on_notice: OnNotice | None = None, on_progress: OnProgress | None = None
    ) -> Self:
        """Open the vault whose rules and notes join every project's context."""
        if not create and not discovery.global_vault().exists():
            raise VaultNotFound("There is no global vault yet.", "`ice remember --global` makes one.")
        return cls.open(discovery.global_vault(), create=create, on_notice=on_notice, on_progress=on_progress)

    @classmethod
    def init(
        cls,
        path: AnyPath | None = None,
        *,
        approve: Callable[[Sequence[Memory]], bool] | None = None,
        on_notice: OnNotice | None = None,
        on_progress: OnProgress | None = None,
    ) -> Self:
        """Create a vault, or adopt one that came with a project once `approve` has seen its rules."""
        reporter = Reporter(on_notice, on_progress)
        with _os_errors_explained():
            vault = cls(_opening.init_root(Path(path) if path else None, approve, reporter), reporter)
            fetch_models(vault._store)
        return vault

    def for_user(self, user: str) -> Self:
        """That user's own vault. It sees this one's rules, notes and workspace, and nothing else of anyone's."""
        import hashlib

        if not user.strip():
            raise IceError("The user's name is empty.", "Give a name.")
        name = hashlib.sha256(user.encode("utf-8", "surrogatepass")).hexdigest()[:32]
        with _os_errors_explained():
            root = _opening.open_root(
                self._store.folder.inside(f"{USERS_FOLDER}/{name}"), True, Reporter(lambda _: None)
            )
        return type(self)(root, Reporter(self._store.reporter.notice), self.path)

    @property
    def path(self) -> Path:
        return self._store.folder.root

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @operation
    def close(self) -> None:
        self._store.close()

    @operation
    def _indexed(self, work: Callable[[], T]) -> T:
        """Run work that needs the index, and may be run twice."""
        return with_index(self._store, work)

    def _written(self, work: Callable[[], T]) -> T:
        """As `_indexed`, for work that changes the markdown."""
        with self._lock:
            result = self._indexed(work)
            self._indexed(lambda: current_notes(self._store))
            with _os_errors_explained():
                fetch_models(self._store, insist=False)
        return result


def resolved(paths: Sequence[AnyPath]) -> list[Path]:
    return [Path(path).expanduser().resolve() for path in paths]


def positive(name: str, number: int) -> int:
    if number < 1:
        raise IceError(f"The {name} cannot be {number}.", "Give a number above zero.")
    return min(number, 10**9)
