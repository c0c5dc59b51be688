"""Moves a vault that an earlier release kept in the work tree to `ICE_HOME`. A kill at any step loses nothing."""

import errno
import os
import shutil
from contextlib import suppress
from pathlib import Path

from icecli.base.report import Reporter
from icecli.vault import places
from icecli.vault.creation import came_with_project
from icecli.vault.discovery import copied_to
from icecli.vault.folder import Folder
from icecli.vault.layout import MOVING_FILE, RELEASED_FILE
from icecli.vault.trust import is_trusted

_JOB_SECONDS = 5


def move_out(old: Path, reporter: Reporter, *, at_once: bool = False) -> None:
    """Move the `.icevault` at `old` if it is due, or finish a move that was cut off.

    With `at_once`, for a hook, it neither copies to another file system nor waits for the background job.
    """
    from filelock import FileLock, Timeout

    places.vaults_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        with FileLock(places.vaults_folder() / ".moving", timeout=0 if at_once else -1):
            if not (new := copied_to(old)):
                if not (is_trusted(old) and (old / RELEASED_FILE).exists()) or came_with_project(old):
                    return
                if at_once and old.stat().st_dev != places.vaults_folder().stat().st_dev:
                    reporter.notice(f"The vault at {old} could be packaged with the project. `ice init` moves it out.")
                    return
                with (
                    FileLock(old / "local/job", timeout=0 if at_once else _JOB_SECONDS),
                    FileLock(old / "local/curator", timeout=0),
                    Folder(old).lock(),
                ):
                    new = _move(old)
            reporter.notice(f"Moved the vault from {old} to {new}, where packaging and `git clean` cannot reach it.")
            _remove(old)
    except Timeout:
        reporter.notice(f"The vault at {old} is busy in the background. A later command will move it out.")
    except OSError as error:
        reporter.notice(f"The vault at {old} could not be moved out ({error}). The next write will try again.")


def _move(old: Path) -> Path:
    new = places.new_root(old.parent)
    places.attach(new, old.parent, draft=old, old_path=str(old))
    try:
        old.rename(new)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        _copy(old, new)
    return new


def _copy(old: Path, new: Path) -> None:
    """Copy to another file system. The copy counts from the moment that it has its name."""
    draft = new.with_name(".copy")
    shutil.rmtree(draft, ignore_errors=True)
    # The two halves of a move share a random word, so that no other vault is ever taken for a leftover.
    (old / MOVING_FILE).write_text(f"{new.name} {os.urandom(8).hex()}")
    try:
        shutil.copytree(old, draft, symlinks=True, copy_function=_copy_to_disk)
        draft.rename(new)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _copy_to_disk(source: str, target: str) -> None:
    with open(shutil.copy2(source, target), "rb") as file:
        os.fsync(file.fileno())


def _remove(old: Path) -> None:
    """Delete what was copied. The file that marks it as a leftover goes last."""
    if not copied_to(old):
        return
    marker = old / MOVING_FILE
    for path in [*old.iterdir(), *marker.parent.iterdir()]:
        if path not in (marker, marker.parent):
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
    with suppress(FileNotFoundError):
        shutil.rmtree(old)
