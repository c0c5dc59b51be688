"""How much a note matters, from 1 to 9. It is scored once, when the note is written."""

import re

from icecli.memory.values import literals

_BY_KIND = {"decision": 5, "preference": 5}
_GRAVE = re.compile(r"(?i)\b(?:important|critical|never|always|must|allerg\w+|production|security|deadline|legal)\b")


def importance(text: str, kind: str, meta: dict[str, str]) -> int:
    is_deliberate = "by" not in meta
    return _BY_KIND.get(kind, 4) - 1 + 2 * is_deliberate + 2 * bool(_GRAVE.search(text)) + bool(literals(text))
