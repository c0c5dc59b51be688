"""Keeps the index of an ingested folder's commits in step with its repository."""

import os
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from posixpath import basename, dirname

from icecli.base.clock import to_second
from icecli.base.git import GitFailed, common_dir, enclosing_root, filters_off, read_git
from icecli.base.ids import make_id
from icecli.base.secrets import redact
from icecli.base.terms import index_terms
from icecli.index.commits import ID_CHARS, NewCommit
from icecli.index.store import Store
from icecli.vault.blocklist import Blocklist
from icecli.vault.sources import WHOLE, Source
from icecli.workspace.walk import IGNORE_FILES, IgnoreRule, IgnoreRules

_MOST_COMMITS = 5_000
_MOST_FOR_A_SUBFOLDER = 20_000  # Of the repository's commits; most will have touched other folders.
_MOST_PATHS = 50
_MESSAGE_CHARS = 8_000
_BATCH = 1_000
_LAST_SECOND = 253_402_300_799  # Of the year 9999.
_TRAILER = re.compile(
    r"(?i)\s*+(([\w-]+-(by|to|id|on)|cc):\s|\(cherry picked from commit |\W*generated with \[)|-{5,}\s*$"
)
_CONFLICTS = re.compile(r"\n(# ?)?Conflicts:\n+([#\t ].*\n?)*")
_FIELDS_BEFORE_PATH = {"1": 8, "u": 10, "?": 1}  # In `git status --porcelain=v2`, by the kind of entry.


def repository_of(source: Source) -> Path | None:
    root = enclosing_root(source.root)
    if root is None or root == Path.home() != source.root:  # A repository of dotfiles is not this folder's history.
        return None
    return root if (common_dir(root) / "HEAD").is_file() else None


def sync_commits(store: Store, source: Source) -> None:
    """Index the commits that HEAD has gained, drop those that it has lost, and note what is not committed."""
    index, repository = store.index, repository_of(source)
    if not index.commits.is_available():
        if repository:
            store.reporter.notice_once("Commits are not indexed until an administrator runs `ice db setup` again.")
        return
    if repository:
        try:
            head, uncommitted = _status(source.root)
            if head:
                with index.writing():
                    index.commits.set_uncommitted(source.key, uncommitted)
                _follow(store, source, repository, head)
                return
        except GitFailed as error:
            store.reporter.notice_once(f"The commits of {source.root} cannot be read ({error}). Try `git log` there.")
            return
    with index.writing():
        index.commits.drop(source.key)


def _follow(store: Store, source: Source, repository: Path, head: str) -> None:
    index, key = store.index, f"history:{source.key}"
    blocklist = Blocklist(store.folder)
    state = index.get(key, {})
    folders = set(state.get("folders", ()))
    has_same_rules = state.get("rules") == _fingerprint(source, repository, blocklist, folders)
    if has_same_rules and state.get("head") == head:
        return
    is_whole = source.root == repository and WHOLE in source.parts
    wanted = _ancestry(source.root, head, _MOST_COMMITS if is_whole else _MOST_FOR_A_SUBFOLDER)
    known = index.commits.hashes(source.key)
    with index.writing():
        # If this is cut short, the next scan goes on from here, wherever HEAD is then.
        index.put(key, state | {"head": ""} if has_same_rules else {})
        index.commits.remove(source.key, known - wanted.keys() if has_same_rules else known)
    new = [sha for sha in reversed(wanted) if not has_same_rules or sha not in known]
    scope = _Scope(source)
    for start in range(0, len(new), _BATCH):
        store.reporter.progress("Reading commits", start, len(new))
        batch = {sha: NewCommit(sha) for sha in new[start : start + _BATCH]}
        for sha, seconds, message, paths in _read(source.root, {sha: wanted[sha] for sha in batch}):
            kept = [path for path in paths if scope.has(path)]
            is_bare_merge = len(wanted[sha]) > 1 and len(message.split("\n")) <= 3  # Its branch's commits say it all.
            if (kept or (is_whole and not paths)) and not is_bare_merge:
                commit = _prepared(sha, seconds, message, kept)
                if sha[:ID_CHARS] not in blocklist.ids and not blocklist.blocks("\n".join([message, *commit.paths])):
                    batch[sha] = commit
        with index.writing():
            index.commits.add(source.key, list(batch.values()))
    folders |= scope.folders
    rules = _fingerprint(source, repository, blocklist, folders)
    index.put(key, {"head": head, "rules": rules, "folders": sorted(folders)})


def _fingerprint(source: Source, repository: Path, blocklist: Blocklist, folders: set[str]) -> str:
    """Hash all that decides which commits are indexed, apart from HEAD. When it changes, the history is read again."""
    above = [str(parent) for parent in source.root.parents if parent.is_relative_to(repository)]
    places = [*above, *(f"{source.root}/{folder}" for folder in sorted(folders))]
    files = [f"{place}/{name}" for place in places for name in IGNORE_FILES]
    files += [str(common_dir(repository) / name) for name in ("shallow", "info/exclude")]
    readable = [file for file in files if os.access(file, os.R_OK) and os.path.isfile(file)]
    contents = [Path(file).read_bytes().hex() for file in readable]
    return make_id(repr(sorted(source.parts.items())), blocklist.fingerprint(), *contents)


