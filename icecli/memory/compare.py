"""How a new memory stands to an old one, by their words alone. Only what is exact replaces; a likeness is a doubt."""

import re
from dataclasses import dataclass
from enum import IntEnum

from icecli.base.gist import gist
from icecli.base.terms import content_terms

_LONGEST = 300
_LONGEST_VALUE = 3  # Words.
_SHAPES = {
    "time": re.compile(r"\d\d?(?::\d\d)?[ap]m|\d\d?:\d\d|\d{4}-\d\d-\d\d"),
    "number": re.compile(r"[-$€£v]?\d[\d.,]*[a-zA-Z%]{0,3}"),
    "address": re.compile(r"\A(?>.*(?:/|\w\.\w)).*"),
}
_COPULAS = frozenset(("is", "are", "="))
_NEGATIONS = frozenset(("not", "never", "no"))
# These are matched against the words that lead up to a value.
_EQUALS = re.compile(
    r"(?<!^this)(?<!^it)(?<!^that)(?<!^there) (?:is|=|(?:is|are) set to|defaults? to|costs|weighs|lasts"
    r"|(?:starts|begins|ends|opens|closes) at|is due(?: on| at)?|expires (?:in|on))$"
)
_SETTING = re.compile(
    r"\b(?:port|version|timeout|limit|quota|budget|deadline|name|url|address|host|region|timezone|default \w+) is$"
)
_LIMIT = re.compile(
    r"\b(?:(?:capped|limited|pinned) (?:at|to)(?: version)?|at (?:most|least)|(?:expires?|times? out) after"
    r"|(?:keep|stay)s?\b.{0,200} (?:under|below))$"
)
_AFFIX = re.compile(r"^(?:start|begin|end|prefix|suffix) .+ with$")
_BEFORE_A_VALUE = re.compile(r"\b(?:is|are|uses?|in|on|at|to|with|under|every|after|port|version)$")
_ROLE = re.compile(r"(?:owns|leads|maintains|manages|is (?:on.call|in charge|responsible))\b")
_THE_ONE = re.compile(r"(?i)\bis (?:now )?(?:the|our|my|\S+['’]s) ")  # Any number of things can be set, or ready.
_NEWS = re.compile(
    r"(?i)\b(?:now|no longer|any ?more|instead|actually|switched|moved|changed|renamed|replaced|migrated|upgraded)\b"
)
_ADDITION = re.compile(r"(?i)\b(?:also|too|as well|another)\b")


class Verdict(IntEnum):
    APART = 0
    UNSURE = 1
    REPLACES = 2
    SAME = 3


@dataclass(frozen=True)
class _Difference:
    """Two sentences, as the words that they share at each end and the words between."""

    lead: str
    was: tuple[str, ...]
    now: tuple[str, ...]
    tail: tuple[str, ...]

    @property
    def shape(self) -> str:
        """The kind of exact value that both are, if they are."""
        if len(self.was) == len(self.now) == 1:
            for name, pattern in _SHAPES.items():
                fits = [bool(pattern.fullmatch(word)) for word in (*self.was, *self.now)]
                if any(fits):
                    return name if all(fits) else ""
        return ""


def compare(old_text: str, new_text: str) -> Verdict:
    old, new = gist(old_text), gist(new_text)
    if old == new:
        return Verdict.SAME if old else Verdict.APART
    if max(len(old_text), len(new_text)) > _LONGEST or _ADDITION.search(new_text):
        return Verdict.APART
    difference = _difference(old, new)
    changed = difference.was + difference.now
    if len(changed) == 1 and changed[0] in ("not", "never"):
        return Verdict.REPLACES
    is_one_value = all(0 < len(side) <= _LONGEST_VALUE for side in (difference.was, difference.now))
    if is_one_value and _NEGATIONS.isdisjoint(old + new):  # Prohibitions add up.
        if _has_only_one(difference, old_text, new_text):
            return Verdict.REPLACES
        if _is_in_a_values_place(difference, new_text):
            return Verdict.UNSURE
    return Verdict.UNSURE if _is_news_of(old_text, new_text) else Verdict.APART


def _difference(old: tuple[str, ...], new: tuple[str, ...]) -> _Difference:
    shortest = min(len(old), len(new))
    start = next((at for at in range(shortest) if old[at] != new[at]), shortest)
    shared = next((n for n in range(shortest - start) if old[-1 - n] != new[-1 - n]), shortest - start)
    end = len(old) - shared
    return _Difference(" ".join(old[:start]), old[start:end], new[start : len(new) - shared], old[end:])


def _has_only_one(difference: _Difference, old_text: str, new_text: str) -> bool:
    """A port *is* one number, and a limit has one size. Something can run on, open or use any number of things."""
    lead, shape = difference.lead, difference.shape
    if shape == "number" and _LIMIT.search(lead):
        return True
    if re.match(r"(?i)(?:an?|one|some) ", old_text):
        return False
    if shape and _EQUALS.search(lead):
        return len(difference.tail) <= 1  # Its unit.
    is_named = _is_named(difference.was, old_text) and _is_named(difference.now, new_text)
    return is_named and not difference.tail and bool(_SETTING.search(lead) or _AFFIX.search(lead))


def _is_named(value: tuple[str, ...], text: str) -> bool:
    """One capitalised or quoted word, and so no description such as "too short"."""
    found = re.search(rf"(?i)([`'\"‘“]?)({re.escape(value[0])})\W*$", text)
    return len(value) == 1 and found is not None and bool(found[1] or found[2][0].isupper())


def _is_in_a_values_place(difference: _Difference, new_text: str) -> bool:
    """If the subject is what differs, the two are about different things, unless both claim one role."""
    if not difference.lead:
        is_role = _ROLE.match(" ".join(difference.tail)) or (
            difference.tail[:1] == ("is",) and _THE_ONE.search(new_text)
        )
        return len(difference.was) == len(difference.now) == 1 and bool(is_role)
    if not _COPULAS.isdisjoint(difference.tail[:3]):
        return False
    is_counted = bool(difference.shape) and " " in difference.lead and len(difference.tail) == 1
    return is_counted or bool(_BEFORE_A_VALUE.search(difference.lead))


def _is_news_of(old_text: str, new_text: str) -> bool:
    """The new one tells of a change, and shares half of its words with the old."""
    if not _NEWS.search(new_text):
        return False
    old, new = (content_terms(_NEWS.sub("", text)) for text in (old_text, new_text))
    shared = len(old & new)
    return shared > 0 and 2 * shared >= min(len(old), len(new)) and (shared > 1 or len(old) <= 3)
