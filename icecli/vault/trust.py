"""Whether a vault is the user's own. One from an archive or a clone could pin rules, and name folders to read.

A trusted vault holds a random id, which is also the name of a file under `ICE_HOME`. Nobody else can know it.
"""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

from icecli.base.files import ice_home, write_atomically
from icecli.base.git import run_git
from icecli.vault.layout import CONFIG, FILE_KINDS, RELEASED_FILE, USERS_FOLDER, VAULT_NAME
from icecli.vault.places import vaults_folder

_ID = "local/id"


def has_repository(root: Path) -> bool:
    """Git never checks out a `.git` folder, so a vault that came inside a clone has none."""
    return (root / ".git").is_dir() and not (root / ".git").is_symlink()


def is_trusted(root: Path) -> bool:
    """A vault that has no record, but shows that it was made here, gets one."""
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
    """Version 0.2 and earlier gave their vaults none."""
    return bool(_id(root))


def trusted_roots() -> list[Path]:
    """Return the vaults outside `ICE_HOME` that are still where they were last used."""
    roots = {Path(os.fsdecode(record.read_bytes())) for record in _records().glob("[!.]*")}
    return sorted(root for root in roots if _recorded_path(root) == root)


def _records() -> Path:
    return ice_home() / "trusted"


def _needs_no_record(root: Path) -> bool:
    """A served user's vault is trusted with the vault that holds it."""
    is_served = root.parent.match(USERS_FOLDER)
    return is_served or root.parent == vaults_folder() or root == (ice_home() / "vault").resolve()


def _id(root: Path) -> str:
    text = (root / _ID).read_text("ascii", "replace") if os.path.isfile(root / _ID) else ""
    return text if re.fullmatch("[0-9a-f]{32}", text) else ""


def _recorded_path(root: Path) -> Path | None:
    record = _records() / _id(root)
    return Path(os.fsdecode(record.read_bytes())) if os.path.isfile(record) else None


def _worked_here(root: Path) -> bool:
    """Whether hooks of an earlier release recorded a conversation in this very project."""
    if root.name != VAULT_NAME or _id(root):
        return False
    for state in root.glob("local/state/hook/*.json"):
        with suppress(OSError, ValueError, KeyError, TypeError):  # Such a file is no evidence.
            if state.is_file() and Path(json.loads(state.read_bytes())["workplace"]).is_relative_to(root.parent):
                return True
    return False


def _was_written_here(root: Path) -> bool:
    """Git's index holds each file's inode and change time. A rename keeps both, and no archive or copy can.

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
