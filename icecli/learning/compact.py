"""`ice compact`: digests conversations, and keeps what should outlive them."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from icecli.base.clock import from_iso, now, to_minute
from icecli.base.turn import Turn
from icecli.conversations.instructions import add_instruction
from icecli.learning import digest
from icecli.learning.announcements import announce_later
from icecli.learning.endings import ENDING, end
from icecli.learning.extract import Proposal, extract
from icecli.learning.propose import propose, windows
from icecli.learning.rules import FOR_NOW
from icecli.memory.editor import MemoryEditor, editing
from icecli.models.language import LanguageModel
from icecli.models.tokens import load_token_counter
from icecli.store.ledger import Ledger
from icecli.store.store import Store
from icecli.vault.document import Memory
from icecli.vault.history import BACKGROUND
from icecli.vault.layout import RULES

_STATE = "compacted"
_BY_RULES, _BY_MODEL = "extraction", "model"
_MARK_TURNS = 30  # More than the last one, which may be forgotten.
_SAVE_SECONDS = 60
_WINDOW_TURNS = 2000
_AUTO_PINNED_TOKENS = 1000
_TASK_LIFE = timedelta(days=7)


@dataclass(frozen=True)
class CompactReport:
    """`dropped` counts what a model proposed without support; `unread`, its replies that made no sense."""

    sessions: tuple[str, ...]
    turns: int
    kept: tuple[Memory, ...]
    dropped: int
    unread: int
    model: str


@dataclass
class _Found:
    conversation: str
    stage: str
    turns: Sequence[Turn]
    memories: list[Proposal]
    lines: list[digest.DigestLine]


@dataclass
class _Compactor:
    store: Store
    background: bool
    deadline: float
    waiting: list[_Found] = field(default_factory=list)
    saved_at: float = field(default_factory=time.monotonic)
    kept: list[Memory] = field(default_factory=list)
    done: dict[str, set[str]] = field(default_factory=dict)
    dropped: int = 0
    unread: int = 0

    def extract(self, conversation: str) -> None:
        turns = _new_turns(self.store.ledger, conversation, _BY_RULES)
        for start in range(0, len(turns), _WINDOW_TURNS):
            window = turns[start : start + _WINDOW_TURNS]
            memories = [proposal for turn in window for proposal in extract(turn)]
            self._add(_Found(conversation, _BY_RULES, window, memories, list(digest.pick_lines(window))))

    def ask(self, model: LanguageModel, conversation: str) -> None:
        """No lock is held while the model runs."""
        parts = list(windows(model, _new_turns(self.store.ledger, conversation, _BY_MODEL)))
        for number, window in enumerate(parts):
            if time.monotonic() > self.deadline:
                return
            self.store.reporter.progress(f"Reading {conversation} with {model.name}", number, len(parts))
            try:
                proposed = propose(model, window)
            except ValueError:
                self.unread += 1
                return  # The mark stays before this window, so the next run tries it again.
            self.dropped += proposed.dropped
            extracted = {proposal.id for turn in window for proposal in extract(turn)}
            memories = [proposal for proposal in proposed.memories if proposal.id not in extracted]
            self._add(_Found(conversation, _BY_MODEL, window, memories, proposed.lines))

    def save(self) -> None:
        """Marks move after the commit: a crash between repeats work, which adds nothing twice."""
        waiting, self.waiting = self.waiting, []
        if not waiting:
            return
        with self.store.folder.lock():
            self.kept += _keep(self.store, waiting, self.background)
            for found in waiting:
                marks = self.store.ledger.state(found.conversation, _STATE) or {}
                marks[found.stage] = [*marks.get(found.stage, ()), *(turn.id for turn in found.turns)][-_MARK_TURNS:]
                self.store.ledger.set_state(found.conversation, _STATE, marks)
                self.done.setdefault(found.conversation, set()).update(turn.id for turn in found.turns)
        self.saved_at = time.monotonic()

    def _add(self, found: _Found) -> None:
        self.waiting.append(found)
        if time.monotonic() > self.saved_at + _SAVE_SECONDS:
            self.save()


def compact(
    store: Store,
    conversations: Sequence[str],
    model: LanguageModel | None,
    *,
    background: bool = False,
    seconds: float = math.inf,
) -> CompactReport:
    """`conversations` come oldest first. What is done is kept, even if the model then fails."""
    run = _Compactor(store, background, time.monotonic() + seconds)
    try:
        for number, conversation in enumerate(conversations):
            store.reporter.progress("Compacting", number, len(conversations))
            run.extract(conversation)
        if model:
            for conversation in conversations:
                run.ask(model, conversation)
    finally:
        run.save()
    turns = sum(map(len, run.done.values()))
    return CompactReport(
        tuple(run.done), turns, tuple(run.kept), run.dropped, run.unread, model.name if model else "none"
    )


def pin_stated(store: Store, conversation: str, turns: Iterable[Turn], *, background: bool) -> list[Memory]:
    """Rules and instructions cannot wait for the conversation to end."""
    stated = [each for turn in turns for each in extract(turn) if each.sure and each.kind in ("rule", FOR_NOW, ENDING)]
    return _keep(store, [_Found(conversation, _BY_RULES, (), stated, [])], background) if stated else []


def _keep(store: Store, findings: Sequence[_Found], background: bool) -> list[Memory]:
    proposals = [(found.conversation, proposal) for found in findings for proposal in found.memories]
    with editing(store, "compact") as editor:
        in_order = sorted(proposals, key=lambda pair: pair[1].turn.time)
        kept = [
            memory
            for conversation, proposal in in_order
            if (memory := route(editor, conversation, proposal, not background))
        ]
        kept = [memory for memory in kept if not editor.has_moved(memory)]
        for found in findings:
            lines = [line for line in found.lines if not editor.is_forgotten(line.text, line.id, line.turn.id)]
            digest.write_digest(editor.change, found.conversation, lines, found.turns)
        editor.change.subject = " ".join(sorted({found.conversation for found in findings})[:5])
        editor.change.trailers |= {BACKGROUND: "yes"} if background else {}
    announce_later(store.folder, [memory for memory in kept if memory.kind == "rule" and background])
    return kept


def _new_turns(ledger: Ledger, conversation: str, stage: str) -> list[Turn]:
    marked = set((ledger.state(conversation, _STATE) or {}).get(stage, ()))
    turns = ledger.turns(conversation)
    return turns[max((at + 1 for at, turn in enumerate(turns) if turn.id in marked), default=0) :]


def route(editor: MemoryEditor, conversation: str, proposal: Proposal, attended: bool) -> Memory | None:
    """None if it is known already, was forgotten, or has expired."""
    said = from_iso(proposal.turn.time) or now()
    meta = {"at": to_minute(said), "from": proposal.turn.id, "by": proposal.by}
    if editor.is_forgotten(proposal.text, proposal.id, proposal.turn.id):
        return None
    if proposal.kind == ENDING:
        is_new = not editor.knows(proposal.id, "", "")
        return end(editor, conversation, proposal.text, proposal.id, meta, attended) if is_new else None
    if proposal.kind == FOR_NOW:
        return add_instruction(editor.store.ledger, conversation, proposal.id, proposal.text, meta)
    if proposal.kind == "task":
        if said + _TASK_LIFE < now():
            return None
        meta["expires"] = to_minute(said + _TASK_LIFE)
    if editor.knows(proposal.id, proposal.text, meta["at"]):
        return None
    if proposal.sure and (proposal.kind != "rule" or _has_room(editor, proposal.text)):
        return editor.add(proposal.text, proposal.kind, meta, proposal.id)
    return editor.add(proposal.text, "inbox", {**meta, "kind": proposal.kind}, proposal.id)


def _has_room(editor: MemoryEditor, rule: str) -> bool:
    pinned = [memory.text for memory in editor.change.document(RULES).memories()]
    if load_token_counter()("\n- ".join(["", *pinned, rule])) <= _AUTO_PINNED_TOKENS:
        return True
    editor.store.reporter.notice_once(
        f"Rules are pinned automatically only up to {_AUTO_PINNED_TOKENS:,} tokens. The rest wait for `ice review`."
    )
    return False
