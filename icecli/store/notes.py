"""Keeps the index of notes in step with the markdown."""

from icecli.base.errors import IceError
from icecli.index.database import IndexUnwritable
from icecli.index.index import Index, stand_in
from icecli.index.notes import NoteRow
from icecli.store.store import Store
from icecli.vault.document import Memory
from icecli.vault.layout import NOTES_FOLDER, topic

READER_WAIT_SECONDS = 0.2


def current_notes(store: Store) -> Index:
    """An index that has the notes as they are now: the real one, or a stand-in while that is locked."""
    try:
        _sync(store, store.index)
    except IndexUnwritable:
        _sync(store, index := stand_in())
        return index
    return store.index


def rows_of(store: Store, path: str) -> list[NoteRow]:
    return [_row(memory) for memory in store.folder.memories(path)]


def to_memory(row: NoteRow) -> Memory:
    return Memory(row.key, row.kind, row.text, row.path, row.start_line, row.end_line, row.heading, row.meta)


def _sync(store: Store, index: Index) -> None:
    known, stamps = index.notes.stamps(), store.folder.stamps()
    changed = [path for path, stamp in stamps.items() if not stamp or known.get(path) != stamp]
    gone = known.keys() - stamps.keys()
    if not (changed or gone):
        return
    with index.writing(READER_WAIT_SECONDS):
        for path in gone:
            index.notes.put(path, None, [])
        for path in changed:
            try:
                stamp, memories = stamps[path], store.folder.memories(path)
            except (IceError, OSError) as error:
                store.reporter.notice_once(f"{path} is left out: {error}")
                stamp, memories = 0, []
            index.notes.put(path, stamp, [_row(memory) for memory in memories])


def _row(m: Memory) -> NoteRow:
    page = m.path.rpartition("/")[2].rpartition(".")[0] if m.path.startswith(f"{NOTES_FOLDER}/") else ""
    heading = topic(m.heading)
    title = heading if page.lower() in heading.lower() else f"{page} / {heading}".strip(" /")
    return NoteRow(m.id, m.kind, m.text, m.path, m.start_line, m.end_line, m.heading, m.meta, title)
