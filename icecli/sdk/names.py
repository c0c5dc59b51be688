"""The ids and kinds that a user may be typing, for completion. Only files are read: no index is opened or built."""

from icecli.base.turn import USER
from icecli.conversations.sessions import all_instructions
from icecli.index.ledger import FileLedger, Ledger
from icecli.memory.remember import KINDS as KINDS_TO_REMEMBER
from icecli.retrieval.filters import KINDS as KINDS_TO_SEARCH
from icecli.sdk.vault import Vault
from icecli.vault.layout import MEMORY_KINDS

KINDS = {"remember": KINDS_TO_REMEMBER, "search": KINDS_TO_SEARCH, "list": (*MEMORY_KINDS, "instruction")}

_OPERATIONS = 15  # Each costs calls to git.


def memories(vault: Vault, start: str) -> dict[str, str]:
    """Digest lines far outnumber the rest, so they are offered only once an id has been begun."""
    found = vault.memories()
    if ledger := _local_ledger(vault):
        found += all_instructions(ledger)
    return {each.id: f"{each.kind}: {each.text}" for each in found if start or each.kind != "digest"}


def inbox(vault: Vault, start: str) -> dict[str, str]:
    return {each.id: each.text for each in vault.memories(kind="inbox")}


def conversations(vault: Vault, start: str) -> dict[str, str]:
    ledger = _local_ledger(vault)
    return {id_: _title(ledger, id_) for id_ in ledger.extents() if id_.startswith(start)} if ledger else {}


def operations(vault: Vault, start: str) -> dict[str, str]:
    """The latest that can be undone."""
    latest = [each for each in vault.log(limit=_OPERATIONS) if each.name not in ("init", "purge")]
    return {each.id: " ".join([each.name, *(each.added or each.removed)[:1]]) for each in latest}


def _local_ledger(vault: Vault) -> Ledger | None:
    """A key press must not wait for a database server."""
    ledger = vault._store.ledger
    return ledger if isinstance(ledger, FileLedger) else None


def _title(ledger: Ledger, id_: str) -> str:
    header = ledger.header(id_)
    if header and header.title:
        return header.title
    asked = (turn.text for turn, _ in ledger.read(id_) if turn and turn.role == USER)
    return next(asked, header.name if header else "")
