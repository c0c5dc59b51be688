"""Puts what was learned from a turn in its place: pinned, among the notes, or in the inbox."""

from collections.abc import Sequence

from icecli.base.clock import from_iso, now, to_minute
from icecli.base.encoding import one_line
from icecli.base.ids import make_id
from icecli.base.turn import ASSISTANT, Turn
from icecli.conversations.hook_state import source_turn_id
from icecli.conversations.sessions import add_instruction, instructions, remove_instructions
from icecli.index.store import Store
from icecli.learning.curator import CLOSE, ProposedOperation, sentence_id
from icecli.learning.evidence import Ruling, has_quote
from icecli.learning.marks import ENDING, FOR_NOW, Proposal, end, extract
from icecli.learning.quoted import AUTO_PINNED_TOKENS, fits_beside, is_taken
from icecli.memory.editor import MemoryEditor, editing
from icecli.vault.checks import CHECKS
from icecli.vault.document import Memory
from icecli.vault.layout import ARCHIVE, INBOX, NOTES, RULES, TASKS, digest_path
from icecli.vault.scope import SCOPE

_RETRACTED = "retracted"


def route(editor: MemoryEditor, conversation: str, proposal: Proposal, attended: bool) -> Memory | None:
    """Save what extraction found. Return None if it is known already, or was forgotten."""
    meta = _meta(proposal.turn, proposal.by)
    if editor.is_forgotten(proposal.text, proposal.id, proposal.turn.id):
        return None
    if proposal.kind == ENDING:
        is_new = not editor.knows(proposal.id, "", "")
        return end(editor, conversation, proposal.text, proposal.id, meta, attended) if is_new else None
    if proposal.kind == FOR_NOW:
        return add_instruction(editor.store.ledger, conversation, proposal.id, proposal.text, meta)
    if is_taken(editor.store.ledger, conversation, proposal.kind, proposal.quote):
        return None
    if editor.knows(proposal.id, proposal.text, meta["at"]):
        return None
    if proposal.sure and (proposal.kind != "rule" or _has_room(editor, proposal.text)):
        return editor.add(proposal.text, proposal.kind, meta, proposal.id)
    return editor.add(proposal.text, "inbox", {**meta, "kind": proposal.kind}, proposal.id)


def retract(store: Store, conversation: str, rewound: set[str]) -> None:
    """Remove what was learned from turns that have since been rewound, and restore what that had replaced."""
    new = rewound and rewound - set(store.ledger.state(conversation, _RETRACTED) or ())
    if not new:
        return
    with editing(store, "compact") as editor:
        paths = (RULES, NOTES, TASKS, INBOX, ARCHIVE, digest_path(conversation))
        memories = [memory for path in paths for memory in editor.change.document(path).memories()]
        gone = {memory.id: memory for memory in memories if source_turn_id(store.ledger, memory.meta) in new}
        editor.remove(*gone.values())
        for old in memories:
            if old.id not in gone and old.kind == "archive" and old.meta.get("next") in gone:
                meta = {key: value for key, value in old.meta.items() if key not in ("kind", "topic", "until", "next")}
                editor.remove(old)
                editor.write(old.text, old.meta.get("kind", "fact"), old.id, meta, old.meta.get("topic", ""))
        editor.drop_settled_questions()
        for rule in (memory for memory in gone.values() if memory.kind == "rule"):
            editor.notices.append(f"Removed rule {rule.id}, as its turn was rewound: {one_line(rule.text, 100)}")
        ended = [each.id for each in instructions(store.ledger, conversation) if each.meta.get("from") in new]
        remove_instructions(store.ledger, conversation, ended)
        editor.change.subject = conversation
    store.ledger.set_state(conversation, _RETRACTED, sorted(rewound))  # So that `ice undo` of this lasts.


def apply_operations(
    editor: MemoryEditor, conversation: str, operations: Sequence[ProposedOperation], by: str
) -> list[Memory]:
    """Carry out a curator's checked operations, and return what they add."""
    kept: list[Memory] = []
    for operation in operations:
        id_ = sentence_id(operation.turn, operation.sentence)
        if editor.is_forgotten(operation.text, id_, operation.turn.id):
            continue
        if not operation.target and is_taken(editor.store.ledger, conversation, operation.kind, operation.sentence):
            continue
        if operation.action == CLOSE or any(memory.id == id_ for memory in kept):
            id_ = make_id(id_, operation.text)  # One sentence may say two things.
        meta = {**_meta(operation.turn, by), "said": operation.turn.role}
        carry_out = _close if operation.action == CLOSE else _add
        if not editor.is_forgotten("", id_) and (memory := carry_out(editor, operation, id_, meta)):
            kept.append(editor.offer_checks(memory, operation.checks) if operation.kind == "rule" else memory)
    return [memory for memory in kept if not editor.has_moved(memory)]


