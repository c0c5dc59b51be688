"""Tells whether a note, a turn or a digest line only says again what a context has."""

from collections.abc import Iterable

from icecli.base.gist import gist
from icecli.base.sentences import split_sentences
from icecli.base.terms import content_terms
from icecli.context.passages import GAP

_COMPARED_CHARS = 5000


class Statements:
    def __init__(self, texts: Iterable[str]) -> None:
        self._gists = {gist(sentence) for text in texts for sentence in _sentences(text[:_COMPARED_CHARS])}

    def cover(self, text: str, asked: set[str] | None = None) -> bool:
        """Whether each of its sentences is here. With `asked`, one that has none of those terms may be missing."""
        if not self._gists or len(text) > _COMPARED_CHARS:
            return False
        sentences = _sentences(text)
        new = [sentence for sentence in sentences if gist(sentence) not in self._gists]
        if len(new) == len(sentences):
            return False
        return not new or (asked is not None and not asked & content_terms(" ".join(new)))


def _sentences(text: str) -> list[str]:
    lines = text.replace(GAP, "\n").split("\n")
    return [sentence for line in lines for sentence in split_sentences(line.lstrip(" -*")) if gist(sentence)]
