"""Finds the vault that a command means, and tells whether it is the user's own.

A trusted vault holds a random id, which is also the name of a file under `ICE_HOME`. Nobody else can know it.
"""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

from icecli.base.errors import IceError, VaultNotFound
from icecli.base.files import ice_home, write_atomically
from icecli.base.git import enclosing_root, main_checkout, run_git, superproject
from icecli.base.system import quote
from icecli.vault import places
from icecli.vault.folder import Folder
from icecli.vault.layout import CONFIG, FILE_KINDS, MOVING_FILE, RELEASED_FILE, RULES, USERS_FOLDER, VAULT_NAME
from icecli.vault.places import vaults_folder
from icecli.vault.sources import WHOLE, load_sources

_ID = "local/id"


def has_repository(root: Path) -> bool:
    """Return whether a vault has its own `.git`. Git never checks one out, so a vault inside a clone has none."""
    return (root / ".git").is_dir() and not (root / ".git").is_symlink()


def is_trusted(root: Path) -> bool:
    """Return whether a vault is the user's own. One that has no record, but shows that it was made here, gets one."""
    if not has_repository(root):
        return False
    if _needs_no_record(root) or _recorded_path(root) == root:
        return True
    if _recorded_path(root) or _worked_here(root) or _was_written_here(root):
        record_trust(root)
        return True
    return False


def record_trust(root: Path, *, is_new: bool = False, draft: Path | None = None) -> None:
    """Trust the vault from now on. `draft` is the folder that is about to be renamed to `root`."""
    if _needs_no_record(root) or _recorded_path(root) == root:
        return
    folder = draft or root
    with suppress(OSError):  # With nowhere to write, the evidence is looked at again next time.
        if not (id_ := _id(folder)):
            (folder / "local").mkdir(mode=0o700, exist_ok=True)
            if not is_new:
                write_atomically(folder / RELEASED_FILE, bytes(root))
            write_atomically(folder / _ID, (id_ := os.urandom(16).hex()).encode())
        write_atomically(_records() / id_, bytes(root))


def has_id(root: Path) -> bool:
    """Return whether a vault has an id. Version 0.2 and earlier gave their vaults none."""
    return bool(_id(root))


def trusted_roots() -> list[Path]:
    """Return the vaults outside `ICE_HOME` that are still where they were last used."""
    roots = {Path(os.fsdecode(record.read_bytes())) for record in _records().glob("[!.]*")}
    return sorted(root for root in roots if _recorded_path(root) == root)


def _records() -> Path:
    return ice_home() / "trusted"


def _needs_no_record(root: Path) -> bool:
    """Return whether this is a served user's vault, which is trusted with the vault that holds it."""
    is_served = root.parent.match(USERS_FOLDER)
    return is_served or root.parent == vaults_folder() or root == (ice_home() / "vault").resolve()


def _id(root: Path) -> str:
    text = (root / _ID).read_text("ascii", "replace") if os.path.isfile(root / _ID) else ""
    return text if re.fullmatch("[0-9a-f]{32}", text) else ""


def _recorded_path(root: Path) -> Path | None:
    record = _records() / _id(root)
    return Path(os.fsdecode(record.read_bytes())) if os.path.isfile(record) else None


def _worked_here(root: Path) -> bool:
    """Return whether hooks of an earlier release recorded a conversation in this very project."""
    if root.name != VAULT_NAME or _id(root):
        return False
    for state in root.glob("local/state/hook/*.json"):
        with suppress(OSError, ValueError, KeyError, TypeError):  # Such a file is no evidence.
            if state.is_file() and Path(json.loads(state.read_bytes())["workplace"]).is_relative_to(root.parent):
                return True
    return False


def _was_written_here(root: Path) -> bool:
    """Return whether git's index has these files' inodes and change times. A rename keeps both, and no copy can.

    The index is read from an empty repository, so that git does not load the vault's own settings.
    """
    import tempfile

    with tempfile.TemporaryDirectory() as empty:
        run_git(["init", "--quiet", "--template="], Path(empty))
        index = {"GIT_INDEX_FILE": str(root / ".git" / "index")}
        listing = run_git(["ls-files", "--debug", "--", CONFIG, ".gitignore", *FILE_KINDS], Path(empty), env=index)[1]
    for name, changed, inode in re.findall(rb"(?m)^(\S+)\n +ctime: (\d+):.*\n.*\n.*ino: (\d+)", listing):
        with suppress(FileNotFoundError):
            status = (root / os.fsdecode(name)).lstat()
            if (int(status.st_ctime), status.st_ino % 2**32) == (int(changed), int(inode)):
                return True
    return False


