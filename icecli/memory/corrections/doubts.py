"""Signs that what reads as a correction is none. A wrong archive costs more than a question in the inbox."""

import re
from itertools import pairwise, takewhile

from icecli.memory.corrections.claims import PREPOSITIONS, Claim, Token, read_claim, terms
from icecli.memory.corrections.lexicon import FILLER_STEMS, MANY

_BOUND = re.compile(r"\b(min|max)(?:imum)?\b")
_YEAR = re.compile(r"\bin (?:19|20)\d\d\b")
_CONDITION = re.compile(r"(?i)\b(?:when(?:ever)?|if|unless|once)\b")


def could_both_hold(old: Claim, new: Claim, is_change: bool) -> bool:
    if any(
        sign(old, new) for sign in (_denies_something_else, _has_another_condition, _is_of_a_sibling, _is_a_later_event)
    ):
        return True
    if is_change or min(old.verb, new.verb) < 0:
        return False
    return _has_another_object(old, new) or _is_one_of_many(old, new) or _loses_its_number(old, new)


def _denies_something_else(old: Claim, new: Claim) -> bool:
    """ "I no longer collect stamps" says nothing of records."""
    denial = re.search(r"(?i)\bno longer ([^,;.]*)\.?$", new.text)
    denied = terms(read_claim(denial[1]).tokens) - FILLER_STEMS if denial else set()
    return bool(denied - terms(old.tokens) and denied.isdisjoint(terms(old.rest)))


def _has_another_condition(old: Claim, new: Claim) -> bool:
    """The same thing happens when a booking is made, and when it is cancelled."""
    before, after = (_CONDITION.split(claim.text, maxsplit=1) for claim in (old, new))
    return len(before) == len(after) == 2 and before[0] == after[0] and not re.search(r"\d", before[1] + after[1])


def _is_of_a_sibling(old: Claim, new: Claim) -> bool:
    """The emails queue and the exports queue; a minimum and a maximum."""
    known, said = terms(old.tokens), terms(new.tokens)

    def narrowed(tokens: tuple[Token, ...], other: set[str]) -> set[str]:
        pairs = [(word, noun) for word, noun in pairwise(tokens) if word.type == noun.type == "word"]
        return {noun.stem for word, noun in pairs if word.stem not in other | FILLER_STEMS and noun.stem in other}

    bounds = [_BOUND.findall(claim.text.lower()) for claim in (old, new)]
    return bool(narrowed(old.subject, said) & narrowed(new.tokens, known) or (all(bounds) and bounds[0] != bounds[1]))


def _is_a_later_event(old: Claim, new: Claim) -> bool:
    """Each tells of its own year."""
    years = [_YEAR.search(claim.text) for claim in (old, new)]
    return all(years) and old.verb >= 0 and old.tokens[old.verb].stem not in terms(new.tokens) | {"is"} | FILLER_STEMS


def _has_another_object(old: Claim, new: Claim) -> bool:
    """Videos are edited in one program, and photos in another."""
    one, other = _object(old), _object(new)
    is_same_verb = old.tokens[old.verb].stem == new.tokens[new.verb].stem != "is"
    return bool(is_same_verb and one and other and one.isdisjoint(terms(new.tokens)) and other.isdisjoint(one))


def _object(claim: Claim) -> set[str]:
    """The plain words between the verb and a preposition that leads to a value."""
    words = tuple(takewhile(lambda token: token.type == "word", claim.rest))
    after = claim.rest[len(words) : len(words) + 2]
    return (
        terms(words) - FILLER_STEMS
        if len(after) == 2 and after[0].word in PREPOSITIONS and after[1].is_value
        else set()
    )


def _is_one_of_many(old: Claim, new: Claim) -> bool:
    """A firewall allows traffic on many ports, though it allows one number of retries."""
    ending = old.rest[-2:]
    is_place = len(ending) == 2 and ending[0].word in ("on", "to", "from", "in") and ending[1].type == "number"
    return is_place and old.tokens[old.verb].stem in MANY - FILLER_STEMS and old.tokens[:-1] == new.tokens[:-1]


def _loses_its_number(old: Claim, new: Claim) -> bool:
    """A unit's number is not replaced by its being heated."""

    def has_value(tokens: tuple[Token, ...]) -> bool:
        return any(token.is_value for token in tokens)

    is_placed = any(token.word in PREPOSITIONS for token in new.rest)
    return any(token.type == "number" for token in old.rest) and not (
        has_value(new.tokens) or new.is_negated or is_placed
    )
