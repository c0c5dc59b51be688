"""Finds what the user marks as lasting, with no model. Every memory is the user's own sentence."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from icecli.base.encoding import one_line
from icecli.base.ids import make_id
from icecli.base.terms import content_terms
from icecli.base.turn import USER, Turn
from icecli.learning import rules
from icecli.learning.endings import ENDING, ends_something
from icecli.learning.sentences import Sentence, has_headings, is_long, own_sentences
from icecli.memory.editor import MemoryEditor
from icecli.vault.layout import INBOX

_MOST_HINTS = 10
_MARKS = {
    "task": r"to-?do:|remind me to\b|(?:we|i) still (?:need|have) to\b",
    "decision": r"(?:we|i)(?:'ve| have)? (?:decided|agreed|settled on)\b|(?:decision|decided):",
    "preference": r"i (?:always |generally |usually |really |much )?prefer (?!(?:it|this|that|the|your|option)\b)",
    "fact": (
        r"(?:remember|(?:keep|bear) in mind|don'?t forget)\b(?! (?:to|when|how|what|the time)\b)"
        r"|(?:for the record|for future reference|note to self|note for (?:later|the future))\b"
        r"|(?>(?:.{0,500}? )??(?:we (?:don'?t|do not)|there(?:'s| is) no) (?!need\b)).{0,500} any ?more\b"
        r"|we no longer\b"
    ),
}
_NOTES = {kind: re.compile(rf"(?i)(?:^|[;—] ?| - ){rules.FILLER}(?:{mark})") for kind, mark in _MARKS.items()}
_HEDGE = re.compile(r"(?i)\b(?:right now|at the moment|today|maybe|perhaps|i think|i guess|probably|might|not sure)\b")


@dataclass(frozen=True)
class Proposal:
    """`quote` is the sentence that it rests on. One that is not `sure` waits in the inbox."""

    kind: str
    text: str
    quote: str
    turn: Turn
    sure: bool = True
    by: str = "extraction"

    @property
    def id(self) -> str:
        """The same however often it is extracted, so that forgetting it lasts."""
        return make_id(self.turn.id, one_line(self.quote))


def extract(turn: Turn) -> Iterator[Proposal]:
    """A document gives nothing but its "from now on", for review. A long turn may be one, so it pins nothing else."""
    if turn.role != USER:
        return
    is_page, may_be_page = has_headings(turn.text), is_long(turn.text)
    for sentence in own_sentences(turn.text):
        is_for_good = rules.is_for_good(sentence)
        if is_page and not is_for_good:
            continue
        is_trusted = not is_page and (is_for_good or not may_be_page)
        if is_trusted and not sentence.is_question and ends_something(sentence.own_words):
            yield Proposal(ENDING, sentence.text, f"{ENDING} {sentence.text}", turn)
        verdict, kind = rules.judge(sentence), _kind_of_note(sentence)
        is_sure = is_trusted and not _HEDGE.search(sentence.own_words)
        if verdict == rules.RULE:
            yield Proposal("rule", rules.lasting_part(sentence), sentence.text, turn, is_sure)
        elif verdict == rules.FOR_NOW and is_trusted:
            yield Proposal(rules.FOR_NOW, rules.in_full(sentence), sentence.text, turn)
        elif kind:
            yield Proposal(kind, sentence.text, sentence.text, turn, is_sure)
        elif verdict == rules.DOUBTFUL and is_trusted:
            yield Proposal("rule", rules.in_full(sentence), sentence.text, turn, sure=False)


def trim_inbox(editor: MemoryEditor) -> None:
    """Of the sentences that only read like rules, the newest wait. The others are still recalled as turns."""
    hints = [
        item
        for item in editor.change.document(INBOX).memories()
        if item.meta.get("by") == "extraction" and item.meta.get("kind") == "rule"
        if rules.judge(Sentence(item.text)) == rules.DOUBTFUL
    ]
    editor.remove(*sorted(hints, key=lambda item: item.meta.get("at", ""))[:-_MOST_HINTS])


def _kind_of_note(sentence: Sentence) -> str | None:
    text = sentence.own_words
    if sentence.is_question or text.endswith(":") or len(content_terms(sentence.text)) < 3:
        return None
    return next((kind for kind, mark in _NOTES.items() if mark.search(text)), None)
