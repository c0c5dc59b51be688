"""What an agent has tried for a goal, kept as a note that gains or loses weight by how it turns out."""

from collections.abc import Sequence
from dataclasses import dataclass

from icecli.base.encoding import one_line, repair
from icecli.base.ids import make_id
from icecli.base.secrets import redact
from icecli.memory.editor import MemoryEditor, editing
from icecli.retrieval.filters import SearchFilter
from icecli.retrieval.search import search
from icecli.store.notes import current_notes, to_memory
from icecli.store.store import Store
from icecli.vault.document import Memory

_SIMILAR = 0.55
_RECALLED = 3
_START = {True: 5, False: 3}
_MOST_STEPS = 30


@dataclass(frozen=True)
class Attempt:
    goal: str
    calls: Sequence[tuple[str, str, bool]]  # Each tool, its arguments, and whether it worked.
    succeeded: bool


def recall_procedures(store: Store, goal: str) -> list[Memory]:
    """Those that have worked best come first."""
    hits = [hit for hit in search(store, goal, 10, SearchFilter(("procedure",))) if hit.score >= _SIMILAR]
    found = [to_memory(row) for row in current_notes(store).notes.by_keys([hit.id for hit in hits[:6]])]
    return sorted(found, key=lambda memory: -_weight(memory))[:_RECALLED]


def learn(store: Store, attempt: Attempt, recalled: Sequence[Memory]) -> Memory | None:
    """Weigh the recalled procedures by this outcome, and keep this attempt unless one of them says the same."""
    if not attempt.calls:
        return None
    way = make_id(*(tool for tool, _, worked in attempt.calls if worked))
    outcome = "worked" if attempt.succeeded else "failed"
    with editing(store, "learn") as editor:
        ours = [
            now for old in recalled if "way" in old.meta and (now := editor.change.document(old.path).memory(old.id))
        ]
        same = None
        for memory in ours:
            was_followed = memory.meta["way"] == way
            if was_followed or (not attempt.succeeded and memory.meta.get("outcome") == "worked"):
                is_confirmed = was_followed and memory.meta.get("outcome") == outcome
                weighed = _weigh(editor, memory, attempt.succeeded)
                same = weighed if is_confirmed else same
        text = _describe(attempt)
        meta = {"by": "agent", "way": way, "outcome": outcome, "weight": str(_START[attempt.succeeded])}
        kept = same or (None if editor.is_forgotten(text) else editor.write(text, "procedure", make_id(text), meta))
        editor.change.subject = kept.id if kept else ""
    return kept


def _weight(memory: Memory) -> int:
    return int(memory.meta["weight"]) if memory.meta.get("weight", "").isdigit() else 6


def _weigh(editor: MemoryEditor, memory: Memory, succeeded: bool) -> Memory:
    weight = min(9, max(1, _weight(memory) + (1 if succeeded else -1)))
    editor.remove(memory)
    return editor.write(memory.text, "procedure", memory.id, {**memory.meta, "weight": str(weight)})


def _describe(attempt: Attempt) -> str:
    def listed(worked: bool) -> str:
        calls = [f"{tool}({one_line(arguments, 60)})" for tool, arguments, ok in attempt.calls if ok == worked]
        return ", then ".join(calls[:_MOST_STEPS])

    verdict = "this worked" if attempt.succeeded else "this did not work"
    failures = f" These calls failed: {listed(False)}." if listed(False) else ""
    return redact(
        repair(
            f"For the goal “{one_line(attempt.goal, 200)}”, {verdict}: {listed(True) or 'no call succeeded'}.{failures}"
        )
    )
