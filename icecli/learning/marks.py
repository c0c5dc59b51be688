"""Finds, with no model, what the user marks as lasting, and when they take it back. English only."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from icecli.base.encoding import one_line
from icecli.base.ids import make_id
from icecli.base.prose import literals
from icecli.base.terms import content_terms
from icecli.base.turn import USER, Turn
from icecli.conversations.sessions import instructions, remove_instructions
from icecli.learning.sentences import Sentence, has_headings, is_long, own_sentences
from icecli.memory.editor import MemoryEditor
from icecli.vault.document import Memory
from icecli.vault.layout import INBOX, RULES, TASKS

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
_NOTES = {kind: re.compile(rf"(?i)(?:^|[;—] ?| - ){FILLER}(?:{mark})") for kind, mark in _MARKS.items()}
_HEDGE = re.compile(r"(?i)\b(?:right now|at the moment|today|maybe|perhaps|i think|i guess|probably|might|not sure)\b")


def judge(sentence: Sentence) -> str | None:
    """RULE if it is marked as lasting, FOR_NOW if as passing, DOUBTFUL if it only reads like a rule, or else None."""
    text = sentence.own_words
    is_request = re.search(r"(?i)\b(?:can|could|would) you(?: please)? (?:always|never)\b", text)
    if ((sentence.is_question or _ASKS_WHY.match(text)) and not is_request) or _HEARSAY.search(text):
        return None
    is_order = directs(sentence)
    if _TEMPORARY.search(f"{text} {sentence.proviso}") and not _STANDING.search(text):
        return FOR_NOW if is_order else None
    if text.endswith(":") or not (literals(sentence.text) or content_terms(_in_full(sentence)) - _EMPTY):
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


def _is_for_good(sentence: Sentence) -> bool:
    """ "From now on" is said to someone, which a page or a report seldom does."""
    return bool(_STANDING.search(sentence.own_words))


def _in_full(sentence: Sentence) -> str:
    """ "Always start them with vr_" needs the sentence that says what they are."""
    needs_more = sentence.before and _POINTS_BACK.search(sentence.text) and not sentence.text.lower().startswith("it")
    return " ".join(filter(None, (sentence.before if needs_more else "", sentence.text, sentence.proviso)))


def _lasting_part(sentence: Sentence) -> str:
    """The rule, less a one-off request that comes before it and that it does not refer to."""
    if job := _JOB_FIRST.match(sentence.text):
        rest = replace(sentence, text=sentence.text[job.end() :], before="", is_item=False)
        stands_alone = judge(rest) == RULE and not _NEEDS_THE_JOB.search(rest.text)
        if stands_alone and not sentence.is_item and judge(Sentence(job[0])) != RULE:
            return _in_full(rest)
    return _in_full(sentence)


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


def _ends_something(text: str) -> bool:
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
        is_lasting = _is_for_good(sentence)
        if is_page and not is_lasting:
            continue
        is_trusted = not is_page and (is_lasting or not may_be_page)
        if is_trusted and not sentence.is_question and _ends_something(sentence.own_words):
            yield Proposal(ENDING, sentence.text, f"{ENDING} {sentence.text}", turn)
        verdict, kind = judge(sentence), _kind_of_note(sentence)
        is_sure = is_trusted and not _HEDGE.search(sentence.own_words)
        if verdict == RULE:
            yield Proposal("rule", _lasting_part(sentence), sentence.text, turn, is_sure)
        elif verdict == FOR_NOW and is_trusted:
            yield Proposal(FOR_NOW, _in_full(sentence), sentence.text, turn)
        elif kind:
            yield Proposal(kind, sentence.text, sentence.text, turn, is_sure)
        elif verdict == DOUBTFUL and is_trusted:
            yield Proposal("rule", _in_full(sentence), sentence.text, turn, sure=False)


def trim_inbox(editor: MemoryEditor) -> None:
    """Of the sentences that only read like rules, the newest wait. The others are still recalled as turns."""
    hints = [
        item
        for item in editor.change.document(INBOX).memories()
        if item.meta.get("by") == "extraction" and item.meta.get("kind") == "rule"
        if judge(Sentence(item.text)) == DOUBTFUL
    ]
    editor.remove(*sorted(hints, key=lambda item: item.meta.get("at", ""))[:-_MOST_HINTS])


def _kind_of_note(sentence: Sentence) -> str | None:
    text = sentence.own_words
    if sentence.is_question or text.endswith(":") or len(content_terms(sentence.text)) < 3:
        return None
    return next((kind for kind, mark in _NOTES.items() if mark.search(text)), None)
