"""Finds the definitions and files that a query names outright."""

import math

from icecli.base.terms import symbol_term
from icecli.index.files import FileRow, Files
from icecli.retrieval.query import Query
from icecli.workspace import roles

_MOST_DEFINITIONS = 60  # A name defined more often than this points nowhere.
_MOST_FILES = 8


def named_definitions(files: Files, query: Query) -> dict[int, tuple[float, str]]:
    """Chunk -> how surely it is meant, and the name that it defines."""
    found: dict[int, tuple[float, str]] = {}
    for name, sureness in query.symbols.items():
        ids = files.words.holding([symbol_term(name)], _MOST_DEFINITIONS * (8 if name.isupper() else 1))
        chunks = files.chunks(ids)
        exact = [chunk for chunk in chunks if name in chunk.card]
        if len(ids) >= _MOST_DEFINITIONS:  # A constant may share its letters with many variables.
            chunks = exact if name.isupper() and len(exact) < _MOST_DEFINITIONS else []
        for chunk in chunks:
            weight = sureness / math.sqrt(len(exact)) if chunk in exact else 0.6 * sureness / math.sqrt(len(ids))
            before, first_name = found.get(chunk.id, (0.0, name))
            found[chunk.id] = max(before, weight) + 0.3 * min(before, weight), first_name
    return found


def named_files(files: Files, query: Query) -> dict[int, tuple[float, list[int]]]:
    """File -> how surely it is meant, and at which lines. Paths match from the end: a traceback has another root."""
    found: dict[int, tuple[float, list[int]]] = {}
    for parts, lines in query.paths.items():
        matches = _by_path(files, parts) or _by_module(files, parts)
        deepest = max((depth for depth, _ in matches), default=0)
        best = [file for depth, file in matches if depth == deepest]
        if len(best) > _MOST_FILES:
            continue
        for file in best:
            sureness, known_lines = found.get(file.id, (0.0, []))
            sureness = max(sureness, (1.0 if deepest > 1 or len(parts) == 1 else 0.4) / len(best))
            found[file.id] = sureness, known_lines + lines
    return found


def _by_path(files: Files, parts: tuple[str, ...]) -> list[tuple[int, FileRow]]:
    matches = []
    for file in files.by_stem(roles.stem(parts[-1])):
        own = file.path.lower().split("/")
        if depth := _shared_end(own, parts):
            is_whole_path = depth == len(own) == len(parts)
            matches.append((depth + 1 if is_whole_path else depth, file))
    return matches


def _by_module(files: Files, parts: tuple[str, ...]) -> list[tuple[int, FileRow]]:
    """`pkg.db.query.QuerySet` or `pkg/db/query`: the longest beginning that is a file."""
    names = parts if len(parts) > 1 else tuple(parts[0].split("."))
    for end in range(min(len(names), 8), 1, -1):
        matches = [
            (depth, file)
            for file in files.by_stem(names[end - 1])
            if (depth := _shared_end([*file.path.lower().split("/")[:-1], names[end - 1]], names[:end])) > 1
        ]
        if matches:
            return matches
    return []


def _shared_end(own: list[str], parts: tuple[str, ...]) -> int:
    pairs = zip(reversed(own), reversed(parts), strict=False)
    return next((n for n, (a, b) in enumerate(pairs) if a != b), min(len(own), len(parts)))
