"""Judges a note that repeats an older one but for one slot."""

import re
from dataclasses import dataclass

from icecli.memory.corrections.claims import MEASURES, PREPOSITIONS, Claim, Token, is_label, stems, terms
from icecli.memory.corrections.lexicon import ATTRIBUTES, CHANGES, MANY, ONE, OPPOSITES, UNITS
from icecli.memory.corrections.verdict import Verdict, replaces_if

Tokens = tuple[Token, ...]
AMOUNTS = {"number", "time", "money"}
_ONE_OF_MANY = stems("friend colleague son daughter cousin brother sister customer client")
_PEOPLE = _ONE_OF_MANY | stems("wife husband partner mother father mum mom dad boss neighbour neighbor dog cat")
_IN_CHARGE = ("owns", "leads", "manages", "maintains", "runs", "handles", "reviews")


@dataclass(frozen=True)
class _Slot:
    lead: Tokens
    was: Tokens
    is_: Tokens
    tail: Tokens


def restated(old: Claim, before: Tokens, after: Tokens, announced: bool) -> Verdict | None:
    """None if more than one slot differs."""
    slot = _slot(before, after)
    start, changed = len(slot.lead), slot.was + slot.is_
    if not (slot.was and slot.is_):
        return Verdict.REPLACES if {token.word for token in changed} <= {"not", "no", "longer", "never"} else None
    if (
        len(changed) == 2
        and {token.word for token in changed} != {"least", "most"}
        and are_opposites({slot.was[0].stem}, {slot.is_[0].stem})
    ):
        return replaces_if(0 <= old.verb < start, Verdict.APART)
    if max(len(slot.was), len(slot.is_)) > 4 or any(t.type == "glue" or t.word in CHANGES for t in changed):
        return None
    if start <= old.verb < start + len(slot.was):
        return None
    if start < old.verb:
        return _other_subject(old, slot, announced)
    is_of_attribute = terms(old.subject) and any(token.stem == "is" for token in slot.lead)
    if not is_of_attribute and is_label(before, start) and is_label(after, start):
        return Verdict.APART
    return _other_value(old, slot, announced)


def are_opposites(was: set[str], is_: set[str]) -> bool:
    return any(group & (was - is_) and group & (is_ - was) for group in OPPOSITES)


def same_measure(was: Tokens, is_: Tokens) -> bool:
    """8 threads and 32 threads, or 30 minutes and 2 hours; not 8 threads and 2 queues."""
    one, other = ({t.stem for t in tokens if t.type in ("word", "name")} for tokens in (was, is_))
    return not (one - other and other - one) or any(one - other <= units and other - one <= units for units in UNITS)


def _slot(before: Tokens, after: Tokens) -> _Slot:
    shortest = min(len(before), len(after))
    start = next((at for at in range(shortest) if before[at].stem != after[at].stem), shortest)
    tail = next((n for n in range(shortest - start) if before[-1 - n].stem != after[-1 - n].stem), shortest - start)
    end = len(before) - tail
    return _Slot(before[:start], before[start:end], after[start : len(after) - tail], before[end:])


def _other_subject(old: Claim, slot: _Slot, announced: bool) -> Verdict:
    """Being the lead has room for one person; being a designer has room for all."""
    if len(slot.was) != len(old.subject) or not re.match(r"(?:Dr\. )?[A-Z]\w+(?: [A-Z]\w+)? (?:is|\w+s) ", old.text):
        return Verdict.APART
    if re.match(r"[\w. ]+? is (?:the|our|my) ", old.text) and not terms(old.rest) & _ONE_OF_MANY:
        return Verdict.REPLACES
    return replaces_if(announced) if old.tokens[old.verb].word in _IN_CHARGE else Verdict.APART


def _other_value(old: Claim, slot: _Slot, announced: bool) -> Verdict:
    kinds = [{token.type for token in side if token.is_value} for side in (slot.was, slot.is_)]
    shared, predicate = kinds[0] & kinds[1], slot.lead[max(old.verb, 0) :]
    if old.verb < 0:
        return replaces_if(shared and terms(slot.lead) & (MEASURES | ATTRIBUTES), Verdict.APART)
    if shared & AMOUNTS and not all(_is_product(side) for side in (slot.was, slot.is_)):
        is_one_of_many = re.search(rf"(?i)\b(?:own|have|has) an? {re.escape(slot.was[0].word)} (?-i:[a-z])", old.text)
        return replaces_if(same_measure(slot.was, slot.is_) and not is_one_of_many, Verdict.APART)
    if slot.lead[-1].word in PREPOSITIONS and any(token.is_value for token in predicate[1:]):
        return Verdict.APART  # The value stands, and this slot says where or for whom.
    if old.is_negated or ((kinds[0] | kinds[1]) & AMOUNTS and all(kinds) and not shared):
        return Verdict.APART
    is_of_a_thing = predicate[0].stem == "want" and len(predicate) > 2  # "Wants dates shown in…"
    if (
        (terms(predicate[:2]) & MANY and not is_of_a_thing)
        or predicate[0].word in ("has", "have")
        or _works_with(predicate)
    ):
        is_choice = terms(predicate) == stems("use") and len(predicate) == 1
        has_purpose = slot.tail and (
            slot.tail[0].word in ("for", "as", "to") or (all(kinds) and slot.tail[0].type == "word")
        )
        return replaces_if(is_choice and has_purpose, Verdict.UNSURE if is_choice or announced else Verdict.APART)
    return replaces_if(announced or shared & {"day", "date"} or _has_room_for_one(old, predicate, all(kinds)))


def _is_product(tokens: Tokens) -> bool:
    """The number of "Debian 12" is part of its name."""
    return [token.type for token in tokens] == ["name", "number"]


def _has_room_for_one(old: Claim, predicate: Tokens, is_typed: bool) -> bool:
    if predicate[0].stem != "is":
        return predicate[0].stem in ONE or (is_typed and len(predicate) > 1)
    said = [token for token in predicate if token.stem != "is"]
    is_mine = re.match(r"(?i)(?:my|our) \w+ is (?!an? )", old.text) and not terms(old.subject) & _PEOPLE
    is_attribute = terms(old.subject) & ATTRIBUTES or is_mine
    return bool(is_typed or is_attribute or (said and _is_placed_or_made(said[0].word)))


def _is_placed_or_made(word: str) -> bool:
    """ "Is in" and "is stored in" have room for one; "is afraid of" and "is learning" for many."""
    return word in PREPOSITIONS or word.endswith(
        ("ed", "en", "ade", "built", "set", "held", "kept", "sent", "run", "due")
    )


def _works_with(predicate: Tokens) -> bool:
    return [token.stem for token in predicate[-2:]] == ["work", "with"]
