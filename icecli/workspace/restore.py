"""Brings ingested folders back into a new index, in passing: the user asked for something else, and is waiting."""

from pathlib import Path

from icecli.store.store import Store
from icecli.vault.sources import Source, load_sources
from icecli.workspace.commits import sync_commits
from icecli.workspace.scan import scan_source
from icecli.workspace.walk import Walker

_MOST_BYTES = 64 * 2**20  # A larger folder could take minutes, and waits for `ice ingest`.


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
