"""`ice compact`: digests conversations, and keeps what should outlive them."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from icecli.base.clock import has_expired
from icecli.base.errors import REFUSALS, IceError
from icecli.base.turn import RESULT, REWOUND, Turn
from icecli.index.ledger import Ledger
from icecli.index.store import Store
from icecli.index.turns import Turns
from icecli.learning import digest
from icecli.learning.announcements import announce_later
from icecli.learning.curator import Batch, Curated, Curator, UnusableReply
from icecli.learning.digest import write_handoff
from icecli.learning.keeping import apply_operations, retract, route
from icecli.learning.marks import ENDING, FOR_NOW, Proposal, extract, trim_inbox
from icecli.learning.model_check import failed_check, may_curate
from icecli.memory.editor import editing
from icecli.models import usage
from icecli.models.language import LanguageModel, ModelFailed, text_of
from icecli.vault.blocklist import Blocklist
from icecli.vault.document import Memory
from icecli.vault.folder import Folder
from icecli.vault.history import BACKGROUND
from icecli.vault.layout import NOTE_KINDS

_STATE = "compacted"
_FAILURES = "curator-failures"
_BY_RULES, _BY_MODEL = "extraction", "curator"
_MARK_TURNS = 30  # More than the last one, which may be forgotten.
_SAVE_SECONDS = 60
_BATCH_TURNS = 2000
_MOST_UNREAD = 3  # In a row. A model that cannot answer must not use up a quota.
_NOT_ABOUT_THE_TURNS = (401, 402, 403, 404, 429)


@dataclass(frozen=True)
class CompactReport:
    """`dropped` counts what a model proposed without support; `unread`, its replies that made no sense.

    `calls` and `tokens` are what was sent to the model, or in a dry run what would be.
    """

    sessions: tuple[str, ...]
    turns: int
    kept: tuple[Memory, ...]
    dropped: int
    unread: int
    model: str
    calls: int = 0
    tokens: int = 0


@dataclass
class _Found:
    conversation: str
    turns: Sequence[Turn]
    memories: list[Proposal]
    lines: list[digest.DigestLine]


@dataclass
class _Compactor:
    store: Store
    background: bool
    dry_run: bool
    deadline: float
    waiting: list[_Found] = field(default_factory=list)
    saved_at: float = field(default_factory=time.monotonic)
    kept: dict[str, Memory] = field(default_factory=dict)
    done: dict[str, set[str]] = field(default_factory=dict)
    dropped: int = 0
    unread: int = 0
    calls: int = 0
    tokens: int = 0

    def extract(self, conversation: str) -> None:
        index = self.store.index.turns
        reached = _reached(index, self.store.ledger, conversation, _BY_RULES)
        turns = [_unless_rewound(row.turn) for row in index.between(conversation, reached + 1, 2**31 - 1)]
        if not self.dry_run:
            retract(self.store, conversation, index.keys_with_status(conversation, REWOUND))
        for start in range(0, len(turns), _BATCH_TURNS):
            batch = turns[start : start + _BATCH_TURNS]
            if self.dry_run:
                self._mark(conversation, _BY_RULES, batch)
                continue
            memories = [proposal for turn in batch for proposal in extract(turn)]
            self.waiting.append(_Found(conversation, batch, memories, list(digest.pick_lines(batch))))
            if time.monotonic() > self.saved_at + _SAVE_SECONDS:
                self.save()

    def save(self) -> None:
        """Commit the findings, then mark their turns as read. A crash in between only repeats harmless work."""
        waiting, self.waiting = self.waiting, []
        if not waiting:
            return
        with self.store.folder.lock():
            self.kept |= {memory.id: memory for memory in _keep(self.store, waiting, self.background)}
            for found in waiting:
                self._mark(found.conversation, _BY_RULES, found.turns)
        self.saved_at = time.monotonic()

    def curate(self, model: LanguageModel, conversations: Sequence[str]) -> None:
        """Have the model read the conversations. Those that failed before go last, so that none blocks the rest."""
        in_a_row = 0
        for number, conversation in enumerate(sorted(conversations, key=self._failures)):
            self.store.reporter.progress(f"Reading with {model.name}", number, len(conversations))
            calls = self.calls
            if not self._read(model, conversation):
                in_a_row += 1
            elif self.calls > calls:
                in_a_row = 0
            if in_a_row == _MOST_UNREAD or time.monotonic() > self.deadline:
                return

    def _read(self, model: LanguageModel, conversation: str) -> bool:
        """Have the model read a conversation's new turns. Return False if it failed; the next run tries again."""
        turns = list(map(_unless_rewound, self.store.ledger.turns(conversation)))
        first = _reached(self.store.index.turns, self.store.ledger, conversation, _BY_MODEL)
        if first >= len(turns):
            return True
        curator, failures = Curator(model, Blocklist(self.store.folder)), self._failures(conversation)
        for batch in curator.batches(turns, first, failures):
            if time.monotonic() > self.deadline:
                break
            curated = self._ask(model, curator, conversation, batch) if batch.needs_call else Curated()
            if curated is None:
                self.unread += 1
                return False
            if self.dry_run:
                self._mark(conversation, _BY_MODEL, batch.turns)
                continue
            with self.store.folder.lock():
                self._apply(model, conversation, batch, curated)
                self._mark(conversation, _BY_MODEL, batch.turns)
                if failures:
                    self.store.ledger.set_state(conversation, _FAILURES, 0)
        return True

    def _ask(self, model: LanguageModel, curator: Curator, conversation: str, batch: Batch) -> Curated | None:
        """Ask the model about one batch. No lock is held while it runs."""
        remembered = curator.nearest(_remembered(self.store.folder, batch), batch)
        self.calls += 1
        self.tokens += sum(model.count(text_of(message)) for message in curator.messages(batch, remembered))
        if self.dry_run:
            return Curated()
        try:
            return curator.curate(batch, remembered)
        except UnusableReply as error:
            failure = IceError(f"Conversation {conversation} is still unread. {error.problem}", error.remedy)
            usage.record_failure(failure)
        except ModelFailed as error:
            if error.status in _NOT_ABOUT_THE_TURNS:
                raise
            if error.status not in REFUSALS:
                self._count_failure(conversation)
                raise
            failure = error
        self._count_failure(conversation)
        self.store.reporter.notice(str(failure))
        return None

    def _apply(self, model: LanguageModel, conversation: str, batch: Batch, curated: Curated) -> None:
        self.dropped += curated.dropped
        if not (curated.operations or curated.handoff):
            return
        # A command's arguments may hold a key, and the vault is shared.
        name = model.name.split()[0] if model.name.startswith("command:") else model.name
        with editing(self.store, "compact") as editor:
            kept = apply_operations(editor, conversation, curated.operations, f"model:{name}")
            if curated.handoff:
                write_handoff(editor.change, conversation, curated.handoff, batch.turns[-1])
            editor.change.subject = conversation
            editor.change.trailers |= {BACKGROUND: "yes"} if self.background else {}
        announce_later(self.store.folder, [memory for memory in kept if memory.kind == "rule" and self.background])
        still_kept = [memory for memory in self.kept.values() if not editor.has_moved(memory)]
        self.kept = {memory.id: memory for memory in (*still_kept, *kept)}

    def _mark(self, conversation: str, stage: str, turns: Sequence[Turn]) -> None:
        self.done.setdefault(conversation, set()).update(turn.id for turn in turns)
        if not self.dry_run:
            marks = self.store.ledger.state(conversation, _STATE) or {}
            marks[stage] = [*marks.get(stage, ()), *(turn.id for turn in turns)][-_MARK_TURNS:]
            self.store.ledger.set_state(conversation, _STATE, marks)

    def _failures(self, conversation: str) -> int:
        return int(self.store.ledger.state(conversation, _FAILURES) or 0)

    def _count_failure(self, conversation: str) -> None:
        with self.store.folder.lock():
            self.store.ledger.set_state(conversation, _FAILURES, self._failures(conversation) + 1)


