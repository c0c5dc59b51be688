"""The list of ingested folders, kept in `local/sources.json`."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path

from icecli.base.errors import IceError
from icecli.base.files import write_atomically
from icecli.base.report import Reporter
from icecli.vault.folder import Folder

_FILE = "local/sources.json"
WHOLE = ""


@dataclass
class Source:
    """An ingested folder. `key` is relative for one that moves with the project."""

    key: str
    root: Path
    parts: dict[str, bool] = field(default_factory=dict)  # What was asked for -> whether ignore rules apply.
    embed: str = "auto"

    def missing_notice(self) -> str:
        return (
            f"The ingested folder {self.root} is missing; its index is kept. "
            "Put it back, or drop it with `ice ingest --remove`."
        )


def load_sources(folder: Folder) -> list[Source]:
    data = folder.read(_FILE)
    try:
        entries = json.loads(data)["sources"] if data else []
        return [
            Source(entry["path"], _root(folder, entry["path"]), dict(entry["parts"]), entry["embed"])
            for entry in entries
        ]
    except (ValueError, KeyError, TypeError) as error:
        raise IceError(
            f"{folder.root / _FILE} is damaged.", "Delete it, and run `ice ingest` on each folder again."
        ) from error


def add_source(folder: Folder, path: Path, *, ignore: bool | None, embed: str) -> tuple[Source, str]:
    """Record `path`; return its source, and where in that it lies. `ignore=None` keeps the earlier choice."""
    with folder.lock():
        sources = load_sources(folder)
        source = next((s for s in sources if WHOLE in s.parts and path.is_relative_to(s.root)), None)
        if source is None:
            root = path if path.is_dir() else path.parent
            source = next((s for s in sources if s.root == root), None) or Source(_key(folder, root), root)
            others = [s for s in sources if s is not source]
            sources = [*(_absorb(source, others) if path == root else others), source]
        part = _relative(path, source.root)
        inherited = source.parts.get(part, source.parts.get(WHOLE, True))
        source.parts[part] = inherited if ignore is None else ignore
        source.embed = embed
        _save(folder, sources)
    return source, part


def remove_source(folder: Folder, path: Path) -> None:
    with folder.lock():
        sources = load_sources(folder)
        for source in sources:
            is_inside = WHOLE in source.parts and source.root in path.parents
            if is_inside and _relative(path, source.root) not in source.parts:
                raise IceError(
                    f"{path} is part of the ingested folder {source.root}.",
                    "List it in that folder's .iceignore and run `ice ingest`, or remove the whole folder.",
                )
        named = [(s, part) for s in sources for part in s.parts if (s.root / part).is_relative_to(path)]
        if not named:
            raise IceError(f"{path} was never ingested.", "`ice status` lists the folders that were.")
        for source, part in named:
            del source.parts[part]
        _save(folder, [source for source in sources if source.parts])


def keep_sources_within(folder: Folder, reporter: Reporter) -> None:
    """Drop what an adopted vault lists outside its project, since someone else may have chosen it."""
    kept = []
    for source in load_sources(folder):
        named = [(source.root / part).resolve() for part in source.parts]
        if folder.project and all(path.is_relative_to(folder.project) for path in named):
            kept.append(source)
        else:
            reporter.notice(f"{source.root} is outside the project, so it is not read. `ice ingest` can add it again.")
    _save(folder, kept)


def _absorb(source: Source, others: list[Source]) -> list[Source]:
    """Fold sources beneath `source` into it, so that no file is indexed twice; return the rest."""
    beneath = [other for other in others if other.root.is_relative_to(source.root)]
    for other in beneath:
        source.parts |= {_relative(other.root / part, source.root): on for part, on in other.parts.items()}
    return [other for other in others if other not in beneath]


def _relative(path: Path, root: Path) -> str:
    return WHOLE if path == root else path.relative_to(root).as_posix()


def _root(folder: Folder, key: str) -> Path:
    return Path(os.path.normpath((folder.project or folder.root.parent) / key))


def _key(folder: Folder, root: Path) -> str:
    project = folder.project
    if project and (root.is_relative_to(project) or project.is_relative_to(root)):
        return Path(os.path.relpath(root, project)).as_posix()
    return str(root)


def _save(folder: Folder, sources: list[Source]) -> None:
    entries = [{"path": source.key, "parts": source.parts, "embed": source.embed} for source in sources]
    write_atomically(folder.inside(_FILE), json.dumps({"format": 1, "sources": entries}, indent=1).encode())
