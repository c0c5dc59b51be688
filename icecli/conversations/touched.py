"""The files that a conversation's tool calls or words name."""

import posixpath
import re
from collections.abc import Sequence
from pathlib import Path

from icecli.base.turn import Turn
from icecli.base.values import PATH

_ARGUMENT = re.compile(r'"(?:\w{1,20}_)?(?:path|file|filename|filePath)": ?"((?:[^"\\]|\\\\){1,400})"')
_PATCHED = re.compile(r'\*\*\* (?:(?:Add|Update|Delete) File|Move to): ([^\n\\"]{1,400})')
_EDITS = re.compile(r"(?i)edit|write|patch|replace|create_file|delete_file")
_LISTS = re.compile(r"(?i)grep|glob|search|list|^ls$")  # Their `path` is a folder.
_ABSOLUTE = re.compile(r"[/~]|[A-Za-z]:/")
_SCRATCH = re.compile(r"^(?:/private)?/(?:tmp|var|dev)/|/\.(?:claude|codex|gemini|cursor)/")
_FILE_ENDING = re.compile(
    r"[A-Za-z][\w-]{0,40}\.(?:py|[cm]?[jt]sx?|go|rs|rb|java|kt|swift|c|h|cc|cpp|cs|php|sh|sql|s?css|html|vue|svelte|md|rst|txt"
    r"|json|ya?ml|toml|ini|cfg|xml|tf|proto|exs?|lua|dart|scala)$"
)


def paths_in(text: str) -> list[str]:
    """Known by their endings: `os.path` is no file, nor is Node.js."""
    words = (word for word in text.split() if len(word) < 300 and "." in word and "://" not in word)
    found = (path for word in words for path in PATH.findall(word.lstrip("@")))
    return [path for path in found if _FILE_ENDING.search(path) and not re.fullmatch(r"[A-Z][a-z]+\.js", path)]


def named_files(call: Turn) -> list[str]:
    if _LISTS.search(call.speaker) and not is_edit(call):
        return []
    return [path.replace("\\\\", "/").strip() for path in _PATCHED.findall(call.text) or _ARGUMENT.findall(call.text)]


def is_edit(call: Turn) -> bool:
    return bool(_EDITS.search(call.speaker)) or "*** Begin Patch" in call.text


def in_project(path: str, checkouts: Sequence[Path]) -> str:
    """Relative, if it is in a checkout or in a folder of the same name. Empty for an agent's scratch file."""
    path = posixpath.normpath(path)
    if not _ABSOLUTE.match(path):
        return "" if path == "." else path
    for root in sorted((root.as_posix() for root in checkouts), key=len, reverse=True):
        if f"{path}/".startswith(f"{root}/"):
            return path[len(root) + 1 :]
    if _SCRATCH.search(path):
        return ""
    return next((rest for root in checkouts if (rest := path.partition(f"/{root.name}/")[2])), path)
