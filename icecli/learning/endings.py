"""Notices when the user takes back a rule or an instruction, or says that a task is done."""

import re

from icecli.base.encoding import one_line
from icecli.base.terms import content_terms
from icecli.conversations.instructions import instructions, remove_instructions
from icecli.memory.editor import MemoryEditor
from icecli.vault.document import Memory
from icecli.vault.layout import RULES, TASKS

ENDING = "ending"
_REVOKES = re.compile(
    r"(?i)\b(?:(?:forget|ignore|drop|scrap|disregard|remove) (?:that|the|my|our) (?:\w+ )?(?:rule|instruction)"
    r"|you (?:can|may) \w.{0,80} (?:now|again)\b|(?:no longer|don't) (?:need|have) to|it's"
    r" (?:fine|ok(?:ay)?) to .* now)"
)
_STOPS = re.compile(r"(?i)\bstop \w+ing\b")
_DONE = re.compile(r"(?i)\b(?:(?:is|are|that's|it's) (?:done|finished|complete)|(?:i|we)(?:'ve| have)? finished)\b")
_NOT_SO = re.compile(
    r"(?i)\b(?:when|once|if|until|after|before|whether|(?:don'?t|not|never) (?:forget|ignore|drop|remove|stop))\b"
)
_CUES = content_terms(
    "forget ignore drop scrap disregard remove rule instruction may now again longer need ok"
    " okay fine stop never always"
    " done finished complete still todo please anymore use"
)


def ends_something(text: str) -> bool:
    return any(pattern.search(text) for pattern in (_REVOKES, _STOPS, _DONE)) and not _NOT_SO.search(text)


def end(
    editor: MemoryEditor, conversation: str, text: str, id_: str, meta: dict[str, str], attended: bool
) -> Memory | None:
    """A rule goes at once only if the user is there to be told. Otherwise the question waits in the inbox."""
    said, at = content_terms(text) - _CUES, meta["at"]
    if _DONE.search(text):
        for task in _named(said, editor.change.document(TASKS).memories(), at):
            editor.archive(task, at)
        return None
    if ended := _named(said, instructions(editor.store.ledger, conversation), at):
        remove_instructions(editor.store.ledger, conversation, [ended[0].id])
        return None
    rules = _meant(said, editor.change.document(RULES).memories(), at) if _REVOKES.search(text) else []
    for rule in rules:
        if not (attended and said <= content_terms(rule.text)):
            return editor.write(
                f"Drop the rule “{one_line(rule.text, 200)}”? You said: {text}", "inbox", id_, {**meta, "ends": rule.id}
            )
        editor.archive(rule, at)
        editor.notices.append(f"You took back rule {rule.id}, which is now in the archive: {one_line(rule.text, 100)}")
    return None


def _named(said: set[str], memories: list[Memory], at: str) -> list[Memory]:
    """The one that is meant, if it has every word that was said of it."""
    return [memory for memory in _meant(said, memories, at) if said <= content_terms(memory.text)]


def _meant(said: set[str], memories: list[Memory], at: str) -> list[Memory]:
    """The one earlier memory that shares most of its subject, if there is just one."""
    subjects = [
        (memory, content_terms(memory.text) - _CUES) for memory in memories if memory.meta.get("at", "")[:16] <= at[:16]
    ]
    near = [memory for memory, own in subjects if own & said and 2 * len(own & said) >= min(2 * len(said), len(own))]
    return near if len(near) == 1 else []
