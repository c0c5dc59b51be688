"""What `ice import` asks before there is a vault, so that it makes none in vain."""

from collections.abc import Sequence
from pathlib import Path

from icecli.conversations import importing
from icecli.conversations.sources import find_histories
from icecli.sdk.operations import os_errors_explained, resolved
from icecli.vault import discovery
from icecli.vault.folder import Folder

NOTHING_IMPORTED = importing.ImportReport(files={}, sessions=(), turns=0, known=0, problems=0)


def find_transcripts() -> dict[str, list[Path]]:
    """The histories of the project that a new vault would belong to."""
    with os_errors_explained():
        return find_histories(_project())


def has_turns(paths: Sequence[Path]) -> bool:
    """Raises what importing would, if nothing in `paths` can be read."""
    with os_errors_explained():
        return importing.has_turns(resolved(paths), _project())


def _project() -> Path:
    here = Path.cwd().resolve()
    named = discovery.named_vault()
    return (Folder(named.resolve()).project or here) if named else discovery.new_project(here)
