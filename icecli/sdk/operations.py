"""Runs each call on an open vault: one thread at a time, with valid text, a fresh index, and OS errors explained.

The decorators work on a method of any object that holds its vault in `_store`.
"""

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from icecli.base.encoding import repair_all
from icecli.base.errors import BadArgument, from_os_error
from icecli.index.embedding import fetch_models
from icecli.index.recovery import with_index
from icecli.index.store import Store
from icecli.vault.blocklist import PURGING


class HasStore(Protocol):
    _store: Store


P = ParamSpec("P")
T = TypeVar("T")
S = TypeVar("S", bound=HasStore)
AnyPath = str | PathLike[str]


@contextmanager
def os_errors_explained() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise from_os_error(error) from error


@contextmanager
def exclusive(store: Store) -> Iterator[None]:
    """Hold the vault for this thread, so that threads that share it take turns."""
    with store.thread_lock, os_errors_explained():
        yield


def run_indexed(store: Store, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Refresh the index and run `work`. If the index turns out to be damaged, rebuild it and run `work` again."""
    with exclusive(store):
        store.folder.config()
        if (store.folder.root / PURGING).exists():
            store.reporter.notice_once(
                "A purge has not ended. If it was interrupted, the next change to a memory finishes it."
            )
        return with_index(store, functools.partial(work, *args, **kwargs), _scan_workspace)


def run_changing(store: Store, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Run `work` that edits the markdown."""
    with exclusive(store):
        if (store.folder.root / PURGING).exists():
            from icecli.memory.forget import finish_purge

            with_index(store, functools.partial(finish_purge, store), _scan_workspace)
        result = run_indexed(store, work, *args, **kwargs)
        run_indexed(store, lambda: None)  # Index the edit now, so that the next read need not.
        fetch_models(store.reporter, insist=False)
    return result


def run_without_rebuilding(store: Store, work: Callable[[], T]) -> T:
    """Run `work` for a hook, which has only seconds. An index that must be rebuilt is used as it is."""
    with exclusive(store):
        store.folder.config()
        return with_index(store, work, _scan_workspace, is_hook=True)


def reads_files(method: Callable[Concatenate[S, P], T]) -> Callable[Concatenate[S, P], T]:
    """Decorate a method that needs no index."""

    @functools.wraps(method)
    def guarded(self: S, /, *args: P.args, **kwargs: P.kwargs) -> T:
        with exclusive(self._store):
            self._store.folder.config()
            return _call(method, self, *args, **kwargs)

    return guarded


def uses_index(method: Callable[Concatenate[S, P], T]) -> Callable[Concatenate[S, P], T]:
    """Decorate a method that needs the index. The method must be safe to run twice."""

    @functools.wraps(method)
    def guarded(self: S, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run_indexed(self._store, _call, method, self, *args, **kwargs)

    return guarded


def changes_memories(method: Callable[Concatenate[S, P], T]) -> Callable[Concatenate[S, P], T]:
    """Decorate a method that edits the markdown. As with `uses_index`, it must be safe to run twice."""

    @functools.wraps(method)
    def guarded(self: S, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run_changing(self._store, _call, method, self, *args, **kwargs)

    return guarded


def resolved(paths: Sequence[AnyPath]) -> list[Path]:
    return [Path(path).expanduser().resolve() for path in paths]


def positive(name: str, number: int) -> int:
    if number < 1:
        raise BadArgument(f"The {name} cannot be {number}.", "Give a number above zero.")
    return min(number, 10**9)


def _call(method: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call `method` with its text arguments repaired. A path keeps its bytes, since it must still name its file."""
    call = inspect.signature(method).bind(*args, **kwargs)
    for name, value in call.arguments.items():
        if "Path" not in str(call.signature.parameters[name].annotation):
            call.arguments[name] = repair_all(value)
    return method(*call.args, **call.kwargs)


def _scan_workspace(store: Store) -> None:
    from icecli.workspace.ingest import scan_small_sources

    scan_small_sources(store)
