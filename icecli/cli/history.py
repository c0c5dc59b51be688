"""`ice why`, `ice log` and `ice undo`."""

from collections.abc import Sequence
from typing import Annotated

import typer

from icecli.base.encoding import one_line
from icecli.cli import terminal
from icecli.cli.common import Global, Json
from icecli.cli.opening import open_for_recall, open_vault
from icecli.integrations.text import describe_story

_LINES_SHOWN = 5


def why_command(id: Annotated[str, typer.Argument(help="A memory's id.")], as_json: Json = False) -> None:
    """Show where a memory came from, what it replaced, and its commits."""
    with open_for_recall() as vault:
        story = vault.why(id)
    terminal.out_json(story) if as_json else terminal.out(describe_story(story))


def log_command(
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, help="The most operations to list.")] = 20,
    use_global: Global = False,
    as_json: Json = False,
) -> None:
    """List the vault's operations, newest first."""
    with open_vault(use_global=use_global) as vault:
        operations = vault.log(limit=limit)
    if as_json:
        terminal.out_json(operations)
        return
    for operation in operations:
        terminal.out(f"{operation.id}  {operation.time}  {operation.name}")
        print_changes(operation.added, operation.removed)


def undo_command(
    operation: Annotated[str | None, typer.Argument(help="An id from `ice log`; by default, your last.")] = None,
    use_global: Global = False,
) -> None:
    """Take back one operation, and keep all that came after it."""
    with open_vault(use_global=use_global) as vault:
        undone = vault.undo(operation)
    terminal.out(f"Undid {undone.name} {undone.id}.")
    print_changes(added=undone.removed, removed=undone.added)


def print_changes(added: Sequence[str], removed: Sequence[str]) -> None:
    for sign, texts in (("-", removed), ("+", added)):
        for text in texts[:_LINES_SHOWN]:
            terminal.out(f"  {sign} {one_line(text, 110)}")
        if len(texts) > _LINES_SHOWN:
            terminal.out(f"  {sign} and {len(texts) - _LINES_SHOWN:,} more")
