"""The files and symbols that a note names, and whether they are still what they were."""

import re
from collections.abc import Iterator
from contextlib import suppress

from icecli.base.clock import from_iso
from icecli.base.ids import make_id
from icecli.base.terms import symbol_term
from icecli.index.files import FileRow, Files
from icecli.store.notes import current_notes
from icecli.store.store import Store
from icecli.vault.layout import NOTE_KINDS
from icecli.workspace import roles
from icecli.workspace.files import Workspace
from icecli.workspace.read import Skipped, document_digest, read_file

_PATH = re.compile(r"(?<![\w/:.@-])(?:[\w.-]+/)*[\w-][\w.-]*\.[A-Za-z][a-z0-9]{0,4}(?![\w/(])")
_SYMBOL = re.compile(
    r"`(\w+(?:\.\w+)?)(?:\(\))?`|\b(\w+)\(\)|(?<![\w/.])([A-Za-z]\w*(?:_[A-Za-z]|[a-z][A-Z])\w*)(?![\w/]|\.\w)"
)
_MOST = 6


def fingerprints(store: Store, text: str) -> dict[str, str]:
    """For a new note's mark: `code=path@hash,path#symbol@hash`."""
    if not len(store.index.files.words):
        return {}
    workspace = Workspace(store)
    named = [(file, "") for path in _PATH.findall(text)[:_MOST] for file in _only(_named(store.index.files, path))]
    symbols = dict.fromkeys("".join(groups) for groups in _SYMBOL.findall(text))
    named += [(file, name) for name in list(symbols)[:_MOST] for file in _only(_defining(store.index.files, name))]
    places = [file.path + (f"#{name}" if name else "") for file, name in named if "," not in file.path]
    marks = [f"{place}@{state}" for place in places if (state := _state(workspace, place))]
    return {"code": ",".join(marks)} if marks else {}


def stale_notes(store: Store) -> dict[str, str]:
    rows = current_notes(store).notes.naming_code()
    return {row.key: why for row in rows if row.kind in NOTE_KINDS and (why := staleness(store, row.text, row.meta))}


def staleness(store: Store, text: str, meta: dict[str, str]) -> str:
    """What has gone or changed since the note was written, or nothing."""
    if "code" not in meta and not ("/" in text and _PATH.search(text)):
        return ""
    workspace = Workspace(store)
    if not any(source.parts and source.root.is_dir() for source in workspace.sources.values()):
        return ""
    if "code" not in meta:
        return "; ".join(_unmarked(store.index.files, workspace, text, meta))
    marks = [mark.rpartition("@") for mark in meta["code"].split(",")]
    states = [(place.rpartition("#")[2], then, _state(workspace, place)) for place, _, then in marks]
    return "; ".join(f"{name} has {'changed' if now else 'gone'}" for name, then, now in states if now != then)


def _unmarked(files: Files, workspace: Workspace, text: str, meta: dict[str, str]) -> Iterator[str]:
    """A note typed by hand has no fingerprints, but a path into the workspace can still be looked for."""
    written = from_iso(meta.get("at", ""))
    for path in [path for path in _PATH.findall(text) if "/" in path and ".." not in path][:_MOST]:
        roots = [s.root for s in workspace.sources.values() if (s.root / path.partition("/")[0]).is_dir()]
        found = [root / path for root in roots if (root / path).exists()]
        if roots and not found and not any(workspace.content(file) for file in _named(files, path)):
            yield f"{path} has gone"
        elif found and written and found[0].stat().st_mtime > written.timestamp() + 60:
            yield f"{path} has changed"


def _only(files: list[FileRow]) -> list[FileRow]:
    return files if len(files) == 1 else []


def _named(files: Files, path: str) -> list[FileRow]:
    rows = files.by_stem(roles.stem(path))
    return [f for f in rows if f.path == path] or [f for f in rows if f"/{f.path}".endswith(f"/{path}")]


def _defining(files: Files, name: str) -> list[FileRow]:
    return list(files.by_id({c.file for c in files.chunks(files.words.holding([symbol_term(name)], 10))}).values())


def _state(workspace: Workspace, place: str) -> str:
    """A hash of the file, or of one definition in it, as it is now; empty if it has gone."""
    path, _, name = place.partition("#")
    if ".." in path or path.startswith("/"):
        return ""
    for source in workspace.sources.values():
        with suppress(Skipped):
            if roles.extension(path) in roles.EXTRACTED:
                return document_digest(source.root, path)[:6]
            lines = read_file(source.root, path).lines
            text = _definition(path, lines, name) if name else "\n".join(lines)
            return make_id(*text.split())[:6] if text else ""
    return ""


def _definition(path: str, lines: list[str], name: str) -> str:
    from icecli.workspace.outline import quick_outline

    entries, last = quick_outline(path, lines), name.rpartition(".")[2]
    ends = [entry.line for entry in entries[1:]] + [len(lines)]
    own = ["\n".join(lines[e.line : end]) for e, end in zip(entries, ends, strict=False) if e.name.endswith(last)]
    return "\n".join(own or (line for line in lines if re.search(rf"\b{re.escape(last)}\b", line)))
