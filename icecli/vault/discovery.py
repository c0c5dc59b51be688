"""Which vault a command means."""

import os
from pathlib import Path

from icecli.base.errors import IceError, VaultNotFound
from icecli.base.files import ice_home
from icecli.base.git import enclosing_root, main_checkout
from icecli.vault.folder import Folder
from icecli.vault.layout import CONFIG, RULES, VAULT_NAME
from icecli.vault.sources import WHOLE, load_sources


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
    """Git never checks out a `.git` folder, so a vault that came inside a clone has none."""
    return looks_like_vault(root) and (root / ".git").is_dir() and not (root / ".git").is_symlink()


def not_adopted(root: Path) -> IceError:
    import shlex

    return IceError(
        f"{root} was not made on this machine, so it is not used yet.",
        f"Run `ice init --vault {shlex.quote(str(root))}` to see its rules and adopt it.",
    )


def find_vault(start: Path) -> Path | None:
    """The nearest vault folder in or above `start`, adopted or not."""
    repository = _project_root(start)
    checkout = enclosing_root(start)
    if repository and checkout and main_checkout(checkout) != checkout:
        start = repository / start.relative_to(checkout)  # What is in a linked worktree is deleted with it.
    for folder in (start, *start.parents):
        root = folder / VAULT_NAME
        if root.is_symlink():
            raise IceError(f"{root} is a link, which is not followed.", "Name the vault with ICE_VAULT.")
        if not root.is_dir():
            continue
        above = repository is not None and not folder.is_relative_to(repository)
        if not above or (repository and is_adopted(root) and _has_ingested(root, repository)):
            return root
    return None


def new_vault_place(start: Path, *, explicit: bool = False) -> Path:
    folder = _project_root(start) or start
    if folder == Path.home().resolve() and not explicit:
        if start != folder:
            return start / VAULT_NAME  # The home folder is a repository of dotfiles.
        raise VaultNotFound(
            "There is no vault here, and one is not made in the home folder unasked.",
            "Work in a project folder, or run `ice init` here.",
            command_remedy="Change to a project folder, pass --global, or run `ice init`.",
        )
    return folder / VAULT_NAME


def _project_root(start: Path) -> Path | None:
    root = enclosing_root(start)
    if root and root.name == VAULT_NAME:
        return _project_root(root.parent)
    return main_checkout(root) if root else None


def _has_ingested(root: Path, repository: Path) -> bool:
    return any(
        source.root.is_relative_to(repository) or (WHOLE in source.parts and repository.is_relative_to(source.root))
        for source in load_sources(Folder(root))
    )
