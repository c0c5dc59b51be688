"""Cuts down what is too long for the room that is left."""

import re
from dataclasses import replace

from icecli.base.terms import content_terms
from icecli.context.item import Item
from icecli.context.passages import GAP
from icecli.workspace import roles


def shorten(item: Item, request: str, keep: float) -> Item | None:
    """The run of lines or sentences, `keep` of the whole, that has most of the request's words."""
    if item.session:
        return _shorten_turn(item, request, keep)
    lines = item.text.split("\n")
    if item.section != "code" or len(lines) != item.end_line - item.start_line + 1:
        return None  # A memory is whole or absent, and an extract's lines cannot be numbered.
    if roles.extension(item.path) in roles.EXTRACTED | roles.TABLES:
        return None  # It would lose its page, heading or header.
    start, end = _best_run(lines, request, keep * len(item.text))
    if start == end:
        return None
    first, last = item.start_line + start, item.start_line + end - 1
    text, why = "\n".join(lines[start:end]), f"{item.why}, shortened"
    return replace(
        item, id=f"{item.label}:{first}-{last}", text=text, start_line=first, end_line=last, why=why, _next_line=0
    )


def _shorten_turn(item: Item, request: str, keep: float) -> Item | None:
    pieces = re.findall(r"(?s).{1,300}?(?:[.!?]\s+|\n|$)|.{300}", item.text.removesuffix(GAP))
    start, end = _best_run(pieces, request, keep * len(item.text))
    cut_before = f"{GAP} " if start > 0 else ""
    text = cut_before + "".join(pieces[start:end]).strip() + f" [… ice show {item.id}]"
    return replace(item, text=text, why=f"{item.why}, shortened", _spans=()) if end > start else None


def _best_run(lines: list[str], request: str, chars: float) -> tuple[int, int]:
    wanted = content_terms(request)
    held = [wanted & content_terms(line) for line in lines]
    best: tuple[int, int, int] = (-1, 0, 0)
    for start in [0, *(at for at, found in enumerate(held) if found)][:200]:
        end, size = start, 0
        while end < len(lines) and (size := size + len(lines[end]) + 1) <= chars:
            end += 1
        found = len(set().union(*held[start:end]))
        if held[start]:  # Prefer a run that opens with a match.
            found += 1
        if end > start and found > best[0]:
            best = found, start, end
    return best[1:]
