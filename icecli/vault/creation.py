"""Makes a new vault, adopts one from elsewhere, or moves one out of the work tree."""

import errno
import os
import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from icecli.base.errors import IceError
from icecli.base.files import template, write_atomically
from icecli.base.git import common_dir, enclosing_root, run_git
from icecli.base.report import Reporter
from icecli.base.system import flush_to_disk
from icecli.vault import discovery, places
from icecli.vault.change import commit_hand_edits
from icecli.vault.discovery import copied_to, is_adopted, is_trusted, looks_like_vault
from icecli.vault.folder import Folder
from icecli.vault.layout import CONFIG, FILE_KINDS, MOVING_FILE, RELEASED_FILE, USERS_FOLDER, VAULT_NAME
from icecli.vault.repository import Repository
from icecli.vault.sources import keep_sources_within

# What an adopted vault keeps of its private files. The rest is settings, which can name programs and folders.
_KEPT_OF_GIT = {"HEAD", "objects", "refs", "packed-refs", "index", "logs"}
_KEPT_OF_LOCAL = {
    *("turns", "outputs", "state", "users"),
    *("blocked.json", "blocked-elsewhere.json", "hidden", "sources.json"),
}

_JOB_SECONDS = 5


def create_project_vault(project: Path, reporter: Reporter) -> Path:
    """Make the project's vault under `ICE_HOME`, unless another process just has."""
    from filelock import FileLock

    places.vaults_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(places.vaults_folder() / ".lock"):
        if not (root := places.vault_of(project)):
            _create_beside(root := places.new_root(project), reporter, project)
    return root


def create_vault(root: Path, reporter: Reporter) -> None:
    """Create a vault. Several processes may do so at once."""
    if root.exists():
        _create_in_place(root, reporter)
    else:
        _create_beside(root, reporter)
    _hide_from_project(root)


def adopt_vault(root: Path, reporter: Reporter) -> None:
    """Trust a vault from elsewhere. A whole copy keeps its history and conversations, but not its private settings."""
    folder = Folder(root)
    folder.config()
    private = [root / name for name in ("local", "cache", ".git") if os.path.lexists(root / name)]
    has_links = any(path.is_symlink() for each in private for path in (each, *each.rglob("*")))
    is_whole = discovery.has_repository(root) and not has_links
    is_released = is_whole and not discovery.has_id(root)
    vaults = [root, *root.glob(f"{USERS_FOLDER}/*")] if is_whole else []
    if unused := [path for vault in vaults for path in _private_settings(vault)] if is_whole else private:
        aside = Path(tempfile.mkdtemp(prefix="not-adopted-", dir=root))
        for path in unused:
            path.rename(aside / path.relative_to(root).as_posix().replace("/", "-").lstrip("."))
        aside = aside.rename(folder.private("local") / aside.name)
        reporter.notice(f"Its private settings and its index are not used; they are now in {aside}.")
    for vault in filter(discovery.has_repository, vaults):
        Repository(vault).create()
        keep_sources_within(Folder(vault), reporter)
    discovery.record_trust(root, is_new=not is_released)
    create_vault(root, reporter)


def _private_settings(root: Path) -> list[Path]:
    return [
        *root.glob("cache"),
        *(path for path in root.glob(".git/*") if path.name not in _KEPT_OF_GIT),
        *(path for path in root.glob("local/*") if path.name not in _KEPT_OF_LOCAL),
    ]


def came_with_project(root: Path) -> bool:
    project = enclosing_root(root.parent)
    return bool(project and root.is_dir() and run_git(["ls-files", "--", root.name], root.parent)[1])


def _create_beside(root: Path, reporter: Reporter, project: Path | None = None) -> None:
    """Build a vault under another name and rename it, so that nobody finds half of one."""
    root.parent.mkdir(parents=True, exist_ok=True)
    draft = root.with_name(f"{VAULT_NAME}-{os.urandom(4).hex()}")
    draft.mkdir(mode=0o700)
    try:
        if project:
            places.attach(root, project, draft=draft)
        _fill(Folder(draft), reporter)
        discovery.record_trust(root, is_new=True, draft=draft)
        draft.rename(root)
        reporter.notice(f"Created a vault at {root}.")
    except OSError:
        if not is_adopted(root):  # Else another process won the race.
            raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _create_in_place(root: Path, reporter: Reporter) -> None:
    ours = {"local", "cache", "notes", CONFIG, *FILE_KINDS}
    others = [path for path in root.iterdir() if path.name not in ours]
    if others and not looks_like_vault(root):
        raise IceError(
            f"{root} holds other files, and is not a vault.",
            f"Name a new folder, such as {root / VAULT_NAME}.",
        )
    folder = Folder(root)
    folder.config()
    with folder.lock():
        if not (root / ".git").exists():
            discovery.record_trust(root, is_new=True)
            _fill(folder, reporter)
            reporter.notice(f"Set up the vault at {root}.")


def _fill(folder: Folder, reporter: Reporter) -> None:
    for name in (*FILE_KINDS, CONFIG, ".gitignore"):
        if not os.path.lexists(folder.root / name):
            write_atomically(folder.root / name, template(f"vault/{name.lstrip('.')}").encode())
    folder.private("local").chmod(0o700)
    Repository(folder.root).create()
    commit_hand_edits(folder, reporter, "init")


def _hide_from_project(root: Path) -> None:
    project = enclosing_root(root.parent)
    if project is None or root.is_relative_to(project / USERS_FOLDER) or not common_dir(project).is_dir():
        return
    exclude = common_dir(project) / "info" / "exclude"
    literal = re.sub(r"([\\*?\[ ])", r"\\\1", root.relative_to(project).as_posix())
    line = os.fsencode(f"/{literal}/")
    old = exclude.read_bytes() if exclude.exists() else b""
    if line not in old.splitlines():
        write_atomically(exclude, old + (b"\n" if old and not old.endswith(b"\n") else b"") + line + b"\n")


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
    with open(source, "rb") as old, open(target, "wb") as new:  # Windows flushes only a file that is open to write.
        shutil.copyfileobj(old, new)
        new.flush()
        flush_to_disk(new.fileno())
    shutil.copystat(source, target)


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
