"""Parts of a long text, by line numbers or by a pattern."""

import re

from icecli.base.errors import BadArgument, IceError


def page(text: str, lines: str | None, grep: str | None) -> str:
    """Lines keep their ends. Those that `grep` finds, as plain text or as a pattern, get their numbers."""
    numbered = list(enumerate(re.findall(r"[^\n]*\n|[^\n]+", text), 1))
    if lines is not None:
        span = re.fullmatch(r"(\d{1,9})(?:([-:])(\d{0,9}))?", lines.strip())
        if span is None:
            raise BadArgument(f"{lines!r} is no range of lines.", "Give FIRST-LAST, such as 10-40.")
        first = int(span[1])
        last = int(span[3] or len(numbered)) if span[2] else first
        if not 1 <= first <= min(last, len(numbered)):
            raise IceError(f"There are no lines {lines}.", f"Ask for FIRST-LAST within 1-{len(numbered)}.")
        numbered = numbered[first - 1 : last]
    if grep is None:
        return "".join(line for _, line in numbered)
    try:
        pattern = re.compile(f"{re.escape(grep)}|(?:{grep})", re.I)
    except re.error:
        pattern = re.compile(re.escape(grep), re.I)
    return "".join(f"{number}: {line}" for number, line in numbered if pattern.search(line))
