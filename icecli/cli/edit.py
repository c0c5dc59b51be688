"""`ice edit`, and starting the user's editor."""

import os
import subprocess
from pathlib import Path
from typing import Annotated

import typer

from icecli import NotFound, Vault
from icecli.base.encoding import repair
from icecli.base.errors import IceError
from icecli.base.ids import resolve_prefix
from icecli.base.system import IS_WINDOWS, runnable, split_command
from icecli.cli import completion, terminal
from icecli.cli.common import (
    Global,
    open_vault,
)
from icecli.sdk.operations import run_indexed

_FILES = {
    "notes": "NOTES.md",
    "rules": "CONSTRAINTS.md",
    "constraints": "CONSTRAINTS.md",
    "tasks": "TASKS.md",
}
_FILES |= {"inbox": "INBOX.md", "archive": "ARCHIVE.md", "config": "config.yaml"}


def edit_command(
    what: Annotated[
        str,
        typer.Argument(
            autocompletion=completion.editable,
            help="notes, rules, tasks, inbox, archive, config, or an id.",
        ),
    ] = "notes",
    use_global: Global = False,
) -> None:
    """Open a vault file in your editor, and commit what you save.

    \b
    Examples:
      ice edit rules
      ice edit k3f9  # The file that holds a memory
    """
    editor = chosen_editor()
    file = _FILES.get(what.lower().removesuffix(".md").removesuffix(".yaml"))
    with open_vault(create=bool(file), use_global=use_global) as vault:
        name, line = (file, None) if file else _place_of(vault, what)
        vault.commit_edits()
        open_in_editor(editor, vault.path / name, line)
        terminal.out(f"Committed {name}." if vault.commit_edits() else "Nothing to commit.")


def _place_of(vault: Vault, what: str) -> tuple[str, int | None]:
    """Find the vault file that `what` names, or the file and line of the memory with that id."""
    from icecli.memory.lookup import something_else

    memories = vault.memories()
    if any(memory.path == what for memory in memories):
        return what, None
    by_id = {memory.id: memory for memory in (*memories, *vault.memories(kind="archive"))}
    if id_ := resolve_prefix(what, by_id):
        return by_id[id_].path, by_id[id_].start_line
    remedy = "Give an id from `ice list`, or notes, rules, tasks, inbox, archive or config."
    other_kind = run_indexed(vault._store, something_else, vault._store, repair(what))
    raise other_kind or NotFound(f"There is no file or memory {what!r}.", remedy)


_EDITORS = {
    ("+{line}", "{file}"): "vi vim nvim gvim mvim nano pico emacs emacsclient micro kak joe jed mg mcedit gedit",
    ("--goto", "{file}:{line}"): "code code-insiders code-oss codium vscodium cursor windsurf",
    ("{file}:{line}",): "subl sublime_text hx helix zed zeditor",
    ("--line", "{line}", "{file}"): "idea pycharm webstorm goland clion phpstorm rubymine kate mate",
}


def chosen_editor() -> str:
    editor = os.environ.get("VISUAL", "").strip() or os.environ.get("EDITOR", "").strip()
    if not editor and not terminal.is_interactive():
        raise IceError("There is no terminal, and no editor is set.", "Set EDITOR, or edit the file directly.")
    return editor or ("notepad" if IS_WINDOWS else "vi")


def editor_command(editor: str, file: Path, line: int | None) -> list[str]:
    words = split_command(editor)
    name = Path(words[0]).name.lower().partition(".")[0]  # Such as vim.basic and idea.sh.
    form = next((form for form, names in _EDITORS.items() if name in names.split()), None)
    if not (form and line) or (":" in str(file) and "{file}:{line}" in form):  # That colon could be read as a line's.
        return [*words, str(file)]
    return [*words, *(part.format(file=file, line=line) for part in form)]


def open_in_editor(editor: str, file: Path, line: int | None) -> None:
    try:
        done = subprocess.run(runnable(editor_command(editor, file, line)))
    except (OSError, ValueError) as error:
        raise IceError(f"The editor {editor!r} did not start: {error}.", "Set EDITOR.") from error
    if done.returncode:
        raise IceError(f"The editor exited with {done.returncode}.", "Whatever it saved is in use already.")
