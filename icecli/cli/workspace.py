"""`ice ingest` and `ice watch`."""

import signal
import threading
import time
from pathlib import Path
from typing import Annotated

import typer

from icecli import IceError
from icecli.base.report import SEARCHABLE, count
from icecli.cli import app, terminal
from icecli.cli.common import Embed, Json, ice_command, interruptible, open_vault

_NOTICEABLE_WAIT_CHUNKS = 200  # Fewer are embedded in about a second.


def ingest_command(
    paths: Annotated[
        list[Path] | None, typer.Argument(help="Folders and files; by default, those ingested before.")
    ] = None,
    embed: Embed = "auto",
    ignore: Annotated[
        bool | None,
        typer.Option("--ignore/--no-ignore", help="Honour .gitignore and .iceignore. The choice is remembered."),
    ] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Drop these paths from the index.")] = False,
    as_json: Json = False,
) -> None:
    """Index code and documents.

    Running it again indexes only what has changed.

    \b
    Examples:
      ice ingest .
      ice ingest --embed all  # Finish the vectors, however long that takes
      ice ingest --remove ../old-docs  # Drop a folder that was ingested by itself
    """
    paths = paths or []
    if remove and not paths:
        raise typer.BadParameter("--remove needs the path to drop.")
    if missing := [path for path in paths if not remove and not path.expanduser().exists()]:
        raise IceError(f"{missing[0]} does not exist.", "Check the path. To drop a lost folder, pass --remove.")
    started = time.monotonic()
    kept = "Run it again to finish." if remove else "What was indexed is kept. Run it again to go on from there."
    with interruptible(kept), open_vault(create=bool(paths) and not remove, on_progress=ingest_progress) as vault:
        if not paths and not ((status := vault.status()).sources or status.turns or status.memories):
            raise IceError("Nothing has been ingested yet.", "Name a folder: `ice ingest .`")
        report = vault.remove_source(*paths) if remove else vault.ingest(*paths, embed=embed, ignore=ignore)
    if as_json:
        terminal.out_json(report)
        return
    others = f"{report.unchanged:,} unchanged, {report.removed:,} removed"
    terminal.say(f"Indexed {count(report.indexed, 'file')} ({others}) in {time.monotonic() - started:.1f} s.")
    if report.skipped:
        terminal.say(f"Skipped: {', '.join(f'{n:,} {reason}' for reason, n in report.skipped.items())}.")
    terminal.say(f"{count(report.chunks, 'chunk')} searchable, {report.vectors:,} with vectors.")
    if report.commits:
        terminal.say(f"{count(report.commits, 'commit')} searchable.")
    if remove:
        if not report.removed:
            terminal.note("No file left the index. To leave out part of an ingested folder, list it in .iceignore.")
        return
    if embed == "auto" and 0 < report.vectors < report.chunks:
        terminal.note(f"Search works now. `{ice_command('ingest --embed all')}` finishes the vectors.")
    elif report.indexed and report.chunks and not report.unchanged:
        search, watch = ice_command("search WORDS"), ice_command("watch")
        terminal.note(f"Try `{search}`. `{watch}` keeps the index current as you save.")


def ingest_progress(stage: str, done: int, total: int) -> None:
    if stage != SEARCHABLE:
        terminal.progress(stage, done, total)
    elif total >= _NOTICEABLE_WAIT_CHUNKS:
        terminal.note(f"Searchable now. Adding vectors for {total:,} chunks; if you stop it, the next run goes on.")


def watch_command(
    poll: Annotated[bool, typer.Option("--poll", help="Rescan on a timer, for shares that send no events.")] = False,
) -> None:
    """Keep the index current as files are saved, until Ctrl-C.

    \b
    Examples:
      ice watch
      ice watch --poll  # On a network share
    """
    from icecli.hooks.worker_keeper import Keeper

    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: _stop(stop))
    kept = f"The index is kept, and `{ice_command('ingest')}` brings it up to date."
    with interruptible(kept), open_vault() as vault, Keeper(app.__name__):
        vault.watch(stop, poll=poll)
    terminal.leave_ctrl_c()
    terminal.note(f"Stopped watching. {kept}")


def _stop(stop: threading.Event) -> None:
    """Ask the watcher to stop. A second signal ends it at once, which is safe because a scan resumes."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    stop.set()
