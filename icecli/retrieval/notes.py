"""Ranks the vault's markdown, and checks that the files and symbols which a note names still exist."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from icecli.base.clock import from_iso, local_date
from icecli.base.ids import make_id
from icecli.base.terms import content_terms, is_latin, symbol_term
from icecli.index.files import FileRow, Files
from icecli.index.notes import NoteRow, Notes
from icecli.index.store import Store
from icecli.retrieval.filters import SearchFilter
from icecli.retrieval.hit import Hit, freshness, gather
from icecli.retrieval.query import Query
from icecli.retrieval.words import match_words
from icecli.vault.layout import MEMORY_KINDS, NOTE_KINDS
from icecli.vault.scope import SCOPE
from icecli.workspace import roles
from icecli.workspace.files import Workspace
from icecli.workspace.read import Skipped, document_checksum, read_file

_PATH = re.compile(r"(?<![\w/:.@-])(?:[\w.-]+/)*[\w-][\w.-]*\.[A-Za-z][a-z0-9]{0,4}(?![\w/(])")
_SYMBOL = re.compile(
    r"`(\w+(?:\.\w+)?)(?:\(\))?`|\b(\w+)\(\)|(?<![\w/.])([A-Za-z]\w*(?:_[A-Za-z]|[a-z][A-Z])\w*)(?![\w/]|\.\w)"
)
_MOST = 6
_WISHES = ("decision", "preference")  # They say how code should be, and the next edit is usually what carries them out.

_TRUST = {"inbox": 0.85, "digest": 0.9}
_FOLLOWED = 15  # So many of a search's notes are checked for newer ones.
_COMPARED_NOTES = 20
_COMPARED_CHARS = 400
_CLOSE = 0.45  # A cosine, or a share of words.
_MOST_NEWER = 2
_PER_WEIGHT = 0.01  # Importance breaks ties; it never outweighs relevance.


def fingerprints(store: Store, text: str) -> dict[str, str]:
    """Return the metadata by which a new note is later found stale: `code=path@hash,path#symbol@hash`."""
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
    return {row.key: why for row in store.notes.naming_code() if (why := _staleness(store, row))}


def _staleness(store: Store, note: NoteRow) -> str:
    """Return what has gone or changed since the note was written, or nothing."""
    text, meta = note.text, note.meta
    if note.kind not in NOTE_KINDS or ("code" not in meta and not ("/" in text and _PATH.search(text))):
        return ""
    workspace = Workspace(store)
    if not any(source.parts and source.root.is_dir() for source in workspace.sources.values()):
        return ""
    found = _marked(workspace, meta["code"]) if "code" in meta else _unmarked(store.index.files, workspace, text, meta)
    return "; ".join(f"{name} has {fate}" for name, fate in found if fate == "gone" or note.kind not in _WISHES)


def _marked(workspace: Workspace, marks: str) -> Iterator[tuple[str, str]]:
    for place, _, then in (mark.rpartition("@") for mark in marks.split(",")):
        if (now := _state(workspace, place)) != then:
            yield place.rpartition("#")[2], "changed" if now else "gone"


def _unmarked(files: Files, workspace: Workspace, text: str, meta: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Yield what is stale in a note typed by hand. It has no fingerprints, but its paths can still be looked for."""
    written = from_iso(meta.get("at", ""))
    for path in [path for path in _PATH.findall(text) if "/" in path and ".." not in path][:_MOST]:
        roots = [s.root for s in workspace.sources.values() if (s.root / path.partition("/")[0]).is_dir()]
        found = [root / path for root in roots if (root / path).exists()]
        if roots and not found and not any(workspace.content(file) for file in _named(files, path)):
            yield path, "gone"
        elif found and written and found[0].stat().st_mtime > written.timestamp() + 60:
            yield path, "changed"


def _only(files: list[FileRow]) -> list[FileRow]:
    return files if len(files) == 1 else []


def _named(files: Files, path: str) -> list[FileRow]:
    rows = files.by_stem(roles.stem(path))
    return [f for f in rows if f.path == path] or [f for f in rows if f"/{f.path}".endswith(f"/{path}")]


def _defining(files: Files, name: str) -> list[FileRow]:
    return list(files.by_id({c.file for c in files.chunks(files.words.holding([symbol_term(name)], 10))}).values())


def _state(workspace: Workspace, place: str) -> str:
    """Return a hash of the file, or of one definition in it, as it is now; empty if it has gone."""
    path, _, name = place.partition("#")
    if ".." in path or path.startswith("/"):
        return ""
    for source in workspace.sources.values():
        with suppress(Skipped):
            if roles.extension(path) in roles.CONVERTED:
                return document_checksum(source.root, path)[:6]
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


def note_hits(store: Store, notes: Notes, query: Query, limit: int, filters: SearchFilter) -> list[Hit]:
    hidden = set(MEMORY_KINDS) - set(filters.kinds)
    is_narrow = hidden - {"archive", "rule", "task"} and not filters.as_of
    if query.vector and 2 * len(notes.vectors) < len(notes.words):
        query = query.with_vector(None)  # The few notes that have a vector so far would crowd out the rest.
    evidence = gather(
        notes.words, notes.vectors, query, limit, notes.ids_of_kinds(filters.kinds) if is_narrow else None
    )
    rows = {id_: row for id_, row in notes.by_id(evidence.candidates).items() if visible(store, row, filters)}
    scores = {id_: evidence.score(id_) * _standing(row) for id_, row in rows.items()}
    ranked = sorted(rows, key=lambda id_: (-scores[id_], rows[id_].path, rows[id_].start_line))
    best = list(notes.with_whole_lists({id_: rows[id_] for id_ in ranked}).items())[:limit]
    hits = [note_hit(store, row, scores[id_], evidence.why(id_)) for id_, row in best]
    flags = doubts(notes) if hits else {}
    hits = [replace(hit, flag=hit.flag or flags.get(hit.id, "")) for hit in hits]
    hits = with_newer_notes(store, notes, hits, filters, _FOLLOWED)
    return [replace(hit, kind="note") if filters.as_of and hit.kind == "archive" else hit for hit in hits]


