"""How hits and contexts look to a person."""

import re
import sys
from collections import Counter

from icecli import Context, Hit, Item
from icecli.base.clock import local_date
from icecli.base.encoding import one_line, printable
from icecli.base.terms import WORD, content_terms, index_terms, query_terms
from icecli.cli import terminal

_PREVIEW_LINES = 4
_PREVIEW_WIDTH = 200
_BAR_WIDTH = 30
_COLOURS = ("magenta", "green", "cyan", "yellow", "blue", "red")
_LEFT_OUT_SHOWN = 12


def print_hits(hits: list[Hit], query: str) -> None:
    terms = content_terms(query)
    for hit in hits:
        is_file = hit.kind in ("code", "doc")
        heading = hit.id if is_file else " ".join(filter(None, (hit.id, hit.label, local_date(hit.time))))
        about = f"  {hit.kind} {hit.score:.2f}, {hit.why}" + (f" [{hit.flag}]" if hit.flag else "")
        lines = _preview(hit, terms, numbered=is_file)
        if sys.stdout.isatty():
            _print_coloured(heading, about, lines, terms)
        else:
            terminal.out("\n".join([heading + about, *(margin + line for margin, line in lines), ""]))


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
        legend.append(f"  {section} {tokens:,}", colour)
    bar.append("░" * (_BAR_WIDTH - len(bar)), "dim")
    terminal.console(stderr=True).print(bar + f" {context.tokens:,}/{context.budget:,}" + legend)


def _name(item: Item) -> str:
    return item.id if item.section == "code" else f"{item.id} {one_line(item.text, 60)}".strip()


def _preview(hit: Hit, terms: set[str], numbered: bool) -> list[tuple[str, str]]:
    """The lines that hold most of the query, each with its margin."""
    lines = printable(hit.text).split("\n")
    numbered = numbered and len(lines) == hit.end_line - hit.start_line + 1
    held = {at: len(terms & set(index_terms(line).split())) for at, line in enumerate(lines) if line.strip()}
    best = sorted(sorted(held, key=lambda at: -held[at])[:_PREVIEW_LINES])
    width = _PREVIEW_WIDTH if numbered else 4 * _PREVIEW_WIDTH
    return [(f"{hit.start_line + at:>6}  " if numbered else "  ", one_line(lines[at], width)) for at in best]


def _print_coloured(heading: str, about: str, lines: list[tuple[str, str]], terms: set[str]) -> None:
    from rich.text import Text

    console = terminal.console()
    console.print(Text.assemble((printable(heading), "bold cyan"), (printable(about), "dim")))
    for margin, line in lines:
        text = Text(line)
        for word in re.finditer(WORD, line):
            found = terms.intersection(query_terms(word[0]))
            if found and word[0].isascii():
                text.stylize("bold yellow", *word.span())
            elif found:
                text.highlight_words(found, "bold yellow", case_sensitive=False)
        console.print(Text.assemble((margin, "dim"), text))
    console.print()
