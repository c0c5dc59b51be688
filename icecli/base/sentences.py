"""Splits a line of prose into sentences."""

import re

from icecli.base.ids import make_id

_END = re.compile(
    r"(?<!\be\.g)(?<!\bi\.e)(?<!\bvs)(?<!\b[DM]r)(?<!\bMs)(?<!\bMrs)(?<![.!?])[.!?]+[\"'’”)]?(\s+)|[。！？]()"
)
# A single quote may never close, so the search for its end is bounded.
QUOTED = re.compile(r"\"[^\"]*\"?|“[^”]*”?|`[^`]*`|(?<!\w)['‘](?:[^'‘’]|(?<=\w)['’](?=\w)){0,500}['’](?!\w)")


def split_sentences(line: str) -> list[str]:
    """A full stop inside quotes ends nothing."""
    quoted = {at for found in QUOTED.finditer(line) for at in range(found.start() + 1, found.end())}
    sentences, start = [], 0
    for end in _END.finditer(line):
        stop = end.start(end.lastindex or 0)
        if stop not in quoted:
            sentences.append(line[start:stop])
            start = end.end()
    return [sentence.strip() for sentence in (*sentences, line[start:]) if sentence.strip()]


def sentence_ids(text: str) -> list[str]:
    """An id for each sentence, whatever its case and punctuation, so that it can be known again without being kept."""
    sentences = [each for line in text.split("\n") for each in split_sentences(re.sub(r"^\s*\d{1,2}[.)]\s", "", line))]
    return [make_id(*words) for each in sentences if (words := re.findall(r"\w+", each.casefold()))]
