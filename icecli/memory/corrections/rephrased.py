"""Judges a note that is worded differently from an older one."""

import re
from itertools import pairwise, takewhile

from icecli.memory.corrections.claims import PREPOSITIONS, Claim, Token, is_label, stems, terms
from icecli.memory.corrections.lexicon import ASPECTS, CHANGES, FILLER_STEMS, MANY, NEWS, REJECTS, RETRACTS, SETTINGS
from icecli.memory.corrections.restated import AMOUNTS, are_opposites, same_measure
from icecli.memory.corrections.verdict import Verdict, replaces_if

_NO_TOPIC = NEWS.union(*ASPECTS)


def tells_of_change(old: Claim, new: Claim) -> bool:
    """Not merely "now": it says that something was moved, dropped or wrong."""
    said = {token.word for token in new.tokens} - {token.word for token in old.tokens}
    return bool(said & CHANGES or RETRACTS.search(new.text) or ({"down", "up"} & said and "to" in said))


def rephrased(old: Claim, new: Claim, announced: bool) -> Verdict:
    known, said = terms(old.tokens), terms(new.tokens)
    subject = terms(old.subject) - FILLER_STEMS
    is_change = tells_of_change(old, new)
    if (known - said) & SETTINGS and (said - known) & SETTINGS:
        return Verdict.APART
    is_near = len((known & said) - FILLER_STEMS) >= 3 or not _has_other_subject(old, new, strictly=False)
    if is_change and is_near and _rejects(old, new):
        return Verdict.REPLACES
    if _is_about_another(old, new, is_change) or (is_change and _rejects_another(old, new)):
        return Verdict.APART
    if not (subject or known - FILLER_STEMS) & said:
        is_vaguer = announced and terms(new.subject) and terms(new.subject) <= known
        return Verdict.UNSURE if is_vaguer else Verdict.APART
    has_rival = _has_rival(old, new)
    if is_change:
        shares_predicate = (_words(old.tokens[max(old.verb, 0) :]) - FILLER_STEMS) & said
        has_no_values = not any(token.is_value for token in old.rest) and subject and subject <= said
        return replaces_if((has_rival or shares_predicate or has_no_values) and not (old.is_negated and new.is_negated))
    return _without_a_change(old, new, has_rival, announced)


def _words(tokens: tuple[Token, ...]) -> set[str]:
    return {token.stem for token in tokens if token.type == "word"}


def _without_a_change(old: Claim, new: Claim, has_rival: bool, announced: bool) -> Verdict:
    """The two must say the same but for one value. With "now", the wording may differ somewhat."""
    frame, other = _words(old.tokens) - FILLER_STEMS, _words(new.tokens) - FILLER_STEMS
    said = terms(new.tokens)
    lost = [token for token in old.rest if token.is_value and token.stem not in said]
    is_amount = any(token.type in AMOUNTS for token in lost)
    holds_many = (terms(old.tokens[old.verb : old.verb + 2]) & MANY) and not is_amount
    if announced:
        keeps_verb = any(
            token.stem in said - FILLER_STEMS for token in old.tokens[old.verb : old.verb + 2] if token.type == "word"
        )
        is_denied = old.is_negated != new.is_negated and keeps_verb
        is_like = has_rival and (not other - frame or keeps_verb or (is_amount and len(other - frame) < 2))
        is_reworded = keeps_verb and not lost and frame - other and _same_prepositions(old, new)
        is_like = is_like or (has_rival and _is_successor(old, new)) or are_opposites(_stems(old), _stems(new))
        return replaces_if(
            (is_like or is_denied or is_reworded) and not (holds_many and other - frame and not is_denied)
        )
    is_two_changes = len({token.type for token in lost} - {"number"} if is_amount else {t.type for t in lost}) > 1
    is_qualified = is_amount and any(token.type in ("name", "code", "day") for token in lost)
    places = [old.tokens.index(token) for token in lost]
    is_two_changes |= bool(places) and max(places) - min(places) >= len(places)
    own, others = ({token.word for token in claim.tokens} & (PREPOSITIONS - {"of"}) for claim in (old, new))
    is_two_changes |= are_opposites(_stems(old), _stems(new)) or bool(own - others and others - own)
    if not (has_rival and lost) or old.verb < 0 or holds_many or is_two_changes or is_qualified:
        return Verdict.APART
    if (frame - other and other - frame) or any(is_label(old.tokens, old.tokens.index(token)) for token in lost):
        return Verdict.APART
    is_same = (
        frame == other
        and terms(old.subject) - FILLER_STEMS <= said
        and not terms(new.subject) - FILLER_STEMS - terms(old.tokens)
    )
    return replaces_if(is_same)


