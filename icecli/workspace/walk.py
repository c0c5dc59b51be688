"""Lists the files of a folder that are worth reading, by git's ignore rules and `.iceignore`."""

import os
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from icecli.base.encoding import decode
from icecli.base.files import stamp
from icecli.base.git import common_dir, enclosing_root, main_checkout, run_git
from icecli.vault.markdown import is_template
from icecli.vault.places import vaults_folder

OWN_FILE = ".iceignore"
IGNORE_FILES = (".gitignore", OWN_FILE)
_OR_BENEATH = "(?:(?P<ps_d>/)|$)"  # pathspec's ending; a walk never looks beneath an ignored folder.

_NEVER = {".git", ".hg", ".svn", ".jj", ".icevault", ".obsidian"}
_DEPENDENCIES = {"node_modules", "bower_components", "__pycache__", ".tox", ".nox", ".terraform"}
_DEPENDENCY_MARKS = {"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"}


@dataclass(frozen=True)
class IgnoreRule:
    file: str
    line: int
    pattern: str
    regex: str
    negated: bool
    folders_only: bool
    by_name: bool

    def __str__(self) -> str:
        return f"`{self.pattern}` ({self.file}, line {self.line})"


class _RuleFile:
    def __init__(self, path: Path, base: str, ignores_case: bool) -> None:
        self._flags = re.IGNORECASE | re.ASCII if ignores_case else re.NOFLAG  # Git folds no other letters.
        self.is_own = path.name == OWN_FILE
        self._prefix = len(base.rstrip("/")) + 1
        readable = path.is_file() and os.access(path, os.R_OK)
        lines = (decode(path.read_bytes()) or "").split("\n") if readable else []
        self._rules = [rule for n, line in enumerate(lines, 1) if (rule := _parse(str(path), n, line))][::-1]
        # Most paths match nothing, which one joined pattern finds out quickly.
        self._any_name = _joined([rule for rule in self._rules if rule.by_name], self._flags)
        self._any_path = _joined([rule for rule in self._rules if not rule.by_name], self._flags)

    def match(self, path: str, name: str, is_folder: bool) -> IgnoreRule | None:
        relative = path[self._prefix :]
        if self._any_name(name) or self._any_path(relative):
            for rule in self._rules:
                subject = name if rule.by_name else relative
                if (is_folder or not rule.folders_only) and re.match(rule.regex, subject, self._flags):
                    return rule
        return None


class _Tracked:
    """What git tracks is not ignored, whatever the rules say."""

    def __init__(self, root: Path) -> None:
        self._root = root

    @cached_property
    def paths(self) -> set[str]:
        listing = run_git(["ls-files", "-z"], self._root)[1]
        files = {f"{self._root.as_posix()}/{name}" for name in os.fsdecode(listing).split("\0") if name}
        folders = {path.rpartition("/")[0] for path in files}
        return files | folders | {parent.as_posix() for folder in folders for parent in Path(folder).parents}


@dataclass(frozen=True)
class IgnoreRules:
    """The rules in force in one folder, weakest file first. Paths are absolute, with forward slashes."""

    files: tuple[_RuleFile, ...] = ()
    tracked: _Tracked | None = None
    only_tracked: IgnoreRule | None = None  # Set inside an ignored folder that holds tracked files.
    ignores_case: bool = False  # The repository's core.ignorecase.

    @classmethod
    def above(cls, folder: Path, source: Path) -> "IgnoreRules":
        """Return the rules that `folder` inherits from its repository, or else from its source folder."""
        repository = enclosing_root(source)
        if repository == Path.home() != source:
            repository = None  # A repository of dotfiles ignores all else in the home folder.
        rules = cls()
        for parent in reversed(folder.parents):
            if parent.is_relative_to(repository or source):
                names = {name for name in (".git", *IGNORE_FILES) if (parent / name).exists()}
                rules = rules.entering(parent.as_posix(), names)
        return rules

    def entering(self, folder: str, names: set[str]) -> "IgnoreRules":
        if names.isdisjoint((".git", *IGNORE_FILES)):
            return self
        files, tracked, ignores_case = list(self.files), self.tracked, self.ignores_case
        if ".git" in names:
            root = Path(folder)
            ignores_case = run_git(["config", "--type=bool", "core.ignorecase"], root)[1].strip() == b"true"
            shared = (_users_ignore_file(root), common_dir(root) / "info" / "exclude")
            files = [
                *(_RuleFile(path, folder, ignores_case) for path in shared),
                *(file for file in files if file.is_own),
            ]
            tracked = _Tracked(root)
        files += [_RuleFile(Path(folder, name), folder, ignores_case) for name in IGNORE_FILES if name in names]
        only_tracked = None if ".git" in names else self.only_tracked
        return IgnoreRules(tuple(sorted(files, key=lambda file: file.is_own)), tracked, only_tracked, ignores_case)

    def judge(self, path: str, name: str, is_folder: bool) -> "IgnoreRule | IgnoreRules":
        """Return the rule that ignores `path`, or else the rules to go on with beneath it."""
        rule = None
        for file in reversed(self.files):
            if rule := file.match(path, name, is_folder):
                if file.is_own:
                    return self if rule.negated else rule
                break
        rule = self.only_tracked or (rule if rule and not rule.negated else None)
        if rule is None:
            return self
        return replace(self, only_tracked=rule) if self.tracked and path in self.tracked.paths else rule


def _parse(file: str, number: int, line: str) -> IgnoreRule | None:
    pattern = line.rstrip() + (" " if line.rstrip().endswith("\\") and line.endswith(" ") else "")
    body = pattern.removeprefix("!").rstrip("/")
    if not body or pattern.startswith("#"):
        return None
    try:
        regex, _ = GitIgnoreSpecPattern.pattern_to_regex("/" + body.lstrip("/"))
        if regex is None:
            return None
        regex = re.compile(regex.replace(_OR_BENEATH, "$")).pattern
    except (ValueError, re.error):
        return None  # Git, too, lets a malformed pattern match nothing.
    return IgnoreRule(file, number, pattern, regex, pattern[0] == "!", pattern.endswith("/"), "/" not in body)


def _joined(rules: list[IgnoreRule], flags: re.RegexFlag) -> Callable[[str], object]:
    return re.compile("|".join(f"(?:{rule.regex})" for rule in rules) or "(?!)", flags).match


def _users_ignore_file(root: Path) -> Path:
    chosen = os.fsdecode(run_git(["config", "--path", "core.excludesFile"], root)[1]).strip()
    return root / chosen if chosen else Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git/ignore")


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
        if not top and ".git" in entries and main_checkout(Path(folder)) == enclosing_root(self._root) != Path(folder):
            self.listing.avoided.add(folder)  # A worktree inside its own project holds another branch's files.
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
