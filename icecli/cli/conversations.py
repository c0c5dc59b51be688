"""`ice import`, `ice sessions` and `ice compact`."""

import os
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from icecli import IceError, Memory, VaultNotFound
from icecli.base.report import count
from icecli.cli import completion, terminal
from icecli.cli.common import Embed, Json, Model, Yes, confirm, memory_line, open_vault
from icecli.cli.start import print_next_steps
from icecli.sdk.operations import resolved
from icecli.vault import discovery
from icecli.vault.folder import Folder


def import_command(
    paths: Annotated[
        list[Path] | None, typer.Argument(help="Files, folders or export ZIPs; by default, this project's histories.")
    ] = None,
    session: Annotated[
        str | None,
        typer.Option(
            metavar="ID",
            autocompletion=completion.conversations,
            help="Put all that is imported into this one conversation.",
        ),
    ] = None,
    embed: Embed = "auto",
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Import conversations from agents and chat exports.

    Running it again adds only what is new.

    \b
    Examples:
      ice import  # What your coding agents keep of this project
      ice import ~/Downloads/export.zip  # An export from ChatGPT or Claude
    """
    takes_memories = not paths
    if missing := [path for path in paths or () if not path.expanduser().exists()]:
        raise IceError(f"{missing[0]} does not exist.", "Check the path.")
    try:
        vault = open_vault()
    except VaultNotFound:
        from icecli.conversations import importing
        from icecli.conversations.sources import find_histories
        from icecli.learning.agent_memory import find_memory_files

        here, named = Path.cwd().resolve(), discovery.named_vault()
        project = (Folder(named.resolve()).project or here) if named else discovery.new_project(here)
        paths = paths or _offer(find_histories(project), yes)
        has_memories = takes_memories and any(file.text for _, file in find_memory_files(project))
        if not (has_memories or importing.has_turns(resolved(paths), project)):
            if paths:
                terminal.note("Found no turns to import, so no vault was made.")
            if as_json:
                terminal.out_json(importing.ImportReport(files={}, sessions=(), turns=0, known=0, problems=0))
            return
        vault = open_vault(create=True)
    with vault:
        paths = paths or _offer(vault.find_transcripts(), yes)
        if takes_memories and (notes := vault.import_agent_memories()):
            terminal.note(f"Copied {count(len(notes), 'note')} from your agents' own memories of this project.")
        report = vault.import_transcripts(*paths, session=session, embed=embed)
        steps = vault.status().advice if report.files and not as_json else ()
    if as_json:
        terminal.out_json(report)
    elif report.files:
        files = ", ".join(f"{count(number, 'file')} of {agent}" for agent, number in report.files.items())
        added = f"{count(report.turns, 'new turn')} in {count(len(report.sessions), 'conversation')}"
        terminal.say(f"Imported {added} ({report.known:,} known or forgotten) from {files}.")
        print_next_steps(steps)


def sessions_command(as_json: Json = False) -> None:
    """List conversations.

    \b
    Examples:
      ice sessions
      ice sessions --json | jq -r '.[].title'
    """
    with open_vault() as vault:
        sessions = vault.sessions()
    if as_json:
        terminal.out_json(sessions)
        return
    titles = [f"[{each.name}] {each.title}" if 0 < len(each.name) < 25 else each.title for each in sessions]
    if not sessions:
        terminal.note("No conversations yet. Bring some in with `ice import`.")
    elif terminal.is_tty():
        rows = [
            (each.id, terminal.local_time(each.updated), f"{each.turns:,}", each.agent, title)
            for each, title in zip(sessions, titles, strict=True)
        ]
        terminal.page(terminal.table(("id", "updated", "turns", "agent", "title"), rows, shrink="title"))
    else:
        for each, title in zip(sessions, titles, strict=True):
            terminal.out(f"{each.id}  {each.updated[:16]}  {count(each.turns, 'turn'):>11}  {each.agent:<11}  {title}")


def compact_command(
    session: Annotated[
        str | None,
        typer.Option(metavar="ID", autocompletion=completion.conversations, help="Only this conversation."),
    ] = None,
    model: Model = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only say how many calls and tokens it would take.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Digest new conversations, and keep what should last.

    \b
    Examples:
      ice compact
      # Count the calls that your own agent would be sent
      ice compact --model agent:claude-code --dry-run
    """
    with open_vault() as vault:
        report = vault.compact(session, model=model, dry_run=dry_run)
        steps = () if as_json or dry_run or report.unread else vault.status().advice
    if as_json:
        terminal.out_json(report)
    elif report.sessions and dry_run:
        cost = f"{count(report.calls, 'call')} to {report.model}, sending about {count(report.tokens, 'token')}"
        turns = f"{count(report.turns, 'turn')} of {count(len(report.sessions), 'conversation')}"
        terminal.say(f"Would compact {turns} {'with no model' if report.model == 'none' else f'in {cost}'}.")
        print_next_steps(["Run it without --dry-run."])
    elif report.sessions:
        has_answers = report.model != "none" and (report.calls > report.unread or not report.unread)
        how = f"with {report.model}" if has_answers else "by extraction alone"
        terminal.say(f"Compacted {count(report.turns, 'turn')} of {count(len(report.sessions), 'conversation')} {how}.")
        _list_kept(report.kept, terminal.out)
    elif not report.unread:
        terminal.out("Nothing new to compact.")
    if report.dropped and not as_json:
        terminal.out(f"Dropped {count(report.dropped, 'proposal')} that the turns do not support.")
    if report.unread:
        raise IceError(
            f"{report.model} gave {count(report.unread, 'reply', 'replies')} that could not be read.",
            "Nothing is lost. Run `ice compact` to try those turns again.",
        )
    print_next_steps(steps)


def print_kept(kept: Sequence[Memory], show: Callable[[str], None]) -> None:
    _list_kept(kept, show)
    if any(memory.kind == "inbox" for memory in kept):
        terminal.note("`ice review` accepts or drops what is in the inbox.")


def _list_kept(kept: Sequence[Memory], show: Callable[[str], None]) -> None:
    """List what was kept. A rule is shown whole, since every agent will now follow it."""
    for memory in kept:
        line = f"  {memory_line(memory)}"
        if memory.kind == "rule" and terminal.is_tty():
            show(terminal.wrap(line))
        else:
            show(terminal.fit(line))
    if any(memory.kind == "rule" for memory in kept):
        terminal.note("A rule is pinned in every context. `ice forget ID` removes one.")


def _offer(found: dict[str, list[Path]], yes: bool) -> list[Path]:
    if not found:
        terminal.note("Found no coding agent's history for this project. Name a file or a folder.")
    elif terminal.is_interactive():
        titles, rows = ("agent", "files", "size", "latest", "folder"), [_history_row(*each) for each in found.items()]
        terminal.console(stderr=True).print(terminal.table(titles, rows, shrink="folder"))
        confirm("Import them?", yes)
    else:
        for agent, files in found.items():
            terminal.note(f"Found {count(len(files), 'file')} of {agent} ({_size(files)}), such as {files[-1]}", "")
    return [path for files in found.values() for path in files]


def _history_row(agent: str, files: list[Path]) -> tuple[str, ...]:
    latest = datetime.fromtimestamp(max(path.stat().st_mtime for path in files))
    folder = Path(os.path.commonpath([path.parent for path in files]))
    place = Path("~", folder.relative_to(Path.home())) if folder.is_relative_to(Path.home()) else folder
    return agent, f"{len(files):,}", _size(files), f"{latest:%Y-%m-%d %H:%M}", str(place)


def _size(files: list[Path]) -> str:
    from rich.filesize import decimal

    return decimal(sum(path.stat().st_size for path in files))
