"""Cuts down what is too long for the room that is left."""

from dataclasses import replace

from icecli.base.terms import content_terms
from icecli.context.item import Item

_CUT = "\n[…]\n"


def shorten(item: Item, request: str, keep: float) -> Item | None:
    """The run of a file's lines, `keep` of the whole, that has most of the request's words."""
    lines = item.text.split("\n")
    if item.section != "code" or len(lines) != item.end_line - item.start_line + 1:
        return None  # A memory is whole or absent, and an extract's lines cannot be numbered.
    wanted = content_terms(request)
    held = [wanted & content_terms(line) for line in lines]
    best: tuple[int, int, int] = (-1, 0, 0)
    for start in (at for at, line in enumerate(lines) if line.strip()):
        end, size = start, 0
        while end < len(lines) and (size := size + len(lines[end]) + 1) <= keep * len(item.text):
            end += 1
        found = len(set().union(*held[start:end])) + bool(held[start])
        if end > start and found > best[0]:
            best = found, start, end
    _, start, end = best
    if start == end:
        return None
    first, last = item.start_line + start, item.start_line + end - 1
    return replace(
        item,
        id=f"{item.label}:{first}-{last}",
        text="\n".join(lines[start:end]),
        start_line=first,
        end_line=last,
        why=item.why.removesuffix(", shortened") + ", shortened",
        _next_line=0,
    )


def shorten_request(request: str, keep: int) -> str:
    """Its beginning and its end, where a report has its title and its error."""
    if len(request) <= keep + len(_CUT):
        return request
    return request[: keep - keep // 3] + _CUT + request[len(request) - keep // 3 :]
