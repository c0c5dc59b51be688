"""`ice forget --purge`: takes memories and a phrase out of every commit and log, then checks that they are gone."""

import json
import os
import posixpath
import re
import shutil
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import IO

from icecli.base.clock import now
from icecli.base.errors import IceError
from icecli.base.files import TEMPORARY_SUFFIX, template
from icecli.base.ids import make_id
from icecli.base.report import erase_faults
from icecli.index.store import Store
from icecli.models import usage
from icecli.vault.blocklist import FORGOTTEN, OWN_FILE, PURGING, SHARED_FILE
from icecli.vault.document import Document
from icecli.vault.history import PURGE
from icecli.vault.layout import CONFIG, DIGESTS_FOLDER, FILE_KINDS, NOTES_FOLDER, USERS_FOLDER
from icecli.vault.phrase import GONE, Phrase, blank
from icecli.vault.repository import Repository
from icecli.vault.scrub import decodings, scrub

SETTINGS_FILES = (CONFIG, ".gitignore")
_OWN_NAMES = (*FILE_KINDS, *SETTINGS_FILES, FORGOTTEN, NOTES_FOLDER, DIGESTS_FOLDER)
# Versions of a long file differ in a few items, and what they share is read once. So each is cut at the same places:
# after one item in 32, and a part that is new then after every item.
_CUTS = tuple(re.compile(rb"<!-- ice id=%s[^\n]*-->\r?\n(?=- )" % start) for start in (b"0", b""))
_TREE_ENTRY = re.compile(rb"\d+ ([^\0]+)\0.{20}", re.S)
_OPERATIONS = "init|remember|forget|purge|undo|sync|compact|dream|connect|learn|review|edit|hand edit"
_OWN_MESSAGE = re.compile(rf"(?:{_OPERATIONS}):(?: \w{{10}}| \d+ [a-z]+,?| shared files)*\s*(?:Ice-\w+: \w+\s*)*")
_DIGEST = re.compile(rf"{DIGESTS_FOLDER}/\w{{10}}\.md")
_OF_A_KILLED_GIT = ("packed-refs.new", "gc.pid", "gc.log", "fast_import_crash_*", "objects/pack/tmp_*", "sync-index")

_ID_OR_TIME = re.compile(r"(?=.*\d)[0-9a-z]{10}|\d{4}-\d\d-\d\dT[\d:.+Z-]+")
_SAID = ("text", "content")
_OWN_FIELDS = ("role", "status", "agent", "call_id")  # Their values are ice's words or an agent's, never the user's.


