"""Cuts a long tool output down to the lines that matter."""

import re

_TROUBLE = re.compile(r"(?i)error|exception|fail|fatal|panic|traceback|denied|not found|no such")
_LINE_CHARS = 200


def excerpt(text: str, chars: int) -> str:
    """Errors first, then the end, then the beginning."""
    lines = text.split("\n")
    trouble = [at for at, line in enumerate(lines) if _TROUBLE.search(line)]
    last = len(lines) - 1
    kept: set[int] = set()
    for at in [0, last, *trouble[:10], *range(last, max(0, last - 5), -1), *range(min(last, 40))]:
        if at not in kept and (chars := chars - min(len(lines[at]), _LINE_CHARS) - 1) >= 0:
            kept.add(at)
    return "\n".join(("…\n" if at and at - 1 not in kept else "") + lines[at][:_LINE_CHARS] for at in sorted(kept))
