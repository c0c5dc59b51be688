"""Finds the vault that a command means."""

import os
from pathlib import Path

from icecli.base.errors import IceError, VaultNotFound
from icecli.base.files import ice_home
from icecli.base.git import enclosing_root, main_checkout, superproject
from icecli.vault import places
from icecli.vault.folder import Folder
from icecli.vault.layout import CONFIG, MOVING_FILE, RULES, VAULT_NAME
from icecli.vault.sources import WHOLE, load_sources
from icecli.vault.trust import is_trusted


def global_vault() -> Path:
    return (ice_home() / "vault").resolve()


def named_vault() -> Path | None:
    named = os.environ.get("ICE_VAULT")
    return Path(named).expanduser() if named else None


def looks_like_vault(root: Path) -> bool:
    """Keeps `--vault some/project` from being taken for one, and committed to."""
    if root.name == VAULT_NAME or (root / "local" / "lock").exists():
        return root.is_dir()
    return all((root / name).exists() for name in (RULES, CONFIG))


def is_adopted(root: Path) -> bool:
    return looks_like_vault(root) and is_trusted(root)


def not_adopted(root: Path) -> IceError:
    import shlex

    return IceError(
        f"{root} came from elsewhere, or was copied here, so it is not used yet.",
        f"Run `ice init --vault {shlex.quote(str(root))}` to see its rules and adopt it.",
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
            "There is no vault here, and one is not made in the home folder unasked.",
            "Work in a project folder, or run `ice init` here.",
            command_remedy="Change to a project folder, pass --global, or run `ice init`.",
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
