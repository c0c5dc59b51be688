"""`ice search`, `ice context` and `ice show`."""

import re
import sys
from collections import Counter
from dataclasses import replace
from itertools import cycle
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from icecli import Context, Hit, Item, NotFound, Vault
from icecli.base.encoding import one_line
from icecli.cli import completion, history, hits, terminal
from icecli.cli.common import Agent, Json, Session, open_for_recall, read_text
from icecli.hooks.plain_text import page
from icecli.models.encoder import preload

if TYPE_CHECKING:
    from icecli.sdk import Operation

AsOf = Annotated[
    str | None,
    typer.Option(metavar="DATE", help="Recall notes and turns as they were on this date. Rules and files are today's."),
]


def search_command(
    query: Annotated[list[str], typer.Argument(help="Words, a symbol, a path or a whole report; `-` reads stdin.")],
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, help="The most hits to print.")] = 10,
    kind: Annotated[
        str | None,
        typer.Option(
            autocompletion=completion.kinds,
            help="Only this kind: code, doc, commit, turn, tool, or a kind of memory, such as rule or note.",
        ),
    ] = None,
    within: Annotated[str | None, typer.Option("--in", metavar="PATH", help="Only files under this.")] = None,
    depth: Annotated[
        Literal["fast", "auto", "deep"],
        typer.Option(help="`fast` uses words only, `auto` adds vectors, `deep` follows links."),
    ] = "auto",
    agent: Agent = None,
    as_of: AsOf = None,
    explain: Annotated[bool, typer.Option("--explain", help="Show each hit's score, as a pipe always does.")] = False,
    as_json: Json = False,
) -> None:
    """Find notes, turns, code and commits.

    \b
    Examples:
      ice search where are retries configured
      ice search parse_config --kind code --in src
      pytest 2>&1 | ice search -  # Find the code behind a failure
    """
    text = read_text(query)
    with open_for_recall() as vault:
        found = vault.search(text, limit=limit, kind=kind, within=within, depth=depth, agent=agent, as_of=as_of)
        sessions = vault.sessions() if terminal.is_tty() and any(hit.session for hit in found) else []
    if as_json:
        terminal.out_json(found)
    elif not found:
        terminal.note("No hits.")
    elif terminal.is_tty():
        hits.page_hits(found, text, {each.id: each.title or each.name for each in sessions}, explain)
    else:
        hits.print_plainly(found, text)


def context_command(
    query: Annotated[
        list[str] | None, typer.Argument(help="The request; `-` reads stdin. With none, a briefing.")
    ] = None,
    budget: Annotated[
        int | None,
        typer.Option(
            min=1, help="The most tokens in the whole output; by default, the vault's setting, 4,000 at first."
        ),
    ] = None,
    depth: Annotated[
        Literal["pinned", "fast", "auto", "deep"],
        typer.Option(
            help="`pinned` recalls nothing, `fast` uses words only, `auto` adds vectors, `deep` follows links."
        ),
    ] = "auto",
    output_format: Annotated[
        Literal["markdown", "xml", "json", "messages"],
        typer.Option("--format", help="The output format."),
    ] = "markdown",
    session: Session = None,
    agent: Agent = None,
    as_of: AsOf = None,
    explain: Annotated[bool, typer.Option("--explain", help="Say on stderr why each item is in or out.")] = False,
    as_json: Json = False,
) -> None:
    """Print a prompt for an agent, within a token budget.

    The prompt holds the rules, what is relevant to the request, and the request.

    \b
    Examples:
      ice context "why does login time out?" --budget 2k
      git diff | ice context "review this" -  # Add a patch to the request
      ice context  # A briefing, for the start of a conversation
    """
    text = read_text(query or [])
    output_format = "json" if as_json else output_format
    preload(encoder=bool(text) and depth in ("auto", "deep"))
    with open_for_recall() as vault:
        context = vault.context(
            text, budget=budget, depth=depth, format=output_format, session=session, agent=agent, as_of=as_of
        )
    if terminal.is_tty():
        terminal.page(context.text.removesuffix("\n"))
    else:
        terminal.out(context.text, end="")
    if explain:
        print_explanation(context)
    if terminal.is_tty() and sys.stderr.isatty():
        print_budget_bar(context)


def show_command(
    reference: Annotated[
        str,
        typer.Argument(
            metavar="ID|PATH:LINES|NAME",
            autocompletion=completion.showable,
            help="Such as `src/app.py:10-40`.",
        ),
    ],
    around: Annotated[int, typer.Option(min=0, max=10**6, help="Turns to show on each side, without tool calls.")] = 2,
    lines: Annotated[str | None, typer.Option(metavar="FIRST-LAST", help="Only these lines.")] = None,
    grep: Annotated[str | None, typer.Option(metavar="PATTERN", help="Only the lines that match.")] = None,
    state: Annotated[bool, typer.Option("--state", help="Of a tool call: running, succeeded or failed.")] = False,
    agent: Agent = None,
    as_json: Json = False,
) -> None:
    """Print a memory, lines of a file, or anything with an id.

    It also prints conversations, turns, a tool's whole output, and what is known about a name.

    \b
    Examples:
      ice show src/app.py:10-40
      ice show parse_config  # What is known of a name
      # Part of a tool's output, by the id in its digest
      ice show k3f9 --grep FAILED
    """
    with open_for_recall() as vault:
        if state:
            call = vault.tool_call(reference)
            return terminal.out_json(call) if as_json else terminal.out(call.status)
        found, lines = _look_up(vault, reference, around, lines, agent)
        if not isinstance(found, Hit):
            return history.print_operation(found, as_json, lines, grep)
        text = found.text
        if found.kind == "tool" and not as_json and found.source == str(vault.path):
            text = vault.tool_output(found.id).decode("utf-8", "surrogateescape")
    text = page(text, lines, grep)
    if as_json:
        return terminal.out_json(replace(found, text=text))
    if terminal.is_tty():
        return hits.page_whole(found, text.removesuffix("\n"))
    if found.kind == "tool":
        return terminal.out_bytes(text.encode("utf-8", "surrogateescape"))
    return terminal.out(text.removesuffix("\n"))


def _look_up(
    vault: Vault, reference: str, around: int, lines: str | None, agent: str | None
) -> tuple["Hit | Operation", str | None]:
    """Find what `reference` names, and the lines asked for. An id takes `:LINES`, as a path does."""
    try:
        return vault.show(reference, around=around, agent=agent), lines
    except NotFound:
        if span := re.fullmatch(r"(\w{4,10}):([\d-]+)", reference):
            return vault.show(span[1]), span[2]
        if found := history.look_further(vault, reference):
            return found, lines
        raise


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
    bar, legend = Text(), []
    for (section, tokens), colour in zip((+spent).items(), cycle(_COLOURS)):
        bar.append("█" * max(1, _BAR_WIDTH * tokens // context.budget), colour)
        legend.append(Text(f"{section} {tokens:,}", colour))
    bar.append("░" * (_BAR_WIDTH - len(bar)), "dim")
    console.print(bar + f" {context.tokens:,}/{context.budget:,}", Text("  ").join(legend), sep="\n", soft_wrap=False)


def _row(tokens: str, item: Item, why: str) -> str:
    """Describe one item. In a terminal its text is cut, so that the reason stays on the same line."""
    start, end = f"{tokens}  {item.kind:<6} {item.id}", f"  ({why})"
    text = "" if item.section == "code" else f" {one_line(item.text, 60)}".rstrip()
    if sys.stderr.isatty():
        text = terminal.cut(text, max(_FEWEST_CHARS, terminal.console(stderr=True).width - len(start + end)))
    return start + text + end