def _is_successor(old: Claim, new: Claim) -> bool:
    """In "Stripe handles card payments", the new value has become the subject."""
    subject = terms(old.subject)
    return len(new.subject) == 1 and bool(subject) and subject <= terms(new.rest)


def _stems(claim: Claim) -> set[str]:
    return {token.stem for token in claim.tokens if token.word not in ("on", "off")}


def _same_prepositions(old: Claim, new: Claim) -> bool:
    first = [next((token.word for token in claim.rest if token.word in PREPOSITIONS), "") for claim in (old, new)]
    return first[0] == first[1]


def _has_rival(old: Claim, new: Claim) -> bool:
    """A new value of the same sort as one that is no longer said."""
    known, said = terms(old.tokens), terms(new.tokens)
    lost = [at for at, token in enumerate(old.tokens) if at > old.verb and token.is_value and token.stem not in said]
    fresh = [at for at, token in enumerate(new.tokens) if token.is_value and token.stem not in known]

    def are_rivals(at: int, to: int) -> bool:
        types = {old.tokens[at].type, new.tokens[to].type}
        if types == {"number"}:
            return same_measure(old.tokens[at : at + 2], new.tokens[to : to + 2]) or tells_of_change(old, new)
        return len(types) == 1 or any(types <= sort for sort in ({"time", "number"}, {"name", "code"}, {"day", "date"}))

    return (
        (bool(lost) and _is_successor(old, new))
        or any(are_rivals(at, to) for at in lost for to in fresh)
        or are_opposites(_stems(old), _stems(new))
    )


def _rejects(old: Claim, new: Claim) -> bool:
    """The new note names the old value as what no longer holds."""
    held = {token.stem for token in old.rest if token.is_value} or terms(old.tokens[max(old.verb, 0) :]) - FILLER_STEMS
    if old.is_negated and new.is_negated:
        return False
    if len(old.subject) == 1 and f"not {old.subject[0].word}" in new.text.lower():
        return True
    for at, token in enumerate(new.tokens):
        leading = [each.word for each in new.tokens[max(0, at - 3) : at]]
        if token.stem in held and REJECTS.intersection(leading) and leading[-1:] not in (["to"], ["for"], ["with"]):
            return True
    return False


def _rejects_another(old: Claim, new: Claim) -> bool:
    """What it drops, or moves away from, is a value that the old note never had."""
    known = terms(old.tokens)
    dropped = re.search(r"(?:\bfrom|no longer [a-z ]*?) ([A-Z]\w+)", new.text)
    return bool(dropped and not stems(dropped[1]) & known and any(token.is_value for token in old.rest))


def _has_other_subject(old: Claim, new: Claim, strictly: bool) -> bool:
    """Somebody's brother, the final thesis. Unless `strictly`, it is enough that the old subject is there somewhere."""
    known, said = terms(old.tokens), terms(new.tokens)
    opening = takewhile(lambda token: token.word not in CHANGES and token.word != "got", new.subject)
    strangers = terms(tuple(opening)) - known - _NO_TOPIC
    subject = terms(old.subject) - _NO_TOPIC
    if strangers and len(old.subject) == 1 and new.text.lower().startswith(f"{old.subject[0].word}'s "):
        return not _rejects(old, new)
    if not strictly:
        acted_on = [after.stem for token, after in pairwise(new.tokens) if token.word in CHANGES]
        if known.intersection(acted_on):  # "The nurse reduced my dose."
            return False
        is_mine = not subject and (not strangers or " i " in f" {new.text.lower()} ".replace("'", " "))
        return bool(not is_mine and strangers and (subject - said or not subject))
    is_relative = "'s " in new.text.replace("’", "'") and "'s " not in old.text.replace("’", "'")
    return bool(strangers and (subject - said or is_relative or not old.subject))


def _is_about_another(old: Claim, new: Claim, is_change: bool) -> bool:
    known, said = terms(old.tokens), terms(new.tokens)
    aspects = [{at for at, group in enumerate(ASPECTS) if group & each} for each in (known, said)]
    if all(aspects) and aspects[0].isdisjoint(aspects[1]) and not is_change:
        return True
    if (said - known) & SETTINGS or _has_other_subject(old, new, strictly=not is_change):
        return True
    return bool(_qualifiers(old) - said and _qualifiers(new) - known)


def _qualifiers(claim: Claim) -> set[str]:
    """What follows the value and narrows it: "30 s for guests"."""
    rest = claim.rest
    first = next((at for at, token in enumerate(rest) if token.is_value), len(rest))
    starts = [at for at in range(first, len(rest)) if rest[at].word in ("for", "in", "on", "during", "when")]
    return terms(rest[starts[0] : starts[0] + 3]) - FILLER_STEMS if starts else set()
