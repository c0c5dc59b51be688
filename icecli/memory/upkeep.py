"""Archives expired and duplicate memories, and raises contradictions for review. It never rewords a memory."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import unified_diff
from heapq import nlargest

from icecli.base.clock import has_expired, now, to_minute
from icecli.base.ids import resolve_prefix
from icecli.base.prose import without_filler
from icecli.base.terms import content_terms
from icecli.index.store import Store
from icecli.memory.editor import MOST_RIVALS, MemoryEditor, Verdict, editing, judge
from icecli.vault.change import Change
from icecli.vault.document import Document, Memory, block_id
from icecli.vault.layout import INBOX, NOTES, RULES, TASKS
from icecli.vault.scope import same_scope

_COMPARED = 6
_HOLDERS = 20
_ENOUGH = 2 * _HOLDERS + 1  # So that at least three words are tried.
_MOST_WAITING = 10  # Pairs, so that the inbox stays short.


@dataclass(frozen=True)
class DreamReport:
    merged: int
    expired: int
    raised: int
    proposed: int
    diff: str


def tidy(editor: MemoryEditor, said_often: list[tuple[str, str, dict[str, str]]]) -> DreamReport:
    done = Counter(expired=_archive_expired(editor), merged=_drop_copies(editor))
    done["merged"] += _merge_duplicates(editor)
    editor.drop_settled_questions()
    done["raised"] = _raise_pairs(editor)
    for id_, text, meta in said_often:
        if not (editor.is_forgotten(text, id_) or editor.knows(id_, text, "")):
            editor.add(text, "inbox", meta, id_)
            done["proposed"] += 1
    editor.change.subject = ", ".join(f"{number} {what}" for what, number in done.items())
    return DreamReport(done["merged"], done["expired"], done["raised"], done["proposed"], _diff(editor.change))


def close_task(store: Store, prefix: str) -> bool:
    """Archive a task as done. Return False if the id is no task's."""
    rows = store.notes.by_key_prefix(prefix)
    id_ = resolve_prefix(prefix, (row.key for row in rows))
    if id_ is None or not any(row.key == id_ and row.kind == "task" for row in rows):
        return False
    with editing(store, "edit") as editor:
        if task := editor.change.document(TASKS).memory(id_):
            editor.archive(task, to_minute(now()))
            editor.change.subject = id_
    return True


def _archive_expired(editor: MemoryEditor) -> int:
    memories = [memory for name in (TASKS, NOTES, RULES) for memory in editor.change.document(name).memories()]
    ended = [m for m in memories if has_expired(m.meta) or (m.kind == "task" and m.text.lower().startswith("[x]"))]
    for memory in ended:
        editor.archive(memory, memory.meta["expires"] if has_expired(memory.meta) else to_minute(now()))
    return len(ended)


def _drop_copies(editor: MemoryEditor) -> int:
    """Remove lines that stand twice under one heading. Copies share an id, so they are told apart by position."""
    document = editor.change.document(NOTES)
    first = {(block_id(block), block.heading, block.text): block for block in reversed(document.blocks())}
    copies = [block for block in document.blocks() if first[block_id(block), block.heading, block.text] is not block]
    for block in reversed(copies):
        document.splice(block.start, block.end, [])
    return len(copies)


def _merge_duplicates(editor: MemoryEditor) -> int:
    """Archive duplicates, keeping a person's wording over an extracted one, and the earlier over the later."""
    memories = sorted(editor.change.document(NOTES).memories(), key=lambda m: ("by" in m.meta, m.meta.get("at", "")))
    first: dict[tuple[object, ...], Memory] = {}
    copies = []
    for memory in memories:
        kept = first.setdefault((without_filler(memory.text), memory.topic, memory.meta.get("agent")), memory)
        if kept is not memory and _verdict(kept, memory) == Verdict.SAME:
            copies.append((memory, kept))
    editor.remove(*(copy for copy, _ in copies))
    for copy, kept in copies:
        editor.archive(copy, to_minute(now()), merged=kept.id)
    return len(copies)


def _raise_pairs(editor: MemoryEditor) -> int:
    rivals = [
        (old, new) for old, new in _near_pairs(editor) if _verdict(old, new) in (Verdict.UNSURE, Verdict.REPLACES)
    ]
    counts = Counter(memory.id for pair in rivals for memory in pair)
    raised = 0
    room = _MOST_WAITING - sum("between" in item.meta for item in editor.change.document(INBOX).memories())
    for old, new in reversed(rivals):
        if room > 0 and max(counts[old.id], counts[new.id]) <= MOST_RIVALS and editor.raise_pair(old, new):
            raised, room = raised + 1, room - 1
    return raised


def _near_pairs(editor: MemoryEditor) -> Iterator[tuple[Memory, Memory]]:
    """Yield pairs of similar memories, older first. Only those that share rare words are compared, for speed."""
    pages = [name for name in sorted(editor.store.folder.stamps()) if name.startswith("notes/")]
    memories = [memory for name in (*pages, RULES, NOTES) for memory in editor.change.document(name).memories()]
    memories.sort(key=lambda memory: memory.meta.get("at", ""))
    terms = [content_terms(memory.text) for memory in memories]
    sizes = [len(each) for each in terms]
    frequency = Counter(term for each in terms for term in each)
    holders: dict[tuple[str, str], deque[int]] = defaultdict(lambda: deque(maxlen=_HOLDERS))
    for at, memory in enumerate(memories):
        editor.store.reporter.progress("Comparing", at, len(memories))
        earlier: set[int] = set()
        for term in sorted(terms[at], key=lambda term: (frequency[term], term)):
            if len(earlier) < _ENOUGH:
                earlier.update(holders[memory.topic, term])
            holders[memory.topic, term].append(at)
        if memory.path in (RULES, NOTES):
            own, size = terms[at], sizes[at]
            likeness = [((both := len(own & terms[n])) / (size + sizes[n] - both), n) for n in earlier]
            nearest = (memories[n] for _, n in nlargest(_COMPARED, likeness))
            yield from ((old, memory) for old in nearest if old.id != memory.id and same_scope(old.meta, memory.meta))


def _verdict(old: Memory, new: Memory) -> Verdict:
    """Compare two memories of the same topic, ignoring that topic."""
    bare = Memory(old.id, old.kind, old.text, new.path, 0, 0, "", old.meta)
    return judge(bare, new.text, new.kind, new.meta)


def _diff(change: Change) -> str:
    lines: list[str] = []
    for name, versions in sorted(change.edits().items()):
        old, new = ([line.rstrip("\r\n") for line in Document(name, data).lines] for data in versions)
        lines += unified_diff(old, new, name, name, n=0, lineterm="")
    return "\n".join(lines)
