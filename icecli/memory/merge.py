"""Merges a remote's changes into the vault, memory by memory, and raises conflicts for review."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from itertools import product
from pathlib import Path

from icecli.base.git import run_git
from icecli.base.ids import make_id
from icecli.memory.editor import MemoryEditor, Verdict, judge
from icecli.vault.blocklist import FORGOTTEN, Blocklist, Forgotten
from icecli.vault.checks import CHECKS
from icecli.vault.document import Document, Memory, block_id
from icecli.vault.layout import CONFIG
from icecli.vault.phrase import Phrase, blank
from icecli.vault.privacy import hidden_ids, save_hidden_ids
from icecli.vault.scrub import keep_out, scrub, wording

Versions = tuple[bytes, bytes, bytes]  # The base, ours and theirs.
_MOST_COMPARED = 20_000
_RIVALS = (Verdict.UNSURE, Verdict.REPLACES)


@dataclass(frozen=True)
class _Version:
    heading: str
    text: str
    lines: tuple[str, ...]
    is_marked: bool


@dataclass
class Merged:
    data: bytes
    rivals: list[tuple[str, str]] = field(default_factory=list)  # The ids of two edits of one memory.
    orphans: dict[str, str] = field(default_factory=dict)  # By id, the texts of edits to what the other side deleted.


def _merge_markdown(name: str, base: bytes, ours: bytes, theirs: bytes) -> Merged:
    if ours in (base, theirs) or theirs == base:
        return Merged(theirs if ours == base else ours)
    was, mine, other = (_versions(Document(name, data)) for data in (base, ours, theirs))
    merged = Merged(b"")
    wanted: dict[str, _Version] = {}
    for id_ in {**other, **mine}:
        wanted |= _choose(id_, was.get(id_), mine.get(id_), other.get(id_), merged)
    arrived = {(version.heading, version.text) for id_, version in other.items() if id_ not in was}
    wanted = {id_: v for id_, v in wanted.items() if id_ in other or id_ in was or (v.heading, v.text) not in arrived}
    merged.rivals += _unmarked_rivals(was, mine, other)
    if wanted or (ours and theirs):
        document = Document(name, _merge_lines(base, ours, theirs) or ours)
        _conform(document, wanted)
        merged.data = document.to_bytes()
    return merged


def with_own_changes(theirs: bytes, seen: Document, ours: Document) -> bytes:
    """Return the remote's page with our changes. `seen` is that page less what this vault does not hold."""
    if [line for line in seen.lines if line.strip()] == [line for line in ours.lines if line.strip()]:
        return theirs  # Removing a memory can leave a blank line, which is no change to push.
    return _merge_markdown(ours.path, seen.to_bytes(), ours.to_bytes(), theirs).data


def _merge_lines(base: bytes, ours: bytes, theirs: bytes) -> bytes:
    """Merge the lines that are not memories, with git. Where both sides changed a line, theirs is taken."""
    with tempfile.TemporaryDirectory() as folder:
        for name, data in (("ours", ours), ("base", base), ("theirs", theirs)):
            Path(folder, name).write_bytes(data)
        status, merged, _ = run_git(["merge-file", "--stdout", "--theirs", "ours", "base", "theirs"], Path(folder))
    return theirs if status else merged


def _versions(document: Document) -> dict[str, _Version]:
    lines = [line.rstrip("\r\n") for line in document.lines]
    return {
        block_id(block): _Version(block.heading, block.text, tuple(lines[block.start : block.end]), "id" in block.mark)
        for block in document.blocks()
    }


def _choose(
    id_: str, was: _Version | None, mine: _Version | None, other: _Version | None, merged: Merged
) -> dict[str, _Version]:
    if not (mine and other):
        left = mine or other
        assert left
        if was and left.text != was.text:
            merged.orphans[id_] = left.text
        return {} if was else {id_: left}
    if mine.text != other.text and not (was and was.text in (mine.text, other.text)) and mine.is_marked:
        own = make_id(id_, mine.text)
        merged.rivals.append((id_, own))
        return {
            id_: other,
            own: replace(mine, lines=tuple(line.replace(f"id={id_}", f"id={own} rival={id_}") for line in mine.lines)),
        }
    is_mine = was and (other == was or (other.text == was.text != mine.text))
    return {id_: mine if is_mine else other}


