"""Reads the rules file as an outline: a rule means what it does only under all of its headings."""

import re
from dataclasses import replace

from icecli.vault.layout import GENERAL, says_nothing_of_rules
from icecli.vault.markdown import Block, Heading

_SEPARATOR = " / "
_LEAD_IN = re.compile(r"(\*\*|__)[^\n*_]+\1:?|[^\n]+:")
_OPENS_A_SECTION = re.compile(r"(?i)(?::|\bdo (?:this|these)|\bthe following)$")
_NAMES_A_SECTION = re.compile(
    r"(?i)[a-z]+|(?:when|while|before|after|in|on|for|about) \S+|\S+ (?:rules|constraints|style|conventions|guidelines)"
)


def ancestries(headings: list[Heading]) -> list[list[Heading]]:
    """For each heading, those that it stands under, outermost first, and then itself."""
    found: list[list[Heading]] = []
    for heading in headings:
        above = found[-1] if found else []
        found.append([*(each for each in above if each.level < heading.level), heading])
    return found


def title(ancestry: list[Heading]) -> str:
    """Such as `Frontend / Tests`. A standard heading at the start, as `Constraints` is, adds nothing."""
    texts = [heading.text for heading in ancestry]
    while len(texts) > 1 and says_nothing_of_rules(texts[0]):
        del texts[0]
    return _SEPARATOR.join(texts)


def outlined(blocks: list[Block], headings: list[Heading]) -> list[Block]:
    """Each block with its whole title as its heading. A rule typed as a heading, with nothing under it, is added."""
    chains, placed = ancestries(headings), []
    has_one_general = sum(heading.text == GENERAL for heading in headings) == 1
    used: set[int] = set()
    passed = 0
    for block in blocks:
        while passed < len(headings) and headings[passed].line < block.start:
            passed += 1
        chain = chains[passed - 1] if passed else []
        if has_one_general and block.mark and chain and (chain[-1].level, chain[-1].text) == (2, GENERAL):
            chain = chain[-1:]  # Version 0.1 put this heading at the end, under whichever `#` came last.
        used.update(heading.line for heading in chain)
        placed.append(replace(block, heading=title(chain)))
    placed = _under_lead_ins(placed)
    for chain in reversed(chains):
        heading, above = chain[-1], title(chain[:-1])
        if heading.line not in used and _is_a_rule(heading.text, above):
            used.update(each.line for each in chain)
            placed.append(Block(heading.line, heading.line + 1, heading.text, above, is_item=True))
    return sorted(placed, key=lambda block: block.start)


def _under_lead_ins(blocks: list[Block]) -> list[Block]:
    """A line such as `Never do these:` is a heading to the list after it. What `ice` wrote stands by itself."""
    lead: Block | None = None
    for block in blocks:
        if not block.is_item:
            lead = block if _LEAD_IN.fullmatch(block.text) else None
        elif lead is None or block.heading != lead.heading:
            lead = None
        elif not block.mark:
            lead.is_lead_in = True
            above = [] if says_nothing_of_rules(block.heading) else [block.heading]
            block.heading = _SEPARATOR.join([*above, lead.text.strip("*_: ")])
    return blocks


def _is_a_rule(text: str, above: str) -> bool:
    """As against the name of a section that is empty. In doubt it is one: a lost rule costs more than a stray line."""
    if says_nothing_of_rules(text) or _OPENS_A_SECTION.search(text):
        return False
    is_in_a_ban = bool(re.search(r"(?i)\b(?:never|not|no|don.?t|avoid|forbidden|banned)\b", above))
    return is_in_a_ban or not _NAMES_A_SECTION.fullmatch(text)
