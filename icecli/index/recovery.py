"""Runs work against the index, and rebuilds an index that is lost or damaged."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import TypeVar

from icecli.index.database import IndexBroken, IndexOutdated, IndexUnwritable
from icecli.index.embedding import embed_missing
from icecli.index.refresh import READER_WAIT_SECONDS, current_notes, refresh, sync_turns
from icecli.index.store import Store
from icecli.vault.blocklist import Blocklist
from icecli.vault.sources import load_sources

_KEY, _STATE = "all", "blocked"  # Among the ledger's states, which every version's database has a table for.

T = TypeVar("T")
ScanWorkspace = Callable[[Store], object]

_EMBED_SECONDS = 5.0
_REPLACE_WAIT_SECONDS = 10
_HAD_INDEX = "local/indexed"


def _share_blocklist(store: Store) -> None:
    if store.is_parent or not store.index.is_shared:
        return
    blocklist = Blocklist(store.folder)
    shared = store.ledger.state(_KEY, _STATE) or {}
    blocklist.keep_copy(shared)
    if blocklist.merged_into(shared) == shared:
        return
    try:
        with store.index.writing(READER_WAIT_SECONDS):
            store.ledger.set_state(_KEY, _STATE, blocklist.merged_into(store.ledger.state(_KEY, _STATE) or {}))
    except IndexUnwritable:
        store.reporter.notice_once("The database is busy. Other machines learn what was forgotten at the next command.")


def with_index(store: Store, work: Callable[[], T], scan: ScanWorkspace, *, is_hook: bool = False) -> T:
    """Refresh the index and run `work`, which must be safe to run twice.

    `scan` indexes the ingested folders if the index is new. A hook has only seconds, so it leaves a rebuild to the
    background job, and also the digests, of which there is one for each conversation.
    """
    stores = [*store.parents, store]

    def prepare(each: Store) -> None:
        each.reopen_if_replaced()
        _replace_if_outdated(each)
        _share_blocklist(each)
        if not (is_hook and _awaits_rebuild(each)):
            _build_if_new(each, scan)
        refresh(each, digests=not is_hook)

    try:
        for each in stores:
            prepare(each)
        return work()
    except IndexBroken as error:
        for each in stores:
            if each.index_path == error.path:
                each.discard_index()
            try:
                prepare(each)
            except IndexBroken:  # What damaged one may have damaged the others.
                each.discard_index()
                prepare(each)
        return work()


def awaits_rebuild(store: Store) -> bool:
    """Return whether its index, or a parent's, has been emptied and is not yet filled again."""
    return any(map(_awaits_rebuild, (*store.parents, store)))


def rebuild(store: Store, scan: ScanWorkspace) -> None:
    store.discard_index()
    _build_if_new(store, scan)


def _awaits_rebuild(store: Store) -> bool:
    if store.index.is_stand_in or store.index.get("built"):
        return False
    return store.folder.inside(_HAD_INDEX).exists() or bool(load_sources(store.folder))


def _replace_if_outdated(store: Store) -> None:
    """Discard an index of another version. The lock stops one process from deleting another's new index."""
    if not _is_outdated(store):
        return
    from filelock import FileLock

    with ExitStack() as held:
        with suppress(OSError):  # Then the index cannot be deleted either, which `discard_index` reports.
            held.enter_context(FileLock(store.folder.inside("cache/replacing"), timeout=_REPLACE_WAIT_SECONDS))
        if _is_outdated(store):
            store.discard_index()


def _is_outdated(store: Store) -> bool:
    try:
        _ = store.index
    except IndexOutdated:
        return True
    return False


def _build_if_new(store: Store, scan: ScanWorkspace) -> None:
    """Fill an empty index, unless another process is doing so. If that one dies, the next command takes over."""
    index = store.index
    if index.is_stand_in or index.get("built"):
        return
    from filelock import FileLock, Timeout

    try:
        with FileLock(store.folder.inside("cache/building"), timeout=0):
            if not index.get("built"):
                _build(store, scan)
    except Timeout:
        return  # Another process is at it; this one uses what is there so far.
    except (IndexUnwritable, OSError) as error:
        store.reporter.notice_once(f"The index could not be rebuilt, so results are partial: {error}")


def _build(store: Store, scan: ScanWorkspace) -> None:
    had_index = store.folder.inside(_HAD_INDEX)
    if had_index.exists() and store.index.is_shared:
        store.reporter.notice("The database has no index of this vault, so one is built from the files.")
    elif had_index.exists():
        store.reporter.notice("The index was missing, damaged or outdated, so it is rebuilt from the files.")
    current_notes(store)
    sync_turns(store, wait=120)
    sources = load_sources(store.folder)
    if sources:
        scan(store)
    if store.index.turns.spoken_count() or any(source.embed != "none" for source in sources):
        embed_missing(store, _EMBED_SECONDS)
    store.index.put("built", True)
    store.folder.private("local")
    had_index.touch()
