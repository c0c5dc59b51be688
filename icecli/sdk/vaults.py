"""Lists the user's vaults, and chooses whether a project's is kept inside it."""

from dataclasses import dataclass
from pathlib import Path

from icecli.base.errors import BadArgument
from icecli.base.report import OnNotice, Reporter
from icecli.vault import discovery, opening, places
from icecli.vault.folder import Folder
from icecli.vault.layout import STAYS_FILE


@dataclass(frozen=True)
class KnownVault:
    path: str
    project: str | None
    is_project_gone: bool


def list_vaults() -> list[KnownVault]:
    roots = [*sorted(places.vaults_folder().glob("[!.]*")), *discovery.trusted_roots(), discovery.global_vault()]
    found = []
    for root in filter(discovery.has_repository, roots):
        project = Folder(root).project
        if (place := places.place_of(root)) and places.has_project(root):
            project = Path(place.folder)
        is_gone = project is not None and not (project.is_dir() and discovery.vault_at(project) == root)
        found.append(KnownVault(str(root), str(project) if project else None, is_gone))
    return found


def move_out_of_project(start: Path, on_notice: OnNotice, *, at_once: bool = False) -> None:
    opening.move_out_of_project(start.resolve(), Reporter(on_notice), at_once=at_once)


def was_moved(old_path: str) -> bool:
    return places.moved_from(str(Path(old_path).resolve())) is not None


def place_in_project() -> Path:
    if discovery.named_vault():
        raise BadArgument("--here cannot be used while --vault or ICE_VAULT names a vault.", "Leave one out.")
    return opening.path_in_project(Path.cwd().resolve())


def keep_in_project(root: Path) -> None:
    (root / STAYS_FILE).touch()
