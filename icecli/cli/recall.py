"""`ice search`, `ice context` and `ice show`."""

import sys
from typing import Annotated, Literal

import typer

from icecli.base.limits import QUERY_CHARS
from icecli.cli import terminal, views
from icecli.cli.common import Agent, Json, Session, open_for_recall, text_or_stdin

AsOf = Annotated[str | None, typer.Option(metavar="DATE", help="Recall what was true, and had been said, by then.")]


def search_command(
    query: Annotated[list[str], typer.Argument(help="Words, a symbol, a path or a whole report; `-` reads stdin.")],
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, help="The most hits to print.")] = 10,
    kind: Annotated[str | None, typer.Option(help="Only this kind: code, doc, turn, tool, note, rule, task…")] = None,
    within: Annotated[str | None, typer.Option("--in", metavar="PATH", help="Only files under this.")] = None,
    depth: Annotated[
        Literal["fast", "auto", "deep"], typer.Option(help="`fast` uses words only; `deep` follows links.")
    ] = "auto",
    agent: Agent = None,
    as_of: AsOf = None,
    as_json: Json = False,
) -> None:
    """Find notes, turns and code."""
    text = text_or_stdin(" ".join(query), QUERY_CHARS)
    with open_for_recall() as vault:
        hits = vault.search(text, limit=limit, kind=kind, within=within, depth=depth, agent=agent, as_of=as_of)
    if as_json:
        terminal.out_json(hits)
    elif hits:
        views.print_hits(hits, text)
    else:
        terminal.note("No hits.")


def context_command(
    query: Annotated[
        list[str] | None, typer.Argument(help="The request; `-` reads stdin. With none, a briefing.")
    ] = None,
    budget: Annotated[int | None, typer.Option(min=1, help="Tokens in the whole output; 4,000 if unset.")] = None,
    depth: Annotated[
        Literal["pinned", "fast", "auto", "deep"],
        typer.Option(
            help="`pinned` recalls nothing, `fast` uses words only, `auto` adds vectors, `deep` follows links."
        ),
    ] = "auto",
    output_format: Annotated[
        Literal["markdown", "xml", "json", "messages"], typer.Option("--format", help="The output's shape.")
    ] = "markdown",
    session: Session = None,
    agent: Agent = None,
    as_of: AsOf = None,
    explain: Annotated[bool, typer.Option("--explain", help="Say on stderr why each item is in or out.")] = False,
) -> None:
    """Print a prompt for an agent: the rules, what is relevant, and the request."""
    text = text_or_stdin(" ".join(query or ()), QUERY_CHARS)
    with open_for_recall() as vault:
        context = vault.context(
            text, budget=budget, depth=depth, format=output_format, session=session, agent=agent, as_of=as_of
        )
    terminal.out(context.text, end="")
    if explain:
        views.print_explanation(context)
    if sys.stdout.isatty() and sys.stderr.isatty():
        views.print_budget_bar(context)


def show_command(
    reference: Annotated[str, typer.Argument(metavar="ID|PATH:LINES", help="Such as `src/app.py:10-40`.")],
    around: Annotated[int, typer.Option(min=0, max=10**6, help="Turns to show on each side of a turn.")] = 2,
    as_json: Json = False,
) -> None:
    """Print a memory, a conversation, a turn with its neighbours, or lines of an indexed file."""
    with open_for_recall() as vault:
        hit = vault.show(reference, around=around)
    if as_json:
        terminal.out_json(hit)
    else:
        terminal.out(hit.text)
