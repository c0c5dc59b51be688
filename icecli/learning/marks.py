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
    r"|seriously|maybe|first(?:ly)?|second(?:ly)?|finally|additionally|important|remember)\b[ ,:!*]*){0,5}"
)
# An order is known by its verb. With a verb that is not here, a rule waits for review.
_VERB = (
    r"(?:add|address|allow|answer|ask|assume|avoid|be|branch|build|bump|cache|call|catch|change|check|close|comment"
    r"|commit|confirm|create|declare|define|delete|deploy|disable|do|document|drop|edit|end|escape|explain|expose"
    r"|follow|force|format|give|guess|handle|hard-?code|ignore|import|include|indent|install|keep|leave|let|lint|log"
    r"|make|mention|merge|mock|modify|name|open|overwrite|pass|pin|prefer|prefix|print|publish|push|put|quote|raise"
    r"|read|rebase|release|remove|rename|reply|respond|return|review|rewrite|run|save|say|send|set|share|ship|show"
    r"|sign|skip|sort|speak|spell|squash|start|stick|stop|store|suggest|tag|talk|tell|test|touch|treat|update|use"
    r"|validate|verify|wait|wrap|write)\b"
)
_ASKS = (
    r"(?:(?:i|we)(?: want| need| expect|'?d like| would like) you to|(?:you|u|we) (?:must|should|need to|have to)"
    r"|(?:make|be) sure (?:to|you)|(?:remember|don'?t forget) to|(?:can|could|would) you(?: please)?)"
)
_DO_NOT = r"(?:don'?t|do not)"
_EVER = rf"(?:always|never(?: ever)?|{_DO_NOT} ever)"
_FROM_NOW = r"(?:from (?:now|here|today|this point) on|henceforth|(?:going|moving) forward|in (?:the )?future)"
_EACH_TIME = r"(?:whenever|(?:every|each|any) ?time) (?:you|u|i|we)\b"
_LEAD = rf"{FILLER}(?:(?:when|in|for|on|before|after|if you|{_EACH_TIME})\b[^,:]{{1,80}}, {FILLER})?(?:{_ASKS} )?"
_ORDER = rf"{_LEAD}(?:we )?(?:(?:{_EVER}|{_DO_NOT}|only) )?{_VERB}"
_CUSTOM = (
    r"(?:(?:new|house|ground|one|another|a|my|our|team|general|hard|some) ){0,3}(?:rules?|conventions?|policy)"
    r"(?: of thumb| here| for this \w+)?:|as a (?:general )?rule\b"
    r"|(?:one of )?(?:our|the) (?:\w+ )?(?:convention|rule|policy|standard)s?(?: here| we \w+)* is to\b"
)
# Only these forms are pinned. Each must open its sentence, since further in it may be a text to write or a symptom.
_LASTING_FORMS = (
    rf"{_LEAD}(?:we )?{_EVER} {_VERB}",
    rf"{FILLER}{_FROM_NOW}[ ,:]+(?:{_ORDER}|no \w|[\w ]+ (?:must|should) )",
    rf"{_ORDER}[^:]* (?:{_FROM_NOW}|ever(?: again)?)\W*$",
    rf"{FILLER}{_EACH_TIME}[^,:]+, {FILLER}(?:run|use|ask|{_VERB} (?:the|an?|it|its|me|them|your|all))\b",
    rf"{FILLER}(?:{_CUSTOM})",
)
_LASTING = re.compile(f"(?i){'|'.join(_LASTING_FORMS)}")
# These only read like rules, so they wait for review.
_HINTED_FORMS = (
    rf"(?:^{FILLER}|[;:] |\b(?:and|but|so|{_ASKS}) ){_EVER} (?:{_VERB}|\w+(?<!s)(?<!ed)(?<!ing) (?!th|it\b)\w)",
    rf"^(?!if ).*, {_EVER} {_VERB}",
    rf"\b(?:{_FROM_NOW}|next time|at all times|{_EACH_TIME} \w+ \w).*\b{_VERB}",
    rf"^{FILLER}{_FROM_NOW}|\b(?:must|should) {_EVER}|\bever\W*$|^(?:all|every)\b.* must\b|\bunder no circumstances",
    rf"^{FILLER}(?:(?:when \w+ing (?!th)[\w ]+s|for (?:all|every|each) [^,]+), {_ORDER})",
    rf"^{FILLER}(?:remember|don'?t forget) to ",
    rf"\byou to {_VERB}.* all \w|\bwe follow the convention",
    rf"^{FILLER}(?:(?:we )?(?:use|prefer) \S+(?: \S+){{0,3}} (?:not|never|over|instead of|rather than) \S"
    rf"|no \w+s (?:for|in) \w|(?:{_DO_NOT} {_VERB}|avoid|stop \w+ing|no more) (?!that\b|this\b|it\b)\w)",
)
_HINTED = re.compile(f"(?i){'|'.join(_HINTED_FORMS)}")
_DIRECTS = re.compile(rf"(?i)(?:^|[,:;] ){_ORDER}|\b{_ASKS}\b|^{FILLER}no \w")

