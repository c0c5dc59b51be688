"""In a shared database, a phrase that a user forgot on one machine is blocked on the others too."""

from icecli.index.database import IndexUnwritable
from icecli.store.notes import READER_WAIT_SECONDS
from icecli.store.store import Store
from icecli.vault.blocklist import Blocklist

_KEY, _STATE = "all", "blocked"  # Among the ledger's states, which every version's database has a table for.


def share_blocklist(store: Store) -> None:
    if store.is_parent or not store.index.is_shared:
        return
    blocklist = Blocklist(store.folder)
    shared = store.ledger.state(_KEY, _STATE) or {}
    blocklist.keep_copy(shared)
    if blocklist.merged_into(shared) == shared:
        return
    try:
        with store.index.writing(READER_WAIT_SECONDS):
            store.ledger.set_state(_KEY, _STATE, blocklist.merged_into(store.ledger.state(_KEY, _STATE) or {}))
    except IndexUnwritable:
        store.reporter.notice_once("The database is busy. Other machines learn what was forgotten at the next command.")
