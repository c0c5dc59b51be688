"""Keeps the index of notes in step with the markdown."""

import hashlib

from icecli.base.encoding import repair
from icecli.base.errors import IceError
from icecli.base.report import Reporter
from icecli.base.secrets import redact
from icecli.index.database import IndexUnwritable
from icecli.index.index import Index, stand_in
from icecli.index.notes import DERIVED, LIST, PAGE_NAMES, STEP, UNBRIEFED, NoteRow
from icecli.store.store import Store
from icecli.vault.document import Document, Memory
from icecli.vault.folder import Folder
from icecli.vault.forgetting.scrub import as_shown, shown_document
from icecli.vault.layout import NOTES, NOTES_FOLDER, topic
from icecli.vault.markdown import item_number, numbered_lists
from icecli.vault.obsidian import is_scaffolding, is_template, page_names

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
    if memory.path.startswith(f"{NOTES_FOLDER}/"):
        return  # The rest of a page bears on how its items are read.
    try:
        with index.writing(READER_WAIT_SECONDS):
            known = notes.stamps().get(memory.path)
            if is_plain and (known == (stamp or -1) or known == _by_content(before)):
                notes.insert(_row(memory), shift, _by_content(after))
    except IndexUnwritable:
        return  # The next reader does it the long way.


def _by_content(data: bytes) -> int:
    """Stands for the stamp of a file that was written too lately to have one."""
    return int.from_bytes(hashlib.sha1(data, usedforsecurity=False).digest()[:7]) + 1


def rows_of(folder: Folder, reporter: Reporter, path: str) -> list[NoteRow]:
    return _rows(shown_document(folder, reporter, path))


def to_memory(row: NoteRow) -> Memory:
    meta = {key: value for key, value in row.meta.items() if key not in DERIVED}
    return Memory(row.key, row.kind, row.text, row.path, row.start_line, row.end_line, row.heading, meta)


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
                kept = as_shown(folder, reporter, path, data)
                stamp, rows = stamp if kept == data else 0, _rows(Document(path, kept))
            except (IceError, OSError) as error:
                reporter.notice_once(f"{path} is left out: {error}")
                stamp, rows = 0, []
            index.notes.put(path, stamp, rows)


def _rows(document: Document) -> list[NoteRow]:
    path, is_page = document.path, document.path.startswith(f"{NOTES_FOLDER}/")
    if not (is_page or path == NOTES):
        return [_row(memory) for memory in document.memories()]
    lines = [line.rstrip("\r\n") for line in document.lines]
    title, names = (redact(repair(each)) for each in page_names(lines)) if is_page else ("", "")
    name = path.rpartition("/")[2].rpartition(".")[0] if is_page else ""
    blocks = document.shown_blocks()
    lists = {block.start: str(n) for n, steps in enumerate(numbered_lists(blocks, lines)) for block in steps}
    rows = []
    for block, memory in zip(blocks, document.memories(), strict=True):
        derived = {PAGE_NAMES: f"{name} {names}"} if names else {}
        if block.start in lists:
            derived[LIST] = lists[block.start]
            if (number := item_number(lines[block.start])) is not None:
                derived[STEP] = str(number)
        if is_page and (is_template(path) or is_scaffolding(block)):
            derived[UNBRIEFED] = "yes"
        rows.append(_row(memory, title or name)._replace(meta=memory.meta | derived))
    return rows


def _row(m: Memory, page: str = "") -> NoteRow:
    heading = topic(m.heading)
    title = heading if page.lower() in heading.lower() else f"{page} / {heading}".strip(" /")
    return NoteRow(m.id, m.kind, m.text, m.path, m.start_line, m.end_line, m.heading, m.meta, title)
