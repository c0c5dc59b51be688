"""Splits a turn into sentences, and tells the speaker's own from what they quote or paste."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from icecli.base.prose import QUOTED, split_sentences
from icecli.base.secrets import REDACTED

_LONGEST_TURN = 200_000
_LONGEST_SENTENCE = 500
_BLOCK_OPENS = re.compile(r"```|~~~|\"\"\"|'''|<!--|<([A-Za-z][\w-]{0,40})(?: [^<>]{0,200})?>")
_CLOSING_TAG = re.compile(r"</([\w-]{1,41})>")
_BLOCK = "> …"  # Stands for a block that was taken out.
_TEXTS = (
    r"(?:page|article|e-?mail|message|post|doc|document(?:ation)?|readme|file|text|log|output|transcript|issue|ticket"
    r"|comment|snippet|site|blog|thread|review|feedback|letter|excerpt|prompt|report|reply|response|wiki|plan|spec"
    r"|error|warning|guide|summary)s?"
)
# What follows one of these is someone else's text, or is only supposed.
_PASTE_FOLLOWS = re.compile(
    rf"(?i)\b(?:{_TEXTS}|past(?:ed|ing)|copied|says?|said|wrote|writes|reads|states|sent|posted|got)\b[^.:]{{0,60}}:$"
    rf"|\b(?:here(?:'?s| is| are)|below is|(?:look at|read|see) this)\b[^.:]{{0,60}}\b{_TEXTS}\b[^.:]{{0,60}}(?::|\.?$)"
    r"|\b(?:past(?:ed|ing)|copied|says?|said|wrote|writes|reads|states|sent|posted)\b[^.:]{0,40}:"
    r"|(?<!you )\b(?:to|read|text|label|title|caption|string):"
    r"|\b(?:summari[sz]e|translate|proofread|rewrite|what do you (?:think|make) of) (?:this|these|the following)\b"
    r"|\b(?:write|draft|compose) (?:me )?an? (?:\w+ )?(?:prompt|e-?mail|letter|post|policy|story|poem|guide)\b"
    r"|^(?:suppose|imagine|pretend|what if|hypothetically|let's say)\b"
    r"|^(?:-{3,}|={3,}|(?:from|subject|url|source):.*|https?://\S+)$"
)
_OWN_HEADING = re.compile(r"(?i)\b(?:from now on|going forward|always|never|remember|rules?|i said)\b")
_DOCUMENT = re.compile(
    r"(?im)^#{1,4} |^traceback|^[ \t]*>>> |\b(?:to reproduce|(?:expected|actual) (?:behaviou?r|result|output))\b"
    r"|^[^\w\n]{0,8}description\b"
)
_NOT_PROSE = re.compile(
    r"(?:\t| {4})(?!\s*[-*+] )|\s*(?:>|\$ |#|//|/?\*\*?(?:/|$)|\||[{\[]|File \"|at \S+\(|\d[\d:/T-]{7}"
    r"|(?:npm )?(?:ERR|WARN|INFO|DEBUG|FATAL)|(?i:error|warning|hint|fatal):|\S+:\d+:)"
)
_PROVISO = re.compile(
    r"(?i)(?:except|unless|but only|(?:only|just|at least) (?:for|if|when|while|until|today|this)|until|for now(?=\W*$)"
    r"|(?:that|this)(?: rule)?(?:(?: only)? applies|(?: is|'s) (?:only|just)))\b"
)
_ITEM = re.compile(r"\s*(?:[-*+•]|\d{1,2}[.)])\s+")


@dataclass(frozen=True)
class Sentence:
    text: str
    before: str = ""  # The sentence before it, or the line that heads its list.
    proviso: str = ""  # The next sentence, if it narrows this one.

    @property
    def own_words(self) -> str:
        """Less any passage in quotes. A quoted word stays."""
        text = QUOTED.sub(lambda found: '"…"' if " " in found[0] else found[0], self.text)
        return " ".join(text.replace("’", "'").split())

    @property
    def heading(self) -> str:
        """The line that introduces it, if there is one."""
        return self.before if self.before.endswith(":") else ""

    @property
    def is_question(self) -> bool:
        return self.text.rstrip("\"')!").endswith(("?", "？"))


def is_document(text: str) -> bool:
    """A bug report, a plan or a page, rather than talk: its "must" and "never" describe, and do not instruct."""
    return has_headings(text) or is_long(text)


def has_headings(text: str) -> bool:
    return bool(_DOCUMENT.search(_without_blocks(text)))


def is_long(text: str) -> bool:
    lines = [line for line in _without_blocks(text).split("\n") if line.strip()]
    return len(lines) > 4 and sum(map(len, lines)) > 700


def own_sentences(text: str) -> list[Sentence]:
    found = list(_until_a_paste(_without_blocks(text)))
    narrowing = [each.text if _PROVISO.match(each.text) else "" for each in found[1:]]
    found = [replace(each, proviso=proviso) for each, proviso in zip(found, [*narrowing, ""], strict=False)]
    return [each for each in found if REDACTED not in each.text]


def _without_blocks(text: str) -> str:
    """Takes out fenced code, comments and tagged passages. A fence that never closes runs to the end."""
    text = text[:_LONGEST_TURN]
    last_closed = {found[1]: found.start() for found in _CLOSING_TAG.finditer(text)}
    pieces, at = [], 0
    for opening in _BLOCK_OPENS.finditer(text):
        tag = opening[1]
        if opening.start() < at or (tag and last_closed.get(tag, -1) < opening.end()):
            continue
        closing = f"</{tag}>" if tag else opening[0].replace("<!--", "-->")
        end = text.find(closing, opening.end())
        pieces.append(text[at : opening.start()])
        at = len(text) if end < 0 else end + len(closing)
    return f"\n{_BLOCK}\n".join([*pieces, text[at:]])


def _until_a_paste(prose: str) -> Iterator[Sentence]:
    """Nothing shows where a paste ends, unless it is fenced or quoted."""
    lines = [line for line in prose.split("\n") if line.strip()]
    lead = last = ""
    for line, following in zip(lines, [*lines[1:], ""], strict=False):
        if _NOT_PROSE.match(line):
            lead = last = "" if last.endswith(":") else last  # It introduced this line, and not the next.
            continue
        item = _ITEM.match(line)
        sentences = split_sentences(line[item.end() :] if item else line)
        for number, text in enumerate(sentences, 1):
            if paste := _paste_in(text):
                is_last = number == len(sentences) and not text[paste.end() :].strip()
                if not is_last or (following and not following.startswith(">")):
                    return
            if len(text) <= _LONGEST_SENTENCE:
                yield Sentence(text, lead if item else last)
                last = text
        lead = lead if item else last


def _paste_in(sentence: str) -> re.Match[str] | None:
    """ "From now on, in every commit message:" heads the speaker's own list."""
    paste = _PASTE_FOLLOWS.search(sentence)
    is_own = paste and _OWN_HEADING.search(sentence, 0, paste.start() + len("said"))
    return None if is_own else paste
