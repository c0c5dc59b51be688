"""A sentence less what does not change its sense, so that two wordings of one statement are equal."""

import re
from functools import lru_cache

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


@lru_cache(maxsize=8192)
def gist(text: str) -> tuple[str, ...]:
    """Order, negation, signs and the case of identifiers all count."""
    plain = _DO_NOT.sub("never", _FRAME.sub("", _DECIDED.sub("decided", text)).strip(" ,"))
    words = [word.lstrip(_PUNCTUATION).rstrip(f".{_PUNCTUATION}") for word in plain.split()]
    return tuple(
        word.lower() if word.isalpha() and word != "A" else word
        for at, word in enumerate(words)
        if word and (word.lower() not in _FILLERS or (at and word == "A"))
    )
