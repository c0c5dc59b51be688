"""Checks what a model proposes against the turn that it cites."""

import re

from icecli.base.encoding import one_line
from icecli.base.terms import content_terms
from icecli.memory.sentences import Sentence
from icecli.memory.values import literals, names, stands_in

_SHORTEST_QUOTE = 8
_REPORTING = content_terms("user assistant wants prefers asked decided uses")  # What a restatement may add.
_NEGATION = re.compile(r"(?i)\b(?:not|no|never|without|avoid|cannot)\b|n['’]t\b")


def quoted_sentence(quote: str, sentences: list[Sentence]) -> Sentence | None:
    """The sentence in which the quote starts, if the turn really has all of it."""
    quote = one_line(quote).strip("\"'“”. ").casefold()
    texts = [one_line(sentence.text).casefold() for sentence in sentences]
    at = " ".join(texts).find(quote) if len(quote) >= _SHORTEST_QUOTE else -1
    for sentence, text in zip(sentences, texts, strict=True):
        if 0 <= at < len(text):
            return sentence
        at -= len(text) + 1
    return None


def is_grounded(text: str, sentence: Sentence) -> bool:
    """Values are held to the one sentence: a small model gives one service its neighbour's port."""
    nearby = f"{sentence.before} {sentence.text}"
    return (
        all(stands_in(value, sentence.text) for value in literals(text))
        and all(stands_in(name, nearby) for name in names(text) if name != "User")
        and content_terms(text) <= content_terms(nearby) | _REPORTING
    )


def keeps_meaning(text: str, sentence: Sentence) -> bool:
    """Whether a grounded restatement may stand in for the sentence, and not only point at it."""
    words, own = _in_order(text), _in_order(sentence.text)
    rest = iter(own)
    return (
        bool(_NEGATION.search(text)) == bool(_NEGATION.search(sentence.text))
        and literals(text) == literals(sentence.text)
        and len(words) >= 0.6 * len(own)
        and all(word in rest for word in words if word not in _REPORTING)
    )


def _in_order(text: str) -> list[str]:
    return [term for word in text.split() for term in sorted(content_terms(word))]
