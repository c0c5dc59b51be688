"""`ice remember`, `list` and `edit`."""

import os
import shlex
from typing import Annotated, Literal

import typer

from icecli import IceError
from icecli.base.limits import NOTE_CHARS
from icecli.cli import terminal
from icecli.cli.common import Global, Json, memory_line
from icecli.cli.opening import open_vault, text_or_stdin

_FILES = {
    "notes": "NOTES.md",
    "rules": "CONSTRAINTS.md",
    "constraints": "CONSTRAINTS.md",
    "tasks": "TASKS.md",
}
_FILES |= {"inbox": "INBOX.md", "archive": "ARCHIVE.md", "config": "config.yaml"}


def remember_command(
    text: Annotated[str, typer.Argument(help="What to remember; `-` reads stdin.")],
    rule: Annotated[bool, typer.Option("--rule", help="Pin it in every context.")] = False,
    paths: Annotated[
        list[str] | None,
        typer.Option("--in", metavar="GLOB", help="The rule is only for these paths of the project; repeatable."),
    ] = None,
    kind: Annotated[
        Literal["fact", "preference", "decision", "procedure", "note", "task", "rule"] | None,
        typer.Option(help="Where to file it; a fact by default."),
    ] = None,
    ttl: Annotated[
        str | None, typer.Option(help="Let it expire, after such as 90m, 2d or 3w; a task by default.")
    ] = None,
    session: Annotated[
        str | None, typer.Option(metavar="ID", help="An instruction for this conversation only.")
    ] = None,
    key: Annotated[str | None, typer.Option(metavar="NAME", help="It replaces the memory that has this key.")] = None,
    replaces: Annotated[str | None, typer.Option(metavar="ID", help="It replaces this memory.")] = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent sees it.")] = None,
    allow_secret: Annotated[bool, typer.Option("--allow-secret", help="Keep what looks like a secret.")] = False,
    use_global: Global = False,
    as_json: Json = False,
) -> None:
    """Add a note or a rule."""
    text = text_or_stdin(text, NOTE_CHARS)
    with open_vault(create=True, use_global=use_global) as vault:
        memory = vault.remember(
            text,
            rule=rule,
            kind=kind,
            ttl=ttl,
            session=session,
            key=key,
            replaces=replaces,
            agent=agent,
            allow_secret=allow_secret,
            paths=paths or (),
        )
    if as_json:
        terminal.out_json(memory)
    elif session:
        way_back = "`ice forget` takes it back; `ice undo` does not"
        terminal.out(f"Remembered instruction {memory.id} for conversation {memory.meta['session']} ({way_back}).")
    else:
        place = " of the global vault (`ice undo --global` takes it back)" if use_global else ""
        scope = f" for {memory.scope}" if memory.scope else ""
        terminal.out(f"Remembered {memory.kind} {memory.id}{scope} in {memory.path}{place}.")


def list_command(
    kind: Annotated[str | None, typer.Option(help="Only this kind: rule, note, fact, task, archive…")] = None,
    use_global: Global = False,
    as_json: Json = False,
) -> None:
    """List memories, with their ids."""
    with open_vault(use_global=use_global) as vault:
        memories = vault.memories(kind=kind)
    if as_json:
        terminal.out_json(memories)
    elif memories:
        terminal.out("\n".join(map(memory_line, memories)))
    else:
        terminal.note("Nothing yet. Add something with `ice remember`.")


def edit_command(
    what: Annotated[str, typer.Argument(help="notes, rules, tasks, inbox, archive, config, or an id.")] = "notes",
    use_global: Global = False,
) -> None:
    """Open a vault file in your editor, and commit what you save."""
    import subprocess

    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR")
    if not editor and not terminal.is_interactive():
        raise IceError("There is no terminal, and no editor is set.", "Set EDITOR, or edit the file directly.")
    with open_vault(create=True, use_global=use_global) as vault:
        name = _FILES.get(what.lower().removesuffix(".md").removesuffix(".yaml"))
        name = name or next(
            (m.path for m in vault.memories() if what and (m.id.startswith(what) or m.path == what)), None
        )
        if name is None:
            raise IceError(f"There is no file or memory {what!r}.", f"Give an id, or one of: {', '.join(_FILES)}.")
        vault.commit_edits()
        try:
            done = subprocess.run([*shlex.split(editor or "vi"), str(vault.path / name)])
        except (OSError, ValueError) as error:
            raise IceError(f"The editor {editor or 'vi'!r} did not start: {error}.", "Set EDITOR.") from error
        if done.returncode:
            raise IceError(f"The editor exited with {done.returncode}.", "Whatever it saved is in use already.")
        terminal.out(f"Committed {name}." if vault.commit_edits() else "Nothing to commit.")
