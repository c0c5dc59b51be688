"""What Tab offers for ids, kinds, agents and models. Only files are read: no index is opened or built."""

import re
from collections.abc import Callable
from contextlib import suppress

import typer

from icecli import IceError, Vault
from icecli.base.encoding import one_line
from icecli.base.turn import USER
from icecli.index.ledger import FileLedger, Ledger

Offers = list[tuple[str, str]]  # Words, each with its description.

_DESCRIPTION_CHARS = 68
_OPERATIONS = 15  # Each costs calls to git.
_VAULT_FILES = ("notes", "rules", "tasks", "inbox", "archive", "config")
_MODEL_PREFIXES = ("ollama:", "openai:", "anthropic:", "gemini:", "agent:", "hf:", "command:")


def _from_vault(find: Callable[[Vault, str], dict[str, str]]) -> Callable[[typer.Context, str], Offers]:
    """Make a completer from a function that finds ids in a vault, given the start of one."""

    def complete(ctx: typer.Context, incomplete: str) -> Offers:
        # `open_vault` would use up the announcements that the next command is to make.
        opener = Vault.open_global if ctx.params.get("use_global") else Vault.discover
        found: dict[str, str] = {}
        with suppress(IceError, OSError), opener(on_notice=lambda _: None) as vault:  # The command reports any fault.
            found = find(vault, incomplete)
        return _safe(found)

    return complete


def _safe(offers: dict[str, str]) -> Offers:
    """Keep only plain characters, since typer's zsh script evaluates what is offered, and this is users' text."""
    return [
        (word, one_line(re.sub(r"[^\w.,:/-]", " ", about), _DESCRIPTION_CHARS))
        for word, about in offers.items()
        if re.fullmatch(r"[\w.:/-]+", word)
    ]


def _memories(vault: Vault, start: str) -> dict[str, str]:
    """List memories. Digest lines far outnumber the rest, so they are left out until part of an id is typed."""
    from icecli.conversations.sessions import all_instructions

    found = vault.memories()
    if ledger := _local_ledger(vault):
        found += all_instructions(ledger)
    return {each.id: f"{each.kind}: {each.text}" for each in found if start or each.kind != "digest"}


def _conversations(vault: Vault, start: str) -> dict[str, str]:
    ledger = _local_ledger(vault)
    return {id_: _title(ledger, id_) for id_ in ledger.extents() if id_.startswith(start)} if ledger else {}


memories = _from_vault(_memories)
conversations = _from_vault(_conversations)
showable = _from_vault(lambda vault, start: _memories(vault, start) | _conversations(vault, start))


@_from_vault
def editable(vault: Vault, start: str) -> dict[str, str]:
    return dict.fromkeys(_VAULT_FILES, "") | (_memories(vault, start) if start else {})


@_from_vault
def inbox(vault: Vault, start: str) -> dict[str, str]:
    return {each.id: each.text for each in vault.memories(kind="inbox")}


@_from_vault
def operations(vault: Vault, start: str) -> dict[str, str]:
    """List the latest operations that can be undone."""
    latest = [each for each in vault.log(limit=_OPERATIONS) if each.name not in ("init", "purge")]
    return {each.id: " ".join([each.name, *(each.added or each.removed)[:1]]) for each in latest}


def _local_ledger(vault: Vault) -> Ledger | None:
    """Return the ledger if it is kept in files. A key press must not wait for a database server."""
    ledger = vault._store.ledger
    return ledger if isinstance(ledger, FileLedger) else None


def _title(ledger: Ledger, id_: str) -> str:
    header = ledger.header(id_)
    if header and header.title:
        return header.title
    asked = (turn.text for turn, _ in ledger.read(id_) if turn and turn.role == USER)
    return next(asked, header.name if header else "")


def kinds(ctx: typer.Context) -> list[str]:
    from icecli.memory import remember
    from icecli.retrieval import filters
    from icecli.vault.layout import MEMORY_KINDS

    by_command = {"search": filters.KINDS, "list": (*MEMORY_KINDS, "instruction")}
    return list(by_command.get(ctx.info_name or "", remember.KINDS))


def agents() -> Offers:
    from icecli.agents import AGENTS

    return [(agent.name, agent.title) for agent in AGENTS.values()]


def models() -> Offers:
    from icecli.sdk.models import available

    offers = dict.fromkeys(("none", "local", *_MODEL_PREFIXES), "")
    with suppress(IceError, OSError):  # The command reports any fault.
        offers |= {each.name: "in use" if each.in_use else "" for each in available()}
    return _safe(offers)
