"""`ice forget`, with its preview and its report."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from icecli.base.report import count
from icecli.cli import completion, terminal
from icecli.cli.common import (
    Global,
    Json,
    Yes,
    confirm,
    ice_command,
    interruptible,
    memory_line,
    open_vault,
)

if TYPE_CHECKING:
    from icecli.sdk import Forgetting

_PREVIEWED = 20


def forget_command(
    ids: Annotated[
        list[str] | None,
        typer.Argument(
            autocompletion=completion.memories,
            help="Ids of memories or turns; a unique start is enough.",
        ),
    ] = None,
    match: Annotated[str | None, typer.Option(metavar="TEXT", help="Everything that holds this text.")] = None,
    session: Annotated[
        str | None,
        typer.Option(metavar="ID", autocompletion=completion.conversations, help="A whole conversation."),
    ] = None,
    purge: Annotated[bool, typer.Option("--purge", help="Take it out of git's history too.")] = False,
    yes: Yes = False,
    use_global: Global = False,
    as_json: Json = False,
) -> None:
    """Remove a memory, a phrase or a conversation.

    All that was derived from it goes too. `ice undo` restores a memory, but not a turn, nor anything after --purge.
    Importing, compacting or syncing again restores nothing.

    \b
    Examples:
      ice forget k3f9  # One memory, by its id in `ice list`
      # A phrase, from git's history too. This cannot be undone
      ice forget --match "Project Osprey" --purge
    """
    if [bool(ids), match is not None, session is not None].count(True) != 1:
        raise typer.BadParameter("Give ids, or --match TEXT, or --session ID.")

    def approve(preview: "Forgetting") -> bool:
        if not as_json:
            print_preview(preview)
        question = "Forget it?"
        if match and _is_empty(preview) and purge:
            terminal.note("No memory, turn or commit holds that text now, but the vault's history may.", "")
            question = "Block it?"
        elif match and _is_empty(preview):
            terminal.note("No memory, turn or commit holds that text.", "")
            terminal.note("You can still block it: later turns that hold it will not be recorded.", "")
            question = "Block it?"
        elif len(preview.memories) + len(preview.turns) > 1 and not session:
            question = "Forget them?"
        if purge:
            question = f"{question[:-1]} and rewrite the history? This cannot be undone."
        # Memories that were named, and that `undo` can bring back, are not worth a question.
        with interruptible("Nothing was changed."):
            confirm(question, yes or (bool(ids) and not (preview.turns or purge)))
        return True

    with interruptible("Run it again to finish."), open_vault(use_global=use_global) as vault:
        outcome = vault.forget(ids, match=match, session=session, purge=purge, approve=approve)
    if as_json:
        terminal.out_json(outcome)
    else:
        _print_outcome(outcome, purge, is_phrase=bool(match))
        _print_next_step(outcome, purge, is_phrase=bool(match), undo=ice_command("undo", use_global))
    if purge and not outcome.purged:
        raise typer.Exit(1)


def _is_empty(outcome: "Forgetting") -> bool:
    return not (outcome.memories or outcome.turns or outcome.commits)


def _print_outcome(outcome: "Forgetting", purge: bool, is_phrase: bool) -> None:
    counts = [count(len(outcome.memories), "memory", "memories")] if outcome.memories else []
    counts += [count(len(outcome.turns), "turn")] if outcome.turns else []
    commits = f"{count(len(outcome.commits), 'commit')} out of the index"
    if counts:
        done = f"Forgot {' and '.join(counts)}" + (f", and took {commits}" if outcome.commits else "")
    elif outcome.commits:
        done = f"Took {commits}"
    else:
        done = "Blocked that text" if is_phrase else "That was forgotten already"
    if not purge:
        terminal.say(f"{done}.")
        return
    if outcome.purged:
        purged = f"{done}. Purged the history." if _is_empty(outcome) else f"{done}, and purged the history."
        terminal.say(purged)
    else:
        failed = "but the vault still holds it. See below, and purge again."
        terminal.say(f"{done}, {failed}")
    for place in (*outcome.unreachable, "any remote or backup", "any other transcript that was imported"):
        terminal.say(f"Not reached: {place}.")


def _print_next_step(outcome: "Forgetting", purge: bool, is_phrase: bool, undo: str) -> None:
    if is_phrase and not _is_empty(outcome):
        terminal.note("The text is blocked too: later turns that hold it are not recorded.")
    versioned = [memory for memory in outcome.memories if memory.kind != "instruction"]
    if versioned and not purge:
        what = "the memory" if len(versioned) == 1 else "the memories"
        is_partial = outcome.turns or len(versioned) < len(outcome.memories)
        rest = f", but no {'turn' if outcome.turns else 'instruction'}" if is_partial else ""
        terminal.note(f"`{undo}` brings back {what}{rest}{', and lifts the block' if is_phrase else ''}.")
    elif is_phrase:
        terminal.note("To lift the block, `ice remember` exactly that text." if purge else f"`{undo}` lifts the block.")


def print_preview(preview: "Forgetting") -> None:
    lines = [memory_line(memory)[:140] for memory in preview.memories[:_PREVIEWED]]
    if len(preview.memories) > _PREVIEWED:
        lines.append(f"and {len(preview.memories) - _PREVIEWED:,} more")
    if preview.commits:
        lines.append(f"{count(len(preview.commits), 'commit')}, from the index only: {_some(preview.commits)}")
    if preview.turns:
        lines.append(f"{count(len(preview.turns), 'turn')}, which `ice undo` cannot bring back: {_some(preview.turns)}")
    for line in lines:
        terminal.out(terminal.fit(f"  - {line}"))


def _some(ids: Sequence[str]) -> str:
    return ", ".join(ids[:5]) + (", …" if len(ids) > 5 else "")
