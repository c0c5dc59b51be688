"""What a tool call would do: the commands that it runs and the files that it changes, whichever agent makes it."""

import os
import re
from typing import Any, NamedTuple

from icecli.agents.agent import PATCHED_FILE

SHELL_TOOLS = ("bash", "powershell", "monitor", "shell", "run_shell_command", "exec_command", "shell_command")
EDIT_TOOLS = ("edit", "multiedit", "write", "notebookedit", "replace", "write_file", "apply_patch", "patch", "delete")
UNKNOWN = "\x02"  # Stands for text that only running the command would tell, such as a variable's value.


class Command(NamedTuple):
    """`after` holds the positions, among its call's actions, of the commands that must succeed for it to run."""

    words: list[str]
    folder: str
    after: frozenset[int] = frozenset()


class Edit(NamedTuple):
    """A change to the file at an absolute `path`: `new` replaces `old`, or the whole file if that is None."""

    path: str
    old: str | None = ""
    new: str = ""
    is_authored: bool = True  # False for tidying up or saving output, which calls for no new test run.
    removes_folder: bool = False


Action = Command | Edit


def read_call(tool: str | None, given: object, folder: str) -> list[Action]:
    """Return a call's actions in order. With no `tool`, the names of the arguments alone tell what it does."""
    arguments: dict[str, Any] = given if isinstance(given, dict) else {"input": given}
    name = tool and tool.lower()
    folder = os.path.join(folder, _text(arguments, "workdir", "dir_path", "working_directory") or "")
    script = arguments.get("command") or arguments.get("cmd")
    if name not in (None, *SHELL_TOOLS, *EDIT_TOOLS):
        return []
    if (patch := _text(arguments, "command", "patchText", "patch", "input") or "").lstrip().startswith("*** Begin"):
        return [*read_patch(patch, folder)]
    if script and name not in EDIT_TOOLS:
        import shlex

        from icecli.checks.shell import read_script

        return read_script(shlex.join(map(str, script)) if isinstance(script, list) else str(script), folder)
    if not (path := _text(arguments, "file_path", "filePath", "notebook_path", "path", "target_file")):
        return []
    edits: list[Action] = []
    for each in arguments["edits"] if isinstance(arguments.get("edits"), list) else [arguments]:
        new = _text(each, "new_string", "newString", "new_source", "content", "contents")
        if name or new is not None:
            edits.append(Edit(os.path.join(folder, path), _text(each, "old_string", "oldString"), new or ""))
    return edits


def read_patch(patch: str, folder: str) -> list[Edit]:
    """Read a patch in the format of Codex's `apply_patch`."""
    parts = PATCHED_FILE.split(patch)
    edits = []
    for path, body in zip(parts[1::2], parts[2::2], strict=True):
        old, new = ("\n".join(re.findall(rf"(?m)^[ {sign}](.*)", body)) for sign in "-+")
        edits.append(Edit(os.path.join(folder, path), old, new))
    return edits


def _text(arguments: object, *names: str) -> str | None:
    values = map(arguments.get, names) if isinstance(arguments, dict) else ()
    return next((value for value in values if isinstance(value, str)), None)
