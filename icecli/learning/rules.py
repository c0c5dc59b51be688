"""Finds the marks by which a user says that an instruction is to last. English only."""

import re
from dataclasses import replace

from icecli.base.terms import content_terms
from icecli.base.values import literals
from icecli.learning.sentences import Sentence

RULE, FOR_NOW, DOUBTFUL = "rule", "instruction", "doubtful"

FILLER = (
    r"(?:(?:also|and|so|but|now|then|just|please|pls|plz|oh|ok(?:ay)?|well|yes|yeah|no|hey|btw|ugh|actually|again"
    r"|seriously|maybe|first(?:ly)?|second(?:ly)?|finally|additionally|important)\b[ ,:!*]*){0,5}"
)
_ASKS = (
    r"(?:(?:i|we)(?: want| need| expect|'?d like| would like) you to|(?:you|u) (?:must|should|need to|have to)"
    r"|(?:make|be) sure (?:to|you)|(?:remember|don'?t forget) to|(?:can|could|would) you(?: please)?)"
)
# Where an order can begin: no subject stands before its verb.
_OPENS = rf"(?:(?:^|[,:;(—–]|\s-+\s|\b(?:please|pls|btw)\b)[* ]*+{FILLER}(?:remember )?|\b{_ASKS} )"
_DO_NOT = r"(?:don'?t|do not)(?! (?:worry|know|think|see|get|understand|care|mind|like|have|need|want|forget|bother)\b)"
_HOW = r"(?:use|prefer|avoid|keep|write|name|start|end|prefix|indent|follow|run|ask|put|add|include|answer|update)"
_ORDER = re.compile(rf"(?i)\b{_ASKS}\b|{_OPENS}(?:{_HOW}|{_DO_NOT}|skip|stop|stick|only|leave|always|never|no)\b")
# After "always" or "never", these begin a description: "never mind", "always fails", "never seen that".
_DESCRIBES = (
    r"(?:mind|again|been|had|knew|thought|saw|seen|got|did|heard|was|were|gonna|ran|came|went|made|said|an?|the|it|this"
    r"|that|i|we|in|on|at|so|to|for|with|and|or|if|when|happy|good|nice|true|false|null|empty|zero|same"
    r"|\w+(?<!e)(?<!mb)ed|\w+[^sua\W]s|\w{3,}ing|\w+[ai]ble|\d+)\b"
)
_EVER = rf"(?:always|never(?: ever)?|(?:don'?t|do not) ever) (?!{_DESCRIBES})\w"
_ABSOLUTE = re.compile(
    rf"(?i){_OPENS}{_EVER}|\b(?:we|is to) (?:always|never) (?:{_HOW}|deploy|push|merge|commit|squash|rebase)\b"
    rf"|\b(?:and|but|so) (?:never|always) (?:{_HOW}|push|commit|touch|edit|do)\b"
    rf"|\b(?:we|you) (?:must|should) {_EVER}|\bunder no circumstances\b"
    rf"|(?:{_OPENS}(?:{_DO_NOT}|no)|\b(?:must|should)(?: not|n'?t))\b[^.;]{{0,500}}\bever(?: again)?(?:[,.!]|$)"
)
_STANDING = re.compile(
    r"(?i)\b(?:from (?:now|here|today) on|from this point|henceforth|(?:^|(?<=, ))(?:going|moving) forward)"
)
_RECURRING = re.compile(
    r"(?i)\b(?:(?:whenever|(?:every|each|any) ?time) (?:you|u|i (?:ask|say)|we)\b"
    r"(?! ?(?:can|like|want|get a|have (?:a|time)|'re ready|are ready)\b)"
    r"|for (?:every|each|any) \w+ you (?:write|add|create|make)\b)"
)
# "Whenever you run it, it crashes" reports a fault.
_REPORTS = re.compile(rf"(?i)\bit \w+s\b|, (?:{_DESCRIBES}|you\b|there\b|nothing\b|my\b|\w+ (?:is|are|fails|breaks)\b)")
_LATER = re.compile(r"(?i)\b(?:(?:going|moving) forward|in (?:the )?future|next time|at all times|by default)\b")
_CUSTOM = re.compile(
    r"(?i)^(?:(?:new|house|ground|one|another|a|my|our|team|general|hard|important|some) ){0,3}"
    r"(?:rules?|conventions?|policy)(?: of thumb| here| for this \w+)?:|^as a (?:general )?rule\b"
    r"|\b(?:our (?:\w+ )?(?:convention|rule|policy|standard)s?"
    r"|(?:convention|rule|standard)s? (?:here|we \w+(?: here)?))"
    r" is (?:to|that)\b|\bwe follow the convention\b"
)
# "When naming tests, …" speaks of a kind of work. "When fixing this, …" does not.
_KIND_OF_WORK = re.compile(
    rf"(?i)^{FILLER}when \w+ing(?: (?!th(?:e|is|at|ese|ose)\b)\w+){{0,3}} (?!this)\w+s,"
    r"|\b(?:start|end|prefix|suffix) all (?:your \w+|(?:\w+ ){1,3}names)\b.* with\b"
)
_HERE = re.compile(r"(?i)\b(?:in|for|on) this (?:project|repo(?:sitory)?|codebase)\b")
_TERSE = re.compile(
    rf"(?i)^{FILLER}(?:(?:we )?(?:use|prefer) \S+(?: \S+){{0,3}} (?:not|never|over|instead of|rather than) \S"
    rf"|no (?!need|idea|luck|problem|worries|change|errors?|thanks|\w+ (?:it|this|that)\b)\w+(?: \w+)? (?:for|in) \w"
    rf"|(?:{_DO_NOT}|avoid|stop \w+ing|no more|i want to avoid) \w)"
)
_REMINDER = re.compile(rf"(?i)^{FILLER}(?:remember|don'?t forget|do not forget) to\b")
_OBLIGES = re.compile(r"(?i)^(?:all|every)\b.* must\b|\b(?:must|should) (?:always|never)\b")
_TEMPORARY = re.compile(
    r"(?i)\b(?:for now|for the (?:moment|time being)|(?:just|only) (?:this once|today)|this time|for today|temporarily"
    r"|(?:for|in|during) (?:the rest of )?this (?:session|chat|conversation|task|one|pr|change)|until i say)\b"
)
_AT_HAND = re.compile(r"(?i)\b(?:this|that|these|those|it|them|here|yet|now|today|line \d+)\b")
_HEARSAY = re.compile(r"(?i)(?<!\bi )\b(?:says?|said|tells?|told|wrote|claims?|according to|suggests?|used to)\b")
_ASKS_WHY = re.compile(rf"(?i)^{FILLER}(?:why|how|what|should (?:i|we)|do (?:i|we|you)|does|did|is|are)\b")
_POINTS_BACK = re.compile(r"(?i)^[^,]{0,30}?\b(?:them|it|those|these|that one|do (?:this|that|so))\b")
# "Fix the typo, and from now on…": a job at hand, then a second clause.
_JOB_FIRST = re.compile(
    rf"(?i){FILLER}(?:fix|add|remove|delete|rename|revert|undo|redo|update|change|move|implement|finish|rerun)"
    r" (?:the|this|that|these|those|it|an?|my)\b[^,;]*(?:;|,(?= (?:oh|and|also|btw)\b)| (?=and ))"
    r"(?:[ ,]*(?:oh|and|also|btw)\b){0,3}[ ,]*"
)
_NEEDS_THE_JOB = re.compile(r"(?i)\b(?:it|its|them|th(?:is|at|ese|ose|ere)|one|same|again|so)\b")
_EMPTY = content_terms("always never ever remember mind keep want need make sure now going forward rule convention ok")


