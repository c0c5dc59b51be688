"""Tells a standing rule from a one-off request, by how it is worded. English only."""

import re

from icecli.base.terms import content_terms
from icecli.base.values import literals
from icecli.learning.sentences import Sentence

RULE, FOR_NOW, DOUBTFUL = "rule", "instruction", "doubtful"

_FILLER = (
    r"(?:(?:also|and|so|but|now|then|just|please|oh|ok(?:ay)?|well|yes|no|hey|btw|actually|first(?:ly)?|second(?:ly)?"
    r"|finally|additionally|specifically|again|remember|important|note)\b[ ,!*]*)*"
)
_CLAUSE = rf"(?:^|[,:;—–]\s*|\s-\s)[* ]*{_FILLER}"
# Verbs that say how work is done, not what work to do.
_MANNER = (
    "use|start|begin|end|prefix|suffix|name|call|add|include|write|keep|format|indent|avoid|prefer|follow|annotate"
    "|document|decorate|wrap|put|place|append|prepend|sort|import|answer|reply|respond|stick|limit|treat|run|ask"
    "|store|log|return|sign|spell|mention|address|make|be|speak|talk|give|cite|commit|test|check|skip|only"
)
_ASKS = (
    r"\b(?:(?:i|we)(?: \w+)?(?: want| need| expect| require|'d like| would like) (?:for )?you (?:to|not)"
    r"|you(?: will|'ll)? (?:must|should|need to|have to|are (?:not )?(?:required|expected|allowed) to|may not)"
    r"|(?:make|be) sure|(?:remember|don't forget) to|(?:important|crucial|essential|mandatory) (?:that you|to)"
    r"|(?:can|could|would) you (?:please )?(?:always|never|stop))\b"
)
_DIRECTS = re.compile(rf"(?i){_ASKS}|{_CLAUSE}(?:{_MANNER}|ensure|don't|do not|stop|let's|please)\b")
_FORBIDS = re.compile(rf"(?i){_CLAUSE}(?:don't|do not|avoid|stop \w+ing|no more)\b")
_NO_VERB = r"(?:had|been|knew|thought|saw|got|did|heard|seen|an?|the|happy|glad|good|great|nice|full|t?here|on|so|in)\b"
_ABSOLUTE = re.compile(
    rf"(?i)(?:{_CLAUSE}|(?:\b(?:is to|you (?:must|should))|{_ASKS}) (?:to |you |please )?)"
    rf"(?:always|never(?! mind)|don't ever|do not ever) (?!{_NO_VERB}|\w+(?<!e)ed\b|\w+[^su\W]s\b)"
    rf"(?!(?!(?:{_MANNER}|br)ing)\w+ing\b)\w|\bwe (?:always|never) (?:{_MANNER}|deploy|push|merge)\b"
    r"|\b(?:(?:must|should) (?:always|never)|under no circumstances|at all times)\b"
)
_STANDING = re.compile(
    r"(?i)\b(?:from (?:now|here|today) on|(?<!keep )(?:going|moving) forward|in (?:the )?future"
    r"|henceforth|from this point"
    r"|(?:every|each|any) ?time (?:you|i ask)|whenever (?:you|i ask)|for (?:all )?future)\b"
)
_DECLARED = re.compile(r"(?i)\b(?:rules?|constraints?|policy|conventions?|guidelines?)\b[^.:]{0,40}:")
_NORM = re.compile(
    r"(?i)\b(?:conventions?|standards?|rules?|polic(?:y|ies)|guidelines?|practices?|style|consisten\w+)\b"
)
_NORM_STATED = re.compile(
    r"(?i)\b(?:conventions?|standards?|rules?|policy|guidelines?|practices?|instructions?)\b.{0,70}\b(?:is|of|be)\b"
    rf"|\b(?:we|our team)(?: \w+)?(?: (?:want|like|need) to)? (?:{_MANNER})\b"
)
_OBLIGES = re.compile(
    r"(?i)^(?:all|every|each|any|no)\b.* must\b|\bmust(?: not|n't)\b|\b(?:is|are) (?:forbidden|banned|not allowed)\b"
    rf"|(?<!\ba)(?<!it) must (?!be\b|make\b)(?:{_MANNER}|pass|go|stay|contain|match)\b|\bmust be"
    rf" (?:\w+ed|written|kept)\b(?!$)"
)
_SHOULD = re.compile(r"(?i)\b(?:should|needs? to|ha(?:s|ve) to)\b")
_IN_GENERAL = re.compile(
    r"(?i)\b(?:all|every|each|any)\b(?! (?:right|of (?:this|that)))|\bwhen(?: you(?:'re)?)? \w+ing\b"
)
_TEMPORARY = re.compile(
    r"(?i)\b(?:for now|for the (?:moment|time being)|right now|(?:just|only) (?:this once|today)|this"
    r" time|for today|temporarily"
    r"|(?:for|in|during) (?:the rest of )?this (?:session|chat|conversation|task|one|pr|change)|until i say)\b"
)
_HEARSAY = re.compile(
    r"(?i)\b(?:says?|said|tells?|told|wrote|writes|claims?|states?|according to|suppose|imagine|what if|used to)\b"
)
_POLITE = re.compile(
    r"(?i)\b(?:don't (?:worry|hesitate|know|think|be afraid)|do not (?:worry|hesitate)|feel free|i must)"
)
_POINTS_BACK = re.compile(r"(?i)^[^,]{0,30}?\b(?:them|it|those|these|that one|do (?:this|that|so))\b")
_VAGUE_WORDS = """always never remember mind keep want need like sure make ensure important follow following adhere use
convention standard rule policy guideline practice style consistent consistency code coding work team good great best
thing one key start going forward now please let us focus pay attention couple specific naming name new apply
implement time future instruction question help ask reach way well project write writing update another go adopt"""
_VAGUE = content_terms(_VAGUE_WORDS)


