"""Keeps the index of one ingested folder in step with its files."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from icecli.base.clock import now, to_minute
from icecli.base.report import Reporter, count
from icecli.index.files import Files
from icecli.index.index import Index
from icecli.index.store import Store
from icecli.vault.sources import WHOLE, Source
from icecli.workspace.analyse import FileJob, Results, analyse_all
from icecli.workspace.files import unless_forgotten
from icecli.workspace.walk import Listing, Walker

_BATCH_BYTES = 512 * 1024
_BATCHES_PER_COMMIT = 16
_PARSE_UP_TO_BYTES = 100 * 2**20  # A larger pass uses the quick outline.
_TIDY_AFTER_FILES = 500


@dataclass
class Scan:
    """What one pass over a folder found."""

    indexed: int = 0
    unchanged: int = 0
    removed: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    listing: Listing = field(default_factory=Listing)


def scan_source(store: Store, source: Source, under: str = WHOLE) -> Scan:
    """Index what is new or changed in `source`, or in the part of it `under` a path."""
    scan = apply_listing(
        store,
        source,
        _list(store.folder.root, store.reporter, source, under),
        store.index.files.states(source.key, under),
    )
    _warn_if_another_project(store.index, store.reporter, source, scan)
    if under == WHOLE or under in source.parts:
        mark_scanned(store.index, source)
    return scan


def mark_scanned(index: Index, source: Source) -> None:
    index.put(f"scanned:{source.key}", to_minute(now()))
    index.put(f"root:{source.key}", str(source.root))


def apply_listing(store: Store, source: Source, listing: Listing, known: dict[str, tuple[int, str, str]]) -> Scan:
    """Make the `known` files into the listed ones."""
    index, reporter, files = store.index, store.reporter, store.index.files
    gone = known.keys() - listing.stamps.keys()
    scan = Scan(removed=sum(not known[path][2] for path in gone), skipped=listing.skipped, listing=listing)
    changed = []
    for path, stamp in listing.stamps.items():
        old_stamp, _, skipped = known.get(path, (0, "", ""))
        if not stamp or stamp != old_stamp or skipped == "unreadable":
            changed.append(path)
        elif skipped:
            scan.skipped[skipped] += 1
        else:
            scan.unchanged += 1
    if gone:
        with index.writing():
            files.remove(source.key, gone)
    parse = sum(listing.sizes[path] for path in changed) <= _PARSE_UP_TO_BYTES
    checksums = {path: known[path][1] for path in changed if path in known}
    pack = not parse and not index.is_shared
    jobs = [
        FileJob(source.root, p, listing.stamps[p], checksums.get(p, ""), parse, index.is_shared, pack)
        for p in sorted(changed)
    ]
    _index(store, source, jobs, listing.sizes, scan)
    if scan.indexed + scan.removed > max(_TIDY_AFTER_FILES, len(files.file_words) // 10):
        reporter.progress("Tidying the index", 0, 0)
        index.tidy()
    return scan


def _save_results(files: Files, source: Source, results: Results) -> None:
    files.put(source.key, [file for _, file in results if file])
    files.restamp(source.key, {job.path: job.stamp for job, file in results if not file})


def _list(root: Path, reporter: Reporter, source: Source, under: str) -> Listing:
    reporter.progress("Listing files", 0, 0)
    walker = Walker(source.root, root)
    for part, ignore in sorted(source.parts.items(), key=lambda item: (item[1], item[0])):
        if under in (WHOLE, part) or part.startswith(f"{under}/"):
            walker.add(part, ignore=ignore)
    _warn_if_mostly_ignored(reporter, walker.listing)
    return walker.listing


def _warn_if_mostly_ignored(reporter: Reporter, listing: Listing) -> None:
    for rule, entries in listing.ignored_by.most_common(1):
        catch_all = rule.pattern.strip("/") in ("*", "**")
        if entries and (entries > 3 * len(listing.stamps) or (catch_all and len(listing.stamps) < 1000)):
            reporter.notice_once(
                f"The rule {rule} leaves out {count(entries, 'top-level entry', 'top-level entries')}, and "
                f"keeps {count(len(listing.stamps), 'file')}. `ice ingest --no-ignore` indexes them all."
            )


def _warn_if_another_project(index: Index, reporter: Reporter, source: Source, scan: Scan) -> None:
    """Warn if a scan replaces another project's files.

    In a shared index the last scan wins, which suits two checkouts.
    """
    earlier = index.get(f"root:{source.key}", str(source.root))
    if index.is_shared and earlier != str(source.root) and scan.removed > scan.unchanged:
        reporter.notice(
            f"This replaced the shared index of {earlier}, and {count(scan.removed, 'file')} left it. "
            "If that is another project, give each its own ICE_TENANT, and ingest both again."
        )


def _index(store: Store, source: Source, jobs: list[FileJob], sizes: dict[str, int], scan: Scan) -> None:
    """Index the files, committing on the way so that an interrupted pass resumes."""
    index, reporter = store.index, store.reporter
    waiting: Results = []
    batches = list(_batches(jobs, sizes))
    done = saved = 0
    for number, analysed in enumerate(analyse_all(batches), 1):
        results = [(job, file and unless_forgotten(file, store.folder)) for job, file in analysed]
        waiting += results
        done += len(results)
        for _, file in results:
            if file and file.skipped:
                scan.skipped[file.skipped] += 1
            elif file:
                scan.indexed += 1
            else:
                scan.unchanged += 1
        # Commits shrink towards the end, so that little is left to write once the workers are idle.
        if number - saved >= min(_BATCHES_PER_COMMIT, len(batches) - number):
            with index.writing():
                _save_results(index.files, source, waiting)
            waiting, saved = [], number
        reporter.progress("Indexing", done, len(jobs))


def _batches(jobs: Iterable[FileJob], sizes: dict[str, int]) -> Iterator[list[FileJob]]:
    batch: list[FileJob] = []
    size = 0
    for job in jobs:
        batch.append(job)
        size += min(sizes[job.path], 8 * _BATCH_BYTES) + 1024
        if size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