def compact(
    store: Store,
    conversations: Sequence[str],
    model: LanguageModel | None,
    *,
    background: bool = False,
    seconds: float = math.inf,
    dry_run: bool = False,
) -> CompactReport:
    """Compact `conversations`, oldest first. Finished work is kept even if the model fails later."""
    run = _Compactor(store, background, dry_run, time.monotonic() + seconds)
    try:
        for number, conversation in enumerate(conversations):
            store.reporter.progress("Compacting", number, len(conversations))
            run.extract(conversation)
    finally:
        run.save()
    try:
        if model and not dry_run and not may_curate(model, store.reporter):
            if background:
                raise failed_check(model.name)  # `ice status` shows it, and the conversations stay queued.
            store.reporter.notice(str(failed_check(model.name)))
            model = None
        if model:
            run.curate(usage.metered(model, background=background), conversations)
    except IceError:
        # No report will list these rules.
        announce_later(store.folder, [each for each in run.kept.values() if each.kind == "rule"])
        raise
    turns, name = sum(map(len, run.done.values())), model.name if model else "none"
    kept = tuple(run.kept.values())
    return CompactReport(tuple(run.done), turns, kept, run.dropped, run.unread, name, run.calls, run.tokens)


def count_uncompacted(turns: Turns, ledger: Ledger, *, by_model: bool = False) -> int:
    """Count the conversations with new talk since their last compaction. Tool calls alone do not count.

    With `by_model`, only a compaction in which a model read them counts.
    """
    stage = _BY_MODEL if by_model else _BY_RULES

    def waits(conversation: str) -> bool:
        reached = _reached(turns, ledger, conversation, stage)
        return any(row.position > reached for row in turns.latest_spoken(conversation, 1))

    return sum(waits(row.key) for row in turns.conversations())