def judge(sentence: Sentence, turn: str, in_document: bool) -> str | None:
    """RULE, FOR_NOW, DOUBTFUL, or None if it asks for no way of working."""
    text = sentence.own_words
    if _is_no_order(sentence):
        return None
    directs = bool(_DIRECTS.search(text))
    if _TEMPORARY.search(f"{text} {sentence.proviso}") and not _STANDING.search(text):
        return FOR_NOW if (directs or _ABSOLUTE.search(text)) and not in_document else None
    if not (literals(text) or len(content_terms(text) - _VAGUE) >= 1):
        return None
    if in_document:
        return DOUBTFUL if _STANDING.search(text) and directs else None
    if _is_explicit(sentence, directs):
        return RULE
    return _by_custom(sentence, turn, directs)


def directs(sentence: Sentence) -> bool:
    return bool(_DIRECTS.search(sentence.own_words))


def in_full(sentence: Sentence) -> str:
    """ "Always start them with vr_" needs the sentence that says what they are."""
    needs_more = sentence.before and _POINTS_BACK.search(sentence.text) and not sentence.text.lower().startswith("it")
    return " ".join(filter(None, (sentence.before if needs_more else "", sentence.text, sentence.proviso)))


def _is_no_order(sentence: Sentence) -> bool:
    text = sentence.own_words
    cues = filter(None, (pattern.search(text) for pattern in (_ABSOLUTE, _STANDING, _DIRECTS, _OBLIGES)))
    cue = max((found.start() for found in cues), default=len(text))
    is_request = re.search(r"(?i)\b(?:can|could|would) you\b", text)
    return bool(_HEARSAY.search(text, 0, cue + 1) or _POLITE.search(text) or (sentence.is_question and not is_request))


def _is_explicit(sentence: Sentence, directs: bool) -> bool:
    text = sentence.own_words
    is_listed = sentence.is_item and (_DECLARED.search(sentence.before) or _STANDING.search(sentence.before))
    is_forecast = re.search(r"(?i)\b(?:i|we|it)(?:'ll| will| might| may| plan| hope)\b", text) and not directs
    declared = _DECLARED.search(text)
    return bool(
        is_listed
        or _ABSOLUTE.search(text)
        or (declared and len(text[declared.end() :].split()) > 1)
        or (re.search(r"(?i)from now on", text) and not is_forecast)
        or (_STANDING.search(text) and (directs or _SHOULD.search(text)) and _is_specific(text))
    )


def _by_custom(sentence: Sentence, turn: str, directs: bool) -> str | None:
    """No word says "always", but the speaker may be laying down how things are done."""
    text = sentence.own_words
    has_value, in_general = bool(literals(text)), bool(_IN_GENERAL.search(text))
    is_about_norms = bool(_NORM.search(turn))
    has_manner = bool(re.search(rf"(?i)\b(?:{_MANNER})(?:ing)?\b", text))
    states = directs or _NORM_STATED.search(text) or (_SHOULD.search(text) and in_general)
    if _OBLIGES.search(text) and _is_specific(text) and not re.search(r"(?i)^(?:it|this|that|there)\b", text):
        return RULE
    if states and has_manner and has_value and (is_about_norms or (in_general and re.search(r"(?i)\byour?\b", text))):
        return RULE
    if _FORBIDS.search(text) and _is_specific(text):
        return RULE if is_about_norms else DOUBTFUL
    is_sweeping = in_general or re.search(r"(?i)\b(?:names|messages|answers|replies|commits|comments)\b", text)
    is_order = re.match(rf"(?i){_FILLER}(?:{_MANNER})\b", text) or (has_value and states)
    return DOUBTFUL if is_order and has_manner and is_sweeping and _is_specific(text) else None


def _is_specific(text: str) -> bool:
    return bool(literals(text)) or len(content_terms(text) - _VAGUE) >= 2
