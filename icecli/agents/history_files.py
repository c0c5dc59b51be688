"""Where agents keep their histories, and how to tell which project one is about."""

import json
import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from icecli.agents.agent import folder_from

_CWD = re.compile(rb'(?<!\\)"cwd"\s*:\s*("(?:[^"\\\x00-\x1f]|\\["\\/]|\\u[0-9a-fA-F]{4})*")')
_EDITORS = ("Code", "Code - Insiders", "Code - OSS", "VSCodium", "Cursor", "Windsurf")


def ran_in(path: Path, project: Path) -> bool:
    """Return whether the first working directory that the file records is inside the project."""
    for line in first_lines(path, 50):
        if found := _CWD.search(line):
            return is_inside(json.loads(found[1].decode("utf-8", "replace")), project)
    return False


def is_inside(folder: str, project: Path) -> bool:
    """An editor records a folder as it was opened, which may be through a symbolic link."""
    return os.path.isabs(folder) and "\0" not in folder and Path(os.path.realpath(folder)).is_relative_to(project)


def first_lines(path: Path, count: int) -> list[bytes]:
    """Nothing, if the file cannot be read: it may well be another project's."""
    if not (path.is_file() and os.access(path, os.R_OK)):
        return []
    if path.suffix != ".zst":
        with path.open("rb") as file:
            return list(islice(iter(lambda: file.readline(2**20), b""), count))
    import pyzstd

    try:
        with pyzstd.ZstdFile(path) as packed:
            return packed.read1(2**20).splitlines()[:count]
    except (pyzstd.ZstdError, EOFError):
        return []


def json_in(path: Path) -> Any:
    """None if the file is missing or damaged."""
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None


def editor_folders() -> Iterator[Path]:
    """The `User` folders of VS Code and its forks: on Linux, macOS and Windows, and on a remote host."""
    home = Path.home()
    for settings in (
        folder_from("XDG_CONFIG_HOME", home / ".config"),
        home / "Library/Application Support",
        folder_from("APPDATA", home / "AppData/Roaming"),
    ):
        yield from (settings / editor / "User" for editor in _EDITORS)
    for server in (".vscode-server", ".vscode-server-insiders", ".vscode-remote", ".cursor-server"):
        yield home / server / "data/User"


def opencode_databases() -> list[Path]:
    """Each holds every project's conversations. OpenCode follows XDG on all systems, and has one for each channel."""
    folder = folder_from("XDG_DATA_HOME", Path.home() / ".local/share") / "opencode"
    paths = [folder / os.environ.get("OPENCODE_DB", "opencode.db"), *sorted(folder.glob("opencode*.db"))]
    return [path for path in dict.fromkeys(paths) if path.is_file()]
