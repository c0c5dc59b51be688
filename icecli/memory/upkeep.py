"""Upkeep that moves lines and asks questions, and rewords nothing."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import unified_diff

from icecli.base.clock import has_expired, now, to_minute
from icecli.memory.corrections.verdict import Verdict
from icecli.memory.editor import MemoryEditor, judge
from icecli.vault.change import Change
from icecli.vault.document import Document, Memory, block_id
from icecli.vault.layout import NOTE_KINDS, NOTES, RULES, TASKS
from icecli.vault.scope import same_scope

_COMPARED = 6


@dataclass(frozen=True)
class DreamReport:
    merged: int
    expired: int
    raised: int
    proposed: int
    diff: str


def tidy(
    editor: MemoryEditor, said_often: list[tuple[str, str, dict[str, str]]], doubted: set[tuple[str, str]]
) -> DreamReport:
    done = Counter(expired=_archive_expired(editor), merged=_drop_copies(editor))
    done["merged"] += _merge_duplicates(editor)
    done["raised"] = sum(
        editor.raise_pair(old, new)
        for old, new in near_pairs(editor)
        if (old.id, new.id) in doubted or _verdict(old, new) == Verdict.REPLACES
    )
    editor.drop_settled_questions()
    for id_, text, meta in said_often:
        if not (editor.is_forgotten(text, id_) or editor.knows(id_, text, "")):
            editor.add(text, "inbox", meta, id_)
            done["proposed"] += 1
    editor.change.subject = ", ".join(f"{number} {what}" for what, number in done.items())
    return DreamReport(done["merged"], done["expired"], done["raised"], done["proposed"], _diff(editor.change))


def _archive_expired(editor: MemoryEditor) -> int:
    memories = [memory for name in (TASKS, NOTES, RULES) for memory in editor.change.document(name).memories()]
    ended = [m for m in memories if has_expired(m.meta) or (m.kind == "task" and m.text.lower().startswith("[x]"))]
    for memory in ended:
        editor.archive(memory, memory.meta["expires"] if has_expired(memory.meta) else to_minute(now()))
    return len(ended)


def _drop_copies(editor: MemoryEditor) -> int:
    """One line twice under one heading. The two have one id, so they are told apart by place."""
    document = editor.change.document(NOTES)
    first = {(block_id(block), block.heading, block.text): block for block in reversed(document.blocks())}
    copies = [block for block in document.blocks() if first[block_id(block), block.heading, block.text] is not block]
    for block in reversed(copies):
        document.splice(block.start, block.end, [])
    return len(copies)


def _merge_duplicates(editor: MemoryEditor) -> int:
    """A person's wording is kept over an extracted one, and the earlier over the later."""
    memories = sorted(editor.change.document(NOTES).memories(), key=lambda m: ("by" in m.meta, m.meta.get("at", "")))
    rank = {memory.id: at for at, memory in enumerate(memories)}
    merged = 0
    for memory in _with_progress(editor, "Merging", memories):
        for other in editor.similar(memory.text)[:_COMPARED]:
            is_earlier = other.path == NOTES and rank.get(other.id, len(rank)) < rank[memory.id]
            if is_earlier and other.topic == memory.topic and _verdict(other, memory) == Verdict.SAME:
                editor.archive(memory, to_minute(now()), merged=other.id)
                merged += 1
                break
    return merged


def near_pairs(editor: MemoryEditor) -> Iterator[tuple[Memory, Memory]]:
    """Each memory after an earlier one that resembles it."""
    memories = [memory for name in (RULES, NOTES) for memory in editor.change.document(name).memories()]
    order = {memory.id: (memory.meta.get("at", ""), memory.start_line) for memory in memories}
    for memory in _with_progress(editor, "Comparing", memories):
        for other in editor.similar(memory.text)[:_COMPARED]:
            is_earlier = order.get(other.id, ("", 0)) < order[memory.id]
            is_peer = other.id != memory.id and other.kind in ("rule", *NOTE_KINDS) and other.topic == memory.topic
            if is_peer and is_earlier and same_scope(other.meta, memory.meta):
                yield other, memory


def _verdict(old: Memory, new: Memory) -> Verdict:
    """Under one topic, both leave it unsaid."""
    bare = Memory(old.id, old.kind, old.text, new.path, 0, 0, "", old.meta)
    return judge(bare, new.text, new.kind, new.meta)


def _with_progress(editor: MemoryEditor, stage: str, memories: list[Memory]) -> Iterator[Memory]:
    for done, memory in enumerate(memories):
        editor.store.reporter.progress(stage, done, len(memories))
        yield memory


def _diff(change: Change) -> str:
    lines: list[str] = []
    for name, versions in sorted(change.edits().items()):
        old, new = ([line.rstrip("\r\n") for line in Document(name, data).lines] for data in versions)
        lines += unified_diff(old, new, name, name, n=0, lineterm="")
    return "\n".join(lines)
