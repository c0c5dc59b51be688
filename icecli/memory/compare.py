"""Whether a new note corrects an old one, or only looks like it. In doubt, it is UNSURE, and both are kept."""

import re
from enum import IntEnum
from itertools import takewhile

from icecli.memory.claims import MEASURES, PREPOSITIONS, Claim, Token, is_label, read_claim, stems, terms


class Verdict(IntEnum):
    APART = 0
    UNSURE = 1
    REPLACES = 2
    SAME = 3


_LONGEST = 300
ADDS = re.compile(r"(?i)\b(?:also|too|as well|in addition|additionally|another|alongside|on top of|plus|both|extra)\b")
_UPDATES = re.compile(
    r"(?i)\b(?:now(?:adays)?|actually|currently|these days|any ?more|no longer|instead|rather than|correction|update:"
    r"|as of|turns out|after all|new|since|again|in fact|from now on)\b|, not\b"
)
_CHANGE_WORDS = """moved moving changed change switched switching migrated replaced replacing swapped upgraded
downgraded updated renamed relocated rescheduled postponed delayed pushed brought transferred raised increased bumped
lowered reduced decreased cut dropped shortened extended resized grown grew shrunk promoted rewritten ported passed
took handed left quit stopped cancelled canceled ditched ripped removed retired renewed gone went became down up
favour favor sold gave ended"""
_CHANGES = frozenset(_CHANGE_WORDS.split())
_NEWS = stems(f"{_CHANGE_WORDS} now actually currently anymore longer instead rather correction update new sorry oh ok")
# Ways to name one attribute. A sentence may leave it unsaid, but two different ones are not rivals.
_ASPECTS = [
    stems(group)
    for group in (
        "port listen",
        "version",
        "price cost",
        "address url",
        "weight weigh",
        "start begin open",
        "end close finish",
        "due deadline",
    )
]
_LIGHT = _NEWS.union(
    *_ASPECTS,
    stems(
        "day turn since fact get got use run live set go take put keep make call find sit"
        " locate store host handle happen"
        " come plan mind decide pick fully last week month year today yesterday recently morning finally value must"
        " least will need want tell said"
    ),
)
# Verbs that can hold of several things at once, and verbs of past events.
_MANY = stems(
    "like love enjoy hate dislike allergic intolerant speak know support own depend learn play"
    " include accept contain has"
    " have need take want use eat drink interested friend maintain review manage lead compatible available good attend"
    " teach study read subscribe collect volunteer handle allow require member avoid block call"
    " send serve offer sell fan"
)
_EVENTS = re.compile(
    r"(?i)\b(?:was|were|had|visited|joined|fixed|added|broke|met|ran|bought|saw|wrote|won|made|released|shipped|found"
    r"|attended|went|spoke|ate|travell?ed|reported|failed|crashed|reviewed|merged|finished|watched)\b"
)
_ATTRIBUTES = stems(
    "color colour order branch name manager policy editor font provider format language engine mode level status theme"
    " owner default region zone database framework library tool shell strategy method type plan"
    " tier codename style drink"
    " favourite favorite preferred usual main primary current goal title role job password host bucket queue channel"
    " backend cache broker server platform system model algorithm encoding currency unit license licence address car"
)
_OPPOSITES = [
    stems(group)
    for group in (
        "on off",
        "enabled disabled",
        "true false",
        "public private",
        "open closed",
        "required optional mandatory",
        "manual automatic manually automatically",
        "red green blue yellow orange purple black white grey gray pink brown",
        "light dark",
        "short long brief detailed concise verbose",
        "single engaged married divorced",
        "junior senior staff principal",
        "blocked unblocked",
        "supported unsupported deprecated",
        "free paid",
        "remote onsite hybrid",
        "vegan vegetarian pescatarian",
    )
]
_NO_SUBJECT = stems("note fact item todo entry line test memory reminder idea tip fyi")
_SETTINGS = stems(
    "staging production prod dev development test testing local qa sandbox canary preview minimum maximum"
)
_REJECTS = frozenset(("from", "off", "not", "instead", "than", "no", "never")) | _CHANGES - {"up", "down"}
_UNITS = [
    stems(group)
    for group in ("ms s second sec minute min hour h day week month year night", "kb mb gb tb", "kg g lb pound mg mcg")
]


