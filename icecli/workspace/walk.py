"""Lists the files of a folder that are worth reading, and counts the rest by reason."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from icecli.base.files import stamp
from icecli.vault.obsidian import is_template
from icecli.vault.places import vaults_folder
from icecli.workspace.ignore import IgnoreRule, IgnoreRules

_NEVER = {".git", ".hg", ".svn", ".jj", ".icevault", ".obsidian"}
_DEPENDENCIES = {"node_modules", "bower_components", "__pycache__", ".tox", ".nox", ".terraform"}
_DEPENDENCY_MARKS = {"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"}


@dataclass
class Listing:
    stamps: dict[str, int] = field(default_factory=dict)  # By path from the source folder.
    sizes: dict[str, int] = field(default_factory=dict)
    folders: dict[str, IgnoreRules | None] = field(default_factory=dict)  # Absolute, with the rules that each inherits.
    avoided: set[str] = field(default_factory=set)  # Folders that were not entered.
    skipped: Counter[str] = field(default_factory=Counter)
    ignored_by: Counter[IgnoreRule] = field(default_factory=Counter)  # Only what lies right in a folder asked for.


class Walker:
    def __init__(self, root: Path, vault: Path) -> None:
        self.listing = Listing()
        self._root = root
        self._vaults = {each.as_posix() for each in (vault, vaults_folder())}
        self._prefix = len(root.as_posix().rstrip("/")) + 1

    def add(self, part: str, *, ignore: bool) -> None:
        """List a file or folder that the user named. No rule applies to the name itself."""
        path = self._root / part
        if path.is_file():
            self._add_file(path.as_posix(), path.stat())
        elif path.is_dir() and path.as_posix() not in self.listing.folders:
            pending = self._enter(path.as_posix(), IgnoreRules.above(path, self._root) if ignore else None, top=True)
            while pending:
                pending += self._enter(*pending.pop())

    def revisit(self, folder: str, known: Mapping[str, IgnoreRules | None]) -> set[str]:
        """List a folder again, and whatever folders are new beneath it. Returns those that it passed over."""
        beneath = self._enter(folder, known[folder], top=folder == self._root.as_posix())
        pending = [each for each in beneath if each[0] not in known]
        while pending:
            pending += self._enter(*pending.pop())
        return {path for path, _ in beneath if path in known}

    def _enter(self, folder: str, rules: IgnoreRules | None, top: bool = False) -> list[tuple[str, IgnoreRules | None]]:
        try:
            with os.scandir(folder) as scan:
                entries = {entry.name: entry for entry in scan}
        except OSError:
            if top:
                raise
            self.listing.skipped["unreadable"] += 1
            return []
        if not top and not _DEPENDENCY_MARKS.isdisjoint(entries):
            self.listing.skipped["dependencies"] += 1
            self.listing.avoided.add(folder)
            return []
        self.listing.folders[folder] = rules
        rules = rules and rules.entering(folder, set(entries))
        beneath: list[tuple[str, IgnoreRules | None]] = []
        for name, entry in entries.items():
            path = f"{folder.rstrip('/')}/{name}"
            if is_folder := entry.is_dir(follow_symlinks=False):
                self.listing.avoided.add(path)
            if name in _NEVER or path in self._vaults or (name == ".trash" and ".obsidian" in entries):
                continue
            verdict = rules and rules.judge(path, name, is_folder)
            if isinstance(verdict, IgnoreRule):
                self.listing.skipped["ignored"] += 1
                self.listing.ignored_by[verdict] += top
            elif is_folder and ".obsidian" in entries and is_template(f"{name}/"):
                self.listing.skipped["templates"] += 1
            elif reason := self._take(entry, path, is_folder):
                self.listing.skipped[reason] += 1
            elif is_folder:
                beneath.append((path, verdict))
                self.listing.avoided.remove(path)
        return beneath

    def _take(self, entry: os.DirEntry[str], path: str, is_folder: bool) -> str:
        """List a file, or say why it or a folder is left out."""
        if not entry.name.isprintable() and any("\ud800" <= c <= "\udfff" or c < " " for c in entry.name):
            return "undecodable name"
        if is_folder:
            return "dependencies" if entry.name in _DEPENDENCIES else ""
        if not entry.is_file(follow_symlinks=False):
            return "link" if entry.is_symlink() else "special file"
        try:
            self._add_file(path, entry.stat())
        except OSError:
            return "unreadable"
        return ""

    def _add_file(self, path: str, status: os.stat_result) -> None:
        relative = path[self._prefix :]
        self.listing.stamps[relative] = stamp(status)
        self.listing.sizes[relative] = status.st_size
