"""The shared history, which is kept apart from the vault's own, and `ice share`, which adds a memory to it."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from icecli.base.errors import IceError
from icecli.base.git import run_git
from icecli.base.limits import VAULT_FILE_BYTES
from icecli.base.secrets import redact
from icecli.index.store import Store
from icecli.memory.lookup import find_memory
from icecli.vault.blocklist import FORGOTTEN
from icecli.vault.document import Document, Memory, block_id
from icecli.vault.layout import ARCHIVE, CONFIG, INBOX, NOTES, RULES, TASKS
from icecli.vault.privacy import SHARED, is_private
from icecli.vault.repository import Repository

BASE, FETCHED, PUSHING = "refs/ice/base", "refs/ice/fetched", "refs/ice/pushing"
_BRANCH = "refs/heads/main"
_PAGE = r"(?:/[^./\\\x00-\x1f][^/\\\x00-\x1f]*)+\.(?i:md|markdown)"
_ACCESS_VARIABLES = ("GIT_SSH", "GIT_ASKPASS", "GIT_SSL", "GIT_PROXY", "GIT_TERMINAL_PROMPT", "GIT_CONFIG_GLOBAL")


def is_shared(name: str) -> bool:
    return name in (RULES, NOTES, TASKS, ARCHIVE, CONFIG, FORGOTTEN) or bool(re.fullmatch(f"notes{_PAGE}", name))


def is_from_conversations(name: str) -> bool:
    """Return whether the file is the inbox or a digest, which sync only by choice."""
    return name == INBOX or bool(re.fullmatch(f"sessions{_PAGE}", name))


def memory_ids(repository: Repository, commit: str | None) -> set[str]:
    """Return the ids of the memories in a snapshot, or none if there is no such snapshot."""
    listing = repository.attempt("ls-tree", "-r", "-z", "--name-only", commit)[1] if commit else b""
    names = [name for name in map(os.fsdecode, listing.split(b"\0")) if is_page(name)]
    pages = (Document(name, repository.file_at(f"{commit}", name) or b"") for name in names)
    return {block_id(block) for page in pages for block in page.blocks()}


def is_page(name: str) -> bool:
    return name not in (CONFIG, FORGOTTEN) and (is_shared(name) or is_from_conversations(name))


class Remote:
    def __init__(self, repository: Repository, url: str | None) -> None:
        self._repository = repository
        known = self.setting("remote.origin.url")
        self.url = (str(Path(url).absolute()) if os.path.exists(url) else url) if url else known
        self.is_new = self.url != known
        if not self.url or self.url.startswith("-"):
            raise IceError(
                "There is no remote to sync with.",
                "Give the URL of an empty git repository: `ice sync --remote URL`.",
            )

    def setting(self, name: str) -> str:
        return os.fsdecode(self._repository.attempt("config", "--local", name)[1]).strip()

    def set(self, name: str, value: str) -> None:
        self._repository.git("config", "--local", name, value)

    def fetch(self) -> str | None:
        """Fetch the remote, and return its latest commit, or None if it is empty.

        It is remembered once it has answered.
        """
        has_branch = self._online("ls-remote", "--", self.url, _BRANCH)
        if self.is_new:
            self.set("remote.origin.url", self.url)
            self.point(BASE, None)
            self.point(PUSHING, None)
            self.is_new = False
        if not has_branch:
            return None
        self._online("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--", self.url, f"+{_BRANCH}:{FETCHED}")
        return self.commit_at(FETCHED)

    def push(self, commit: str, expected: str | None) -> bool:
        """Push a commit. Return False if someone else has pushed since `expected`."""
        self.point(PUSHING, commit)
        try:
            lease = f"--force-with-lease={_BRANCH}:{expected or ''}"
            self._online("push", "--quiet", "--no-verify", lease, "--", self.url, f"{commit}:{_BRANCH}")
        except IceError:
            if self.fetch() == expected:
                raise
            return False
        self.point(BASE, commit)
        self.point(FETCHED, commit)
        return True

    def base(self, theirs: str | None) -> str | None:
        """Return the last snapshot that both sides had, even if a crash hid that its push went through."""
        pushing = self.commit_at(PUSHING)
        if pushing and theirs and self.descends(theirs, pushing) and not self.descends(self.commit_at(BASE), pushing):
            return pushing
        cloned = theirs and self._repository.attempt("merge-base", "HEAD", theirs)[1].decode().strip()
        return self.commit_at(BASE) or cloned or None

    def descends(self, commit: str | None, ancestor: str | None) -> bool:
        return (
            bool(commit and ancestor)
            and not self._repository.attempt("merge-base", "--is-ancestor", f"{ancestor}", f"{commit}")[0]
        )

    def commit_at(self, ref: str) -> str | None:
        return self._repository.attempt("rev-parse", "--quiet", "--verify", ref)[1].decode().strip() or None

    def point(self, ref: str, commit: str | None) -> None:
        self._repository.git("update-ref", *((ref, commit) if commit else ("-d", ref)))

    def blobs(self, commit: str | None) -> dict[str, str]:
        """Return the object of each plain file in a commit. Links, and files over the size limit, are skipped."""
        listing = self._repository.git("ls-tree", "-r", "-z", "-l", commit) if commit else b""
        entries = [os.fsdecode(entry).split("\t", 1) for entry in listing.split(b"\0") if entry]
        plain = [(about.split(), name) for about, name in entries if about.startswith("100")]
        return {name: about[2] for about, name in plain if int(about[3]) <= VAULT_FILE_BYTES}

    def read(self, blob: str | None) -> bytes:
        return self._repository.git("cat-file", "blob", blob) if blob else b""

    def write(self, data: bytes) -> str:
        return self._repository.git("hash-object", "-w", "--stdin", stdin=data).decode().strip()

    def snapshot(self, blobs: dict[str, str], parent: str | None) -> str:
        index = self._repository.git_dir / "sync-index"
        index.unlink(missing_ok=True)
        staging = Repository(self._repository.root, index)
        entries = b"".join(b"100644 %s\t%s\0" % (blob.encode(), os.fsencode(name)) for name, blob in blobs.items())
        staging.git("update-index", "-z", "--add", "--index-info", stdin=entries)
        tree = staging.git("write-tree").decode().strip()
        index.unlink()
        return (
            staging.git("commit-tree", tree, *(("-p", parent) if parent else ()), "-m", "sync: shared files")
            .decode()
            .strip()
        )

    def _online(self, *arguments: str) -> bytes:
        """Run git with the user's own settings, which hold their credentials."""
        env = {name: value for name, value in os.environ.items() if name.startswith(_ACCESS_VARIABLES)}
        env = {"GIT_TERMINAL_PROMPT": str(int(os.isatty(0))), **env, "GIT_DIR": str(self._repository.git_dir)}
        settings = [
            "-c",
            "protocol.ext.allow=never",
            "-c",
            "gc.auto=0",
            "-c",
            "maintenance.auto=false",
            "-c",
            "push.followTags=false",
        ]
        status, output, error = run_git([*settings, *arguments], self._repository.root, env=env)
        if status:
            reason = " ".join(redact(error).split())[:300].rstrip(".")
            raise IceError(
                f"git {arguments[0]} failed ({reason}).",
                "Nothing is lost. Check the remote and your access, and sync again.",
            )
        return output


