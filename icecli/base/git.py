"""Runs git, and finds repositories without running it."""

import os
from pathlib import Path

from icecli.base.errors import IceError


def run_git(
    arguments: list[str], cwd: Path, *, stdin: bytes = b"", env: dict[str, str] | None = None
) -> tuple[int, bytes, str]:
    """Exit status, output and error text. `GIT_*` variables, as a hook sets them, are not passed on."""
    import subprocess

    clean = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    command = ["git", "-c", "core.fsmonitor=false", *arguments]
    try:
        done = subprocess.run(
            command, cwd=cwd, input=stdin, capture_output=True, env=clean | {"LC_ALL": "C"} | (env or {})
        )
    except FileNotFoundError as error:
        if error.filename != "git":
            raise
        raise IceError("git is not installed, or not on PATH.", "Install git and try again.") from error
    return done.returncode, done.stdout, done.stderr.decode("utf-8", "replace").strip()


def enclosing_root(start: Path) -> Path | None:
    return next((folder for folder in (start, *start.parents) if (folder / ".git").exists()), None)


def common_dir(root: Path) -> Path:
    """The git folder that all worktrees of the repository at `root` share."""
    folder = root / ".git"
    if folder.is_file():
        folder = root / os.fsdecode(folder.read_bytes()).removeprefix("gitdir:").strip()
    pointer = folder / "commondir"
    if pointer.is_file():
        folder = folder / os.fsdecode(pointer.read_bytes()).strip()
    return folder.resolve()


def main_checkout(root: Path) -> Path:
    """`root`, unless it is a linked worktree."""
    if not (root / ".git").is_file():
        return root
    shared = common_dir(root)
    if shared.name == ".git":
        return shared.parent
    is_submodule = "modules" in shared.parts
    return root if is_submodule or not shared.is_dir() else shared  # A bare repository outlives its worktrees.
