"""The vault's own git repository. It ignores the user's git settings."""

import os
import re
import time
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from subprocess import Popen

from icecli.base.errors import IceError
from icecli.base.files import TEMPORARY_SUFFIX
from icecli.base.git import git_process, run_git
from icecli.base.system import quote
from icecli.vault.folder import Folder

_SETTINGS = (
    f"core.hooksPath={os.devnull}",
    "core.excludesFile=",
    "core.autocrlf=false",
    "core.fsync=committed",
    "core.quotePath=false",
    "commit.gpgSign=false",
    "gc.autoDetach=false",
    "maintenance.autoDetach=false",
)
_OPTIONS = [part for setting in _SETTINGS for part in ("-c", setting)]
_STALE_LOCK_SECONDS = 2.0
_UNFINISHED = {  # What git keeps while a command waits for its user.
    "rebase-merge": "rebase",
    "rebase-apply/applying": "am",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
}


class Repository:
    def __init__(self, root: Path, index: Path | None = None) -> None:
        self.root = root
        self.git_dir = root / ".git"
        self._env = {
            "GIT_DIR": str(self.git_dir),
            "GIT_WORK_TREE": str(self.root),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_LITERAL_PATHSPECS": "1",
            "GIT_OPTIONAL_LOCKS": "0",
            "GIT_INDEX_FILE": str(index or self.git_dir / "index"),
        }

    def git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        status, output, error = self.attempt(*arguments, stdin=stdin)
        if status:
            raise self._failure(arguments[0], error)
        return output

    def attempt(self, *arguments: str, stdin: bytes = b"") -> tuple[int, bytes, str]:
        return run_git([*_OPTIONS, *arguments], self.root, stdin=stdin, env=self._env)

    def start(
        self,
        *arguments: str,
    ) -> AbstractContextManager[Popen[bytes]]:
        """Start a git command whose output is too large to hold in memory."""
        return git_process([*_OPTIONS, *arguments], self.root, self._env)

    def create(self) -> None:
        self.git("init", "--quiet", "--template=", "--initial-branch=main")
        self.attempt("config", "--unset", "core.worktree")  # The folder may move.

    def prepare(self) -> None:
        """Make ready for a commit. The caller holds the vault's lock."""
        self._clear_stale_locks()
        info = self.git_dir / "info"
        if (info / "attributes").exists():
            return
        info.mkdir(exist_ok=True)
        (info / "exclude").write_text(f"/local\n/cache\n*{TEMPORARY_SUFFIX}\n")
        project = Folder(self.root).project
        for key, default in (("user.name", "ice"), ("user.email", "ice@localhost")):
            _, theirs, _ = run_git(["config", key], project if project and project.is_dir() else self.root.parent)
            self.git("config", key, os.fsdecode(theirs).strip() or default)
        (info / "attributes").write_text("* -text -filter -ident -working-tree-encoding\n")

    def obstacle(self) -> IceError | None:
        """Return the reason why a commit made now could be lost, if any. It runs git only if HEAD is detached."""
        git = f"git -C {quote(str(self.root))}"
        if command := next((name for sign, name in _UNFINISHED.items() if (self.git_dir / sign).exists()), None):
            return IceError(
                f"A git {command} is unfinished in {self.root}, so no memory can be saved.",
                f"Resolve it and run `{git} {command} --continue`, or give it up with --abort.",
            )
        if self._is_detached() and self.attempt("merge-base", "--is-ancestor", self._branch(), "HEAD")[0]:
            return IceError(
                f"HEAD is detached in {self.root}, away from the latest memories, so none can be saved.",
                f"Run `{git} checkout {self._branch()}`.",
            )
        return None

    def return_to_branch(self) -> str | None:
        """Reattach a detached HEAD, and return a notice if it did. The caller holds the vault's lock."""
        if obstacle := self.obstacle():
            raise obstacle
        if not self._is_detached():
            return None
        branch = self._branch()
        self.git("update-ref", f"refs/heads/{branch}", "HEAD")
        self.git("symbolic-ref", "HEAD", f"refs/heads/{branch}")
        return f"HEAD was detached in {self.root}. It is back on {branch}, with every commit."

    def head(self) -> str:
        return self.git("rev-parse", "HEAD").decode().strip()

    def _is_detached(self) -> bool:
        head = self.git_dir / "HEAD"
        return head.is_file() and bool(re.fullmatch(rb"[0-9a-f]{40,}\s*", head.read_bytes()))

    def _branch(self) -> str:
        names = os.fsdecode(self.git("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads")).split()
        return names[0] if names and "main" not in names else "main"

    def changed_paths(self) -> list[str]:
        listing = self.git("status", "--porcelain", "-z", "--untracked-files=all", "--no-renames")
        return sorted({os.fsdecode(entry[3:]) for entry in listing.split(b"\0") if entry})

    def commit(self, contents: dict[str, bytes | None], message: str) -> bool:
        """Commit exactly these contents (None deletes). False if HEAD has them already."""
        entries = []
        for path, data in contents.items():
            blob = b"0" * 40 if data is None else self._store(data)
            entries.append(b"%s %s\t%s\0" % (b"0" if data is None else b"100644", blob, os.fsencode(path)))
        self.git("update-index", "-z", "--index-info", stdin=b"".join(entries))
        if self.attempt("diff-index", "--cached", "--quiet", "HEAD")[0] == 0:
            return False
        self.git("commit", "--quiet", "--no-verify", "--file=-", stdin=message.encode())
        return True

    def file_at(self, revision: str, path: str) -> bytes | None:
        status, data, _ = self.attempt("cat-file", "blob", f"{revision}:{path}")
        return None if status else data

    def _store(self, data: bytes) -> bytes:
        """Store a blob and return its id. It uses one write, since `communicate` sends a page at a time."""
        with self.start("hash-object", "-w", "--stdin") as process:
            assert process.stdin
            with suppress(BrokenPipeError):  # Git has stopped, and says why below.
                process.stdin.write(data)
            output, error = process.communicate()
        if process.returncode:
            raise self._failure("hash-object", error.decode("utf-8", "replace").strip())
        return output.strip()

    def _failure(self, command: str, error: str) -> IceError:
        return IceError(
            f"git {command} failed in {self.root}: {error.rstrip('.')}.",
            "Check free disk space and permissions. If .git there is damaged, move it away and run `ice init`.",
        )

    def _clear_stale_locks(self) -> None:
        """Delete the locks that a killed git left. A live one frees its lock within moments."""
        for lock in (*self.git_dir.glob("*.lock"), *self.git_dir.glob("refs/*/*.lock")):
            deadline = time.monotonic() + _STALE_LOCK_SECONDS
            while lock.exists() and time.monotonic() < deadline:
                time.sleep(0.05)
            lock.unlink(missing_ok=True)
