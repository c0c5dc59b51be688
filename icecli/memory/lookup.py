"""Finds a memory by its id. For an id that `ice` gave to something else, the error says what that is."""

import re

from icecli.base.errors import NotFound
from icecli.base.ids import resolve_prefix
from icecli.conversations.instructions import all_instructions
from icecli.conversations.sessions import find_session
from icecli.store.notes import current_notes, to_memory
from icecli.store.store import Store
from icecli.store.turns import sync_turns
from icecli.vault.document import Memory, asked_about
from icecli.vault.layout import INBOX
from icecli.vault.repository import Repository

_SHORTEST_PREFIX = 4  # A shorter one starts some id by chance.


def find_memory(store: Store, prefix: str) -> Memory:
    """One of this vault's files. A live copy is preferred to an archived one."""
    rows = current_notes(store).notes.by_key_prefix(prefix)
    if (id_ := resolve_prefix(prefix, (row.key for row in rows))) is None:
        raise no_such_memory(store, prefix)
    return next(to_memory(row) for row in rows if row.key == id_)


def no_such_memory(store: Store, prefix: str) -> NotFound:
    return something_else(store, prefix) or NotFound(
        f"No memory has the id {prefix!r}.",
        "Search for it: each hit has its id.",
        command_remedy="`ice list` shows the ids.",
    )


def not_in_inbox(store: Store, prefix: str) -> NotFound:
    remedy = "List the memories of the kind `inbox`."
    rows = current_notes(store).notes.by_key_prefix(prefix) if len(prefix) >= _SHORTEST_PREFIX else []
    if not rows:
        return something_else(store, prefix) or NotFound(
            f"Nothing in the inbox has the id {prefix!r}.", remedy, command_remedy="`ice review` lists what waits."
        )
    id_ = rows[0].key
    if asking := [item.id for item in store.folder.memories(INBOX) if id_ in asked_about(item.meta)]:
        return NotFound(f"{id_} is not in the inbox, but a question about it is.", f"Give its id, {asking[0]}.")
    return NotFound(
        f"{id_} is in {rows[0].path}, and does not wait for review.",
        remedy,
        command_remedy=f"`ice edit {id_}` changes it, and `ice forget {id_}` removes it.",
    )


def something_else(store: Store, id_: str) -> NotFound | None:
    def error(what: str, commands: str, remedy: str = "Give a memory's id. `show` takes this one.") -> NotFound:
        return NotFound(f"{id_} is {what}.", remedy, command_remedy=commands)

    if len(id_) < _SHORTEST_PREFIX:
        return None
    if any(memory.id.startswith(id_) for memory in all_instructions(store.ledger)):
        return error("an instruction for one conversation, and in no file", f"`ice forget {id_}` removes it.")
    if any(vault.is_global and current_notes(vault).notes.by_key_prefix(id_) for vault in store.parents):
        return NotFound(
            f"{id_} is in the global vault.", "Only that vault can change it.", command_remedy="Add --global."
        )
    sync_turns(store)
    if store.index.turns.by_key_prefix(id_):
        return error("a turn, not a memory", f"`ice show {id_}` prints it, and `ice forget {id_}` removes it.")
    if session := find_session(store, id_):
        commands = f"`ice show {session}` prints it.\n`ice forget --session {session}` removes it."
        return error("a conversation, not a memory", commands)
    if _is_operation(Repository(store.folder.root), id_):
        return error("an operation, not a memory", f"`ice undo {id_}` takes it back.", "Give a memory's id.")
    if store.index.commits.by_prefix(id_):
        return error("a commit of the project, not a memory", f"`ice show {id_}` prints it.")
    return None


def _is_operation(repository: Repository, id_: str) -> bool:
    is_hex = bool(re.fullmatch("[0-9a-f]+", id_))  # Git would also take HEAD, or a branch.
    return is_hex and not repository.attempt("rev-parse", "--quiet", "--verify", f"{id_}^{{commit}}")[0]
