"""How a context looks to a person."""

from collections import Counter

from icecli import Context, Item
from icecli.base.encoding import one_line
from icecli.cli import terminal

_BAR_WIDTH = 30
_COLOURS = ("magenta", "green", "cyan", "yellow", "blue", "red")
_LEFT_OUT_SHOWN = 12


def print_explanation(context: Context) -> None:
    rows = [f"{context.tokens:,} of {context.budget:,} tokens. In:"]
    rows += [f"{item.tokens:>6}  {item.kind:<6} {_name(item)}  ({item.why})" for item in context.items]
    if context.left_out:
        reasons = Counter(item.why for item in context.left_out)
        rows.append(f"Left out ({', '.join(f'{n} {why}' for why, n in reasons.items())}):")
        shown = context.left_out[:_LEFT_OUT_SHOWN]
        rows += [f"{'':>6}  {item.kind:<6} {_name(item)}  ({item.why}, {item.score:.2f})" for item in shown]
    terminal.note("\n".join(rows), "")


def print_budget_bar(context: Context) -> None:
    from rich.text import Text

    spent: Counter[str] = Counter()
    for item in context.items:
        spent[item.section] += item.tokens
    spent["request and frame"] = max(0, context.tokens - spent.total())
    bar, legend = Text(), Text()
    for number, (section, tokens) in enumerate((+spent).items()):
        colour = _COLOURS[number % len(_COLOURS)]
        bar.append("█" * max(1, _BAR_WIDTH * tokens // context.budget), colour)
        legend.append(("  " if legend else "") + f"{section} {tokens:,}", colour)
    bar.append("░" * (_BAR_WIDTH - len(bar)), "dim")
    terminal.console(stderr=True).print(bar + f" {context.tokens:,}/{context.budget:,}\n" + legend)


def _name(item: Item) -> str:
    return item.id if item.section == "code" else f"{item.id} {one_line(item.text, 60)}".strip()
