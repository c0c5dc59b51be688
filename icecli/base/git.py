"""Runs git through GitPython, and finds repositories without running it."""

import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from icecli.base.errors import IceError

if TYPE_CHECKING:
    from subprocess import Popen

# Importing GitPython runs `git version`, and fails if the user's git settings do not parse.
_WHILE_IMPORTING = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_PYTHON_REFRESH": "quiet"}
_IMPORT_LOCK = threading.Lock()


class GitFailed(Exception):
    """The argument is git's own reason."""


def run_git(
    arguments: list[str], cwd: Path, *, stdin: bytes = b"", env: dict[str, str] | None = None
) -> tuple[int, bytes, str]:
    """Run git, and return its exit status, output and error text."""
    with git_process(arguments, cwd, env or {}) as process:
        output, error = process.communicate(stdin)
    return process.returncode, output, error.decode("utf-8", "replace").strip()


def read_git(arguments: list[str], cwd: Path, *, stdin: bytes = b"", settings: dict[str, str] | None = None) -> bytes:
    """Run a read-only query in a user's repository, and return its output or raise GitFailed."""
    chosen = {"core.hooksPath": os.devnull, "log.showSignature": "false", **(settings or {})}
    env = {"GIT_OPTIONAL_LOCKS": "0", "GIT_ALLOW_PROTOCOL": "", "GIT_CONFIG_COUNT": str(len(chosen))}
    for number, (name, value) in enumerate(chosen.items()):  # Unlike -c, these take a name with `=` in it.
        env |= {f"GIT_CONFIG_KEY_{number}": name, f"GIT_CONFIG_VALUE_{number}": value}
    status, output, error = run_git(["--no-pager", *arguments], cwd, stdin=stdin, env=env)
    if status:
        raise GitFailed(error.partition("\n")[0].removeprefix("fatal: ").rstrip(".") or f"exit status {status}")
    return output


def filters_off(cwd: Path) -> dict[str, str]:
    """Return settings under which git compares files without running the repository's filter programs."""
    names = os.fsdecode(read_git(["config", "--list", "--name-only", "-z"], cwd)).split("\0")
    drivers = {name.rpartition(".")[0] for name in names if name.startswith("filter.")}
    return {f"{driver}.{key}": "" for driver in drivers for key in ("clean", "smudge", "process", "required")}


@contextmanager
def git_process(arguments: list[str], cwd: Path, env: dict[str, str]) -> Iterator["Popen[bytes]"]:
    """Start git with three pipes. It inherits no `GIT_*` variables, since a git hook may have set them."""
    import shutil
    from subprocess import PIPE

    if not shutil.which("git"):
        raise IceError("git is not installed, or not on PATH.", "Install git and try again.")
    with _IMPORT_LOCK:
        start = _git_starter()
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    variables = inherited | {"LANGUAGE": "C", "LC_ALL": "C"} | env  # Some of git's messages are parsed.
    command = ["git", "-C", str(cwd), "-c", "core.fsmonitor=false", *arguments]
    with start(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=variables) as process:
        try:
            yield process
        except BaseException:
            process.terminate()
            raise


@cache
def _git_starter() -> "Callable[..., Popen[bytes]]":
    """Import GitPython on first use, and return its `Popen`, which on Windows runs no git.exe of a project's.

    `Git.execute` is built on it, but cannot leave variables out of the environment.
    """
    before = {name: os.environ[name] for name in _WHILE_IMPORTING if name in os.environ}
    os.environ.update(_WHILE_IMPORTING)
    try:
        from git.cmd import safer_popen
    finally:
        for name in _WHILE_IMPORTING.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
    return safer_popen


def enclosing_root(start: Path) -> Path | None:
    return next((folder for folder in (start, *start.parents) if (folder / ".git").exists()), None)


def common_dir(root: Path) -> Path:
    """Return the git folder that all worktrees of the repository at `root` share."""
    folder = git_dir(root)
    pointer = folder / "commondir"
    if pointer.is_file():
        folder = folder / os.fsdecode(pointer.read_bytes()).strip()
    return folder.resolve()


def checked_out_branch(root: Path) -> str:
    """Return the branch name. It is empty if HEAD is detached, or the repository uses a reftable."""
    head = git_dir(root) / "HEAD"
    name = os.fsdecode(head.read_bytes()).partition("ref: refs/heads/")[2].strip() if head.is_file() else ""
    return "" if name == ".invalid" else name


def git_dir(root: Path) -> Path:
    """Return the git folder that holds the HEAD of the checkout at `root`."""
    entry = root / ".git"
    if not entry.exists() and (root / "HEAD").is_file():
        return root  # A bare repository.
    return root / os.fsdecode(entry.read_bytes()).removeprefix("gitdir:").strip() if entry.is_file() else entry


def main_checkout(root: Path) -> Path:
    """Return the main checkout of a linked worktree, or else `root` itself."""
    if not (root / ".git").is_file():
        return root
    shared = common_dir(root)
    if shared.name == ".git":
        return shared.parent
    is_submodule = "modules" in shared.parts
    return root if is_submodule or not shared.is_dir() else shared  # A bare repository outlives its worktrees.


def checkouts(project: Path) -> list[Path]:
    """Return the project's folder in each of its repository's worktrees."""
    root = enclosing_root(project)
    if root is None:
        return [project]
    roots = [root, main_checkout(root)]
    for pointer in sorted(common_dir(root).glob("worktrees/*/gitdir")):
        roots.append((pointer.parent / os.fsdecode(pointer.read_bytes()).strip()).parent)
    return list(dict.fromkeys((each / project.relative_to(root)).resolve() for each in roots))


def superproject(root: Path) -> Path | None:
    """Return the checkout that has the one at `root` as a submodule."""
    outer = enclosing_root(root.parent) if root != root.parent else None
    if outer is None or not (outer / ".gitmodules").is_file():
        return None
    listed = re.findall(r'(?m)^\s*path\s*=\s*"?(.*?)"?\s*$', os.fsdecode((outer / ".gitmodules").read_bytes()))
    return outer if root.relative_to(outer).as_posix() in listed else None


def remote_address(root: Path) -> str:
    """Return `origin`, or else the first remote, as `host/path` with no login, so that SSH and HTTPS agree."""
    config = common_dir(root) / "config"
    text = os.fsdecode(config.read_bytes()) if config.is_file() else ""
    urls = dict(re.findall(r'(?m)^\s*\[remote "(.*)"\][^\[]*?^\s*url\s*=\s*"?(.*?)"?\s*$', text))
    url = urls.get("origin") or next(iter(urls.values()), "")
    if hosted := re.fullmatch(r"\w+://(?:[^/]*@)?([^/:]+)(?::\d+)?/(.*)|(?:[^/]*@)?([^/:]+):(?!//)/?(.*)", url):
        return "/".join(filter(None, hosted.groups())).rstrip("/").removesuffix(".git").lower()
    return url and os.path.normpath(root / url.removeprefix("file://")).removesuffix("/.git")


def first_commit(root: Path) -> str:
    """Return the id of the oldest commit. It is empty if there is none yet, or the clone is shallow."""
    if (common_dir(root) / "shallow").exists():
        return ""
    status, output, _ = run_git(["rev-list", "--first-parent", "--max-parents=0", "HEAD", "--"], root)
    return "" if status else output.decode().strip()
