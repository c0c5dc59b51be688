"""`ice why`, `ice log` and `ice undo`, and finding an id that belongs to another vault or another command."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from icecli import Hit, NotFound, Vault, VaultNotFound
from icecli.base.encoding import one_line
from icecli.cli import completion, terminal
from icecli.cli.common import Global, Json, open_for_recall, open_vault
from icecli.cli.terminal import Cell
from icecli.hooks.plain_text import describe_story, page, story_rows

if TYPE_CHECKING:
    from icecli.sdk import Operation

_LINES_SHOWN = 5
_SIGN_STYLES = {"-": "red", "+": "green"}


def why_command(
    id: Annotated[str, typer.Argument(autocompletion=completion.memories, help="A memory's id.")],
    as_json: Json = False,
) -> None:
    """Show where a memory came from.

    \b
    Examples:
      ice why k3f9  # An id from `ice list`, or a unique start of one
    """
    with open_for_recall() as vault:
        try:
            story = vault.why(id)
        except NotFound as missing:
            raise operation_elsewhere(vault, id) or missing from None
    if as_json:
        terminal.out_json(story)
    elif terminal.is_tty():
        terminal.page(terminal.fields(story_rows(story, terminal.local_time)))
    else:
        terminal.out(describe_story(story))


def log_command(
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, help="The most operations to list.")] = 20,
    use_global: Global = False,
    as_json: Json = False,
) -> None:
    """List the vault's operations.

    \b
    Examples:
      ice log -n 5
    """
    with open_vault(use_global=use_global) as vault:
        operations = vault.log(limit=limit)
    if as_json:
        terminal.out_json(operations)
    elif terminal.is_tty():
        rows = [row for operation in operations for row in _log_rows(operation)]
        terminal.page(terminal.table(("id", "time", "operation", "changes"), rows, shrink="changes"))
    else:
        for operation in operations:
            terminal.out(f"{operation.id}  {operation.time}  {operation.name}")
            _print_changes(operation.added, operation.removed)


def undo_command(
    operation: Annotated[
        str | None,
        typer.Argument(autocompletion=completion.operations, help="An id from `ice log`; by default, your last."),
    ] = None,
    use_global: Global = False,
) -> None:
    """Take back one operation.

    Later operations are kept.

    \b
    Examples:
      ice undo
      ice undo 4be1c07  # An earlier operation, by its id in `ice log`
    """
    with open_vault(use_global=use_global) as vault:
        try:
            undone = vault.undo(operation)
        except NotFound as missing:
            id_ = operation or ""
            raise operation_elsewhere(vault, id_) or not_an_operation(id_) or missing from None
    terminal.out(f"Undid {undone.name} {undone.id}.")
    _print_changes(added=undone.removed, removed=undone.added)


def print_operation(operation: "Operation", as_json: bool, lines: str | None, grep: str | None) -> None:
    """Print an operation with all its changes. `ice log` shows only the first few."""
    if as_json:
        terminal.out_json(operation)
        return
    time = terminal.local_time(operation.time) if terminal.is_tty() else operation.time
    rows = [f"{operation.id}  {time}  {operation.name}"]
    rows += [f"  - {one_line(text)}" for text in operation.removed]
    rows += [f"  + {one_line(text)}" for text in operation.added]
    text = page("\n".join(rows), lines, grep).removesuffix("\n")
    terminal.page(terminal.wrap(text) if terminal.is_tty() else text)


def _log_rows(operation: "Operation") -> list[list[Cell]]:
    changes = _changes(operation.added, operation.removed, f" (`ice show {operation.id}`)")
    first, *rest = [(f"{sign} {text}", _SIGN_STYLES[sign]) for sign, text in changes] or [("", "")]
    rows: list[list[Cell]] = [["", "", "", change] for change in rest]
    return [[operation.id, terminal.local_time(operation.time), operation.name, first], *rows]


def _print_changes(added: Sequence[str], removed: Sequence[str]) -> None:
    for sign, text in _changes(added, removed):
        terminal.out(terminal.fit(f"  {sign} {text if terminal.is_tty() else one_line(text, 110)}"))


def _changes(added: Sequence[str], removed: Sequence[str], way_to_the_rest: str = "") -> Iterator[tuple[str, str]]:
    for sign, texts in (("-", removed), ("+", added)):
        yield from ((sign, one_line(text)) for text in texts[:_LINES_SHOWN])
        if len(texts) > _LINES_SHOWN:
            yield sign, f"and {len(texts) - _LINES_SHOWN:,} more{way_to_the_rest}"


if TYPE_CHECKING:
    from icecli.sdk import Operation

_ID = re.compile(r"[0-9a-z]{4,40}")
_NOT_MEMORIES = {"turn": "a turn", "tool": "a tool's output", "instruction": "an instruction"}


def look_further(vault: Vault, id_: str) -> "Hit | Operation | None":
    """Find an operation, or a task or inbox item of the global vault.

    `Vault.show` leaves these out because agents call it, and an operation may reveal what was forgotten.
    """
    for each, _ in _vaults(id_):
        if found := each.log(id=id_):
            return found[0]
        if each.path != vault.path and (hit := _shown(each, id_)):
            return hit
    return None


def operation_elsewhere(vault: Vault, id_: str) -> NotFound | None:
    """Make the error for an id that is an operation of the other vault, project or global."""
    for each, flag in _vaults(id_):
        if each.path != vault.path and each.log(id=id_):
            problem = f"{id_} is an operation of the {'global' if flag else 'project'} vault."
            return NotFound(problem, f"`ice undo {id_}{flag}` takes it back.")
    return None


def not_an_operation(id_: str) -> NotFound | None:
    """Make the error of `ice undo` for an id that names something other than an operation."""
    for each, flag in _vaults(id_):
        hit = _shown(each, id_)
        if hit and hit.kind == "commit":
            remedy = f"`git revert {hit.id}` takes it back. `ice log` lists the vault's operations."
            return NotFound(f"{hit.id} is a commit of the project, not an operation.", remedy)
        if hit is None or hit.source != str(each.path):
            continue
        if hit.kind == "session":
            remedy = f"`ice forget --session {hit.id}{flag}` removes it."
            return NotFound(f"{hit.id} is a conversation, not an operation.", remedy)
        remedy = f"`ice forget {hit.id}{flag}` removes it."
        if hit.kind not in _NOT_MEMORIES and (changes := each.why(hit.id).operations):
            remedy += f"\n`ice undo {changes[0].id}{flag}` takes back the whole {changes[0].name} that changed it."
        return NotFound(f"{hit.id} is {_NOT_MEMORIES.get(hit.kind, 'a memory')}, not an operation.", remedy)
    return None


def _vaults(id_: str) -> Iterator[tuple[Vault, str]]:
    """Open the project's vault and the global one, each with its flag. Open none if `id_` is not an id."""
    if not _ID.fullmatch(id_):
        return
    for opener, flag in ((Vault.discover, ""), (Vault.open_global, " --global")):
        try:
            vault = opener(on_notice=terminal.warn)
        except VaultNotFound:
            continue
        with vault:
            yield vault, flag


def _shown(vault: Vault, id_: str) -> Hit | None:
    try:
        hit = vault.show(id_)
    except NotFound:
        return None
    return None if hit.kind in ("entity", "code", "doc") else hit
