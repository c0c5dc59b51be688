"""Copies the ledger between a vault's own files and a shared database. Nothing is deleted or copied twice."""

from contextlib import closing

from icecli.base.errors import IceError
from icecli.conversations.recording import PASSED_OVER
from icecli.store.file_ledger import FileLedger
from icecli.store.ledger import Header, Ledger
from icecli.store.store import Store
from icecli.store.turns import sync_turns
from icecli.vault.blocklist import Blocklist
from icecli.vault.forgetting.phrase import GONE
from icecli.vault.layout import USERS_FOLDER

_STATES = ("instructions", "compacted", PASSED_OVER)  # The others only save work.


def copy_ledger(store: Store, inward: bool) -> int:
    """For this vault, and for each of its users. Returns the number of turns."""
    if isinstance(store.ledger, FileLedger):
        raise IceError("No database is set.", "Set ICE_DATABASE_URL to the URL that `ice db setup` printed.")
    copied = _copy(store, inward)
    for root in sorted(store.folder.inside(USERS_FOLDER).glob("[!.]*")):
        with closing(Store(root, store.reporter, parent=store.folder.root)) as user:
            copied += _copy(user, inward)
    return copied


def _copy(store: Store, inward: bool) -> int:
    files = FileLedger(store.folder, store.reporter)
    source, target = (files, store.ledger) if inward else (store.ledger, files)
    ids, copied, blocklist = sorted(source.extents()), 0, Blocklist(store.folder)
    for done, id_ in enumerate(ids):
        store.reporter.progress("Copying", done, len(ids))
        with store.folder.lock(), store.index.writing():
            copied += _copy_conversation(source, target, id_, blocklist)
    for name in _STATES:
        for id_ in set(source.having(name)) - set(target.having(name)):
            target.set_state(id_, name, source.state(id_, name))
    sync_turns(store, wait=120)
    return copied


def _copy_conversation(source: Ledger, target: Ledger, id_: str, blocklist: Blocklist) -> int:
    known = {turn.id for turn in target.turns(id_)}
    new = [t for t in source.turns(id_) if t.id not in known and not blocklist.blocks(source.whole_text(t))]
    passed_over = set(target.state(id_, PASSED_OVER) or ())
    new = [turn for turn in new if not (turn.id in blocklist.ids or turn.id in passed_over) or GONE in turn.text]
    for turn in new:
        if turn.size and (data := source.output(turn.id)) is not None:
            target.save_output(turn.id, data)
    if new:
        target.append(source.header(id_) or Header(id_), new)
    return len(new)
