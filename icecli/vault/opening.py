"""Finds, creates or adopts the folder behind a `Vault`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from icecli.base.errors import IceError, VaultNotFound
from icecli.base.report import Reporter
from icecli.vault import discovery, places
from icecli.vault.folder import Folder
from icecli.vault.layout import MOVING_FILE, RELEASED_FILE, RULES, STAYS_FILE, VAULT_NAME

if TYPE_CHECKING:
    from icecli.vault.document import Memory


def open_root(path: Path, create: bool, reporter: Reporter) -> Path:
    """Open the vault that a program names. That is consent to use it, unless it is a project's `.icevault`."""
    root = discovery.named_root(path)
    if root.name != VAULT_NAME and discovery.looks_like_vault(root) and discovery.has_repository(root):
        discovery.record_trust(root)
    return _opened(root, create, reporter)


def discover_root(start: Path, create: bool, reporter: Reporter) -> Path:
    if named := discovery.named_vault():
        root = discovery.named_root(named)
        if root.name == VAULT_NAME and not root.exists():  # Only `ice init` gives a project a second vault.
            root = places.vault_of(root.parent) or root
        if (
            root.parent == places.vaults_folder()
            and (found := discovery.find_vault(start))
            and found[0] == root
            and not start.is_relative_to(root)
        ):
            places.follow(*found, is_writing=create)
        return _opened(root, create, reporter)
    if create:
        move_out_of_project(start, reporter)
    if found := discovery.find_vault(start):
        root, project = found
        if root.parent == places.vaults_folder() and not start.is_relative_to(root):
            places.follow(root, project, is_writing=create)
        elif not discovery.is_adopted(root) and any(root.iterdir()):
            raise discovery.not_adopted(root)
        return _opened(root, create, reporter)
    if not create:
        raise VaultNotFound(f"There is no vault for {start}.", "Run `ice init`, or `ice ingest .`")
    from icecli.vault.creation import create_project_vault

    return create_project_vault(discovery.new_project(start), reporter)


def move_out_of_project(start: Path, reporter: Reporter, *, at_once: bool = False) -> None:
    """Before a write, move out an `.icevault` that an earlier release made. A named vault stays where it is."""
    if discovery.named_vault() or not (found := discovery.find_vault(start)):
        return
    old = found[1] / VAULT_NAME
    if ((old / RELEASED_FILE).exists() and not (old / STAYS_FILE).exists()) or (old / MOVING_FILE).exists():
        from icecli.vault.creation import move_out

        move_out(old, reporter, at_once=at_once)


def init_root(path: Path | None, approve: Callable[[Sequence["Memory"]], bool] | None, reporter: Reporter) -> Path:
    from icecli.vault.creation import adopt_vault, create_project_vault, create_vault

    here = Path.cwd().resolve()
    if named := path or discovery.named_vault():
        root = discovery.named_root(named)
    elif found := discovery.find_vault(here):
        root = found[0]
    else:
        return create_project_vault(discovery.new_project(here, explicit=True), reporter)
    is_ours = root.parent == places.vaults_folder()
    if is_ours or discovery.is_adopted(root) or not discovery.looks_like_vault(root) or not any(root.iterdir()):
        create_vault(root, reporter)
    elif approve is None:
        raise discovery.not_adopted(root)
    elif approve(Folder(root).memories(RULES)):
        adopt_vault(root, reporter)
    else:
        raise IceError(f"{root} was not adopted.", "Edit or delete it, and run `ice init` again.")
    if not named:
        return discover_root(here, True, reporter)
    if is_ours and not places.has_project(root) and not discovery.find_vault(here):
        project = discovery.new_project(here, explicit=True)
        places.attach(root, project)
        reporter.notice(f"The vault now belongs to {project}.")
    return root


def path_in_project(start: Path) -> Path:
    """Return the `.icevault` that `ice init --here` makes, or keeps from being moved out."""
    root, project = discovery.find_vault(start) or (None, discovery.new_project(start, explicit=True))
    if root and root.name != VAULT_NAME:
        raise IceError(
            f"This project already has a vault, at {root}.",
            f"To keep it in the project, move that folder to {project / VAULT_NAME} and run `ice init --here` again.",
        )
    return project / VAULT_NAME


def _opened(root: Path, create: bool, reporter: Reporter) -> Path:
    if not discovery.is_adopted(root):
        from icecli.vault.creation import came_with_project, create_vault

        if discovery.looks_like_vault(root) and (
            not create or discovery.has_repository(root) or came_with_project(root)
        ):
            raise discovery.not_adopted(root)
        if not create:
            raise VaultNotFound(f"There is no vault at {root}.", "Check the path, or run `ice init`.")
        create_vault(root, reporter)
    return root


@dataclass(frozen=True)
class KnownVault:
    path: str
    project: str | None
    is_project_gone: bool


def list_vaults() -> list[KnownVault]:
    """List the user's vaults, each with its project."""
    roots = [*sorted(places.vaults_folder().glob("[!.]*")), *discovery.trusted_roots(), discovery.global_vault()]
    found = []
    for root in filter(discovery.has_repository, roots):
        project = Folder(root).project
        if (place := places.place_of(root)) and places.has_project(root):
            project = Path(place.folder)
        is_gone = project is not None and not (project.is_dir() and discovery.vault_at(project) == root)
        found.append(KnownVault(str(root), str(project) if project else None, is_gone))
    return found
