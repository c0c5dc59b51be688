"""`ice init`, `ice status` and `ice vaults`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from icecli import Memory, Vault
from icecli.base.encoding import plain
from icecli.base.report import count
from icecli.cli import terminal
from icecli.cli.common import Global, Json, Yes, confirm, open_vault, with_topic
from icecli.vault import discovery, opening
from icecli.vault.layout import STAYS_FILE

if TYPE_CHECKING:
    from icecli.sdk.status import CuratorUse

_PLURALS = {"inbox": "in the inbox", "archive": "archived", "digest": "digest lines"}
_STYLES = {"Next": "bold cyan", "Stale": "bold yellow", "Hook": "bold yellow"}
_TRIALS = {True: "its hook command works; ", False: "its hook command FAILS; ", None: ""}
_STEPS_AFTER_A_SUMMARY = 2


def init_command(
    here: Annotated[bool, typer.Option("--here", help="Keep the vault inside the project, in .icevault.")] = False,
    yes: Yes = False,
) -> None:
    """Create a vault, or adopt one that came with a project.

    \b
    Examples:
      ice init
      ice init --vault ~/vaults/shop  # Keep the vault outside the project
    """

    def approve(rules: Sequence[Memory]) -> bool:
        terminal.say(f"This vault came from elsewhere. It has {count(len(rules), 'rule')} for every context:")
        for rule in rules:
            terminal.say(f"- {with_topic(rule)}")
        confirm("Adopt it?", yes)
        return True

    if here and discovery.named_vault():
        raise typer.BadParameter("--here cannot be used while --vault or ICE_VAULT names a vault.")
    with Vault.init(
        opening.path_in_project(Path.cwd().resolve()) if here else None,
        approve=approve,
        on_notice=terminal.warn,
        on_progress=terminal.progress,
    ) as vault:
        if here:
            (vault.path / STAYS_FILE).touch()
        terminal.say(f"The vault at {vault.path} is ready.")
        print_next_steps(vault.status().advice)
        terminal.note('`ice remember --rule "..."` pins a rule. `ice context "..."` prints a prompt.')


def vaults_command(as_json: Json = False) -> None:
    """List your vaults, each with its project."""
    found = opening.list_vaults()
    if as_json:
        terminal.out_json([plain(each) for each in found])
        return
    for each in found:
        terminal.out(f"{each.path}  {each.project or '(no project)'}{' (gone)' if each.is_project_gone else ''}")
    if not found:
        terminal.note("There is no vault yet. `ice init` makes one.")
    elif any(each.is_project_gone for each in found):
        terminal.note("To use a vault whose project is gone, run `ice init --vault PATH` in a project. Or delete it.")


def print_next_steps(advice: Sequence[str]) -> None:
    """Print the most urgent advice. `ice status` shows all of it."""
    for step in advice[:_STEPS_AFTER_A_SUMMARY]:
        terminal.note(f"Next: {step}", "")


def status_command(
    check: Annotated[bool, typer.Option("--check", help="Repair the index, and look for stored secrets.")] = False,
    purge_secrets: Annotated[bool, typer.Option("--purge-secrets", help="Purge what --check finds.")] = False,
    yes: Yes = False,
    as_json: Json = False,
    use_global: Global = False,
) -> None:
    """Show what the vault holds, and what to do next.

    \b
    Examples:
      ice status
      ice status --check  # Repair the index, and look for stored secrets
    """
    from icecli.hooks.connect import tried

    with open_vault(use_global=use_global) as vault:
        purged, unreachable = _purge_secrets(vault, yes) if purge_secrets else (True, ())
        check = check or purge_secrets
        repairs = vault.check() if check else []
        secrets = vault.find_secrets() if check else []
        status = vault.status()
    status = replace(status, agents=tuple(tried(each, status.path) for each in status.agents))
    if as_json:
        checked = {"repairs": repairs, "secrets": secrets} if check else {}
        outcome = {"purged": purged, "unreachable": unreachable} if purge_secrets else {}
        terminal.out_json({**plain(status), **checked, **outcome})
        raise typer.Exit(0 if purged else 1)
    when = terminal.local_time if terminal.is_tty() else str
    kinds = [f"{n:,} {_PLURALS[k]}" if k in _PLURALS else count(n, k) for k, n in status.memories.items()]
    rows = [("Vault", status.path), ("Memories", ", ".join(kinds) or "none")]
    rows += [("Folder", f"{root} (scanned {when(at) if at else 'in part'})") for root, at in status.sources.items()]
    size = "in PostgreSQL" if status.store == "postgres" else f"{status.index_bytes / 2**20:.1f} MB"
    rows.append(("Index", f"{count(status.files, 'file')}, {count(status.chunks, 'chunk')}, {size}"))
    if status.chunks:
        rows.append(("Vectors", f"{status.vectors:,} of {status.chunks:,} ({status.vectors * 100 // status.chunks}%)"))
    if status.conversations:
        turns = f"{count(status.turns, 'turn')}, {status.turn_vectors:,} with vectors"
        rows.append(("Talk", f"{count(status.conversations, 'conversation')}, {turns}"))
    if status.passages:
        rows.append(("Passages", f"{status.passages:,} in long turns, {status.passage_vectors:,} with vectors"))
    if status.checked_rules or status.refusals:
        rows.append(("Enforced", f"{count(status.checked_rules, 'rule')}, {count(status.refusals, 'call')} refused"))
    rows.append(("Encoder", status.encoder or "none"))
    rows += [("Check", line) for line in repairs]
    if check and not repairs:
        rows.append(("Check", "The index agrees with the files."))
    rows += [("Secrets", line) for line in _secret_lines(secrets, use_global)] if check else []
    rows += [] if purged else [("Secrets", "The vault still holds one. Clear the places below, and purge again.")]
    rows += [("Secrets", f"Not reached: {place}.") for place in unreachable]
    rows += [("Stale", f"{id_}: {why}") for id_, why in list(status.stale.items())[:10]]
    for each in status.agents:
        ran = f"a hook last ran {when(each.last_ran)}" if each.last_ran else "no hook has run yet"
        injected = f"; injected {each.injected} at {when(each.last_injected)}" if each.injected else ""
        rows.append(("Agent", f"{each.agent}: {_TRIALS[each.works]}{ran}{injected}"))
        rows += [("", each.remedy)] if each.remedy else []
    rows += [("Curator", line) for line in _curator_lines(status.curator, when)] if status.curator else []
    rows += [("Hook", _timed(fault, when)) for fault in status.faults]
    rows += [("Next", advice) for advice in status.advice]
    if terminal.is_tty():
        terminal.console().print(terminal.fields(rows, _STYLES))  # Not paged: the next steps should stay in sight.
    else:
        terminal.out("\n".join(f"{name:<9} {value}" for name, value in rows))
    if not purged:
        raise typer.Exit(1)


def _purge_secrets(vault: Vault, yes: bool) -> tuple[bool, tuple[str, ...]]:
    """Purge stored secrets. Return whether all are gone from the vault, and the copies that were not reached."""
    secrets = vault.find_secrets()
    if not secrets:
        return True, ()
    for places in secrets:
        terminal.note(f"  - {_where(places)}")
    found = count(len(secrets), "secret")
    confirm(f"Purge {found}, with the turns that hold one, and rewrite the history? This cannot be undone.", yes)
    outcome = vault.purge_secrets()
    return outcome.purged, outcome.unreachable


def _secret_lines(secrets: list[list[str]], use_global: bool) -> list[str]:
    if not secrets:
        return ["None found in the vault's files, history or conversations."]
    command = "ice status --purge-secrets" + (" --global" if use_global else "")
    advice = f"{count(len(secrets), 'secret')} found. Revoke what is real, then run `{command}`."
    return [*(f"One in {_where(places)}" for places in secrets), advice]


def _where(places: list[str]) -> str:
    return ", ".join(places[:4]) + (f" and {len(places) - 4:,} more" if len(places) > 4 else "")


def _timed(fault: str, when: Callable[[str], str]) -> str:
    """Format the time at the start of a logged fault."""
    return re.sub(r"^\d{4}-\S+Z", lambda time: when(time[0]), fault)


def _curator_lines(use: "CuratorUse", when: Callable[[str], str]) -> list[str]:
    summary = use.model or "off (`ice model use NAME --curator` turns it on for this project)"
    if use.model or use.calls:
        summary += f"; today {count(use.calls, 'call')} and {count(use.tokens, 'token')}"
        summary += f", {use.background_calls} of at most {use.daily_cap} calls in the background"
    lines = [summary]
    if use.model and use.waiting:
        due = "tomorrow, as the cap is reached" if use.background_calls >= use.daily_cap else "later"
        lines.append(f"{count(use.waiting, 'conversation')} will be read {due}; `ice compact` does it now.")
    if use.failure:
        lines.append(f"Last failure: {_timed(use.failure, when)}")
    return lines