def private_memories(store: Store) -> list[Memory]:
    """Return the rules, notes and tasks that a sync leaves on this machine."""
    live = (memory for memory in store.folder.all_memories() if memory.kind not in ("archive", "inbox", "digest"))
    candidates = list(filter(is_private, live))
    published = memory_ids(Repository(store.folder.root), BASE) if candidates else set()
    return [memory for memory in candidates if memory.id not in published]


def share(store: Store, ids: Sequence[str]) -> list[Memory]:
    """Mark memories as shared, in one operation."""
    chosen = list({memory.id: memory for memory in (find_memory(store, id_) for id_ in ids)}.values())
    for memory in chosen:
        if memory.kind == "inbox":
            raise IceError(f"{memory.id} waits for review.", f"Run `ice review --accept {memory.id}` first.")
        if memory.kind == "digest":
            raise IceError(f"{memory.id} is part of a conversation's digest.", "Save its text with `ice remember`.")
    with store.changing("share") as change:
        for memory in filter(is_private, chosen):
            document = change.document(memory.path)
            current = document.memory(memory.id)
            if current is None or current.text != memory.text:
                raise IceError(f"{memory.id} changed just now, so nothing was shared.", "Run the command again.")
            document.add_to_mark(memory.id, SHARED, "yes")
        change.subject = " ".join(memory.id for memory in chosen[:5])
    return chosen
