"""Makes a new vault, or adopts one that arrived from elsewhere."""

import os
import re
import shutil
import tempfile
from pathlib import Path

from icecli.base.errors import IceError
from icecli.base.files import template, write_atomically
from icecli.base.git import common_dir, enclosing_root, run_git
from icecli.base.report import Reporter
from icecli.vault.change import commit_hand_edits
from icecli.vault.discovery import is_adopted, looks_like_vault
from icecli.vault.folder import Folder
from icecli.vault.layout import CONFIG, FILE_KINDS, USERS_FOLDER, VAULT_NAME
from icecli.vault.repository import Repository


def create_vault(root: Path, reporter: Reporter) -> None:
    """Safe when several processes do it at once."""
    if root.exists():
        _create_in_place(root, reporter)
    else:
        _create_beside(root, reporter)
    _hide_from_project(root)


def adopt_vault(root: Path, reporter: Reporter) -> None:
    """Set aside whatever private state it came with: that could name folders to read."""
    Folder(root).config()
    arrived = [root / name for name in ("local", "cache", ".git") if os.path.lexists(root / name)]
    if arrived:
        aside = Path(tempfile.mkdtemp(prefix="not-adopted-", dir=root))
        for path in arrived:
            path.rename(aside / path.name.lstrip("."))
        aside = aside.rename(Folder(root).private("local") / aside.name)
        reporter.notice(f"The private files that came with it are not used; they are now in {aside}.")
    create_vault(root, reporter)


def came_with_project(root: Path) -> bool:
    project = enclosing_root(root.parent)
    return bool(project and root.is_dir() and run_git(["ls-files", "--", root.name], root.parent)[1])


def _create_beside(root: Path, reporter: Reporter) -> None:
    """Built under another name, so that nobody finds half a vault."""
    root.parent.mkdir(parents=True, exist_ok=True)
    draft = root.with_name(f"{VAULT_NAME}-{os.urandom(4).hex()}")
    draft.mkdir()
    try:
        _fill(Folder(draft), reporter)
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
