"""The exact values in a text: numbers, paths, identifiers, quoted words and names."""

import re

_LITERAL = re.compile(
    r"`([^`\n]{1,80})`|(?<!\w)['\"‘“]([^\s'\"’”][^'\"’”\n]{0,40})['\"’”](?!\w)"
    r"|((?:https?://|[@#$€£~]|--|\.{0,2}/)?[\w][\w@#%+=~/:.-]*)"
)
_EXACT = re.compile(r"[\d_/@#]|^--|\w\w\.\w|\w\.\w\w|[a-z][A-Z]")
_NAME = re.compile(r"(?<![\w'’])[A-Z][^\W\d_]+(?!\w)")
PATH = re.compile(r"(?<![\w/:.@-])(?:[~.]{0,2}/)?(?:[\w.-]+/)*[\w-][\w.-]*\.[A-Za-z][a-z0-9]{0,4}(?![\w/(])")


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
    """Capitalised words that do not merely start a sentence."""
    return [found[0] for found in _NAME.finditer(text) if text[: found.start()].rstrip()[-1:] not in ("", *".!?:\n")]


def stands_in(value: str, text: str) -> bool:
    """Whether `text` contains `value` as a whole: 543 is not in 5432, nor 3.1 in 3.11."""
    return bool(re.search(rf"(?<!\w)(?<!\d\.){re.escape(value)}(?!\w|\.\d)", text, re.I))
