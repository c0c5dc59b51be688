"""Runs git, and finds repositories without running it."""

import os
from pathlib import Path
from typing import Any

from icecli.base.errors import IceError


def run_git(
    arguments: list[str], cwd: Path, *, stdin: bytes = b"", env: dict[str, str] | None = None
) -> tuple[int, bytes, str]:
    """Exit status, output and error text. `GIT_*` variables, as a hook sets them, are not passed on."""
    import subprocess

    try:
        done = subprocess.run(**git_process(arguments, cwd, env or {}), input=stdin, capture_output=True)
    except FileNotFoundError as error:
        if error.filename != "git":
            raise
        raise IceError("git is not installed, or not on PATH.", "Install git and try again.") from error
    return done.returncode, done.stdout, done.stderr.decode("utf-8", "replace").strip()


def git_process(arguments: list[str], cwd: Path, env: dict[str, str]) -> dict[str, Any]:
    """What `subprocess` needs to start git."""
    clean = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    return {"args": ["git", "-c", "core.fsmonitor=false", *arguments], "cwd": cwd, "env": clean | {"LC_ALL": "C"} | env}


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
