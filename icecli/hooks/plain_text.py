"""Writes results as plain text for people and agents, whole or in parts."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from icecli.base.clock import local_date
from icecli.base.encoding import one_line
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


if TYPE_CHECKING:
    from icecli.sdk import Hit, Memory, Provenance


def describe_hit(hit: "Hit", chars: int) -> str:
    about = (hit.kind, "" if hit.kind in ("code", "doc") else hit.label, local_date(hit.time), hit.flag)
    more = "…" if len(hit.text) > chars else ""
    return f"{hit.id} ({', '.join(filter(None, about))})\n{hit.text[:chars]}{more}"


def describe_story(story: "Provenance") -> str:
    return "\n".join(f"{name:<12} {value}" for name, value in story_rows(story, str))


def story_rows(story: "Provenance", when: Callable[[str | None], str]) -> list[tuple[str, str]]:
    """`when` writes a time."""
    rows = [(story.memory.kind.capitalize(), _version(story.memory, when)), ("Written by", story.author)]
    if story.turn:
        rows.append(("Source", f"turn {story.turn.id} of conversation {story.turn.session}, {when(story.turn.time)}"))
        rows.append(("Quote", f"{story.turn.label}: {story.quote}"))
    elif "from" in story.memory.meta:
        rows.append(("Source", f"turn {story.memory.meta['from']}, which was forgotten or is on another machine"))
    elif "heard" in story.memory.meta:
        rows.append(("Source", f"a prompt of conversation {story.memory.meta['heard']} that is not recorded here"))
    for edit in story.hand_edits:
        commit = f"{edit.id}  {when(edit.time)}" if edit.id else "not committed yet"
        rows.append(("Hand edit", f"{commit}  Before it: {one_line(edit.removed[0])}"))
    rows += [("Replaced", _version(memory, when)) for memory in story.replaced]
    rows += [("Replaced by", _version(memory, when)) for memory in story.replaced_by]
    rows += [("Commit", f"{each.id}  {when(each.time)}  {each.name}") for each in story.operations]
    return rows


def _version(memory: "Memory", when: Callable[[str | None], str]) -> str:
    dates = " to ".join(map(when, filter(None, (memory.meta.get("at", "undated"), memory.meta.get("until")))))
    scope = f"In {memory.scope}: " if memory.scope else ""
    return f"{memory.id}  {scope}{one_line(memory.text)}  ({dates})"