def _status(folder: Path) -> tuple[str, list[str]]:
    """Return hEAD, which is empty before the first commit, and the paths that differ from it."""
    options = ["--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames", "--ignore-submodules=all"]
    output = read_git(["status", *options, "--untracked-files=all", "--", "."], folder, settings=filters_off(folder))
    above = len(folder.relative_to(enclosing_root(folder) or folder).parts)
    head, paths = "", []
    for entry in output.decode("utf-8", "replace").split("\0"):
        if entry.startswith("# branch.oid ") and not entry.endswith("(initial)"):
            head = entry.split()[-1]
        elif fields := _FIELDS_BEFORE_PATH.get(entry[:1]):
            paths.append(entry.split(" ", fields)[-1].split("/", above)[-1])
    return head, paths


def _ancestry(folder: Path, head: str, limit: int) -> dict[str, list[str]]:
    """Return the latest commits, newest first, each with its parents."""
    lines = read_git(["rev-list", "--parents", f"--max-count={limit}", head, "--"], folder).decode().splitlines()
    return {sha: parents for sha, *parents in map(str.split, lines)}


def _read(folder: Path, parents: dict[str, list[str]]) -> Iterator[tuple[str, int, str, list[str]]]:
    """Yield each commit's hash, time and message, and the paths in `folder` that differ from its first parent."""
    asked = "".join(" ".join([sha, *its[:1]]) + "\n" for sha, its in parents.items())
    options = ["--stdin", "--always", "--root", "-r", "-z", "--raw", "--no-renames", "--relative", "--encoding=UTF-8"]
    output = read_git(["diff-tree", *options, "--format=%H %at %B", "--", "."], folder, stdin=asked.encode())
    # A field that opens with a colon describes a change, and the next is its path. Any other begins a commit.
    fields = iter(output.decode("utf-8", "replace").split("\0"))
    commits: list[tuple[str, list[str]]] = []
    for field in fields:
        if field.lstrip("\n").startswith(":"):
            commits[-1][1].append(next(fields))
        elif field.strip():
            commits.append((field.lstrip("\n"), []))
    for header, paths in commits:
        sha, seconds, message = header.split(" ", 2)
        yield sha, int(seconds) if seconds.isdigit() else 0, _without_trailers(message), paths


def _without_trailers(message: str) -> str:
    subject, *body = message.strip().splitlines() or [""]
    text = "\n".join([subject, *(line.rstrip() for line in body if not _TRAILER.match(line))])
    return re.sub(r"\n{3,}", "\n\n", _CONFLICTS.sub("", text)).strip()


def _prepared(sha: str, seconds: int, message: str, paths: list[str]) -> NewCommit:
    message = redact(message[: 4 * _MESSAGE_CHARS])[:_MESSAGE_CHARS]
    subject, _, body = message.partition("\n")
    time = to_second(datetime.fromtimestamp(min(seconds, _LAST_SECOND), UTC))
    listed = list(dict.fromkeys(paths))[:_MOST_PATHS] if message else []
    return NewCommit(sha, time, message, listed, len(paths), index_terms(subject), index_terms(body))


class _Scope:
    """Which paths were asked for and are not ignored. Unlike a walk, it can judge those that no longer exist."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._inside: dict[tuple[str, str], IgnoreRules | None] = {}
        self._verdicts: dict[str, bool] = {}
        self.folders = {""}  # Those whose ignore files would count.

    def has(self, path: str) -> bool:
        if path not in self._verdicts:
            self._verdicts[path] = any(
                part == path or not ignore or self._judge(part, path, is_folder=False) is not None
                for part, ignore in self._source.parts.items()
                if part in (WHOLE, path) or path.startswith(f"{part}/")
            )
        return self._verdicts[path]

    def _judge(self, part: str, path: str, *, is_folder: bool) -> IgnoreRules | None:
        """Return the ignore rules that apply beneath `path`, or None if it is ignored."""
        rules = self._rules_inside(part, dirname(path))
        verdict = rules and rules.judge(f"{self._source.root.as_posix()}/{path}", basename(path), is_folder)
        return None if isinstance(verdict, IgnoreRule) else verdict

    def _rules_inside(self, part: str, folder: str) -> IgnoreRules | None:
        if (part, folder) not in self._inside:
            root, place = self._source.root, self._source.root / folder
            rules = IgnoreRules.above(place, root) if folder == part else self._judge(part, folder, is_folder=True)
            if rules and os.path.isdir(place):
                self.folders.add(folder)
                names = {name for name in (".git", *IGNORE_FILES) if os.path.exists(place / name)}
                rules = rules.entering(place.as_posix(), names)
            self._inside[part, folder] = rules
        return self._inside[part, folder]
