"""Opens a file in the user's editor, at a line if that editor is known to take one."""

import os
import shlex
import subprocess
from pathlib import Path

from icecli.base.errors import IceError
from icecli.cli import terminal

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
    return editor or "vi"


def editor_command(editor: str, file: Path, line: int | None) -> list[str]:
    words = shlex.split(editor)
    name = Path(words[0]).name.lower().partition(".")[0]  # Such as vim.basic and idea.sh.
    form = next((form for form, names in _EDITORS.items() if name in names.split()), None)
    if not (form and line) or (":" in str(file) and "{file}:{line}" in form):  # That colon could be read as a line's.
        return [*words, str(file)]
    return [*words, *(part.format(file=file, line=line) for part in form)]


def open_in_editor(editor: str, file: Path, line: int | None) -> None:
    try:
        done = subprocess.run(editor_command(editor, file, line))
    except (OSError, ValueError) as error:
        raise IceError(f"The editor {editor!r} did not start: {error}.", "Set EDITOR.") from error
    if done.returncode:
        raise IceError(f"The editor exited with {done.returncode}.", "Whatever it saved is in use already.")
