"""The vaults under `ICE_HOME`, and which project each belongs to.

A repository names its vault in a file in its git folder, which survives a rename and which worktrees share. A fresh
clone is recognised by its remote and its first commit. A folder outside git is known by its path, or after a rename
by its inode. Git runs only to recognise a fresh clone, once.
"""

import json
import os
import re
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from icecli.base.files import ice_home, write_atomically
from icecli.base.git import common_dir, first_commit, remote_address
from icecli.vault.layout import PROJECT_FILE, VAULTS_FOLDER

_RECORD = "local/place.json"
_POINTER = "ice-vault"
_MOST_LANDMARKS = 20


@dataclass(frozen=True)
class Place:
    """What a vault knows of the project that owns it. Other clones of the repository may use it too."""

    folder: str
    is_repository: bool = False
    remote: str = ""
    first_commit: str = ""
    landmarks: list[str] = field(default_factory=list)
    old_path: str = ""  # The `.icevault` that it was moved from.


def vaults_folder() -> Path:
    return ice_home().resolve() / VAULTS_FOLDER


def _all_places() -> dict[Path, Place]:
    roots = sorted(vaults_folder().glob("[!.]*"))
    return {root: place for root in roots if (place := place_of(root))}


def place_of(root: Path) -> Place | None:
    """Return None for a damaged record too, so that it cannot stop other projects. `ice init --vault` rewrites it."""
    try:
        return Place(**json.loads((root / _RECORD).read_bytes()))
    except (FileNotFoundError, NotADirectoryError, ValueError, TypeError):
        return None


def moved_from(old_path: str) -> Path | None:
    return next((root for root, place in _all_places().items() if place.old_path == old_path), None)


def new_root(project: Path) -> Path:
    """Return an unused path for the project's vault. Processes that ask at the same time get the same one."""
    from icecli.base.ids import make_id

    name = re.sub(r"[^\w-]+", "-", project.name, flags=re.ASCII).strip("-")[:40] or "project"
    number = 0
    while (root := vaults_folder() / f"{name}-{make_id(ascii(str(project)), str(number))[:6]}").exists():
        number += 1
    return root


def attach(root: Path, project: Path, *, draft: Path | None = None, old_path: str = "") -> None:
    """Make `project` the owner of the vault at `root`. `draft` is the folder that is about to be renamed to `root`."""
    if _is_repository(project):
        place = Place(str(project), True, remote_address(project), first_commit(project), old_path=old_path)
        _point(project, root)
    else:
        place = Place(str(project), landmarks=_landmarks(project), old_path=old_path)
    _save(draft or root, place)
    write_atomically((draft or root) / PROJECT_FILE, bytes(project))


def vault_of(project: Path) -> Path | None:
    """Return the vault of exactly this folder, if it has one."""
    if not _is_repository(project):
        return next((root for root, place in _all_places().items() if _is_same_folder(place, project)), None)
    if (root := _pointed_at(project)) and (root / ".git").is_dir():
        owner = _owner(root)
        if owner in (None, project) or remote_address(owner or project) == (remote_address(project) or None):
            return root
    return next((root for root, place in _all_places().items() if _is_same_repository(root, place, project)), None)


def follow(root: Path, project: Path, *, is_writing: bool) -> None:
    """Record that the vault is used from `project`, which may be renamed, freshly cloned or a second clone."""
    place = place_of(root) or Place("")
    is_repository = _is_repository(project)
    with suppress(OSError):  # A vault that cannot be written to is still read.
        if is_repository and _owner(root) not in (None, project):
            _point(project, root)
        elif (place.folder, place.is_repository) != (str(project), is_repository) or (
            is_repository and (_pointed_at(project) != root or (is_writing and not place.first_commit))
        ):
            attach(root, project, old_path=place.old_path)
        elif is_repository and place.remote != (remote := remote_address(project)):
            _save(root, replace(place, remote=remote, first_commit=first_commit(project)))
        elif not is_repository and is_writing and place.landmarks != (landmarks := _landmarks(project)):
            _save(root, replace(place, landmarks=landmarks))
        if not (root / PROJECT_FILE).exists() or (root / PROJECT_FILE).read_bytes() != bytes(project):
            write_atomically(root / PROJECT_FILE, bytes(project))


def has_project(root: Path) -> bool:
    """Return whether the project that owns the vault is still where it was last seen."""
    place = place_of(root)
    return bool(place and (_owner(root) if place.is_repository else os.path.isdir(place.folder)))


def _is_repository(folder: Path) -> bool:
    """Return whether a folder is a git repository. A bare one counts, as the project of its worktrees."""
    return (folder / ".git").exists() or ((folder / "HEAD").is_file() and (folder / "worktrees").is_dir())


def _owner(root: Path) -> Path | None:
    place = place_of(root)
    return Path(place.folder) if place and _pointed_at(Path(place.folder)) == root else None


def _is_same_repository(root: Path, place: Place, project: Path) -> bool:
    """Return whether a project is the one that a vault was made for.

    A first commit is not enough: templates share it.
    """
    if not place.is_repository:
        # The folder may have been put under git since, or deleted to make room for a clone.
        is_same_inode = all(each.startswith(f"{project.stat().st_ino}:") for each in place.landmarks[:1])
        return is_same_inode and _is_same_folder(place, project)
    owner, remote = _owner(root), remote_address(project)
    same_remote = bool(remote) and remote == (remote_address(owner) if owner else place.remote)
    replaces_owner = not owner and (remote == place.folder or (str(project) == place.folder and not place.remote))
    if not (same_remote or replaces_owner):
        return False
    first = first_commit(project)
    return first == place.first_commit if first and place.first_commit else same_remote


def _is_same_folder(place: Place, folder: Path) -> bool:
    if place.is_repository:
        return False  # A plain folder at a repository's old path is another project.
    if place.folder == str(folder):
        return True
    if not place.landmarks or os.path.exists(place.folder):
        return False
    with suppress(OSError):
        if place.landmarks[0].startswith(f"{folder.stat().st_ino}:"):
            return not set(place.landmarks).isdisjoint(_landmarks(folder))
    return False


def _landmarks(folder: Path) -> list[str]:
    """Identify a folder after a rename. Inodes are reused, so each is paired with the age of something inside."""
    inode, found = folder.stat().st_ino, []
    for name in sorted(os.listdir(folder))[:_MOST_LANDMARKS]:
        with suppress(FileNotFoundError):
            status = (folder / name).lstat()
            found.append(f"{inode}:{status.st_ino}:{status.st_mtime_ns}")
    return found


def _pointed_at(project: Path) -> Path | None:
    try:
        name = (common_dir(project) / _POINTER).read_text("ascii", "replace").strip()
    except OSError:
        return None
    return vaults_folder() / name if re.fullmatch(r"[\w-]{1,60}", name) else None


def _point(project: Path, root: Path) -> None:
    if _pointed_at(project) != root and os.access(common_dir(project), os.W_OK):
        write_atomically(common_dir(project) / _POINTER, f"{root.name}\n".encode())


def _save(root: Path, place: Place) -> None:
    write_atomically(root / _RECORD, json.dumps(asdict(place), indent=1).encode())
