"""Finds the paths in a text, and where in the project a path is."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from icecli.base.git import enclosing_root, main_checkout

_URL = re.compile(r"\b(?!file:)[a-z]{2,10}://\S+")
_QUOTED = re.compile(r"""`([^`\n]{1,300})`|"([^"\n]{1,300})"|(?<!\w)'([^'\n]{1,300})'""")
_WORD = re.compile(r"(?:(?<=/)\([\w.-]+\)(?=/)|(?<=/)\[[\w.\[\]-]+\]|(?<=/)@|[\w.~$+*/\\-])+")
_BESIDE_CJK = r"[^\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+"  # Such text puts no space round a path. Slow to compile.
_PATH_LIKE = re.compile(r"[\w*][/\\]|[/\\][\w.]|\.[A-Za-z]\w*$|^[A-Z]\w*file$|^(?:README|LICENSE|CHANGELOG)$")
_DIFF_SIDE = re.compile(r"(?m)(?:^--- |^\+\+\+ |^diff --git )[ab]/")
_ANY_FILE = "\x01"  # Stands for the files of a folder that is named: only a wildcard matches it.


def paths_named(text: str) -> list[str]:
    """What may be a path: a word with a slash or a file's ending, a name such as Makefile, or a word in backticks."""
    text = _DIFF_SIDE.sub(" ", _URL.sub(" ", text).replace("file://", " "))
    words = []
    for word in _WORD.findall(text):
        parts = [word] if word.isascii() else [word, *re.findall(_BESIDE_CJK, word)]
        words += [part.rstrip(".") for part in parts]
    words += [word.strip("*") for word in words if word.startswith("*") and word.endswith("*")]  # In bold.
    found = [word for word in words if _PATH_LIKE.search(word)]
    for code, *others in _QUOTED.findall(text):
        whole = code or "".join(others)
        if re.fullmatch(r"[\w.-]+", code) or (" " in whole and "/" in whole):
            found.append(whole)
    return list(dict.fromkeys(re.sub(r"\\+", "/", path) for path in found))


def in_project(project: Path | None, paths: Iterable[str | Path]) -> set[str]:
    """Each path from the project's folder. With no project, from the repository that it is in, or else from here."""
    here = Path(os.path.realpath(os.curdir))
    found = set()
    for given in paths:
        path = os.path.expanduser(given)
        try:
            readings = _readings(project, here, path)
        except (OSError, ValueError):
            continue  # No file has such a name, or it is in a folder that may not be read.
        for name, place in readings:
            if name.partition("/")[0] not in (".", ".."):
                found |= {name, f"{name}/{_ANY_FILE}"} if path.endswith("/") or os.path.isdir(place) else {name}
    return found


def _readings(project: Path | None, here: Path, path: str) -> list[tuple[str, Path]]:
    """A relative path is taken from the project, and also from the working folder if it begins with what is there."""
    readings = [] if os.path.isabs(path) else [(os.path.normpath(path), (project or here) / path)]
    if os.path.isabs(path) or os.path.lexists(here / path.partition("/")[0]):
        for place in {Path(os.path.normpath(here / path)), Path(os.path.realpath(here / path))}:
            checkout = enclosing_root(place)
            root = project or (main_checkout(checkout) if checkout else here)
            in_main = main_checkout(checkout) / place.relative_to(checkout) if checkout else place
            if inside := next((each for each in (in_main, place) if each.is_relative_to(root)), None):
                readings.append((inside.relative_to(root).as_posix(), place))
    return readings
