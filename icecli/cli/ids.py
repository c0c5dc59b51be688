"""Any id that `ice` prints leads somewhere, whichever vault it is from and whichever command it is given to."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from icecli import Hit, NotFound, Vault, VaultNotFound
from icecli.cli import terminal

if TYPE_CHECKING:
    from icecli.sdk import Operation

_ID = re.compile(r"[0-9a-z]{4,40}")
_NOT_MEMORIES = {"turn": "a turn", "tool": "a tool's output", "instruction": "an instruction"}


def look_further(vault: Vault, id_: str) -> "Hit | Operation | None":
    """What `Vault.show` leaves out, since agents call it too.

    That is an operation, which may tell what was forgotten, and the global vault's own tasks and inbox.
    """
    for each, _ in _vaults(id_):
        if found := each.log(id=id_):
            return found[0]
        if each.path != vault.path and (hit := _shown(each, id_)):
            return hit
    return None


def operation_elsewhere(vault: Vault, id_: str) -> NotFound | None:
    """The error for an operation of the vault that is not in use."""
    for each, flag in _vaults(id_):
        if each.path != vault.path and each.log(id=id_):
            problem = f"{id_} is an operation of the {'global' if flag else 'project'} vault."
            return NotFound(problem, f"`ice undo {id_}{flag}` takes it back.")
    return None


def not_an_operation(id_: str) -> NotFound | None:
    """The error for `ice undo`, if the id is of something else."""
    for each, flag in _vaults(id_):
        hit = _shown(each, id_)
        if hit and hit.kind == "commit":
            remedy = f"`git revert {hit.id}` takes it back. `ice log` lists the vault's operations."
            return NotFound(f"{hit.id} is a commit of the project, not an operation.", remedy)
        if hit is None or hit.source != str(each.path):
            continue
        if hit.kind == "session":
            remedy = f"`ice forget --session {hit.id}{flag}` removes it."
            return NotFound(f"{hit.id} is a conversation, not an operation.", remedy)
        remedy = f"`ice forget {hit.id}{flag}` removes it."
        if hit.kind not in _NOT_MEMORIES and (changes := each.why(hit.id).operations):
            remedy += f"\n`ice undo {changes[0].id}{flag}` takes back the whole {changes[0].name} that changed it."
        return NotFound(f"{hit.id} is {_NOT_MEMORIES.get(hit.kind, 'a memory')}, not an operation.", remedy)
    return None


def _vaults(id_: str) -> Iterator[tuple[Vault, str]]:
    """The project's and the global one, each with the flag that chooses it. None, for what is no id."""
    if not _ID.fullmatch(id_):
        return
    for opener, flag in ((Vault.discover, ""), (Vault.open_global, " --global")):
        try:
            vault = opener(on_notice=terminal.warn)
        except VaultNotFound:
            continue
        with vault:
            yield vault, flag


def _shown(vault: Vault, id_: str) -> Hit | None:
    try:
        hit = vault.show(id_)
    except NotFound:
        return None
    return None if hit.kind in ("entity", "code", "doc") else hit