class Rewrite:
    """The caller holds the vault's lock. `found` are the ids that it has met in old versions."""

    def __init__(self, repository: Repository, ids: set[str], phrase: Phrase | None) -> None:
        self._repository, self._ids, self._phrase = repository, ids, phrase
        self._cleaned: dict[tuple[str, bytes], bytes] = {}
        self._named: dict[str, bool] = {}
        self.found: set[str] = set()

    def run(self) -> None:
        repository = self._repository
        repository.prepare()
        for leftover in (path for name in _OF_A_KILLED_GIT for path in repository.git_dir.glob(name)):
            leftover.unlink()
        names = self._names()
        exporting = ("fast-export", "--all", "--reencode=no", "--signed-tags=strip", "--show-original-ids")
        with (
            repository.start(*exporting) as source,
            repository.start("fast-import", "--force", "--quiet", "--done") as target,
        ):
            assert source.stdout and target.stdin
            self._filter(source.stdout, target.stdin, names)
            if source.wait() == 0:  # Without this word, nothing is changed.
                target.stdin.write(b"done\n")
            complaints = source.communicate()[1] + target.communicate()[1]
        if target.returncode:
            reason = complaints.decode("utf-8", "replace").partition("\n")[0]
            raise IceError(
                f"git could not rewrite the vault's history ({reason}).", "Check free disk space, and purge again."
            )
        drop_leftovers(repository)

    def objects_left(self) -> list[str]:
        """Return the git objects that still hold any of the text, whether or not a commit leads to them."""
        names = self._names()
        return [sha for sha, kind, data in self._objects() if self._holds(kind, names.get(sha, ""), data)]

    def _holds(self, kind: str, name: str, data: bytes) -> bool:
        if kind == "blob":
            return self._blob(name, data) != data
        if kind == "tree":
            return any(self._is_named(posixpath.join(name, os.fsdecode(each))) for each in _TREE_ENTRY.findall(data))
        message = data.partition(b"\n\n")[2]
        return self._message(message) != message

    def _names(self) -> dict[str, str]:
        listing = os.fsdecode(self._repository.git("rev-list", "--all", "--objects"))
        return {line[:40]: line[41:] for line in listing.split("\n")}

    def _objects(self) -> Iterator[tuple[str, str, bytes]]:
        with self._repository.start("cat-file", "--batch-all-objects", "--unordered", "--batch") as process:
            assert process.stdout
            while about := process.stdout.readline():
                sha, kind, size = about.decode().split()
                yield sha, kind, process.stdout.read(int(size) + 1)[:-1]
            if process.wait():
                raise IceError("git could not read the vault's objects.", "Run `git fsck` there, and purge again.")

    def _filter(self, source: IO[bytes], target: IO[bytes], names: dict[str, str]) -> None:
        in_blob, name = False, ""
        while line := source.readline():
            if line.startswith(b"original-oid "):
                name = names.get(line.split()[1].decode(), "")
            elif line.startswith(b"data "):
                data = source.read(int(line[5:]))
                data = self._blob(name, data) if in_blob else self._message(data)
                line, in_blob = b"data %d\n%s" % (len(data), data), False
            elif line.startswith((b"M ", b"D ")):
                path = os.fsdecode(line).split(" ", 3 if line.startswith(b"M") else 1)[-1].strip('"\n')
                if self._is_named(path):
                    continue
            in_blob |= line == b"blob\n"
            target.write(line)

    def _is_named(self, path: str) -> bool:
        if not self._phrase or path in _OWN_NAMES or _DIGEST.fullmatch(path):
            return False
        if path not in self._named:
            self._named[path] = self._phrase.search(path.removeprefix(f"{NOTES_FOLDER}/"))
        return self._named[path]

    def _message(self, data: bytes) -> bytes:
        text = data.decode("utf-8", "surrogateescape")
        if not self._phrase or _OWN_MESSAGE.fullmatch(text):
            return data
        return blank(text, self._phrase.search).encode("utf-8", "surrogateescape")

    def _blob(self, name: str, data: bytes) -> bytes:
        if name == FORGOTTEN:
            return data
        if name in SETTINGS_FILES:  # A line that is still in use is the user's to change.
            used = (self._repository.root / name).read_bytes() if (self._repository.root / name).is_file() else b""
            return b"".join(line for line in data.splitlines(True) if line.strip() in used or not self._is_in(line))
        name = name if name in FILE_KINDS else f"{NOTES_FOLDER}/"
        is_utf8 = data.isascii() or data.decode("utf-8", "ignore").encode() == data
        return self._in_parts(name, data, _CUTS) if is_utf8 else self._part(name, data, ())

    def _in_parts(self, name: str, data: bytes, cuts: Sequence[re.Pattern[bytes]]) -> bytes:
        ends = [0, *(cut.end() for cut in cuts[0].finditer(data)), len(data)]
        return b"".join(self._part(name, data[start:end], cuts[1:]) for start, end in pairwise(ends))

    def _part(self, name: str, data: bytes, cuts: Sequence[re.Pattern[bytes]]) -> bytes:
        if (name, data) not in self._cleaned:
            self._cleaned[name, data] = self._in_parts(name, data, cuts) if cuts else self._scrubbed(name, data)
        return self._cleaned[name, data]

    def _scrubbed(self, name: str, data: bytes) -> bytes:
        try:
            document = Document(name, data)
        except IceError:  # It is cut off in mid-character, and can only be kept or dropped whole.
            cleaned = data
        else:
            self.found |= scrub(document, self._ids, self._phrase)
            cleaned = document.to_bytes()
        return f"{GONE}\n".encode() if self._is_in(cleaned) else cleaned

    def _is_in(self, data: bytes) -> bool:
        return bool(self._phrase and any(map(self._phrase.search, decodings(data))))


