"""`ice search`, `ice context` and `ice show`."""

import re
import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from icecli import Hit, NotFound, Vault
from icecli.cli import history, hits, ids, tables, terminal, views
from icecli.cli.common import Agent, Json, Session
from icecli.cli.opening import open_for_recall, read_text
from icecli.hooks.plain_text import page
from icecli.models.encoder import preload

if TYPE_CHECKING:
    from icecli.sdk import Operation

AsOf = Annotated[
    str | None,
    typer.Option(
        metavar="DATE", help="Recall the notes that held, and the turns said, by then. Rules and files are today's."
    ),
]


def search_command(
    query: Annotated[list[str], typer.Argument(help="Words, a symbol, a path or a whole report; `-` reads stdin.")],
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, help="The most hits to print.")] = 10,
    kind: Annotated[
        str | None,
        typer.Option(help="Only this kind: code, doc, commit, turn, tool, or a kind of memory, such as rule or note."),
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
    """Find notes, turns, code and commits, best first."""
    text = read_text(query)
    with open_for_recall() as vault:
        found = vault.search(text, limit=limit, kind=kind, within=within, depth=depth, agent=agent, as_of=as_of)
        sessions = vault.sessions() if tables.wanted() and any(hit.session for hit in found) else []
    if as_json:
        terminal.out_json(found)
    elif not found:
        terminal.note("No hits.")
    elif tables.wanted():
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
        typer.Option("--format", help="The output's shape; --json is short for `--format json`."),
    ] = "markdown",
    session: Session = None,
    agent: Agent = None,
    as_of: AsOf = None,
    explain: Annotated[bool, typer.Option("--explain", help="Say on stderr why each item is in or out.")] = False,
) -> None:
    """Print a prompt for an agent: the rules, what is relevant, and the request."""
    text = read_text(query or [])
    preload(encoder=bool(text) and depth in ("auto", "deep"))
    with open_for_recall() as vault:
        context = vault.context(
            text, budget=budget, depth=depth, format=output_format, session=session, agent=agent, as_of=as_of
        )
    if tables.wanted():
        tables.page(context.text.removesuffix("\n"))
    else:
        terminal.out(context.text, end="")
    if explain:
        views.print_explanation(context)
    if tables.wanted() and sys.stderr.isatty():
        views.print_budget_bar(context)


def show_command(
    reference: Annotated[str, typer.Argument(metavar="ID|PATH:LINES|NAME", help="Such as `src/app.py:10-40`.")],
    around: Annotated[int, typer.Option(min=0, max=10**6, help="Turns to show on each side of a turn.")] = 2,
    lines: Annotated[str | None, typer.Option(metavar="FIRST-LAST", help="Only these lines.")] = None,
    grep: Annotated[str | None, typer.Option(metavar="PATTERN", help="Only the lines that match.")] = None,
    state: Annotated[bool, typer.Option("--state", help="Of a tool call: running, succeeded or failed.")] = False,
    agent: Agent = None,
    as_json: Json = False,
) -> None:
    """Print a memory, a conversation, a turn, a tool's whole output, lines of a file, or what is known of a name."""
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
    if tables.wanted():
        return hits.page_whole(found, text.removesuffix("\n"))
    if found.kind == "tool":
        return terminal.out_bytes(text.encode("utf-8", "surrogateescape"))
    return terminal.out(text.removesuffix("\n"))


def _look_up(
    vault: Vault, reference: str, around: int, lines: str | None, agent: str | None
) -> tuple["Hit | Operation", str | None]:
    """A handle takes `:LINES` as a path does."""
    try:
        return vault.show(reference, around=around, agent=agent), lines
    except NotFound:
        if span := re.fullmatch(r"(\w{4,10}):([\d-]+)", reference):
            return vault.show(span[1]), span[2]
        if found := ids.look_further(vault, reference):
            return found, lines
        raise
