"""Keeps the index in step with the markdown and the ledger."""

import hashlib

from icecli.base.encoding import one_line, repair
from icecli.base.errors import IceError
from icecli.base.report import Reporter
from icecli.base.secrets import redact
from icecli.base.terms import words
from icecli.base.turn import DELEGATE, USER, Turn
from icecli.index.database import IndexUnwritable
from icecli.index.index import Index, stand_in
from icecli.index.ledger import Header, Ledger
from icecli.index.notes import DERIVED, LIST, PAGE_NAMES, STEP, UNBRIEFED, NoteRow
from icecli.index.store import Store
from icecli.index.turns import ConversationRow, Turns
from icecli.vault.document import Document, Memory
from icecli.vault.folder import Folder
from icecli.vault.layout import DIGESTS_FOLDER, NOTES, NOTES_FOLDER, topic
from icecli.vault.markdown import is_scaffolding, is_template, item_number, numbered_lists, page_names
from icecli.vault.scrub import as_shown, shown_document

READER_WAIT_SECONDS = 0.2

_BATCH_TURNS = 2000
_INDEXED_CHARS = 1_000_000


def refresh(store: Store, *, digests: bool = True) -> None:
    """Index what has changed in the notes and conversations. `with_index` calls this once, before each operation."""
    current_notes(store, digests=digests)
    if not store.is_parent and store.index.get("built"):  # Whoever builds a new index adds its turns.
        sync_turns(store)


def current_notes(store: Store, *, digests: bool = True) -> Index:
    """Index the changed notes, in memory if the real index is locked. Return the index that has them."""
    store.notes_stand_in = None
    try:
        _sync(store.folder, store.reporter, store.index, digests)
    except IndexUnwritable:
        store.notes_stand_in = stand_in()
        _sync(store.folder, store.reporter, store.notes_stand_in, digests)
    return store.notes_index


def index_addition(index: Index, memory: Memory, before: bytes, after: bytes, stamp: int) -> None:
    """Index one added item without reading its whole file again. `stamp` is the file's stamp before the edit."""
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
    """Return a hash to use as the stamp of a file that changed too recently for its time to be trusted."""
    return int.from_bytes(hashlib.sha1(data, usedforsecurity=False).digest()[:7]) + 1


def rows_of(folder: Folder, reporter: Reporter, path: str) -> list[NoteRow]:
    return _rows(shown_document(folder, reporter, path))


def to_memory(row: NoteRow) -> Memory:
    meta = {key: value for key, value in row.meta.items() if key not in DERIVED}
    return Memory(row.key, row.kind, row.text, row.path, row.start_line, row.end_line, row.heading, meta)


def _sync(folder: Folder, reporter: Reporter, index: Index, digests: bool) -> None:
    known, stamps = index.notes.stamps(), folder.stamps(digests=digests)
    changed = [path for path, stamp in stamps.items() if not stamp or known.get(path) != stamp]
    gone = [path for path in known.keys() - stamps.keys() if digests or not path.startswith(f"{DIGESTS_FOLDER}/")]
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


def sync_turns(store: Store, wait: float = READER_WAIT_SECONDS) -> None:
    """Index the new turns. If the index stays locked for `wait` seconds, leave them to the next command."""
    index = store.index
    if index.is_stand_in or ((version := store.ledger.version()) and index.get("ledger", 1) == version):
        return
    known = {row.key: (row.generation, row.length) for row in index.turns.conversations()}
    extents = store.ledger.extents()
    changed = sorted(id_ for id_ in known.keys() | extents.keys() if known.get(id_) != extents.get(id_))
    try:
        for start in range(0, len(changed), 100):
            if start:
                store.reporter.progress("Indexing conversations", start, len(changed))
            with index.writing(wait):
                for id_ in changed[start : start + 100]:
                    sync_conversation(store.index.turns, store.ledger, id_)
        with index.writing(wait):
            index.put("ledger", version)
    except IndexUnwritable:
        return


def sync_conversation(turn_index: Turns, ledger: Ledger, id_: str) -> None:
    """Index the new turns of one conversation. The caller has a write transaction open."""
    turns, extent = turn_index, ledger.extent(id_)
    row = turns.conversation(id_)
    if row and (extent is None or row.generation != extent[0] or row.length > extent[1]):
        turns.remove_conversation(id_)
        row = None
    if extent is None or (row and row.length == extent[1]):
        return
    if row is None:
        header = ledger.header(id_) or Header(id_)
        row = ConversationRow(id_, header.name, header.title, header.agent, extent[0])
    batch: list[Turn] = []
    offset = row.length
    for turn, offset in ledger.read(id_, row.length):
        batch += [turn] if turn else []
        if len(batch) == _BATCH_TURNS:
            row, batch = _index(turn_index, ledger, row._replace(length=offset), batch), []
    _index(turn_index, ledger, row._replace(length=offset), batch)


def _index(turn_index: Turns, ledger: Ledger, row: ConversationRow, batch: list[Turn]) -> ConversationRow:
    title = row.title or next((one_line(turn.text[:200], 80) for turn in batch if turn.role in (USER, DELEGATE)), "")
    turn_index.add(row._replace(title=title), [(turn, _searchable(ledger, turn)) for turn in batch])
    return turn_index.conversation(row.key) or row


def _searchable(ledger: Ledger, turn: Turn) -> str:
    """Return the text to index. Each word of a long tool output counts once, so that repeats do not dominate."""
    text = ledger.whole_text(turn)[:_INDEXED_CHARS]
    return " ".join(dict.fromkeys(words(text))) if turn.size else text