def drop_leftovers(repository: Repository) -> None:
    for name in ("index", "ORIG_HEAD", "FETCH_HEAD", "COMMIT_EDITMSG"):
        (repository.git_dir / name).unlink(missing_ok=True)
    if (repository.git_dir / "logs").exists():
        shutil.rmtree(repository.git_dir / "logs")
    repository.git("read-tree", "HEAD")
    repository.git("gc", "--quiet", "--prune=now")


def purge(store: Store, ids: set[str], phrase: Phrase | None) -> tuple[list[str], list[str]]:
    """Purge the vault. Return the places in it that still hold the text, and those that are out of reach.

    The caller holds the lock, and has removed it from the files.
    """
    repository = Repository(store.folder.root)
    rewrite = Rewrite(repository, ids, phrase)
    rewrite.run()
    with store.changing(PURGE) as change:
        record = change.forgotten()
        record.purged |= ids | rewrite.found
        record.ids |= rewrite.found
        record.purges.add(id_ := make_id("purge", now().isoformat()))
        change.replace(FORGOTTEN, record.to_bytes())
        change.subject = id_
    if phrase:
        erase_faults(store.folder.root, phrase.search)
        usage.erase_failure(phrase.search)
    unreachable = store.index.scrub()
    left = [f"the git object {sha} in {repository.git_dir}" for sha in rewrite.objects_left()]
    if phrase:
        left += [f"the file {path}" for path in _files_holding(store.folder.root, phrase)]
        if any(map(phrase.search, store.index.stored_texts())):
            left.append("the index")
        if phrase.search(repository.git("log", "--all", "--format=%an %ae%x00").decode("utf-8", "replace")):
            unreachable.append("the author's name and address on the vault's commits")
    remotes = repository.git("remote").decode().split()
    return left, [*unreachable, *(f"the remote {name}, until `ice sync`, and its clones" for name in remotes)]


def _files_holding(root: Path, phrase: Phrase) -> Iterator[Path]:
    """Yield the files that hold the phrase, apart from git's objects and the index, which are searched separately."""
    for path in sorted(root.rglob("*")):
        name = path.relative_to(root).as_posix()
        inner = re.sub(f"^{USERS_FOLDER}/[^/]+/", "", name)
        is_hashes = inner in (FORGOTTEN, OWN_FILE, SHARED_FILE, PURGING)
        if is_hashes or inner.startswith((".git/", "cache/index.db")) or not path.is_file():
            continue
        try:
            data = path.read_bytes()
        except FileNotFoundError:  # A hook's job has finished with it.
            continue
        if any(map(phrase.search, _texts(inner, data))):
            if name.endswith(TEMPORARY_SUFFIX):  # Of a write that was killed.
                path.unlink(missing_ok=True)
            else:
                yield path


def _texts(name: str, data: bytes) -> Iterator[str]:
    """Return what a user may have written in a file, without ice's own keys, ids and comments."""
    if name in SETTINGS_FILES:
        shipped = template(f"vault/{name.lstrip('.')}").encode().splitlines()
        data = b"\n".join(line for line in data.splitlines() if line not in shipped)
    if name.startswith("local/") and name.endswith((".json", ".jsonl")):
        try:
            records = [json.loads(each) for each in (data.splitlines() if name.endswith(".jsonl") else [data])]
        except ValueError:
            return decodings(data)
        return iter(["\0".join(_strings(records))])
    return decodings(data)


def _strings(value: object, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, each in value.items():
            yield from _strings(each, name)
    elif isinstance(value, list):
        for each in value:
            yield from _strings(each, key)
    elif isinstance(value, str) and key not in _OWN_FIELDS and (key in _SAID or not _ID_OR_TIME.fullmatch(value)):
        yield value