def pin_stated(store: Store, conversation: str, turns: Iterable[Turn], *, background: bool) -> list[Memory]:
    """Save the rules and instructions in these turns now, without waiting for the conversation to end."""
    stated = [each for turn in turns for each in extract(turn) if each.sure and each.kind in ("rule", FOR_NOW, ENDING)]
    return _keep(store, [_Found(conversation, (), stated, [])], background) if stated else []


def _keep(store: Store, findings: Sequence[_Found], background: bool) -> list[Memory]:
    proposals = [(found.conversation, proposal) for found in findings for proposal in found.memories]
    with editing(store, "compact") as editor:
        in_order = sorted(proposals, key=lambda pair: pair[1].turn.time)
        kept = [
            memory
            for conversation, proposal in in_order
            if (memory := route(editor, conversation, proposal, not background))
        ]
        trim_inbox(editor)
        kept = [memory for memory in kept if not editor.has_moved(memory)]
        for found in findings:
            lines = [line for line in found.lines if not editor.is_forgotten(line.text, line.id, line.turn.id)]
            digest.write_digest(editor.change, found.conversation, lines, found.turns)
        editor.change.subject = " ".join(sorted({found.conversation for found in findings})[:5])
        editor.change.trailers |= {BACKGROUND: "yes"} if background else {}
    announce_later(store.folder, [memory for memory in kept if memory.kind == "rule" and background])
    return kept


def _reached(turns: Turns, ledger: Ledger, conversation: str, stage: str) -> int:
    """Return how many of a conversation's turns this stage has read."""
    marked = turns.by_key((ledger.state(conversation, _STATE) or {}).get(stage, ()))
    return max((row.position for row in marked if row.conversation == conversation), default=0)


def _unless_rewound(turn: Turn) -> Turn:
    """A rewound turn teaches nothing, but its id still marks how far the work has got."""
    return replace(turn, role=RESULT, text="") if turn.status == REWOUND else turn


def _remembered(folder: Folder, batch: Batch) -> list[Memory]:
    """Return the memories to show the model, except those extracted from this batch, which it must judge afresh."""
    ids = {turn.id for turn in batch.turns}
    return [
        memory
        for memory in folder.all_memories()
        if memory.kind in ("rule", "task", *NOTE_KINDS) and not has_expired(memory.meta)
        if memory.kind == "task" or memory.meta.get("by") != _BY_RULES or memory.meta.get("from") not in ids
    ]