def compare(old_text: str, new_text: str) -> Verdict:
    if len(old_text) > _LONGEST or len(new_text) > _LONGEST:
        return Verdict.APART
    old, new = read_claim(old_text), read_claim(new_text)
    before, after = _statement(old), _statement(new)
    if [token.stem for token in before] == [token.stem for token in after]:
        return Verdict.SAME if before else Verdict.APART
    has_no_subject = old.subject and terms(old.subject) <= _NO_SUBJECT
    if has_no_subject or (ADDS.search(new.text) and not ADDS.search(old.text)):
        return Verdict.APART
    announced = _announces_change(old, new)
    if not announced and (_EVENTS.search(old.text) or _EVENTS.search(new.text)):
        return Verdict.APART
    verdict = _restated(old, before, after, announced)
    return _rephrased(old, new, announced) if verdict is None else verdict


def _statement(claim: Claim) -> tuple[Token, ...]:
    """Less the words that only say that it is news."""
    kept = read_claim(re.sub(r"(?i)^(?:actually|correction|update)\W+|\b(?:now|actually|currently) ", "", claim.text))
    return tuple(token for token in kept.tokens if token.word not in (",", "now", "do", "does"))


def _announces_change(old: Claim, new: Claim) -> bool:
    said = {token.word for token in new.tokens} - {token.word for token in old.tokens}
    return bool(said & _CHANGES or _UPDATES.search(new.text))


def _restated(old: Claim, before: tuple[Token, ...], after: tuple[Token, ...], announced: bool) -> Verdict | None:
    """The same sentence but for one slot. None if it is not."""
    shortest = min(len(before), len(after))
    start = next((at for at in range(shortest) if before[at].stem != after[at].stem), shortest)
    tail = next((n for n in range(shortest - start) if before[-1 - n].stem != after[-1 - n].stem), shortest - start)
    was, is_ = before[start : len(before) - tail], after[start : len(after) - tail]
    if not (was and is_):
        return Verdict.REPLACES if {t.word for t in was + is_} <= {"not", "no", "longer", "never"} else None
    if _are_opposites({t.stem for t in was}, {t.stem for t in is_}) and max(len(was), len(is_)) == 1:
        return Verdict.REPLACES if 0 <= old.verb < start else Verdict.APART
    if max(len(was), len(is_)) > 4 or any(token.type == "glue" or token.word in _CHANGES for token in was + is_):
        return None
    if is_label(before, start) and is_label(after, start):
        return Verdict.APART
    if start <= old.verb < len(before) - tail:
        return None
    if start < old.verb:
        return _other_subject(old, was, is_, announced)
    return _other_value(old, before[:start], was, is_, before[len(before) - tail :], announced)


def _other_subject(old: Claim, was: tuple[Token, ...], is_: tuple[Token, ...], announced: bool) -> Verdict:
    """ "Ana is the lead" has room for one person; "Ana is a designer" has room for all."""
    if len(was) != len(old.subject) or not re.match(r"(?:Dr\. )?[A-Z]\w+(?: [A-Z]\w+)? (?:is|\w+s) ", old.text):
        return Verdict.APART
    if re.match(r"[\w. ]+? is (?:the|our|my) ", old.text) and not terms(old.rest) & stems(
        "friend colleague son cousin"
    ):
        return Verdict.REPLACES
    if old.tokens[old.verb].word in ("owns", "leads", "manages", "maintains", "runs", "handles", "reviews"):
        return Verdict.REPLACES if announced else Verdict.UNSURE
    return Verdict.APART


