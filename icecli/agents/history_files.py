"""Tells from a history file's first lines which project it is about."""

import json
import os
import re
from itertools import islice
from pathlib import Path

_CWD = re.compile(rb'(?<!\\)"cwd"\s*:\s*("(?:[^"\\\x00-\x1f]|\\["\\/]|\\u[0-9a-fA-F]{4})*")')


def ran_in(path: Path, project: Path) -> bool:
    """Whether the first working directory that the file records is inside the project."""
    for line in first_lines(path, 50):
        if found := _CWD.search(line):
            return Path(json.loads(found[1].decode("utf-8", "replace"))).is_relative_to(project)
    return False


def first_lines(path: Path, count: int) -> list[bytes]:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return []
    with path.open("rb") as file:
        return list(islice(iter(lambda: file.readline(2**20), b""), count))
