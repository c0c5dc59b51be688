"""Any id that `ice` prints leads somewhere, whichever vault it is from and whichever command it is given to."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from icecli import Hit, NotFound, Vault, VaultNotFound
from icecli.cli import terminal

if TYPE_CHECKING:
    from icecli.sdk import Operation

_ID = re.compile(r"[0-9a-z]{4,40}")


def look_further(vault: Vault, id_: str) -> "Hit | Operation | None":
    """What `Vault.show` leaves out, since agents call it too: an operation, which may tell what was forgotten, and
    the global vault's own tasks, inbox and conversations.
    """
    for each, _ in _vaults(vault, id_):
        if found := each.log(id=id_):
            return found[0]
        if each is not vault and (hit := _shown(each, id_)):
            return hit
    return None


def not_an_operation(vault: Vault, id_: str, use_global: bool) -> NotFound | None:
    """The error for `ice undo`, if the id is of something that it cannot take."""
    for each, is_other in _vaults(vault, id_):
        flag = " --global" if use_global or is_other else ""
        if each.log(id=id_):
            remedy = f"`ice undo {id_} --global` takes it back."
            return NotFound(f"{id_} is an operation of the global vault.", remedy) if is_other else None
        if (hit := _shown(each, id_)) is None:
            continue
        if hit.kind == "commit":
            remedy = f"`git revert {hit.id}` takes it back, and `ice log` lists the vault's operations."
            return NotFound(f"{hit.id} is a commit of the project, not an operation.", remedy)
        if hit.kind == "session":
            remedy = f"`ice forget --session {hit.id}{flag}` removes it."
            return NotFound(f"{hit.id} is a conversation, not an operation.", remedy)
        what = {"turn": "a turn", "tool": "a tool's output", "instruction": "an instruction"}.get(hit.kind)
        flag = flag if hit.source == str(each.path) else " --global"
        remedy = f"`ice forget {hit.id}{flag}` removes it."
        if not what and (changes := each.why(hit.id).operations):
            remedy += f"\n`ice undo {changes[0].id}{flag}` takes back the {changes[0].name} that last changed it."
        return NotFound(f"{hit.id} is {what or 'a memory'}, not an operation.", remedy)
    return None


def _vaults(vault: Vault, id_: str) -> Iterator[tuple[Vault, bool]]:
    """Those to look in, each with whether it is another than the one in use."""
    if not _ID.fullmatch(id_):
        return
    yield vault, False
    try:
        shared = Vault.open_global(on_notice=terminal.warn)
    except VaultNotFound:
        return
    with shared:
        if shared.path != vault.path:
            yield shared, True


def _shown(vault: Vault, id_: str) -> Hit | None:
    try:
        hit = vault.show(id_)
    except NotFound:
        return None
    return None if hit.kind in ("entity", "code", "doc") else hit