def _unmarked_rivals(
    was: dict[str, _Version], mine: dict[str, _Version], other: dict[str, _Version]
) -> list[tuple[str, str]]:
    """Pair each side's edit of a memory that has no mark. Its id changes with its text, so likeness identifies it."""

    def edit_of(text: str, side: dict[str, _Version]) -> str:
        likeness = {id_: SequenceMatcher(None, text, side[id_].text).ratio() for id_ in side.keys() - was.keys()}
        return max((id_ for id_ in sorted(likeness) if likeness[id_] > 0.5), key=likeness.__getitem__, default="")

    gone = [
        version.text for id_, version in was.items() if id_ not in mine and id_ not in other and not version.is_marked
    ]
    pairs = [(edit_of(text, other), edit_of(text, mine)) for text in gone[:100]]
    return [pair for pair in pairs if all(pair) and pair[0] != pair[1]]


def _conform(document: Document, wanted: dict[str, _Version]) -> None:
    """Make its memories exactly these."""
    placed: set[str] = set()
    for block in reversed(list(document.blocks())):
        version = wanted.get(id_ := block_id(block))
        is_right = version and version.heading == block.heading and not (version.is_marked and id_ in placed)
        if is_right:
            placed.add(id_)
        lines = version.lines if version and is_right else ()
        if tuple(line.rstrip("\r\n") for line in document.lines[block.start : block.end]) != lines:
            document.splice(block.start, block.end, list(lines))
    for id_, version in wanted.items():
        if id_ not in placed:
            document.insert(list(version.lines), version.heading or None)


@dataclass
class IncomingChanges:
    added: list[Memory] = field(default_factory=list)
    removed: list[Memory] = field(default_factory=list)
    raised: int = 0


def bring_in(
    editor: MemoryEditor, files: dict[str, Versions], check_config: Callable[[bytes], None]
) -> IncomingChanges:
    change, incoming = editor.change, IncomingChanges()
    pages = {name: versions for name, versions in files.items() if name not in (CONFIG, FORGOTTEN)}
    was, ours, theirs = (_memories({name: each[side] for name, each in pages.items()}) for side in range(3))
    if CONFIG in files:
        check_config(merged_config := _merge_lines(*files[CONFIG]) or files[CONFIG][1])
        change.replace(CONFIG, merged_config)
    merges = {name: _merge_markdown(name, *versions) for name, versions in pages.items()}
    for name, merged in merges.items():
        change.replace(name, merged.data)
    if FORGOTTEN in files:
        _forget(editor, files[FORGOTTEN], ours, theirs)
    _keep_out(editor, pages, ours)
    now = _memories({name: change.document(name).to_bytes() for name in pages})
    rivals = [(now[a], now[b]) for merged in merges.values() for a, b in merged.rivals if a in now and b in now]
    rivals += _contradicting(
        *([m for id_, m in side.items() if id_ in now and id_ not in was] for side in (theirs, ours))
    )
    rivals += _rivals_that_arrived(
        [m for id_, m in now.items() if id_ not in ours], [m for m in now.values() if m.id in ours]
    )
    editor.drop_settled_questions()
    incoming.raised = sum(editor.raise_pair(*pair) for pair in rivals if pair[0].id != pair[1].id)
    orphans = {id_: text for merged in merges.values() for id_, text in merged.orphans.items()}
    for text in _without_forgotten(editor, orphans, was):
        editor.write(text, "inbox", make_id("orphan", text), {"by": "sync"})
        incoming.raised += 1
    before, after = ({(m.path, m.text, m.meta.get(CHECKS)): m for m in side.values()} for side in (ours, now))
    incoming.added = [memory for key, memory in after.items() if key not in before and memory.kind != "archive"]
    incoming.removed = [memory for key, memory in before.items() if key not in after and memory.kind != "archive"]
    return incoming


