"""Puts chosen items in reading order, and joins neighbours."""

from collections.abc import Sequence
from dataclasses import replace

from icecli.context.item import SECTIONS, TURN_SECTIONS, Item
from icecli.context.passages import join_passages, of_one_turn


def arrange(chosen: Sequence[Item]) -> list[Item]:
    """`chosen` is best first. Files keep that order, each in line order; turns go in the order spoken."""
    first_seen: dict[str, int] = {}
    started: dict[str, str] = {}
    for rank, item in enumerate(chosen):
        if item.section == "code":
            first_seen.setdefault(item.label, rank)
        elif item.section in TURN_SECTIONS:
            started[item.path] = min(started.get(item.path, "~"), item.time or "")

    def place(item: Item) -> tuple[int, str, int, int]:
        section = SECTIONS.index(item.section)
        if item.section == "code":
            return section, "pointers" if item._is_pointer else "", first_seen[item.label], item.start_line
        if item.section in TURN_SECTIONS:
            return section, started[item.path] + item.path, 0, item.start_line
        folder = item.path if item.kind == "folder" else item.paths
        line = item.start_line if item.section == "digest" or item.paths else 0
        return section, folder, 0, line

    arranged: list[Item] = []
    for item in sorted([*chosen, *rules_brought(chosen)], key=place):
        if arranged and of_one_turn(arranged[-1], item):
            arranged[-1] = join_passages(arranged[-1], item)
        elif arranged and _adjoins(arranged[-1], item):
            arranged[-1] = _join(arranged[-1], item)
        else:
            arranged.append(item)
    return arranged


def rules_brought(chosen: Sequence[Item]) -> list[Item]:
    """The scoped rules of the chosen files, each once, but for those that were chosen themselves."""
    brought = {(rule.section, rule.id): rule for item in chosen for rule in item._rules}
    present = {(item.section, item.id) for item in chosen}
    return [rule for key, rule in brought.items() if key not in present]


def _adjoins(above: Item, below: Item) -> bool:
    same_file = above.section == below.section == "code" and above.label == below.label
    return same_file and not below._is_pointer and above.end_line < below.start_line == above._next_line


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