def global_vault() -> Path:
    return (ice_home() / "vault").resolve()


def named_vault() -> Path | None:
    named = os.environ.get("ICE_VAULT")
    return Path(named).expanduser() if named else None


def looks_like_vault(root: Path) -> bool:
    """Return whether a folder is a vault, so that `--vault some/project` does not commit to a project."""
    if root.name == VAULT_NAME or (root / "local" / "lock").exists():
        return root.is_dir()
    return all((root / name).exists() for name in (RULES, CONFIG))


def is_adopted(root: Path) -> bool:
    return looks_like_vault(root) and is_trusted(root)


def not_adopted(root: Path) -> IceError:
    return IceError(
        f"{root} came from elsewhere, or was copied here, so it is not used yet.",
        f"Run `ice init --vault {quote(str(root))}` to see its rules and adopt it.",
    )


def find_vault(start: Path) -> tuple[Path, Path] | None:
    """Return the nearest vault for `start`, adopted or not, and the folder of its project."""
    if start.is_relative_to(home := places.vaults_folder()) and start != home:
        around = Folder(home / start.relative_to(home).parts[0])
        return (around.root, around.project) if around.project else None
    checkout = enclosing_root(start)
    if checkout and main_checkout(checkout) != checkout:  # What is in a linked worktree is deleted with it.
        return find_vault(main_checkout(checkout) / start.relative_to(checkout))
    repository = _project_root(start)
    for folder in (start, *start.parents):
        if (folder / ".git").is_file() and main_checkout(folder) != folder:  # `start` is in a worktree's submodule.
            return find_vault(folder)
        if not (root := vault_at(folder)):
            continue
        above = repository is not None and not folder.is_relative_to(repository)
        if not above or (repository and is_adopted(root) and _has_ingested(root, repository)):
            return root, folder
    return None


def vault_at(project: Path) -> Path | None:
    """Return the vault of exactly this folder. An `.icevault` that is not adopted never hides the user's own."""
    inner = project / VAULT_NAME
    if inner.is_symlink():
        raise IceError(f"{inner} is a link, which is not followed.", "Name the vault with ICE_VAULT.")
    if not inner.is_dir():
        return places.vault_of(project)
    return copied_to(inner) or (inner if is_adopted(inner) else places.vault_of(project) or inner)


def copied_to(old: Path) -> Path | None:
    """Return the moved vault, if `old` is only what a move that was cut off has left behind."""
    if not os.path.isfile(old / MOVING_FILE):
        return None
    mark = (old / MOVING_FILE).read_bytes()
    copies = places.vaults_folder().glob(f"[!.]*/{MOVING_FILE}")
    return next((copy.parent.parent for copy in copies if copy.read_bytes() == mark), None)


def named_root(path: Path) -> Path:
    """Return the vault that a path names. A project's folder, and the path that a vault was moved from, do too."""
    root = path.expanduser().resolve()
    if root.exists() and not root.is_dir():
        raise IceError(f"{root} is a file, not a vault.", f"Name a folder, such as {VAULT_NAME}.")
    if root.name != VAULT_NAME:
        is_project = root.is_dir() and ((root / VAULT_NAME).is_dir() or not looks_like_vault(root))
        return (vault_at(root) if is_project else None) or root
    if (root / CONFIG).exists() or (root / MOVING_FILE).exists():
        return copied_to(root) or root
    if not root.parent.is_dir():
        return places.moved_from(str(root)) or root
    own = places.vault_of(root.parent)
    return own if own and (place := places.place_of(own)) and place.old_path else root


def new_project(start: Path, *, explicit: bool = False) -> Path:
    """Return the folder that a new vault would belong to."""
    folder = _project_root(start) or start
    if folder == Path.home().resolve() and not explicit:
        if start != folder:
            return start  # The home folder is a repository of dotfiles.
        raise VaultNotFound(
            "There is no vault here, and ice does not create one in the home folder by itself.",
            "Change to a project folder, use the global vault, or run `ice init` here.",
        )
    return folder


def _project_root(start: Path) -> Path | None:
    root = enclosing_root(start)
    if root and (root.name == VAULT_NAME or superproject(root)):
        return _project_root(root.parent)
    return main_checkout(root) if root else None


def _has_ingested(root: Path, repository: Path) -> bool:
    return any(
        source.root.is_relative_to(repository) or (WHOLE in source.parts and repository.is_relative_to(source.root))
        for source in load_sources(Folder(root))
    )
