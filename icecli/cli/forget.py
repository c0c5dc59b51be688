"""`ice forget`."""

from typing import TYPE_CHECKING, Annotated

import typer

from icecli.base.report import count
from icecli.cli import terminal
from icecli.cli.common import Global, Json, Yes, confirm, memory_line
from icecli.cli.opening import open_vault

if TYPE_CHECKING:
    from icecli.sdk import Forgetting

_PREVIEWED = 20


def forget_command(
    id: Annotated[str | None, typer.Argument(help="The id of a memory or a turn, or a unique start of it.")] = None,
    match: Annotated[str | None, typer.Option(metavar="TEXT", help="Everything that holds this text.")] = None,
    session: Annotated[str | None, typer.Option(metavar="ID", help="A whole conversation.")] = None,
    purge: Annotated[bool, typer.Option("--purge", help="Take it out of git's history too.")] = False,
    yes: Yes = False,
    use_global: Global = False,
    as_json: Json = False,
) -> None:
    """Remove something, with all that was derived from it. Importing again does not bring it back."""
    if sum(given is not None for given in (id, match, session)) != 1:
        raise typer.BadParameter("Give an id, or --match TEXT, or --session ID.")

    def approve(preview: "Forgetting") -> bool:
        if not as_json:
            print_preview(preview)
        question = "Forget it and rewrite the history? This cannot be undone." if purge else "Forget it?"
        # One memory that `undo` can bring back is not worth a question.
        confirm(question, yes or (id is not None and not (preview.turns or purge)))
        return True

    with open_vault(use_global=use_global) as vault:
        outcome = vault.forget(id, match=match, session=session, purge=purge, approve=approve)
    if as_json:
        terminal.out_json(outcome)
    else:
        _print_outcome(outcome, purge, is_phrase=bool(match))
    if purge and not outcome.purged:
        raise typer.Exit(1)


def _print_outcome(outcome: "Forgetting", purge: bool, is_phrase: bool) -> None:
    what = f"{count(len(outcome.memories), 'memory', 'memories')} and {count(len(outcome.turns), 'turn')}"
    if outcome.commits:
        what += f", and took {count(len(outcome.commits), 'commit')} out of the index"
    ending = (
        ", and purged the history." if outcome.purged else ", but the vault still holds it. See below, and purge again."
    )
    terminal.out(f"Forgot {what}{ending if purge else '.'}")
    if is_phrase:
        terminal.note("Turns that hold that text will not be recorded, until you `ice remember` exactly that text.")
    for place in outcome.unreachable:
        terminal.out(f"Not reached: {place}.")
    if purge:
        terminal.out("Not reached: any remote or backup, and any other transcript that was imported.")


def print_preview(preview: "Forgetting") -> None:
    for memory in preview.memories[:_PREVIEWED]:
        terminal.out(f"  - {memory_line(memory)[:140]}")
    if len(preview.memories) > _PREVIEWED:
        terminal.out(f"  - and {len(preview.memories) - _PREVIEWED:,} more")
    if preview.commits:
        ids = ", ".join(preview.commits[:5]) + (", …" if len(preview.commits) > 5 else "")
        terminal.out(f"  - {count(len(preview.commits), 'commit')}, from the index only: {ids}")
    if preview.turns:
        ids = ", ".join(preview.turns[:5]) + (", …" if len(preview.turns) > 5 else "")
        terminal.out(f"  - {count(len(preview.turns), 'turn')}, which `ice undo` cannot bring back: {ids}")