def judge(sentence: Sentence) -> str | None:
    """RULE if it is marked as lasting, FOR_NOW if as passing, DOUBTFUL if it only reads like a rule, or else None."""
    text = sentence.own_words
    is_request = re.search(r"(?i)\b(?:can|could|would) you(?: please)? (?:always|never)\b", text)
    if ((sentence.is_question or _ASKS_WHY.match(text)) and not is_request) or _HEARSAY.search(text):
        return None
    is_order = directs(sentence)
    if _TEMPORARY.search(f"{text} {sentence.proviso}") and not _STANDING.search(text):
        return FOR_NOW if is_order else None
    if text.endswith(":") or not (literals(sentence.text) or content_terms(in_full(sentence)) - _EMPTY):
        return None
    if _is_marked(text, is_order) or (sentence.is_item and _heads_rules(sentence.before)):
        return RULE
    is_terse = _TERSE.match(text) and not _AT_HAND.search(_HERE.sub("", text))
    if _HERE.search(text) and (is_terse or _REMINDER.match(text)) and re.search(r"(?i)\buse\b", text):
        return RULE
    recurs = _RECURRING.search(text) and not _REPORTS.search(text)
    is_hinted = _OBLIGES.search(text) or recurs or (is_order and _LATER.search(text))
    return DOUBTFUL if is_terse or is_hinted or _REMINDER.match(text) else None


def directs(sentence: Sentence) -> bool:
    return bool(_ORDER.search(sentence.own_words))


def is_for_good(sentence: Sentence) -> bool:
    """ "From now on" is said to someone, which a page or a report seldom does."""
    return bool(_STANDING.search(sentence.own_words))


def in_full(sentence: Sentence) -> str:
    """ "Always start them with vr_" needs the sentence that says what they are."""
    needs_more = sentence.before and _POINTS_BACK.search(sentence.text) and not sentence.text.lower().startswith("it")
    return " ".join(filter(None, (sentence.before if needs_more else "", sentence.text, sentence.proviso)))


def lasting_part(sentence: Sentence) -> str:
    """The rule, less a one-off request that comes before it and that it does not refer to."""
    if job := _JOB_FIRST.match(sentence.text):
        rest = replace(sentence, text=sentence.text[job.end() :], before="", is_item=False)
        stands_alone = judge(rest) == RULE and not _NEEDS_THE_JOB.search(rest.text)
        if stands_alone and not sentence.is_item and judge(Sentence(job[0])) != RULE:
            return in_full(rest)
    return in_full(sentence)


def _is_marked(text: str, is_order: bool) -> bool:
    if _CUSTOM.search(text):
        return True
    if absolute := _ABSOLUTE.search(text):
        # "If the list is empty, always return 0" specifies the code at hand.
        return not re.match(rf"(?i){FILLER}(?:if (?!you|i )|it\b|make (?!sure))", text[: absolute.start() + 1])
    if _STANDING.search(text):
        return is_order or not re.search(r"(?i)\b(?:i|it|this|that)(?:'ll|'m| will| might| may| should)\b", text)
    if recurring := _RECURRING.search(text):
        then = text[recurring.end() :]
        is_told = "," in then or re.search(rf"(?i)\w (?<!\bto )(?<!\bthe )(?<!\band ){_HOW} \w", then)
        return is_order or bool(is_told and not _REPORTS.search(text))
    return is_order and bool(_KIND_OF_WORK.search(text) or re.match(rf"(?i){FILLER}in (?:the )?future\b", text))


def _heads_rules(line: str) -> bool:
    return line.endswith(":") and bool(_CUSTOM.search(line) or _STANDING.search(line))
