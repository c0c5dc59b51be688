"""How a context looks to a person."""

import sys
from collections import Counter

from icecli import Context, Item
from icecli.base.encoding import one_line
from icecli.cli import terminal

_BAR_WIDTH = 30
_COLOURS = ("magenta", "green", "cyan", "yellow", "blue", "red")
_LEFT_OUT_SHOWN = 12
_FEWEST_CHARS = 12


def print_explanation(context: Context) -> None:
    rows = [f"{context.tokens:,} of {context.budget:,} tokens. In:"]
    rows += [_row(f"{item.tokens:>6}", item, item.why) for item in context.items]
    if context.left_out:
        reasons = Counter(item.why for item in context.left_out)
        rows.append(f"Left out ({', '.join(f'{n} {why}' for why, n in reasons.items())}):")
        rows += [_row(" " * 6, item, f"{item.why}, {item.score:.2f}") for item in context.left_out[:_LEFT_OUT_SHOWN]]
    terminal.note("\n".join(rows), "")


def print_budget_bar(context: Context) -> None:
    from rich.text import Text

    spent: Counter[str] = Counter()
    for item in context.items:
        spent[item.section] += item.tokens
    spent["request and frame"] = max(0, context.tokens - spent.total())
    console = terminal.console(stderr=True)
    bar, legend = Text(), [Text()]
    for number, (section, tokens) in enumerate((+spent).items()):
        colour = _COLOURS[number % len(_COLOURS)]
        bar.append("█" * max(1, _BAR_WIDTH * tokens // context.budget), colour)
        entry = f"{section} {tokens:,}"
        if len(f"{legend[-1]}  {entry}") > console.width:
            legend.append(Text())
        legend[-1].append(f"  {entry}" if legend[-1] else entry, colour)
    bar.append("░" * (_BAR_WIDTH - len(bar)), "dim")
    console.print(bar + f" {context.tokens:,}/{context.budget:,}", *legend, sep="\n")


def _row(tokens: str, item: Item, why: str) -> str:
    """In a terminal the item's text gives way, so that the reason stays on its line."""
    start, end = f"{tokens}  {item.kind:<6} {item.id}", f"  ({why})"
    text = "" if item.section == "code" else f" {one_line(item.text, 60)}".rstrip()
    if sys.stderr.isatty():
        from icecli.cli.wrapping import cut

        text = cut(text, max(_FEWEST_CHARS, terminal.console(stderr=True).width - len(start + end)))
    return start + text + end
