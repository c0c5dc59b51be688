"""Finds, creates or adopts the folder behind a `Vault`."""

from collections.abc import Callable, Sequence
from pathlib import Path

from icecli.base.errors import IceError, VaultNotFound
from icecli.base.report import Reporter
from icecli.vault import discovery
from icecli.vault.document import Memory
from icecli.vault.folder import Folder
from icecli.vault.layout import RULES, VAULT_NAME


def open_root(path: Path, create: bool, reporter: Reporter) -> Path:
    """A vault that was named outright. Naming its project folder does as well."""
    root = _named_root(path)
    if not discovery.is_adopted(root):
        from icecli.vault.creation import came_with_project, create_vault

        if discovery.looks_like_vault(root) and (not create or came_with_project(root)):
            raise discovery.not_adopted(root)
        if not create:
            raise VaultNotFound(f"There is no vault at {root}.", "Check the path, or run `ice init`.")
        create_vault(root, reporter)
    return root


def discover_root(start: Path, create: bool, reporter: Reporter) -> Path:
    if named := discovery.named_vault():
        return open_root(named, create, reporter)
    if root := discovery.find_vault(start):
        if not discovery.is_adopted(root) and any(root.iterdir()):
            raise discovery.not_adopted(root)
        return open_root(root, create, reporter)
    if create:
        return open_root(discovery.new_vault_place(start), create, reporter)
    raise VaultNotFound(f"There is no vault in or above {start}.", "Run `ice init`, or `ice ingest .`")


def init_root(path: Path | None, approve: Callable[[Sequence[Memory]], bool] | None, reporter: Reporter) -> Path:
    from icecli.vault.creation import adopt_vault, create_vault

    here = Path.cwd().resolve()
    named = path or discovery.named_vault()
    root = _named_root(named) if named else discovery.find_vault(here)
    root = root or discovery.new_vault_place(here, explicit=True)
    if discovery.is_adopted(root) or not discovery.looks_like_vault(root) or not any(root.iterdir()):
        create_vault(root, reporter)
    elif approve is None or approve(Folder(root).memories(RULES)):
        adopt_vault(root, reporter)
    else:
        raise IceError(f"{root} was not adopted.", "Edit or delete it, and run `ice init` again.")
    return root


def _named_root(path: Path) -> Path:
    root = path.expanduser().resolve()
    if root.exists() and not root.is_dir():
        raise IceError(f"{root} is a file, not a vault.", f"Name a folder, such as {VAULT_NAME}.")
    inner = root / VAULT_NAME
    return inner if inner.is_dir() and not inner.is_symlink() else root
