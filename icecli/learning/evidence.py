"""Decides whether the conversation bears out a memory that a model proposes."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from icecli.base.encoding import one_line
from icecli.base.prose import literals, names, stands_in
from icecli.base.terms import content_terms
from icecli.base.turn import ASSISTANT, DELEGATE, USER, Turn
from icecli.learning.sentences import is_document, own_sentences

FROM_A_SCRIPT = "the quote is from a prompt that a script or an agent sent"

_SHORTEST_QUOTE = 6  # In bytes, so that two Chinese characters are enough.
_CLOSE, _RELATED = 0.7, 0.25  # The share of a rule's terms that are the user's.
_MARKUP = re.compile(r"(?m)^[ \t]*(?:[-+•>]|#+|\d{1,2}[.)])[ \t]+|[*`\"'‘’‚“”„«»「」\u200b\ufeff]|(?<!\w)_+|_+(?!\w)")
_DASH = re.compile("[\u2010-\u2015]")
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+")
# A quote may never close, so the search for its end stops where the next one opens.
_IN_QUOTES = re.compile(
    r"\"[^\"]*\"|“[^“”]*(?:”|(?=“))|„[^„“”]*(?:[“”]|(?=„))|«[^«»]*(?:»|(?=«))|「[^「」]*(?:」|(?=「))"
    r"|(?<!\w)['‘].{0,500}?['’](?!\w)"
)
# What follows a speaker's label is a pasted conversation, whoever it names.
_SPEAKER_LABEL = re.compile(
    r"(?im)^[^\w\n]*+(?:(?:turn )?\d++\W++)?(?:user|human|assistant|system|curator)\W{0,3}:"
    r"|\"role\"\s*:|</?(?:turn|user)\b"
)
_CLAUSE_END = re.compile(r"[,;:.!?](?:\s|$)|[。、()\n]|\s-+\s|\b(?:but|because|so)\b")
_NOT_A_BAN = re.compile(r"\b(?:dont|do not|never) forget\b")
_NEGATION = re.compile(
    r"\b(?:not|no|never|nothing|none|nobody|without|avoid|stop|quit|cannot|instead of|rather than"
    r"|(?:do|does|did|is|are|ca|wo|should|must|would)nt"
    r"|nicht|nie|niemals|kein\w*|ohne|ne|pas|jamais|sans|aucune?|nunca|jamás|sin|nada|não|sem|non|mai|senza"
    r"|niet|nooit|geen|inte|ikke|aldrig|nigdy|bez|älä|asla|jangan|tidak|không|đừng"
    r"|не|нет|никогда|нельзя|без|ніколи|μην|δεν|لا|אל|לא)\b|[不别別勿没]|禁止|ไม่|อย่า"
)
_NEGATION_AT_END = re.compile("ない|ません|禁止|やめ|않|지 ?마|말고|금지|नहीं|मत ")
_ANY_VERB = content_terms("use")  # "We don't use X, just Y" does say that Y is used.
_ANY_MORE = content_terms("anymore longer")


class Ruling(Enum):
    PIN = "pin"
    NOTE = "note"
    REVIEW = "review"
    DROP = "drop"


@dataclass(frozen=True)
class Finding:
    """`said` is the whole of the sentences that the quote touches, if they are the user's own words.

    A rule has `drifted` if all that keeps it from being pinned is that it is worded too freely.
    """

    ruling: Ruling
    reason: str = ""
    said: str = ""
    drifted: bool = False


def weigh_evidence(kind: str, text: str, quote: str, turn: Turn, answered: str = "", known: str = "") -> Finding:
    """Judge a memory by the turn that it quotes. Its values may also come from the turn `answered`, or `known`."""
    if not has_quote(turn.text, quote):
        return Finding(Ruling.DROP, "the quote is not in the conversation")
    said = typed_words(turn, quote)
    if invented := unsupported_values(text, f"{turn.text}\n{answered}\n{known}"):
        return Finding(Ruling.DROP, f"{invented[0]!r} is not in the conversation", said)
    if kind == "rule":
        return _weigh_rule(text, said, turn)
    if turn.role != ASSISTANT and not said:
        return Finding(Ruling.REVIEW, "the quote is from pasted text, a tool or a subagent")
    if content_terms(text).isdisjoint(content_terms(f"{turn.text}\n{answered}")):
        return Finding(Ruling.REVIEW, "it has no word in common with the turn that is quoted", said)
    if not (_keeps_sense(text, said or quote) or _states_the_alternative(text, said or quote)):
        return Finding(Ruling.REVIEW, "it adds or loses a “not”", said)
    return Finding(Ruling.NOTE, said=said)


def find_quote(quote: str, turns: Sequence[Turn]) -> int | None:
    """Return the position of the latest turn that has the quote, preferring one where the user typed it."""
    having = [at for at, turn in enumerate(turns) if has_quote(turn.text, quote)]
    return max(having, key=lambda at: (bool(typed_words(turns[at], quote)), at), default=None)


def answered_by(turns: Sequence[Turn], at: int) -> str:
    """Return what the other side said last before `turns[at]`."""
    other = ASSISTANT if turns[at].role == USER else USER
    return next((turn.text for turn in reversed(turns[:at]) if turn.role == other), "")


def has_quote(text: str, quote: str) -> bool:
    wanted = _normalize_quote(quote)
    return len(wanted.encode()) >= _SHORTEST_QUOTE and wanted in _normalize(text)


def typed_words(turn: Turn, quote: str) -> str:
    """Return the user's own sentences that hold the quote, or nothing if it is pasted, quoted or fenced."""
    if turn.role != USER:
        return ""
    wanted = _normalize_quote(quote)
    sentences = own_sentences(_SPEAKER_LABEL.split(turn.text, maxsplit=1)[0])
    normalized = [_normalize(sentence.text) for sentence in sentences]
    start = " ".join(normalized).find(wanted)
    if start < 0 or any(wanted in _normalize(passage) for passage in _IN_QUOTES.findall(turn.text)):
        return ""
    touched, position = [], 0
    for sentence, text in zip(sentences, normalized, strict=True):
        if position < start + len(wanted) and start < position + len(text):
            touched.append(sentence)
        position += len(text) + 1
    return one_line(" ".join([*(sentence.text for sentence in touched), touched[-1].proviso]))


