"""`ice status --check`: trusts no stamp or counter, and reads everything again."""

from icecli.base.report import count
from icecli.store.ingest import scan_all
from icecli.store.notes import current_notes, rows_of
from icecli.store.recovery import rebuild
from icecli.store.store import Store
from icecli.store.turns import sync_conversation, sync_turns


def check(store: Store) -> list[str]:
    store.require_index()
    store.reporter.progress("Checking the index", 0, 0)
    if not store.index.is_sound():
        rebuild(store)
        return ["The index was damaged, and has been rebuilt."]
    wrong = {
        "vault file": _check_notes(store),
        "conversation": _check_turns(store),
        "ingested file": _check_files(store),
    }
    return [f"Repaired {count(number, what)} that the index had wrong." for what, number in wrong.items() if number]


def _check_notes(store: Store) -> int:
    notes = current_notes(store).notes
    actual = {path: rows_of(store, path) for path in store.folder.stamps()}
    wrong = [path for path, rows in actual.items() if notes.in_file(path) != rows]
    with store.index.writing():
        for path in wrong:
            notes.put(path, 0, actual[path])
    return len(wrong)


def _check_turns(store: Store) -> int:
    sync_turns(store, wait=120)
    turns, wrong = store.index.turns, 0
    for id_ in store.ledger.extents():
        with store.folder.lock(), store.index.writing():
            if [row.turn for row in turns.between(id_, 0, 2**31 - 1)] != store.ledger.turns(id_):
                turns.remove_conversation(id_)
                sync_conversation(store, id_)
                wrong += 1
    return wrong


def _check_files(store: Store) -> int:
    with store.index.writing():
        store.index.files.distrust_stamps()
    return sum(scan.indexed + scan.removed for scan in scan_all(store))
