"""How current the index of the workspace is."""

from datetime import timedelta

from icecli.base.clock import from_iso, now
from icecli.index.index import Index
from icecli.vault.folder import Folder
from icecli.vault.sources import load_sources

WATCHER_LOCK = "local/watching"
_OLD = timedelta(days=1)


def is_watched(folder: Folder) -> bool:
    from filelock import FileLock, Timeout

    path = folder.inside(WATCHER_LOCK)
    try:
        if path.exists():
            with FileLock(path, timeout=0):
                return False
    except (Timeout, OSError) as error:
        return isinstance(error, Timeout)
    return False


def old_scans(folder: Folder, index: Index) -> list[str]:
    """A line of advice for each folder that nothing has looked at for a day."""
    times = {source.root: from_iso(index.get(f"scanned:{source.key}", "")) for source in load_sources(folder)}
    old = {root: time for root, time in times.items() if time and now() - time > _OLD and root.is_dir()}
    if not old or is_watched(folder):
        return []
    return [
        f"{root} was last scanned on {time:%Y-%m-%d}, so newer files are missing. Run `ice ingest`, or `ice watch`."
        for root, time in old.items()
    ]


def unfinished_scans(folder: Folder, index: Index) -> list[str]:
    """A line of advice for each folder whose first scan into this index is under way, cut off or not begun."""
    sources = [] if index.is_stand_in else load_sources(folder)
    return [
        f"{source.root} is not fully indexed, so some of its files are missing. `ice ingest` finishes it."
        for source in sources
        if not index.get(f"scanned:{source.key}") and source.root.is_dir()
    ]
