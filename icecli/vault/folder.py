"""Reads a vault's files and its shareable settings. Reading takes no lock and runs no git."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from icecli.base import limits
from icecli.base.encoding import repair
from icecli.base.errors import IceError
from icecli.base.files import stamp
from icecli.base.settings import read_settings, validate_settings
from icecli.vault.layout import (
    CONFIG,
    DIGESTS_FOLDER,
    FILE_KINDS,
    FORMAT,
    NOTES_FOLDER,
    PROJECT_FILE,
    VAULT_NAME,
    VAULTS_FOLDER,
)

if TYPE_CHECKING:
    from icecli.vault.document import Document, Memory

_LOCK_SECONDS = 120


@dataclass(frozen=True)
class Config:
    format: int = FORMAT
    budget: int = 4000
    embed_seconds: int = 30


def load_config(path: Path) -> Config:
    found = read_settings(path)
    version, line = found.get("format", (FORMAT, 0))
    if isinstance(version, int) and version > FORMAT:
        raise IceError(
            f"{path}, line {line}: the vault has format {version}, and this ice reads format {FORMAT}.",
            "Upgrade ice to open it.",
        )
    return Config(**validate_settings(path, found, asdict(Config())))


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._config: tuple[bytes, Config] | None = None

    @cached_property
    def project(self) -> Path | None:
        """Return the project's folder, where scopes and ingested paths start.

        The global vault, or a named one, has none.
        """
        for each in (self.root, *self.root.parents):
            if each.name == VAULT_NAME:
                return each.parent
            if each.parent.name == VAULTS_FOLDER and (each / PROJECT_FILE).is_file():
                return Path(os.fsdecode((each / PROJECT_FILE).read_bytes()))
        return None

    def config(self) -> Config:
        data = self.read(CONFIG)
        if self._config is None or self._config[0] != data:
            self._config = data, load_config(self.inside(CONFIG))
        return self._config[1]

    def inside(self, name: str) -> Path:
        """Return the real path of `name`, or raise if a link leads it out of the vault."""
        path = self._real(name)
        if path is None:
            raise IceError(
                f"{self.root / name} is a link that leads out of the vault.",
                "Put the file itself in the vault, and link to it from elsewhere.",
            )
        return Path(path)

    def _real(self, name: str) -> str | None:
        """Return the real path, or None if it is outside the vault. It uses `os.path`, since `Path` is slower."""
        root = os.path.join(self.root, "")
        path = os.path.realpath(os.path.join(root, name))
        return path if os.path.join(path, "").startswith(root) else None

    def private(self, name: str) -> Path:
        """Return the `local` or `cache` folder, creating it if it is missing."""
        path = self.inside(name)
        path.mkdir(mode=0o700, exist_ok=True)
        return path

    def read(self, name: str) -> bytes:
        path = self.inside(name)
        if not path.is_file():
            return b""
        if path.stat().st_size > limits.VAULT_FILE_BYTES:
            raise IceError(
                f"{path} is larger than the limit of {limits.VAULT_FILE_BYTES >> 20} MB.",
                f"Split it into files under {NOTES_FOLDER}/.",
            )
        return path.read_bytes()

    def document(self, name: str) -> "Document":
        from icecli.vault.document import Document  # With no checks, the hook before a tool parses no file.

        return Document(name, self.read(name))

    def memories(self, name: str) -> list["Memory"]:
        return self.document(name).memories()

    def all_memories(self, *, with_comments: bool = False) -> Iterator["Memory"]:
        for name in self.stamps():
            yield from self.document(name).memories(with_comments=with_comments)

    def stamps(self, *, digests: bool = True) -> dict[str, int]:
        """Return each markdown file that holds memories, with a number that changes when it does."""
        found = {}
        for name in FILE_KINDS:
            if (path := self._real(name)) and os.path.isfile(path):
                found[name] = stamp(os.stat(path))
        for name in (NOTES_FOLDER, DIGESTS_FOLDER) if digests else (NOTES_FOLDER,):
            if (self.root / name).is_dir() and not (self.root / name).is_symlink():
                found.update(sorted(self._walk(name)))
        return found

    def _walk(self, folder: str) -> Iterator[tuple[str, int]]:
        for entry in list(os.scandir(self.root / folder)):
            name = f"{folder}/{entry.name}"
            if entry.name.startswith(".") or entry.is_symlink() or repair(name) != name:
                continue
            try:
                if entry.is_dir():
                    yield from self._walk(name)
                elif entry.is_file() and entry.name.lower().endswith((".md", ".markdown")):
                    yield name, stamp(entry.stat())
            except FileNotFoundError:
                continue  # Deleted since it was listed.

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Hold the lock that every writer takes. The system frees it if its holder dies."""
        from filelock import FileLock, Timeout

        lock = FileLock(self.private("local") / "lock", timeout=_LOCK_SECONDS, is_singleton=True)
        try:
            lock.acquire(poll_interval=0.01)
        except Timeout as error:
            raise IceError(
                f"Another ice has been writing to {self.root} for {_LOCK_SECONDS} seconds.",
                "Wait for it, or end that process.",
            ) from error
        try:
            yield
        finally:
            lock.release()
