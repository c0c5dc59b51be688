"""Whether a new rule takes the place of an old one."""

import re

from icecli.memory.corrections.claims import Claim, is_label, read_claim, stems, terms
from icecli.memory.corrections.lexicon import ADDS
from icecli.memory.corrections.restated import are_opposites
from icecli.memory.corrections.verdict import Verdict, replaces_if

_FRAMING = stems(
    "always never want need like ensure make sure going forward now please must convention"
    " standard rule follow practice"
    " one another additionally also naming name update use suffix prefix team case coding first"
    " firstly secondly remember"
    " avoid stop every actually instead"
)
_ORDERING = frozenset(("before", "after", "above", "below", "over", "under", "only", "prefix", "suffix"))


def compare_rules(old_text: str, new_text: str) -> Verdict:
    """Rules add up, so one gives way only to the same rule with another value, or to its opposite."""
    old, new = read_claim(old_text), read_claim(new_text)
    was, is_ = ({t.stem for t in claim.tokens if t.type != "glue"} - _FRAMING for claim in (old, new))
    forbids = [claim.is_negated or bool(terms(claim.tokens) & stems("avoid stop")) for claim in (old, new)]
    if was == is_:
        exact = [[t.word for t in claim.tokens if t.is_value or t.word in _ORDERING] for claim in (old, new)]
        if sorted(exact[0]) != sorted(exact[1]) or not was:
            return Verdict.UNSURE
        return (
            Verdict.REPLACES if forbids[0] != forbids[1] else Verdict.SAME if exact[0] == exact[1] else Verdict.UNSURE
        )
    lost, fresh = was - is_, is_ - was
    if ADDS.search(re.sub(r"(?i)^(?:and )?(?:also|additionally|another)\b", "", new_text)):
        return Verdict.APART
    rejected = re.search(r"(?i)(?:instead of|rather than|, not) (.+)", new_text)
    if rejected and not forbids[0] and (named := terms(read_claim(rejected[1]).tokens)) & was and was <= is_ | named:
        return Verdict.REPLACES
    if not (lost and fresh) or forbids[0] != forbids[1]:
        return Verdict.APART
    values = [{t.stem: t.type for t in claim.tokens if t.is_value} for claim in (old, new)]
    if not (lost <= values[0].keys() and fresh <= values[1].keys()):
        is_choice = len(lost) == len(fresh) == 1 and not forbids[0] and _is_choice(old, new, lost)
        return _other_choice(new, lost, fresh) if is_choice else Verdict.APART
    return _other_limit(old, new, lost, forbids[0])


def _other_limit(old: Claim, new: Claim, lost: set[str], forbids: bool) -> Verdict:
    """Two rules that differ only in a value."""
    if any(is_label(old.tokens, at) for at, token in enumerate(old.tokens) if token.stem in lost):
        return Verdict.APART
    if all(token.type in ("number", "time", "money") for token in old.tokens if token.stem in lost):
        is_limit = re.search(
            r"(?i)\b(?:than|under|over|below|above|most|least|exceed\w*|within|max\w*|limit|longer)\b", old.text
        )
        if forbids and not is_limit:
            return Verdict.APART
        return Verdict.REPLACES
    if forbids:
        return Verdict.APART
    has_one_place = terms(old.tokens) & stems("start end begin prefix suffix") and any(
        token.type == "code" for token in old.tokens if token.stem in lost
    )
    is_language = re.search(r"(?i)\b(?:answer|reply|respond|speak)\b.* in \w+\W*$", old.text)
    if has_one_place or is_language:
        return Verdict.REPLACES
    if _is_choice(old, new, lost):
        return _other_choice(new, lost, set())
    return Verdict.APART


def _other_choice(new: Claim, lost: set[str], fresh: set[str]) -> Verdict:
    """Two tools for one purpose may well both be wanted."""
    return replaces_if(
        are_opposites(lost, fresh) or re.search(r"(?i)\b(?:now|going forward|actually|only)\b", new.text)
    )


def _is_choice(old: Claim, new: Claim, lost: set[str]) -> bool:
    """Both say "use X" or "indent with X", X is what differs, and nothing but its purpose follows."""
    at = next(at for at, token in enumerate(old.tokens) if token.stem in lost)
    before, after = [t.stem for t in old.tokens[max(0, at - 2) : at]], [t.word for t in old.tokens[at + 1 : at + 2]]
    is_chosen = before[-1:] == ["use"] or before == ["indent", "with"]
    return is_chosen and after in ([], ["for"], ["as"], ["to"]) and not {"all", "every"} & {t.word for t in new.tokens}
