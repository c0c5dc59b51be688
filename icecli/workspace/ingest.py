"""`ice ingest`: records the folders that the user named, indexes them, and restores them in a new index."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from icecli.base.errors import IceError, require_choice
from icecli.base.report import SEARCHABLE
from icecli.index.embedding import EMBED_MODES, embed_missing, fetch_models, seconds_for
from icecli.index.index import Index
from icecli.index.store import Store
from icecli.vault.folder import Folder
from icecli.vault.sources import Source, add_source, load_sources, remove_source
from icecli.workspace.commits import sync_commits
from icecli.workspace.files import in_own_checkout, linked_checkout
from icecli.workspace.scan import Scan, scan_source
from icecli.workspace.walk import Walker

_MOST_BYTES = 64 * 2**20  # A larger folder could take minutes, and waits for `ice ingest`.


@dataclass(frozen=True)
class IngestReport:
    """Files by outcome; `chunks`, `vectors` and `commits` are the whole workspace's."""

    indexed: int
    unchanged: int
    removed: int
    skipped: dict[str, int]
    chunks: int
    vectors: int
    commits: int = 0


def _require_readable(paths: Sequence[Path]) -> None:
    for path in paths:
        if not (path.is_dir() or path.is_file()):
            problem = "is not a plain file or folder" if path.exists() else "does not exist"
            raise IceError(
                f"{path} {problem}.",
                "Check the path. `ice ingest --remove PATH` drops a folder that has gone.",
            )


def ingest(store: Store, paths: Sequence[Path], embed: str, ignore: bool | None) -> IngestReport:
    """Index the folders at `paths`. With none, scan every ingested folder again."""
    require_choice("embed mode", embed, EMBED_MODES)
    _require_readable(paths)
    store.require_index()
    for path in paths:
        if path.is_relative_to(store.folder.root):
            raise IceError(f"{path} is in the vault, which is always indexed.", "Name a project folder.")
    if linked := linked_checkout(store):  # A worktree is no second source: it stands in for the main checkout.
        twins = {path: linked[1] / path.relative_to(linked[0]) for path in paths if path.is_relative_to(linked[0])}
        paths = [twins[path] if path in twins and twins[path].exists() else path for path in paths]
    before = _keys(store.folder)
    added = [add_source(store.folder, path, ignore=ignore, embed=embed) for path in paths]
    removed = _drop_unlisted(store.folder, store.index, before)
    sources = {source.key: source for source in load_sources(store.folder)}
    if paths:
        wanted = dict.fromkeys((source.key, part) for source, part in added if source.key in sources)
        scans = [scan_source(store, in_own_checkout(store, sources[key]), part) for key, part in wanted]
        for key in dict.fromkeys(key for key, _ in wanted):
            sync_commits(store, sources[key])
    else:
        scans = scan_all(store)
    if embed != "none" and any(source.embed != "none" for source in sources.values()):
        store.reporter.progress(SEARCHABLE, 0, len(store.index.files.words) - len(store.index.files.vectors))
    fetch_models(store.reporter, encoder=embed != "none")
    embed_missing(store, seconds_for(store.folder, embed))
    return _report(store.index, scans, removed)


def remove(store: Store, paths: Sequence[Path]) -> IngestReport:
    store.require_index()
    before = _keys(store.folder)
    for path in paths:
        remove_source(store.folder, path)
    removed = _drop_unlisted(store.folder, store.index, before)
    partial = [s for s in load_sources(store.folder) if s.root.is_dir() and any(s.root in p.parents for p in paths)]
    return _report(store.index, _scan(store, partial), removed)


def scan_all(store: Store) -> list[Scan]:
    present = []
    for source in load_sources(store.folder):
        if source.root.is_dir():
            present.append(source)
        else:
            store.reporter.notice_once(source.missing_notice())
    return _scan(store, present)


def _scan(store: Store, sources: Sequence[Source]) -> list[Scan]:
    """Index the files first, so that they are searchable while the commits are read."""
    scans = [scan_source(store, in_own_checkout(store, source)) for source in sources]
    for source in sources:
        sync_commits(store, source)
    return scans


def _keys(folder: Folder) -> set[str]:
    return {source.key for source in load_sources(folder)}


def _drop_unlisted(folder: Folder, index: Index, before: set[str]) -> int:
    """Drop the folders that are no longer listed. A shared index also has other machines' folders, which stay."""
    files, commits, dropped = index.files, index.commits, 0
    with index.writing():
        for key in (before if index.is_shared else {*files.sources(), *commits.sources()}) - _keys(folder):
            if commits.is_available():
                commits.drop(key)
            states = files.states(key)
            dropped += sum(not skipped for _, _, skipped in states.values())
            files.remove(key, states.keys())
    return dropped


def _report(index: Index, scans: list[Scan], removed: int) -> IngestReport:
    return IngestReport(
        indexed=sum(scan.indexed for scan in scans),
        unchanged=sum(scan.unchanged for scan in scans),
        removed=removed + sum(scan.removed for scan in scans),
        skipped=dict(sum((scan.skipped for scan in scans), Counter[str]()).most_common()),
        chunks=len(index.files.words),
        vectors=len(index.files.vectors),
        commits=len(index.commits.words),
    )


def scan_small_sources(store: Store) -> None:
    for source in load_sources(store.folder):
        if not source.root.is_dir():
            store.reporter.notice_once(source.missing_notice())
        elif _size(source, store.folder.root) <= _MOST_BYTES:
            scan_source(store, source)
            sync_commits(store, source)


def _size(source: Source, vault: Path) -> int:
    walker = Walker(source.root, vault)
    for part, ignore in source.parts.items():
        walker.add(part, ignore=ignore)
    return sum(walker.listing.sizes.values())
