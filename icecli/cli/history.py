"""`ice why`, `ice log` and `ice undo`."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from icecli import NotFound
from icecli.base.encoding import one_line
from icecli.cli import ids, tables, terminal
from icecli.cli.common import Global, Json
from icecli.cli.opening import open_for_recall, open_vault
from icecli.cli.tables import Cell, Column
from icecli.cli.wrapping import fold, width
from icecli.hooks.plain_text import describe_story, page, story_rows

if TYPE_CHECKING:
    from icecli.sdk import Operation

_LINES_SHOWN = 5
_LOG = (Column("id", "cyan"), Column("time", "dim"), Column("operation"), Column("changes", shrinks=True))
_SIGN_STYLES = {"-": "red", "+": "green"}


def why_command(id: Annotated[str, typer.Argument(help="A memory's id.")], as_json: Json = False) -> None:
    """Show where a memory came from, what it replaced, and its commits."""
    with open_for_recall() as vault:
        try:
            story = vault.why(id)
        except NotFound as missing:
            raise ids.operation_elsewhere(vault, id) or missing from None
    if as_json:
        terminal.out_json(story)
    elif tables.wanted():
        tables.page(tables.fields(story_rows(story, tables.local_time)))
    else:
        terminal.out(describe_story(story))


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
    elif tables.wanted():
        tables.page(tables.table(_LOG, [row for operation in operations for row in _log_rows(operation)]))
    else:
        for operation in operations:
            terminal.out(f"{operation.id}  {operation.time}  {operation.name}")
            _print_changes(operation.added, operation.removed)


def undo_command(
    operation: Annotated[str | None, typer.Argument(help="An id from `ice log`; by default, your last.")] = None,
    use_global: Global = False,
) -> None:
    """Take back one operation, and keep all that came after it."""
    with open_vault(use_global=use_global) as vault:
        try:
            undone = vault.undo(operation)
        except NotFound as missing:
            id_ = operation or ""
            raise ids.operation_elsewhere(vault, id_) or ids.not_an_operation(id_) or missing from None
    terminal.out(f"Undid {undone.name} {undone.id}.")
    _print_changes(added=undone.removed, removed=undone.added)


def print_operation(operation: "Operation", as_json: bool, lines: str | None, grep: str | None) -> None:
    """With every change, where `ice log` has the first few."""
    if as_json:
        terminal.out_json(operation)
        return
    time = tables.local_time(operation.time) if tables.wanted() else operation.time
    rows = [f"{operation.id}  {time}  {operation.name}"]
    rows += [f"  - {one_line(text)}" for text in operation.removed]
    rows += [f"  + {one_line(text)}" for text in operation.added]
    text = page("\n".join(rows), lines, grep).removesuffix("\n")
    tables.page(fold(text, width(), hang=2) if tables.wanted() else text)


def _log_rows(operation: "Operation") -> list[list[Cell]]:
    changes = _changes(operation.added, operation.removed, f" (`ice show {operation.id}`)")
    first, *rest = [(f"{sign} {text}", _SIGN_STYLES[sign]) for sign, text in changes] or [("", "")]
    rows: list[list[Cell]] = [["", "", "", change] for change in rest]
    return [[operation.id, tables.local_time(operation.time), operation.name, first], *rows]


def _print_changes(added: Sequence[str], removed: Sequence[str]) -> None:
    for sign, text in _changes(added, removed):
        terminal.out(tables.fit(f"  {sign} {text if tables.wanted() else one_line(text, 110)}"))


def _changes(added: Sequence[str], removed: Sequence[str], way_to_the_rest: str = "") -> Iterator[tuple[str, str]]:
    for sign, texts in (("-", removed), ("+", added)):
        yield from ((sign, one_line(text)) for text in texts[:_LINES_SHOWN])
        if len(texts) > _LINES_SHOWN:
            yield sign, f"and {len(texts) - _LINES_SHOWN:,} more{way_to_the_rest}"
