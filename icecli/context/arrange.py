"""Puts chosen items in reading order, and joins neighbours."""

from collections.abc import Sequence
from dataclasses import replace

from icecli.context.item import SECTIONS, Item


def arrange(chosen: Sequence[Item]) -> list[Item]:
    """`chosen` is best first. Files keep that order, with each one's parts in line order."""
    first_seen: dict[str, int] = {}
    for rank, item in enumerate(chosen):
        if item.section == "code":
            first_seen.setdefault(item.label, rank)

    def place(item: Item) -> tuple[int, str, int, int]:
        within = (first_seen[item.label], item.start_line) if item.section == "code" else (0, 0)
        return SECTIONS.index(item.section), item.path if item.kind == "folder" else "", *within

    arranged: list[Item] = []
    for item in sorted(chosen, key=place):
        if arranged and _adjoins(arranged[-1], item):
            arranged[-1] = _join(arranged[-1], item)
        else:
            arranged.append(item)
    return arranged


def _adjoins(above: Item, below: Item) -> bool:
    same_file = above.section == below.section == "code" and above.label == below.label
    return same_file and above.end_line < below.start_line == above._next_line


def _join(above: Item, below: Item) -> Item:
    best = max(above, below, key=lambda item: item.score)
    return replace(
        best,
        id=f"{above.label}:{above.start_line}-{below.end_line}",
        text=above.text + "\n" * (below.start_line - above.end_line) + below.text,
        start_line=above.start_line,
        end_line=below.end_line,
        tokens=above.tokens + below.tokens,
        _next_line=below._next_line,
    )