def _other_value(
    old: Claim,
    lead: tuple[Token, ...],
    was: tuple[Token, ...],
    is_: tuple[Token, ...],
    tail: tuple[Token, ...],
    announced: bool,
) -> Verdict:
    types = {t.type for t in was if t.is_value} & {t.type for t in is_ if t.is_value}
    between = lead[old.verb + 1 :] if old.verb >= 0 else ()
    is_amount = bool(types & {"number", "time", "money"})
    if lead and lead[-1].word in PREPOSITIONS and not is_amount and any(token.is_value for token in between):
        return Verdict.APART  # The value stands, and this slot says where or for whom.
    if is_amount and old.verb < 0 and not terms(lead) & MEASURES:
        return Verdict.APART
    if is_amount:
        return Verdict.REPLACES if _same_measure(was + tail[:1], is_ + tail[:1]) else Verdict.APART
    if old.verb < 0:
        return Verdict.REPLACES if types and terms(lead[-1:]) & _ATTRIBUTES else Verdict.APART
    predicate = lead[old.verb :]
    if terms(predicate) & _MANY or {"has", "have"} & {t.word for t in predicate} or _works_with(predicate):
        is_choice = "use" in terms(predicate) and len(predicate) == 1
        has_purpose = bool(tail) and tail[0].word in ("for", "as", "to")
        if is_choice and has_purpose:
            return Verdict.REPLACES
        return Verdict.UNSURE if is_choice or announced else Verdict.APART
    is_bare = all(token.stem == "is" for token in predicate)
    is_attribute = bool(terms(old.subject) & _ATTRIBUTES or re.match(r"(?i)(?:my|our) \w+ is (?!an? )", old.text))
    return Verdict.REPLACES if types or announced or is_attribute or not is_bare else Verdict.UNSURE


def _works_with(predicate: tuple[Token, ...]) -> bool:
    return [token.stem for token in predicate[-2:]] in (["work", "with"], ["integr", "with"])


def _are_opposites(was: set[str], is_: set[str]) -> bool:
    return any(group & (was - is_) and group & (is_ - was) for group in _OPPOSITES)


def _same_measure(was: tuple[Token, ...], is_: tuple[Token, ...]) -> bool:
    """8 threads and 32 threads; not 8 threads and 2 queues."""
    one, other = ({t.stem for t in tokens if t.type in ("word", "name")} for tokens in (was, is_))
    return not (one - other and other - one) or any(one & units and other & units for units in _UNITS)


def _rephrased(old: Claim, new: Claim, announced: bool) -> Verdict:
    known, said = terms(old.tokens), terms(new.tokens)
    subject = terms(old.subject) - _LIGHT
    values = [token for token in old.rest if token.is_value]
    fresh = [token for token in new.tokens if token.is_value and token.stem not in known]
    rejected = announced and _rejects(old, new)
    if announced and _is_plainly_about(old, new) and (rejected or _contradicts(old, new)):
        return Verdict.REPLACES
    if _is_about_another(old, new):
        return Verdict.APART
    if not (subject & said or rejected or (not subject and known & said)):
        is_vaguer = announced and fresh and terms(new.subject) and terms(new.subject) <= known
        return Verdict.UNSURE if is_vaguer else Verdict.APART
    if rejected:
        return Verdict.REPLACES
    lost = [token for token in values if token.stem not in said]
    has_rival = any(_are_rivals(old, was, new, is_) for was in lost for is_ in fresh) or _are_opposites(known, said)
    if not announced:
        return _unannounced(old, new, lost) if has_rival else Verdict.APART
    shares_predicate = bool(({t.stem for t in old.tokens[old.verb :] if t.type == "word"} - _LIGHT) & said)
    is_change = any(token.word in _CHANGES or token.word == "instead" for token in new.tokens)
    if has_rival or (
        shares_predicate and (is_change or old.is_negated != new.is_negated or (subject and subject <= said))
    ):
        return Verdict.REPLACES
    return (
        Verdict.REPLACES if is_change and not values and not fresh and subject and subject <= said else Verdict.UNSURE
    )


def _is_plainly_about(old: Claim, new: Claim) -> bool:
    """The old subject is there whole, and nothing new stands right before it."""
    known, said = terms(old.tokens), terms(new.tokens)
    subject = terms(old.subject) - _LIGHT or known - _LIGHT
    at = next((at for at, token in enumerate(new.tokens) if token.stem in subject), 0)
    is_narrowed = bool(terms(new.tokens[max(0, at - 1) : at]) - known - _NEWS) and at - 1 != new.verb
    is_theirs = not old.subject and terms(new.subject) - known - _NEWS
    return bool(subject) and subject <= said and not (is_narrowed or is_theirs or (said - known) & _SETTINGS)


