"""Finds the secrets that a vault already holds: in its files, their history, its conversations and its hooks' state."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from icecli.base.encoding import repair
from icecli.base.secrets import secret_spans
from icecli.conversations.hook_state import HOOK_STATE, hook_state
from icecli.index.ledger import Ledger
from icecli.memory.forget import Forgetting
from icecli.vault.document import Document, allows_secret
from icecli.vault.folder import Folder
from icecli.vault.repository import Repository

_UNMISTAKABLE = 16  # A shorter value may be an everyday word, so it is purged only after what led up to it.


@dataclass
class Leak:
    """`phrase` holds the secret, and is what to forget. It is never shown."""

    phrase: str = field(repr=False)
    places: list[str]


def find_leaks(folder: Folder, ledger: Ledger) -> list[Leak]:
    """Find the secrets that the vault holds, except those that a note keeps with `--allow-secret`."""
    documents = [folder.document(name) for name in sorted(folder.stamps())]
    allowed = "\n".join(block.text for each in documents for block in each.blocks() if allows_secret(block))
    found = [(f"{each.path}:{line}", *secret) for each in documents for line, *secret in _in_document(each)]
    for name, data in _past_versions(Repository(folder.root)):
        found += [(f"the history of {name}", *secret) for _, *secret in _in_document(Document(name, data))]
    found += [(place, *secret) for place, text in _said(ledger) for _, *secret in _in_text(text)]
    places: dict[str, dict[str, None]] = {}
    for place, value, phrase in found:
        if value not in allowed:
            places.setdefault(phrase, {})[place] = None
    return [Leak(phrase, list(each)) for phrase, each in places.items()]


def combined(purges: Sequence[Forgetting]) -> Forgetting:
    return Forgetting(
        memories=tuple({memory.id: memory for each in purges for memory in each.memories}.values()),
        turns=tuple(dict.fromkeys(turn for each in purges for turn in each.turns)),
        purged=all(each.purged for each in purges),
        unreachable=tuple(dict.fromkeys(place for each in purges for place in each.unreachable)),
        commits=tuple(dict.fromkeys(commit for each in purges for commit in each.commits)),
    )


def _in_document(document: Document) -> list[tuple[int, str, str]]:
    found = list(_in_text("\n".join(repair(line.rstrip("\r\n")) for line in document.lines)))
    allowed = [range(block.start, block.end) for block in (document.blocks() if found else ()) if allows_secret(block)]
    return [each for each in found if not any(each[0] - 1 in lines for lines in allowed)]


def _in_text(text: str) -> Iterator[tuple[int, str, str]]:
    """Return each secret's line, its value, and a phrase that finds it. A private key counts line by line."""
    line, position = 1, 0
    for start, end in sorted(set(secret_spans(text))):
        line, position = line + text.count("\n", position, start), start
        first, *rest = text[start:end].split("\n")
        if rest:
            pieces = enumerate(map(str.strip, rest), line + 1)
            yield from ((at, each, each) for at, each in pieces if len(each) >= _UNMISTAKABLE and "-----" not in each)
        elif len(first) >= _UNMISTAKABLE:
            yield line, first, first
        else:
            before = text[max(0, start - 60) : start].rpartition("\n")[2]
            yield line, first, "".join(re.findall(r"\S+\s*", before)[-2:]).removeprefix("- ") + first


def _past_versions(repository: Repository) -> Iterator[tuple[str, bytes]]:
    """Return every version of every page that git has."""
    listing = repository.git("rev-list", "--objects", "--all", "--reflog").decode("utf-8", "replace").split("\n")
    pages = [line.split(" ", 1) for line in listing if line.lower().endswith(".md")]
    with repository.start("cat-file", "--batch") as git:
        assert git.stdin and git.stdout
        for sha, name in pages:
            git.stdin.write(f"{sha}\n".encode())
            git.stdin.flush()
            _, kind, size = git.stdout.readline().split()
            data = git.stdout.read(int(size) + 1)[:-1]
            if kind == b"blob":
                yield name, data
        git.communicate()


def _said(ledger: Ledger) -> Iterator[tuple[str, str]]:
    """Earlier revisions of a turn count too: a new import blanks a turn, but the ledger keeps both."""
    for id_ in ledger.extents():
        if header := ledger.header(id_):
            yield f"the title of conversation {id_}", header.title
        for turn, _ in ledger.read(id_):
            if turn:
                yield f"turn {turn.id}", turn.text
                if turn.size:
                    yield f"turn {turn.id}", ledger.whole_text(turn)
    for id_ in ledger.having(HOOK_STATE):
        for text in hook_state(ledger, id_).texts():
            yield f"what hooks keep of conversation {id_}", text