_PERIOD = r"(?:minute|hour|day|week|month|morning|afternoon|evening|sprint|time|once)s?\b"
# A limit in time or scope. The group `plain` is one that surely ends, and the others may be a rule's own condition.
_LIMIT = re.compile(
    r"(?i).*\b(?P<plain>for (?:now|the (?:moment|time being)|a (?:while|bit))\b|temporarily"
    rf"|(?<!from )(?:today|tonight|tomorrow)\b(?!')|(?:this|the (?:next|rest of)|for (?:an?|\d+)) (?:\w+ )?{_PERIOD}"
    r"|(?:for|in|during|rest of) (?:this|the current) (?:session|chat|conversation|task|ticket|pr|change|one)\b"
    rf"|{_FROM_NOW}.*\b(?:un)?till?\b|until (?:i say|lunch|noon|\w+day|\d+)\b)"
    r"|.*(?:\b(?:(?:un)?till?|while|during|as long as|yet|right now|the (?:next|rest of)|(?:before|through) \w+day)\b"
    r"|\b(?:this|these|(?:in|for|on) (?:that|those)) (?!project|repo|codebase|team)\w|\b(?:here|that \w+)\W*$)"
)
_HEARSAY = re.compile(r"(?i)(?<!\bi )\b(?:says|said|tells|told|wrote|claims?|according to|suggests|used to)\b")
_POINTS_BACK = re.compile(r"(?i)^[^,]{0,30}?\b(?:them|it|those|these|that one|do (?:this|that|so))\b")
# "Fix the typo, and from now on…": a short job at hand, then a second clause.
_JOB_FIRST = re.compile(
    rf"(?i){FILLER}(?:fix|revert|undo|{_VERB}) (?:the|this|that|it|my)(?: \w+){{0,2}}(?:[,;]? (?:oh|and|also|btw)\b|;)+"
    r"[ ,]*(?!.*\b(?:it|its|them|th(?:is|at|ese|ose|ere)|one|same|again|so)\b)"
)
_EMPTY = content_terms("always never ever remember mind keep want need make sure now going forward rule convention ok")

