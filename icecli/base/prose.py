"""Reads prose: its sentences, its passages, its exact values, and its wording without filler."""

import re
from collections.abc import Iterator
from functools import lru_cache

from icecli.base.ids import make_id

_END = re.compile(
    r"(?<!\be\.g)(?<!\bi\.e)(?<!\bvs)(?<!\b[DM]r)(?<!\bMs)(?<!\bMrs)(?<![.!?])[.!?]+[\"'’”)]?(\s+)|[。！？]()"
)
# A single quote may never close, so the search for its end is bounded.
QUOTED = re.compile(r"\"[^\"]*\"?|“[^”]*”?|`[^`]*`|(?<!\w)['‘](?:[^'‘’]|(?<=\w)['’](?=\w)){0,500}['’](?!\w)")

Span = tuple[int, int]  # Where it starts and ends in the text.

WHOLE_UP_TO = 500  # Characters.
_MOST = 400
_LEAST = 150
_LINE = re.compile(r"[^\n]+")
_SENTENCE = re.compile(rf".{{1,{_MOST}}}?(?:(?<!\d)[.!?](?=\s)|[。！？]|$)|.{{1,{_MOST}}}(?=\s)|.{{1,{_MOST}}}")
_HEADING = re.compile(r"#{1,6} |\*\*[^*]+\*\*:?$")

_LITERAL = re.compile(
    r"`([^`\n]{1,80})`|(?<!\w)['\"‘“]([^\s'\"’”][^'\"’”\n]{0,40})['\"’”](?!\w)"
    r"|((?:https?://|[@#$€£~]|--|\.{0,2}/)?[\w][\w@#%+=~/:.-]*)"
)
_EXACT = re.compile(r"[\d_/@#]|^--|\w\w\.\w|\w\.\w\w|[a-z][A-Z]")
_NAME = re.compile(r"(?<![\w'’])[A-Z][^\W\d_]+(?!\w)")
IDENTIFIER = re.compile(
    r"[^\W_]_[^\W_]|[a-z][A-Z]"
)  # Part of a name in code. A plain word such as `run` is also prose.
PATH = re.compile(r"(?<![\w/:.@-])(?:[~.]{0,2}/)?(?:[\w.-]+/)*[\w-][\w.-]*\.[A-Za-z][a-z0-9]{0,4}(?![\w/(])")

_FRAME = re.compile(
    r"(?i)\b(?:from now on|going forward|(?:remember|keep in mind)(?: that| to)?|i want you to|(?<=decided )on"
    r"|(?<=agreed )on|(?<=\bwe )have(?= decided| agreed))\b|^(?:correction|update|note):"
)
_DECIDED = re.compile(
    r"(?i)^(?:(?:we|i)(?:['’]ve| have)? (?:decided|agreed|chosen?|settled on)\b|(?:decision|agreed|chosen):)"
)
_DO_NOT = re.compile(r"(?i)^(?:do not|don['’]?t|never)\b")
_FILLERS = frozenset(("a", "an", "the", "our", "my", "we", "i", "please", "now", "actually", "always"))
_PUNCTUATION = ",;:!()\"'`‘’“”。"
_NARRATION = re.compile(
    r"(?m)(?:^|(?<=[.!] ))(?:(?:Good|Great|Perfect|Excellent|Done|OK|Okay)[.!,] )?"
    r"(?:(?:Now|First|Next|Then|Finally),? )?"
    r"(?:[Ll]et me (?!know)[^\n]{0,200}?(?:[.:](?= [A-Z])|$)|(?:[Ll]et's|I'll|I need to|Now) [^\n]{0,160}:$)"
)


def split_sentences(line: str) -> list[str]:
    """Split a line into sentences. A full stop inside quotes ends nothing."""
    quoted = {at for found in QUOTED.finditer(line) for at in range(found.start() + 1, found.end())}
    sentences, start = [], 0
    for end in _END.finditer(line):
        stop = end.start(end.lastindex or 0)
        if stop not in quoted:
            sentences.append(line[start:stop])
            start = end.end()
    return [sentence.strip() for sentence in (*sentences, line[start:]) if sentence.strip()]


def without_narration(text: str) -> str:
    """Drop the sentences in which an agent announces its next step, such as "Now let me run the tests:"."""
    return re.sub(r"(?m)^[^\S\n]*\n", "", _NARRATION.sub("", text)).strip()


def is_narration(text: str) -> bool:
    return 2 * len(without_narration(text)) < len(text)


def sentence_ids(text: str) -> list[str]:
    """An id for each sentence, whatever its case and punctuation, so that it can be known again without being kept."""
    sentences = [each for line in text.split("\n") for each in split_sentences(re.sub(r"^\s*\d{1,2}[.)]\s", "", line))]
    return [make_id(*words) for each in sentences if (words := re.findall(r"\w+", each.casefold()))]


def split_passages(text: str) -> list[Span]:
    """Split a text into passages, between which lies only white space. A short text is one passage."""
    if len(text) <= WHOLE_UP_TO:
        return [(0, len(text))]
    spans: list[Span] = []
    leads_in = False
    for start, end in _pieces(text):
        piece = text[start:end].strip()
        is_heading = bool(_HEADING.match(piece))
        if spans and _continues(spans[-1], end, is_heading, leads_in):
            spans[-1] = spans[-1][0], end
        else:
            spans.append((start, end))
        leads_in = is_heading or piece.endswith(":")
    return spans


def _continues(passage: Span, end: int, is_heading: bool, leads_in: bool) -> bool:
    """Return whether a piece joins the passage.

    A heading, or a line ending in a colon, stays with what it introduces.
    """
    size, grown = passage[1] - passage[0], end - passage[0]
    if size < _LEAST or leads_in:
        return grown <= _MOST + _LEAST
    return grown <= _MOST and not is_heading


def _pieces(text: str) -> Iterator[Span]:
    """Yield the lines, and the sentences of long lines."""
    for line in _LINE.finditer(text):
        found = [line] if len(line[0]) <= _MOST else _SENTENCE.finditer(text, *line.span())
        yield from (piece.span() for piece in found if piece[0].strip())


def literals(text: str) -> list[str]:
    found = []
    for coded, quoted, bare in _LITERAL.findall(text):
        bare = bare.rstrip(".:-")
        if coded or quoted:
            found.append(coded or quoted)
        elif _EXACT.search(bare):
            found.append(bare)
    return found


def names(text: str) -> list[str]:
    """Return capitalised words that do not merely start a sentence."""
    return [found[0] for found in _NAME.finditer(text) if text[: found.start()].rstrip()[-1:] not in ("", *".!?:\n")]


def stands_in(value: str, text: str) -> bool:
    """Return whether `text` contains `value` as a whole: 543 is not in 5432, nor 3.1 in 3.11."""
    return bool(re.search(rf"(?<!\w)(?<!\d\.){re.escape(value)}(?!\w|\.\d)", text, re.I))


@lru_cache(maxsize=8192)
def without_filler(text: str) -> tuple[str, ...]:
    """Return a text's words without filler. Order, negation, signs and the case of identifiers all count."""
    plain = _DO_NOT.sub("never", _FRAME.sub("", _DECIDED.sub("decided", text)).strip(" ,"))
    words = [word.lstrip(_PUNCTUATION).rstrip(f".{_PUNCTUATION}") for word in plain.split()]
    return tuple(
        word.lower() if word.isalpha() and word != "A" else word
        for at, word in enumerate(words)
        if word and (word.lower() not in _FILLERS or (at and word == "A"))
    )
