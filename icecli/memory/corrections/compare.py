"""Whether a new note corrects an old one, or only looks like it. In doubt, it is UNSURE, and both are kept."""

import re

from icecli.memory.corrections.claims import Claim, Token, read_claim, terms
from icecli.memory.corrections.doubts import could_both_hold
from icecli.memory.corrections.lexicon import ADDS, EVENTS, NO_SUBJECT, UPDATES
from icecli.memory.corrections.rephrased import rephrased, tells_of_change
from icecli.memory.corrections.restated import restated
from icecli.memory.corrections.verdict import Verdict

_LONGEST = 300


def compare(old_text: str, new_text: str) -> Verdict:
    if len(old_text) > _LONGEST or len(new_text) > _LONGEST:
        return Verdict.APART
    old, new = read_claim(old_text), read_claim(new_text)
    before, after = _statement(old), _statement(new)
    if [token.stem for token in before] == [token.stem for token in after]:
        return Verdict.SAME if before else Verdict.APART
    has_no_subject = old.subject and terms(old.subject) <= NO_SUBJECT
    if has_no_subject or (ADDS.search(new.text) and not ADDS.search(old.text)):
        return Verdict.APART
    is_change = tells_of_change(old, new)
    if not is_change and (EVENTS.search(old.text) or EVENTS.search(new.text)):
        return Verdict.APART  # What happened stays true.
    announced = is_change or bool(UPDATES.search(new.text) and not UPDATES.search(old.text))
    verdict = restated(old, before, after, announced)
    verdict = rephrased(old, new, announced) if verdict is None else verdict
    return Verdict.UNSURE if verdict == Verdict.REPLACES and could_both_hold(old, new, is_change) else verdict


def _statement(claim: Claim) -> tuple[Token, ...]:
    """Less the words that only say that it is news."""
    kept = read_claim(
        re.sub(r"(?i)^(?:actually|correction|update|sorry)\W+|\b(?:now|actually|currently) ", "", claim.text)
    )
    return tuple(token for token in kept.tokens if token.word not in (",", "now", "do", "does"))
