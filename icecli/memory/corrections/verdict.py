"""How a new memory stands to an old one."""

from enum import IntEnum


class Verdict(IntEnum):
    APART = 0
    UNSURE = 1
    REPLACES = 2
    SAME = 3


def replaces_if(is_sure: object, otherwise: Verdict = Verdict.UNSURE) -> Verdict:
    return Verdict.REPLACES if is_sure else otherwise
