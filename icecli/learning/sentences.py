"""Splits a turn into sentences, and tells the speaker's own from what they quote or paste."""

import re
from dataclasses import dataclass, replace

from icecli.base.secrets import REDACTED
from icecli.base.sentences import QUOTED, split_sentences

_LONGEST_TURN = 50_000
_LONGEST_SENTENCE = 500
_FENCED = re.compile(r"(?s)(```|~~~|\"\"\"|''').*?(?:\1|\Z)|<!--.*?(?:-->|\Z)|<([A-Za-z][\w-]*)\b[^<>]*>.*?</\2>")
_THINGS = (
    "page|article|e-?mail|mail|message|post|docs?|document(?:ation)?|readme|file|text|log"
    "|output|transcript|issue|ticket"
    "|comment|snippet|website|site|blog|thread|review|letter|content|excerpt|prompt|report|reply|response|wiki|quote"
)
# What follows one of these is someone else's text.
_PASTE_FOLLOWS = re.compile(
    rf"(?i)\b(?:here(?:'s| is| are)|below is|this is|look at|read|check|found|got|received|see)\b[^.\n:]{{0,60}}"
    rf"\b(?:{_THINGS})s?\b[^\n:]{{0,80}}?(?::|[.?]?[ \t]*\n)"
    r"|\b(?:summari[sz]e|translate|proofread|rewrite|explain|review|what do you (?:think|make))\b[^.\n:]{0,60}"
    r"\b(?:this|these|following|below)\b[^\n:]{0,60}?(?::|[.?]\s|\n)"
    r"|\b(?:past(?:ed|ing)|copied|forward(?:ed|ing)|says|said|wrote|writes|reads|states|sent"
    r"|shared|posted)\b[^.\n:]{0,60}:"
    r"|\b(?:write|draft|compose)\b[^.\n]{0,30}\b(?:prompt|e-?mail|letter|post|policy|story|poem|speech|guide|ad)\b"
    r"|(?:^|(?<=[.!?\n]))\s*(?:suppose|imagine|pretend|what if|hypothetically|let's say)\b"
    r"|(?m:^[ \t]*(?:-{3,}|={3,}|(?:from|subject|url|source):.*|https?://\S+)[ \t]*\n)"
)
_DOCUMENT = re.compile(
    r"(?im)^#{1,4} |^traceback|^[ \t]*>>> |\b(?:to reproduce|(?:expected|actual) (?:behaviou?r|result|output))\b"
    r"|^\W*description\b"
)
_NOT_PROSE = re.compile(r"^(?:\t| {4})(?!\s*[-*+] )|^\s*(?:>|\$ |#|\||File \"|at \S+\()")
_PROVISO = re.compile(
    r"(?i)(?:except|unless|but only|only (?:for|if|when|today)|just (?:for|today)|(?:that|this)"
    r" (?:rule )?(?:only )?applies)\b"
)
_ITEM = re.compile(r"^\s*(?:[-*+•]|\d{1,2}[.)])\s+")


@dataclass(frozen=True)
class Sentence:
    text: str
    before: str = ""  # The sentence before it, or the line that heads its list.
    is_item: bool = False
    proviso: str = ""  # The next sentence, if it narrows this one.

    @property
    def own_words(self) -> str:
        """Less any passage in quotes. A quoted value stays."""
        return QUOTED.sub(lambda found: '"…"' if len(found[0].split()) > 3 else found[0], self.text).replace("’", "'")

    @property
    def is_question(self) -> bool:
        return self.text.rstrip("\"')").endswith(("?", "？"))


def is_document(text: str) -> bool:
    """A bug report or a page, rather than talk: its "must" and "never" describe, and do not instruct."""
    return bool(_DOCUMENT.search(text)) or (len(text) > 700 and text.count("\n") > 4)


def own_sentences(text: str) -> list[Sentence]:
    prose = _FENCED.sub("\n\n", text[:_LONGEST_TURN])
    if pasted := _PASTE_FOLLOWS.search(prose):
        prose = prose[: pasted.start()] if prose[pasted.end() :].strip() else prose
    found: list[Sentence] = []
    lead = ""
    for line in prose.split("\n"):
        is_item = bool(_ITEM.match(line))
        if line.strip() and not _NOT_PROSE.match(line):
            for each in split_sentences(_ITEM.sub("", line)):
                found.append(Sentence(each, lead if is_item else found[-1].text if found else "", is_item))
            lead = lead if is_item or not found else found[-1].text
    narrowing = [each.text if _PROVISO.match(each.text) else "" for each in found[1:]]
    found = [replace(each, proviso=proviso) for each, proviso in zip(found, [*narrowing, ""], strict=False)]
    return [each for each in found if len(each.text) <= _LONGEST_SENTENCE and REDACTED not in each.text]
