"""`ice import`, `ice sessions` and `ice compact`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated

import typer

from icecli import IceError, Memory, Vault
from icecli.base.report import count
from icecli.cli import terminal
from icecli.cli.common import Embed, Json, Model, Session, Yes, confirm, memory_line
from icecli.cli.opening import open_vault


def import_command(
    paths: Annotated[
        list[Path] | None, typer.Argument(help="Files, folders or export ZIPs; by default, this project's histories.")
    ] = None,
    session: Session = None,
    embed: Embed = "auto",
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Import conversations from agents and chat exports. Running it again adds only what is new."""
    if missing := [path for path in paths or () if not path.expanduser().exists()]:
        raise IceError(f"{missing[0]} does not exist.", "Check the path.")
    with open_vault(create=True) as vault:
        report = vault.import_transcripts(*(paths or _own_histories(vault, yes)), session=session, embed=embed)
    if as_json:
        terminal.out_json(report)
    elif report.files:
        files = ", ".join(f"{count(number, 'file')} of {agent}" for agent, number in report.files.items())
        added = f"{count(report.turns, 'new turn')} in {count(len(report.sessions), 'conversation')}"
        terminal.out(f"Imported {added} ({report.known:,} known or forgotten) from {files}.")


def sessions_command(as_json: Json = False) -> None:
    """List conversations, latest first."""
    with open_vault() as vault:
        sessions = vault.sessions()
    if as_json:
        terminal.out_json(sessions)
        return
    if not sessions:
        terminal.note("No conversations yet. Bring some in with `ice import`.")
    for each in sessions:
        name = f"[{each.name}] " if 0 < len(each.name) < 25 else ""
        terminal.out(
            f"{each.id}  {each.updated[:16]}  {count(each.turns, 'turn'):>11}  {each.agent:<11}  {name}{each.title}"
        )


def compact_command(
    session: Session = None,
    model: Model = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only say how many calls and tokens it would take.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Digest new conversations, and keep the rules, facts and tasks in them."""
    with open_vault() as vault:
        report = vault.compact(session, model=model, dry_run=dry_run)
    if as_json:
        terminal.out_json(report)
    elif report.sessions and dry_run:
        cost = f"{count(report.calls, 'call')} to {report.model}, sending about {count(report.tokens, 'token')}"
        turns = f"{count(report.turns, 'turn')} of {count(len(report.sessions), 'conversation')}"
        terminal.out(f"Would compact {turns} {'with no model' if report.model == 'none' else f'in {cost}'}.")
    elif report.sessions:
        how = "by extraction alone" if report.model == "none" else f"with {report.model}"
        terminal.out(f"Compacted {count(report.turns, 'turn')} of {count(len(report.sessions), 'conversation')} {how}.")
        print_kept(report.kept)
    elif not report.unread:
        terminal.out("Nothing new to compact.")
    if report.dropped and not as_json:
        terminal.out(f"Dropped {count(report.dropped, 'proposal')} that the turns do not support.")
    if report.unread:
        raise IceError(
            f"{report.model} gave {count(report.unread, 'reply', 'replies')} that could not be read.",
            "Nothing is lost. Run `ice compact` to try those turns again.",
        )


def print_kept(kept: Sequence[Memory], show: Callable[[str], None] = terminal.out) -> None:
    for memory in kept:
        show(f"  {memory_line(memory)}")
    if any(memory.kind == "rule" for memory in kept):
        terminal.note("A rule is pinned in every context. `ice forget ID` removes one.")
    if any(memory.kind == "inbox" for memory in kept):
        terminal.note("`ice review` accepts or drops what is in the inbox.")


def _own_histories(vault: Vault, yes: bool) -> list[Path]:
    found = vault.find_transcripts()
    if not found:
        terminal.note("Found no coding agent's history for this project. Name a file or a folder.")
    for agent, files in found.items():
        size = sum(path.stat().st_size for path in files) / 2**20
        terminal.note(f"Found {count(len(files), 'file')} of {agent} ({size:.1f} MB), such as {files[-1]}", "")
    if found and terminal.is_interactive():
        confirm("Import them?", yes)
    return [path for files in found.values() for path in files]
