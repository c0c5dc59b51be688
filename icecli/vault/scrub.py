"""Takes memories and phrases out of a file, and out of every commit."""

import os
import re
import shutil
from collections.abc import Callable, Iterable
from typing import IO

from icecli.base.errors import IceError
from icecli.vault.document import Document, Memory, asked_about
from icecli.vault.repository import Repository

GONE = "[forgotten]"


def phrase_pattern(phrases: Iterable[str]) -> re.Pattern[str]:
    """Whatever the case and the spacing."""
    return re.compile("|".join(r"\s+".join(map(re.escape, phrase.split())) for phrase in phrases), re.I)


def holds(memory: Memory, pattern: re.Pattern[str]) -> bool:
    page = memory.path.partition("/")[2] if memory.kind == "note" else ""
    return bool(
        pattern.search("\0".join((memory.text, page, *(memory.meta.get(n, "") for n in ("key", "topic", "code")))))
    )


def scrub(document: Document, ids: set[str], pattern: re.Pattern[str] | None) -> set[str]:
    """Returns the ids that it removed. In headings and comments, only the phrase itself goes."""
    found = {
        memory.id
        for memory in document.memories(with_comments=True)
        if {memory.id, *asked_about(memory.meta)} & ids or (pattern and holds(memory, pattern))
    }
    document.remove(found)
    for at, line in enumerate(document.lines if pattern else ()):
        text, mark, rest = line.rstrip("\r\n").partition("<!-- ice ")
        if pattern and pattern.search(text):
            document.splice(at, at + 1, [pattern.sub(GONE, text) + mark + rest])
    return found


def rewrite_history(repository: Repository, ids: set[str], pattern: re.Pattern[str] | None) -> set[str]:
    """Afterwards no object or log of the repository has them. Returns the ids found in old versions."""
    found: set[str] = set()

    def clean(data: bytes, is_message: bool) -> bytes:
        if is_message:
            return pattern.sub(GONE, data.decode("utf-8", "replace")).encode() if pattern else data
        document = Document("notes/old", data)
        if not data.startswith((b"format:", b"# Ids of forgotten", b"/local/")):
            found.update(scrub(document, ids, pattern))
        return document.to_bytes()

    exporting = ("fast-export", "--all", "--reencode=no", "--signed-tags=strip")
    with (
        repository.start(*exporting) as source,
        repository.start("fast-import", "--force", "--quiet", "--done") as target,
    ):
        assert source.stdout and target.stdin
        _filter(source.stdout, target.stdin, clean, pattern)
        if source.wait() == 0:  # Without this word, nothing is changed.
            target.stdin.write(b"done\n")
        complaints = source.communicate()[1] + target.communicate()[1]
    if target.returncode:
        reason = complaints.decode("utf-8", "replace").partition("\n")[0]
        raise IceError(
            f"git could not rewrite the vault's history ({reason}).", "Check free disk space, and purge again."
        )
    drop_leftovers(repository)
    return found


def _filter(
    source: IO[bytes], target: IO[bytes], clean: Callable[[bytes, bool], bytes], pattern: re.Pattern[str] | None
) -> None:
    in_blob = False
    while line := source.readline():
        if line.startswith(b"data "):
            data = clean(source.read(int(line[5:])), not in_blob)
            line, in_blob = b"data %d\n%s" % (len(data), data), False
        elif line.startswith((b"M ", b"D ")) and pattern and pattern.search(os.fsdecode(line).partition("notes/")[2]):
            continue
        in_blob |= line == b"blob\n"
        target.write(line)


def drop_leftovers(repository: Repository) -> None:
    for name in ("index", "ORIG_HEAD", "FETCH_HEAD", "COMMIT_EDITMSG"):
        (repository.git_dir / name).unlink(missing_ok=True)
    if (repository.git_dir / "logs").exists():
        shutil.rmtree(repository.git_dir / "logs")
    repository.git("read-tree", "HEAD")
    repository.git("gc", "--quiet", "--prune=now")