def _memories(files: dict[str, bytes]) -> dict[str, Memory]:
    return {memory.id: memory for name, data in files.items() for memory in Document(name, data).memories()}


def _forget(editor: MemoryEditor, versions: Versions, ours: dict[str, Memory], theirs: dict[str, Memory]) -> None:
    """Remove what either side has forgotten, wherever the other has put it. A purge is never taken back."""
    was, mine, other = map(Forgotten.parse, versions)
    purged = mine.purged | other.purged
    ids = (mine.ids & other.ids) | ((mine.ids | other.ids) - was.ids) | purged
    editor.change.replace(FORGOTTEN, Forgotten(ids, purged, mine.purges | other.purges).to_bytes())
    if gone := (mine.ids - was.ids - ours.keys()) | (other.ids - was.ids - theirs.keys()):
        for name in {*editor.store.folder.stamps(), *(memory.path for memory in theirs.values())}:
            scrub(editor.change.document(name), gone, None)


def _keep_out(editor: MemoryEditor, pages: dict[str, Versions], ours: dict[str, Memory]) -> None:
    """Leave out what arrives with a blocked phrase, and record its ids so that the push does not delete it."""
    folder = editor.store.folder
    blocklist = Blocklist(folder, editor.change.forgotten().ids)
    blocklist.ids = set()  # Those are settled: one that arrives now was remembered again on purpose.
    for name, (_, before, _) in pages.items():
        document = editor.change.document(name)
        arrived = (memory for memory in document.memories(with_comments=True) if memory.id not in ours)
        if new := {memory.id for memory in arrived if blocklist.blocks(wording(memory))} - hidden_ids(folder):
            save_hidden_ids(folder, hidden_ids(folder) | new)
            editor.store.reporter.notice_once(
                f"The remote's {name} holds a phrase that you have forgotten. "
                "What holds it is left out of this vault, and your teammates keep it."
            )
        keep_out(document, Document(name, before), blocklist, ours)


def _without_forgotten(editor: MemoryEditor, edits: dict[str, str], was: dict[str, Memory]) -> Iterator[str]:
    """Keep a teammate's edit of a forgotten memory, without the old words. After a purge, drop it whole."""
    record = editor.change.forgotten()
    for id_, text in edits.items():
        if id_ not in record.purged and not editor.is_forgotten(text):
            old = was[id_].text.rstrip(".!?").strip() if id_ in record.ids and id_ in was else ""
            yield blank(text, Phrase.of(old).search) if old else text


def _contradicting(arrived: list[Memory], own: list[Memory]) -> list[tuple[Memory, Memory]]:
    """Return the pairs in which two people gave one thing different new values."""
    pairs = (
        product(filter(_is_live, arrived), filter(_is_live, own)) if len(arrived) * len(own) <= _MOST_COMPARED else ()
    )
    return [(one, other) for one, other in pairs if judge(one, other.text, other.kind, other.meta) in _RIVALS]


def _rivals_that_arrived(arrived: list[Memory], own: list[Memory]) -> list[tuple[Memory, Memory]]:
    """Two successors of one memory, two holders of one key, or two edits that another clone has merged."""

    def links(memory: Memory) -> set[tuple[str, str]]:
        named = {(name, memory.meta[name]) for name in ("replaces", "key", "rival") if name in memory.meta}
        return {*named, ("rival", memory.id)} if _is_live(memory) else set()

    holders = {link: memory for memory in own for link in links(memory)}
    return [
        (holders[link], one)
        for one in arrived
        for link in sorted(links(one))
        if link in holders and holders[link].text != one.text
    ]


def _is_live(memory: Memory) -> bool:
    return memory.kind not in ("archive", "inbox", "digest")
