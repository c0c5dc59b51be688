"""Splits a line of prose into sentences."""

import re

_END = re.compile(r"(?<!\be\.g)(?<!\bi\.e)(?<!\bvs)(?<!\b[DM]r)(?<!\bMs)(?<!\bMrs)[.!?]+[\"'’”)]?(\s+)|[。！？]()")
QUOTED = re.compile(r"\"[^\"]*\"?|“[^”]*”?|`[^`]*`|(?<!\w)['‘](?:[^'’]|['’](?=\w))*['’](?!\w)")


def split_sentences(line: str) -> list[str]:
    """A full stop inside quotes ends nothing."""
    quoted = [found.span() for found in QUOTED.finditer(line)]
    sentences, start = [], 0
    for end in _END.finditer(line):
        stop = end.start(end.lastindex or 0)
        if not any(first < stop < last for first, last in quoted):
            sentences.append(line[start:stop])
            start = end.end()
    return [sentence.strip() for sentence in (*sentences, line[start:]) if sentence.strip()]
