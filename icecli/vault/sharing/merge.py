"""Merges two versions of a markdown file, memory by memory. No marker is ever written."""

import tempfile
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from pathlib import Path

from icecli.base.git import run_git
from icecli.base.ids import make_id
from icecli.vault.document import Document, block_id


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


def merge_markdown(name: str, base: bytes, ours: bytes, theirs: bytes) -> Merged:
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
        document = Document(name, merge_lines(base, ours, theirs) or ours)
        _conform(document, wanted)
        merged.data = document.to_bytes()
    return merged


def with_own_changes(theirs: bytes, seen: Document, ours: Document) -> bytes:
    """Return the remote's page with our changes. `seen` is that page less what this vault does not hold."""
    if [line for line in seen.lines if line.strip()] == [line for line in ours.lines if line.strip()]:
        return theirs  # Removing a memory can leave a blank line, which is no change to push.
    return merge_markdown(ours.path, seen.to_bytes(), ours.to_bytes(), theirs).data


def merge_lines(base: bytes, ours: bytes, theirs: bytes) -> bytes:
    """By git, for all that is no memory. Where both changed a line, theirs is taken."""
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
    """An unmarked memory's id changes with its text, so an edit of one is known by its likeness."""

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