ENDING = "ending"
_REVOKES = re.compile(
    r"(?i)\b(?:(?:forget|ignore|drop|scrap|disregard|remove) (?:that|the|my|our) (?:\w+ )?(?:rule|instruction)"
    r"|you (?:can|may) \w.{0,80} (?:now|again)\b|(?:no longer|don't) (?:need|have) to|it's"
    r" (?:fine|ok(?:ay)?) to .* now)"
)
_BEFORE_A_REASON = re.compile(r"[,;:]| - | (?:because|since) ")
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
    """Return RULE for a lasting form with no limit, FOR_NOW for an order that ends, or DOUBTFUL for a likely rule."""
    text, heading = sentence.own_words, sentence.heading
    is_question = sentence.is_question and not re.match(rf"(?i){FILLER}{_ASKS} {_EVER}", text)
    has_subject = literals(sentence.text) or content_terms(_in_full(sentence)) - _EMPTY
    if is_question or text.endswith(":") or _HEARSAY.search(text) or not has_subject:
        return None
    heads_rules = bool(re.match(rf"(?i){FILLER}(?:{_CUSTOM}|{_FROM_NOW})", heading))
    is_lasting, limit = heads_rules or bool(_LASTING.match(text)), _limit(sentence)
    if limit and limit["plain"]:
        return FOR_NOW if is_lasting or directs(sentence) else None
    if is_lasting:
        # Under another heading, such as "Change the banner to:", the words may not be meant for the agent.
        return DOUBTFUL if limit or (heading and not heads_rules) else RULE
    return DOUBTFUL if _HINTED.search(text) and not limit else None


def directs(sentence: Sentence) -> bool:
    return bool(_DIRECTS.search(sentence.own_words))


def _limit(sentence: Sentence) -> re.Match[str] | None:
    """Find a limit in the sentence, its heading or its proviso."""
    return _LIMIT.match(" ".join((sentence.heading, sentence.own_words, sentence.proviso)).strip())


def _in_full(sentence: Sentence) -> str:
    """Return the sentence with its proviso, and with the sentence before it if it refers to that."""
    needs_more = sentence.before and _POINTS_BACK.search(sentence.text) and not sentence.text.lower().startswith("it")
    return " ".join(filter(None, (sentence.before if needs_more else "", sentence.text, sentence.proviso)))


def _without_job(sentence: Sentence) -> Sentence:
    """Drop a one-off request that comes before a rule, if the rule does not refer to it."""
    job = _JOB_FIRST.match(sentence.text)
    rest = replace(sentence, text=sentence.text[job.end() :]) if job else sentence
    return rest if job and judge(rest) == RULE else sentence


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
    # The reason that follows is no part of the rule's subject.
    subject = content_terms(_BEFORE_A_REASON.split(text, maxsplit=1)[0]) - _CUES or said
    rules = editor.change.document(RULES).memories() if _REVOKES.search(text) else []
    rules = _meant(said, rules, at) or _meant(subject, rules, at)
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
    """Yield what the user marks. Of a document only "from now on" is offered, of a long turn only that is pinned."""
    if turn.role != USER:
        return
    is_page, may_be_page = has_headings(turn.text), is_long(turn.text)
    for whole in own_sentences(turn.text):
        sentence, quote = _without_job(whole), whole.text
        is_addressed = bool(re.search(r"(?i)\bfrom now on\b", sentence.own_words))  # A page seldom says this.
        if is_page and not is_addressed:
            continue
        is_trusted = not is_page and (is_addressed or not may_be_page)
        if is_trusted and not sentence.is_question and _ends_something(sentence.own_words):
            yield Proposal(ENDING, quote, f"{ENDING} {quote}", turn)
        verdict, kind, text = judge(sentence), _kind_of_note(sentence), _in_full(sentence)
        is_sure = is_trusted and not _HEDGE.search(sentence.own_words)
        if verdict == RULE:
            yield Proposal("rule", text, quote, turn, is_sure)
        elif verdict == FOR_NOW and is_trusted:
            yield Proposal(FOR_NOW, text, quote, turn)
        elif kind:
            yield Proposal(kind, quote, quote, turn, is_sure)
        elif verdict == DOUBTFUL and is_trusted:
            yield Proposal("rule", text, quote, turn, sure=False)
            if _limit(sentence):  # It holds here, whether or not it lasts.
                yield Proposal(FOR_NOW, text, f"{FOR_NOW} {quote}", turn)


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
