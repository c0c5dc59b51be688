"""Keeps the index of notes in step with the markdown."""

import hashlib

from icecli.base.errors import IceError
from icecli.base.report import Reporter
from icecli.index.database import IndexUnwritable
from icecli.index.index import Index, stand_in
from icecli.index.notes import NoteRow
from icecli.store.store import Store
from icecli.vault.document import Document, Memory
from icecli.vault.folder import Folder
from icecli.vault.layout import NOTES_FOLDER, topic

READER_WAIT_SECONDS = 0.2


def current_notes(store: Store) -> Index:
    """An index that has the notes as they are now: the real one, or a stand-in while that is locked."""
    try:
        _sync(store.folder, store.reporter, store.index)
    except IndexUnwritable:
        _sync(store.folder, store.reporter, index := stand_in())
        return index
    return store.index


def index_addition(index: Index, memory: Memory, before: bytes, after: bytes, stamp: int) -> None:
    """Spares reading a large file again for one more item. `stamp` is the file's from before."""
    notes, lines = index.notes, (before.split(b"\n"), after.split(b"\n"))
    shift, end = len(lines[1]) - len(lines[0]), memory.end_line
    is_plain = shift == end - memory.start_line + 1 and lines[1][: end - shift] + lines[1][end:] == lines[0]
    try:
        with index.writing(READER_WAIT_SECONDS):
            if is_plain and notes.stamps().get(memory.path) in (stamp or -1, _by_content(before)):
                notes.insert(_row(memory), shift, _by_content(after))
    except IndexUnwritable:
        return  # The next reader does it the long way.


def _by_content(data: bytes) -> int:
    """Stands for the stamp of a file that was written too lately to have one."""
    return int.from_bytes(hashlib.sha1(data, usedforsecurity=False).digest()[:7]) + 1


def rows_of(folder: Folder, path: str) -> list[NoteRow]:
    return [_row(memory) for memory in folder.memories(path)]


def to_memory(row: NoteRow) -> Memory:
    return Memory(row.key, row.kind, row.text, row.path, row.start_line, row.end_line, row.heading, row.meta)


def _sync(folder: Folder, reporter: Reporter, index: Index) -> None:
    known, stamps = index.notes.stamps(), folder.stamps()
    changed = [path for path, stamp in stamps.items() if not stamp or known.get(path) != stamp]
    gone = known.keys() - stamps.keys()
    if not (changed or gone):
        return
    with index.writing(READER_WAIT_SECONDS):
        for path in gone:
            index.notes.put(path, None, [])
        for path in changed:
            try:
                data = folder.read(path)
                stamp = stamps[path] or _by_content(data)
                if known.get(path) == _by_content(data):
                    index.notes.restamp(path, stamp)
                    continue
                memories = Document(path, data).memories()
            except (IceError, OSError) as error:
                reporter.notice_once(f"{path} is left out: {error}")
                stamp, memories = 0, []
            index.notes.put(path, stamp, [_row(memory) for memory in memories])


def _row(m: Memory) -> NoteRow:
    page = m.path.rpartition("/")[2].rpartition(".")[0] if m.path.startswith(f"{NOTES_FOLDER}/") else ""
    heading = topic(m.heading)
    title = heading if page.lower() in heading.lower() else f"{page} / {heading}".strip(" /")
    return NoteRow(m.id, m.kind, m.text, m.path, m.start_line, m.end_line, m.heading, m.meta, title)