def unsupported_values(text: str, source: str) -> list[str]:
    """Return the numbers, paths, URLs, identifiers and names of `text` that `source` lacks."""
    text, source = (_UNSPACED.sub(r" \g<0> ", unicodedata.normalize("NFKC", each)) for each in (text, source))
    source = _normalize(re.sub(r"['’]s\b", " s", source)) + " " + _normalize(source)
    values = [*literals(text), *(name for name in names(text) if name not in ("User", "Assistant"))]
    return [value for value in values if not stands_in(_normalize(value), source)]


def _keeps_sense(text: str, source: str) -> bool:
    """Return whether `text` and `source` negate the same things, as far as they share a subject."""
    affirmed, denied = _by_polarity(text)
    source_affirmed, source_denied = _by_polarity(source)
    loses_a_not = (source_denied - source_affirmed) & (affirmed - denied)
    adds_a_not = (denied - affirmed) & source_affirmed and denied.isdisjoint(source_denied)
    return not (loses_a_not or adds_a_not)


def _weigh_rule(text: str, said: str, turn: Turn) -> Finding:
    if not said:
        reason = FROM_A_SCRIPT if turn.role == DELEGATE else "the quote is not in words that the user typed"
        return Finding(Ruling.REVIEW, reason)
    if is_document(turn.text):
        return Finding(Ruling.REVIEW, "the quote is in a long text that may have been pasted", said)
    if not _keeps_sense(text, said):
        return Finding(Ruling.REVIEW, "it adds or loses a “not”", said)
    terms = content_terms(text) - content_terms("always never use")
    share = len(terms & content_terms(said)) / max(len(terms), 1)
    if share < _CLOSE:
        return Finding(Ruling.REVIEW, "its wording is far from the user's", said, drifted=share >= _RELATED)
    return Finding(Ruling.PIN, said=said)


def _states_the_alternative(text: str, source: str) -> bool:
    """Return whether `text` keeps only the positive half of a "not X any more, now Y" in `source`."""
    affirmed, denied = _by_polarity(text)
    clauses = [_by_polarity(clause) for clause in _CLAUSE_END.split(_normalize(source))]
    alternative = {term for terms, negated in clauses if not negated for term in terms}
    keeps_a_denial = any(negated and negated - _ANY_MORE <= affirmed for _, negated in clauses)
    return bool(affirmed & alternative) and not (denied or keeps_a_denial)


def _by_polarity(text: str) -> tuple[set[str], set[str]]:
    """Split the terms into those that are affirmed and those that their clause negates."""
    affirmed: set[str] = set()
    denied: set[str] = set()
    for clause in _CLAUSE_END.split(_NOT_A_BAN.sub("", _normalize(text))):
        before, *rest = _NEGATION.split(clause)
        after = content_terms(" ".join(rest))
        if _NEGATION_AT_END.search(clause) or (rest and not after):
            denied |= content_terms(before) | after
        else:
            affirmed |= content_terms(before)
            denied |= after
    return affirmed - _ANY_VERB, denied - _ANY_VERB


def _normalize(text: str) -> str:
    """Remove what a model changes in copying: case, spacing, Unicode form, quotation marks and markdown."""
    text = _DASH.sub("-", _MARKUP.sub("", unicodedata.normalize("NFKC", text)))
    return re.sub(r"(?<=[。!?])\s*", " ", " ".join(text.casefold().split())).strip()


def _normalize_quote(quote: str) -> str:
    return _normalize(quote).strip(" .,;:!?。")