def _contradicts(old: Claim, new: Claim) -> bool:
    known, said = terms(old.tokens), terms(new.tokens)
    is_denied = old.is_negated != new.is_negated and bool((terms(old.rest) - _LIGHT) & said)
    is_instead = re.search(r"(?i)\b(?:instead|rather than|from now on)\b", new.text) and terms(old.rest) & said
    return bool(_are_opposites(known, said) or is_denied or is_instead)


def _unannounced(old: Claim, new: Claim, lost: list[Token]) -> Verdict:
    """With no word of change, the two must say the same but for the value."""
    frame, other = ({token.stem for token in c.tokens if token.type == "word"} - _LIGHT for c in (old, new))
    is_amount = any(token.type in ("number", "money") for token in lost)
    if old.verb < 0 or any(is_label(old.tokens, old.tokens.index(token)) for token in lost):
        return Verdict.APART
    if len(lost) > 2 or (frame - other and other - frame) or (terms(old.tokens[old.verb :]) & _MANY and not is_amount):
        return Verdict.APART
    is_same = frame == other and terms(old.subject) - _LIGHT <= terms(new.tokens) and bool(frame or old.subject)
    has_others = terms(new.subject) - _LIGHT - terms(old.tokens)
    return Verdict.REPLACES if is_same and not has_others else Verdict.UNSURE


def _rejects(old: Claim, new: Claim) -> bool:
    """The new note names the old value as what no longer holds."""
    held = {token.stem for token in old.rest if token.is_value} or terms(old.tokens[max(old.verb, 0) :]) - _LIGHT
    if (
        old.subject
        and old.text[0].isupper()
        and len(old.subject) == 1
        and f"not {old.subject[0].word}" in new.text.lower()
    ):
        return True
    for at, token in enumerate(new.tokens):
        leading = [each.word for each in new.tokens[max(0, at - 3) : at]]
        if token.stem in held and _REJECTS.intersection(leading) and leading[-1:] not in (["to"], ["for"], ["with"]):
            return old.is_negated <= ("not" not in leading)
    return False


def _is_about_another(old: Claim, new: Claim) -> bool:
    """Production's port, somebody's brother, the final thesis."""
    known, said = terms(old.tokens), terms(new.tokens)
    if (known - said) & _SETTINGS and (said - known) & _SETTINGS:
        return True
    aspects = [{at for at, group in enumerate(_ASPECTS) if group & each} for each in (known, said)]
    if all(aspects) and aspects[0].isdisjoint(aspects[1]):
        return True
    before_news = takewhile(lambda token: token.word not in _CHANGES and token.word != "got", new.subject)
    strangers = terms(tuple(before_news)) - known - _NEWS.union(*_ASPECTS)
    lost = terms(old.subject) - said - _NEWS.union(*_ASPECTS)
    is_relative = "'s " in new.text.replace("’", "'") and "'s " not in old.text.replace("’", "'")
    is_successor = " replaced " in new.text and len(strangers) == 1
    if strangers and (lost or is_relative or not old.subject) and not is_successor:
        return True
    return bool(_qualifiers(old) - said and _qualifiers(new) - known)


def _qualifiers(claim: Claim) -> set[str]:
    """What follows the value and narrows it: "30 s for guests"."""
    rest = claim.rest
    first = next((at for at, token in enumerate(rest) if token.is_value), len(rest))
    starts = [at for at in range(first, len(rest)) if rest[at].word in ("for", "in", "on", "during", "when")]
    return terms(rest[starts[0] : starts[0] + 3]) - _LIGHT if starts else set()


def _are_rivals(old: Claim, was: Token, new: Claim, is_: Token) -> bool:
    if {was.type, is_.type} == {"time", "number"} or {was.type, is_.type} <= {"name", "code"}:
        return True
    if was.type != is_.type:
        return False
    at, to = old.tokens.index(was), new.tokens.index(is_)
    return was.type != "number" or _same_measure(old.tokens[at : at + 2], new.tokens[to : to + 2])
