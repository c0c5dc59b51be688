"""Finds what should outlive a conversation, with no model. Every memory is the user's own sentence."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from icecli.base.encoding import one_line
from icecli.base.ids import make_id
from icecli.base.terms import content_terms
from icecli.base.turn import USER, Turn
from icecli.base.values import literals, names
from icecli.learning import rules
from icecli.learning.endings import ENDING, ends_something
from icecli.learning.sentences import Sentence, is_document, own_sentences

TROUBLE = re.compile(
    r"(?i)\b(?:\w*errors?|\w*exceptions?|fail(?:s|ed|ing|ure)?|crash\w*|broken|breaks|bugs?|hangs?|flaky|stuck|wrong"
    r"|(?:doesn't|does not|isn't|not|won't) work\w*|blocked|tim(?:es|ing|ed) out|leak\w*)\b"
)
DECISION = re.compile(
    r"(?i)\b(?:(?:we|i)(?:'ve| have)? (?:decided|agreed|chose|chosen|settled on|picked|opted)|decision(?: is|:)"
    r"|(?:let's|we'll|we will|we're|we are) (?:go(?:ing)? with|stick(?:ing)? with|switch(?:ing)? to|use|adopt))\b"
)
TASK = re.compile(
    r"(?i)\b(?:to-?do\b|remind me to|next steps? (?:is|are)|next,? (?:we|i) (?:need|have|will)|still (?:need|have) to"
    r"|(?:i|we)(?:'m|'re| am| are) (?:currently |still )?(?:working on|waiting (?:for|on)|in the middle of)"
    r"|(?:i|we) (?:need|have) to .* (?:by|before) (?:\w+day|tomorrow|next|the end))"
)
_PREFERENCE = re.compile(
    r"(?i)^(?:[^,]{0,40}, )?(?:i(?: really| generally| usually| strongly| much)?(?:'d rather| would rather| prefer|"
    r" dislike| hate| can't stand"
    r"| (?:don't|do not) (?:like|eat|drink)| love| like| enjoy)\b(?! (?:it|that|this|your|how|the way|what)\b)"
    r"|my (?:favou?rite|preferred)\b)"
)
_PROCEDURE = re.compile(
    r"(?i)^(?:to \w+[^,]{0,80},? (?:you |we |first |just )*(?:run|use|call|set|go|open)\b|the"
    r" (?:way|steps|command) to\b)"
)
_ASKED_TO_KEEP = re.compile(
    r"(?i)^(?:please |and |also,? )*(?:remember|note|keep in mind|fyi|for the record|for (?:future )?reference)"
    r"(?: that\b| this:|:|(?<!remember),|,? (?=(?:my|our|the)\b.*\d)| (?=my|our|the)\b)"
)
_ABOUT_ME = re.compile(
    r"(?i)\bi(?: now| also)?(?:'m| am) (?:also )?(?:allergic|vegan|vegetarian|based|from|an? \w+ (?:at|in|for))\b"
    r"|\bi(?: now)? (?:live|work) (?:in|at|for|as)\b|\bi(?:'ve| have| just)? moved to\b"
)
_STATES = re.compile(
    r"(?i)^(?!(?:it|this|that|there|here|these|those|they|he|she|you|your|what|how|why|when|if|let"
    r"|please|i|imagine|remember)\b)"
    r"\S+(?: \S+){0,7}? (?:is|are|uses?|runs?|listens?|lives?|owns?|leads?|maintains?|costs?|expires?|depends? on"
    r"|requires?|(?:has |have |was )?(?:moved|changed|switched|migrated|upgraded"
    r"|renamed))\b(?! (?:\w+ing|not|so|too)\b)"
)
_OPENER = re.compile(
    r"(?i)^(?:(?:actually|also|and|oh|btw|by the way|correction|update|sorry|well|ok|so|no|hi)\b[ ,:!]*)+"
)
_PASSING = re.compile(
    r"(?i)\b(?:right now|at the moment|today|maybe|perhaps|i think|i guess|probably|might|not sure)\b"
)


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
    if turn.role != USER:
        return
    in_document = is_document(turn.text)
    for sentence in own_sentences(turn.text):
        if ends_something(sentence.own_words) and not (in_document or sentence.is_question):
            yield Proposal(ENDING, sentence.text, f"{ENDING} {sentence.text}", turn)
        verdict = rules.judge(sentence, turn.text, in_document)
        kind, sure = (None, False) if in_document else _kind_of_note(sentence)
        if verdict and not (verdict == rules.DOUBTFUL and sure):
            kind = rules.FOR_NOW if verdict == rules.FOR_NOW else "rule"
            yield Proposal(kind, rules.in_full(sentence), sentence.text, turn, verdict != rules.DOUBTFUL)
        elif kind:
            yield Proposal(kind, sentence.text, sentence.text, turn, sure)


def _kind_of_note(sentence: Sentence) -> tuple[str | None, bool]:
    text = _OPENER.sub("", sentence.own_words)
    if sentence.is_question or len(content_terms(text)) < 2:
        return None, False
    sure = not _PASSING.search(text)
    for kind, pattern in (("task", TASK), ("decision", DECISION), ("preference", _PREFERENCE)):
        if pattern.search(text):
            return kind, sure or kind == "task"
    if _PROCEDURE.search(text) and literals(text) and not TROUBLE.search(text):
        return "procedure", sure
    if _ASKED_TO_KEEP.search(text) or _ABOUT_ME.search(text):
        return "fact", sure
    if (stated := _STATES.search(text)) and not TROUBLE.search(text, stated.end()) and not text.endswith(("!", ":")):
        has_value = literals(text) or names(text[stated.end() - 1 :].split(",")[0])
        is_ours = re.match(r"(?i)my |our |we ", text) or re.search(r"(?i) (?:owns|leads|maintains) ", stated[0] + " ")
        return ("fact", sure) if has_value or (is_ours and len(text.split()) <= 10) else (None, False)
    return None, False