def _close(editor: MemoryEditor, operation: ProposedOperation, id_: str, meta: dict[str, str]) -> Memory | None:
    """A task is closed at once. The user is asked before a rule goes."""
    old = _current(editor, operation.target)
    if old is None or old.meta.get("at", "") > meta["at"]:
        return None
    if old.kind == "task":
        editor.archive(old, meta["at"])
        editor.notices.append(f"Closed task {old.id}, which is now in the archive: {one_line(old.text, 100)}")
        return None
    if any(item.meta.get("ends") == old.id for item in editor.change.document(INBOX).memories()):
        return None
    question = f"Drop the rule “{one_line(old.text, 200)}”? You said: {operation.text}"
    return editor.write(question, "inbox", id_, {**meta, "ends": old.id})


def _add(editor: MemoryEditor, operation: ProposedOperation, id_: str, meta: dict[str, str]) -> Memory | None:
    kind, text, old = operation.kind, operation.text, _current(editor, operation.target)
    is_sure = operation.ruling != Ruling.REVIEW and (kind != "rule" or _has_room(editor, text))
    twin = _twin(editor, operation)
    is_for_now = any(each.kind == FOR_NOW and each.id == id_ for each in extract(operation.turn))
    if is_for_now:
        return None
    if twin and is_sure and (twin.kind == "inbox" or (kind == "rule" and twin.kind != "rule")):
        editor.remove(twin)  # The model settles what extraction was unsure of.
        id_ = twin.id
    elif twin:
        if old and is_sure and old.id != twin.id:
            _settle(editor, operation, old, twin)
        return None
    elif editor.knows(id_, text, meta["at"]):
        return None
    if not is_sure:
        return editor.add(text, "inbox", {**meta, "kind": kind}, id_)
    if old and _may_replace(operation, old, meta["at"]):
        scope = {SCOPE: old.scope} if old.scope else {}
        return editor.add(text, kind, {**meta, **scope}, id_, replaces=[old])
    memory = editor.add(text, kind, meta, id_, settle=False)
    if old:
        _settle(editor, operation, old, memory)
    return memory


def _settle(editor: MemoryEditor, operation: ProposedOperation, old: Memory, new: Memory) -> None:
    at = new.meta.get("at", "")
    if _may_replace(operation, old, at):
        for item in editor.change.document(INBOX).memories():
            if set(item.meta.get("between", "").split(",")) == {old.id, new.id}:
                editor.remove(item)
        editor.archive(old, at, new.id)
        editor.notices.append(f"Replaced {old.kind} {old.id}, which is now in the archive: {one_line(old.text, 100)}")
    elif editor.raise_pair(*sorted((old, new), key=lambda memory: memory.meta.get("at", ""))):
        editor.notices.append(f"{new.id} may replace {old.id} ({one_line(old.text, 80)}). See `ice review`.")


def _may_replace(operation: ProposedOperation, old: Memory, at: str) -> bool:
    """Return whether `old` may be replaced: not if newer or on a hand-written page, and only by equal authority."""
    return (
        old.path in (NOTES, RULES, TASKS)
        and old.meta.get("at", "") <= at
        and "agent" not in old.meta
        and CHECKS not in old.meta
        and (old.kind != "rule" or operation.kind == "rule")
        and (operation.turn.role != ASSISTANT or old.meta.get("said") == ASSISTANT)
    )


def _twin(editor: MemoryEditor, operation: ProposedOperation) -> Memory | None:
    """Return the memory that extraction already made from the same sentence."""
    sentence = operation.sentence
    ids = [each.id for each in extract(operation.turn) if each.quote == sentence or has_quote(each.text, sentence)]
    found = (editor.change.document(path).memory(id_) for id_ in ids for path in (RULES, NOTES, TASKS, INBOX))
    return next(
        (each for each in found if each and each.meta.get("by") == "extraction" and "ends" not in each.meta), None
    )


def _current(editor: MemoryEditor, memory: Memory | None) -> Memory | None:
    """Return the memory as it is now, or None if it was edited or removed while the model ran."""
    found = editor.change.document(memory.path).memory(memory.id) if memory else None
    return found if found and memory and found.text == memory.text else None


def _meta(turn: Turn, by: str) -> dict[str, str]:
    return {"at": to_minute(from_iso(turn.time) or now()), "from": turn.id, "by": by}


def _has_room(editor: MemoryEditor, rule: str) -> bool:
    if fits_beside(editor.change.document(RULES).memories(), rule):
        return True
    editor.store.reporter.notice_once(
        f"Rules are pinned automatically only up to {AUTO_PINNED_TOKENS:,} tokens. The rest wait for `ice review`."
    )
    return False