def with_newer_notes(store: Store, notes: Notes, hits: Sequence[Hit], filters: SearchFilter, first: int) -> list[Hit]:
    """Follow each of the `first` notes with the newer ones that are close to it, and flag it as perhaps changed."""
    waiting, done = list(reversed(hits)), dict[str, Hit]()
    known = {hit.id: hit for hit in hits}
    while waiting:
        hit = waiting.pop()
        if hit.id in done:
            continue
        newer = close_notes(store, notes, hit, filters, _is_later) if hit.kind == "note" and len(done) < first else []
        for row in reversed(newer):
            found = known.get(row.key) or note_hit(store, row, 0.0, f"newer than {hit.id}")
            waiting.append(replace(found, score=max(found.score, hit.score)))
        flag = f"may have changed: see {' and '.join(row.key for row in newer)}" if newer else ""
        done[hit.id] = replace(hit, flag=hit.flag or flag)
    return list(done.values())


def close_notes(
    store: Store, notes: Notes, hit: Hit, filters: SearchFilter, counts: Callable[[NoteRow, bool, NoteRow], bool]
) -> list[NoteRow]:
    """Return the memories that may be on this one's subject, closest first. A reader judges if one corrects another.

    `counts` is given each candidate, whether it was added after this one, and this one.
    """
    terms = content_terms(hit.text[:_COMPARED_CHARS])
    rows = notes.by_id(match_words(notes.words, dict.fromkeys(terms, 1.0)).best(_COMPARED_NOTES))
    own_id = next((id_ for id_, row in rows.items() if row.key == hit.id), None)
    if own_id is None:
        return []
    own = rows[own_id]
    rows = {id_: row for id_, row in rows.items() if counts(row, id_ > own_id, own) and visible(store, row, filters)}
    vector = notes.vectors.by_id([own_id]).get(own_id) if rows and is_latin(hit.text) else None
    cosines = notes.vectors.similarities(vector, rows) if vector else {}
    closeness = {}
    for id_, row in rows.items():
        others = content_terms(row.text[:_COMPARED_CHARS])
        shared = terms & others
        if id_ in cosines and any(len(term) > 3 or term.isdigit() for term in shared):
            closeness[id_] = cosines[id_]
        else:  # With no vector to trust, words must do.
            closeness[id_] = len(shared) / len(terms | others)
    close = [id_ for id_ in rows if closeness[id_] >= _CLOSE and rows[id_].text != own.text]
    return [rows[id_] for id_ in sorted(close, key=lambda id_: -closeness[id_])[:_MOST_NEWER]]


def _is_later(row: NoteRow, was_added_later: bool, than: NoteRow) -> bool:
    """Return whether `row` is a later note for the same paths. Two that come from one turn are of one age."""
    if row.kind not in NOTE_KINDS or "at" not in row.meta or row.meta.get(SCOPE) != than.meta.get(SCOPE):
        return False
    if "from" in row.meta and row.meta["from"] == than.meta.get("from"):
        return False
    return (row.meta["at"], was_added_later) > (than.meta.get("at", ""), False)


def doubts(notes: Notes) -> dict[str, str]:
    """Return a flag, by id, for the older of two notes that wait for review."""
    pairs = [row.meta["between"].split(",") for row in notes.awaiting_a_choice()]
    live = {row.key for row in notes.by_keys([pair[-1] for pair in pairs]) if row.kind != "archive"} if pairs else set()
    return {pair[0]: f"may be replaced by {pair[-1]}" for pair in pairs if pair[-1] in live}


def visible(store: Store, row: NoteRow, filters: SearchFilter) -> bool:
    """Return whether a search may show a row.

    A parent vault lends its rules and notes, but no inbox, tasks or digests.
    """
    kind = row.meta.get("kind", "note") if row.kind == "archive" else row.kind
    is_lent = kind in ("rule", *NOTE_KINDS) and not store.withholds(row.meta)
    return filters.shows(row.kind, row.meta) and (not store.is_parent or is_lent)


def note_hit(store: Store, row: NoteRow, score: float, why: str) -> Hit:
    if row.kind == "archive":
        flag = f"held until {local_date(row.meta['until'])}" if "until" in row.meta else "archived"
    else:
        stale = _staleness(store, row)
        flag = stale and f"may be stale: {stale}"
    scope = row.meta.get(SCOPE, "")
    return Hit(
        id=row.key,
        kind="note" if row.kind in NOTE_KINDS else row.kind,
        source=str(store.folder.root),
        path=row.path,
        start_line=row.start_line,
        end_line=row.end_line,
        text=row.text,
        score=round(score, 4),
        why=why,
        label=": ".join(filter(None, (scope and f"In {scope}", row.title))),
        time=row.meta.get("at"),
        flag=flag,
    )


def _weight_of(row: NoteRow) -> int:
    """Return a note's importance. One typed by hand has none recorded, and counts as important."""
    weight = row.meta.get("weight", "")
    return int(weight) if weight in tuple("123456789") else 6


def _standing(row: NoteRow) -> float:
    fading = freshness(row.meta.get("at", "")) if row.kind == "digest" else 1.0
    return _TRUST.get(row.kind, 1.0) * fading * (1 + _PER_WEIGHT * (_weight_of(row) - 6))
