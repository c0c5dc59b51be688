"""Looks up one thing by its id, or by its path and lines."""

import re

from icecli.base.errors import IceError, NotFound
from icecli.base.ids import resolve_prefix
from icecli.retrieval.hit import Hit
from icecli.retrieval.notes import note_hit
from icecli.store.notes import current_notes
from icecli.store.store import Store
from icecli.store.workspace import Workspace
from icecli.workspace import roles
from icecli.workspace.read import Skipped, read_file


def show(store: Store, reference: str) -> Hit:
    for vault in (store, *store.parents):
        rows = current_notes(vault).notes.by_key_prefix(reference)
        if id_ := resolve_prefix(reference, (row.key for row in rows)):
            return note_hit(vault, next(row for row in rows if row.key == id_), 1.0, "")
    return _show_lines(store, reference)


def _show_lines(store: Store, reference: str) -> Hit:
    span = re.fullmatch(r"(.+):(\d{1,9})(?:-(\d{1,9}))?", reference)
    workspace = Workspace(store)
    path = span[1] if span else reference
    try:
        files = workspace.under(path)
    except NotFound:
        raise NotFound(
            f"No memory or indexed file is called {reference!r}.",
            "`ice search` and `ice list` show their names.",
        ) from None
    if len(files) > 1:
        raise IceError(f"{path} covers {len(files)} files.", f"Name one, such as {workspace.label(files[0])}.")
    root, label = workspace.sources[files[0].source].root, workspace.label(files[0])
    try:
        content = read_file(root, files[0].path)
    except Skipped as skip:
        raise NotFound(f"{label} can no longer be read ({skip}).", "Run `ice ingest`.") from skip
    total = len(content.lines)
    start, end = (int(span[2]), int(span[3] or span[2])) if span else (1, total)
    if not 1 <= start <= min(end, total):
        raise IceError(f"{label} has no lines {start}-{end}.", f"Ask for lines within 1-{total}.")
    end = min(end, total)
    kind = "doc" if files[0].role == roles.DOC else "code"
    text = content.text(start, end)
    return Hit(f"{label}:{start}-{end}", kind, str(root), files[0].path, start, end, text, 1.0, label=label)
