"""`ice sync`."""

from typing import Annotated

import typer

from icecli.base.report import count
from icecli.cli import terminal
from icecli.cli.common import Global, Json, Yes, ask, ice_command, interruptible, with_topic
from icecli.cli.opening import open_vault


def sync_command(
    remote: Annotated[str | None, typer.Option(metavar="URL", help="A git repository. It is remembered.")] = None,
    conversations: Annotated[
        bool | None,
        typer.Option(
            "--share-conversations/--no-share-conversations", help="Digests and INBOX.md too. It is remembered."
        ),
    ] = None,
    yes: Yes = False,
    use_global: Global = False,
    as_json: Json = False,
) -> None:
    """Pull, merge and push the vault's rules and notes."""

    def adopt(purges: int) -> bool:
        question = f"The remote has had {count(purges, 'purge')}. Take the same out of this vault's history?"
        return yes or (terminal.is_interactive() and ask(question))

    kept = "Nothing is lost. Run it again to finish."
    with interruptible(kept), open_vault(create=bool(remote), use_global=use_global) as vault:
        report = vault.sync(remote, share_conversations=conversations, adopt_purges=adopt)
    if as_json:
        terminal.out_json(report)
        return
    for label, memories in (("Rule removed", report.removed), ("New rule", report.added)):
        for rule in (memory for memory in memories if memory.kind == "rule"):
            terminal.say(f"{label}: {with_topic(rule)}", hang=2)
    arrived, removed = len(report.added), len(report.removed)
    summary = f"Synced: {_summary(arrived, removed, report.sent, report.withdrawn, report.pushed)}."
    pulled = f"{count(arrived, 'memory', 'memories')} arrived and {removed:,} went"
    for_scripts = f"Synced: {pulled}; {'pushed' if report.pushed else 'nothing to push'}."
    # That line counts only what changed here, so it would hide what was sent.
    terminal.say(summary, piped=summary if report.sent or report.withdrawn else for_scripts)
    if report.raised:
        terminal.say(f"{count(report.raised, 'conflict')} to settle in `{ice_command('review', use_global)}`.")
        terminal.note("Then sync again.")
    elif remote:
        terminal.note(f"The remote is remembered: from now on, `{ice_command('sync', use_global)}` is enough.")


def _summary(arrived: int, removed: int, sent: int, withdrawn: int, pushed: bool) -> str:
    moves = {
        "arrived": arrived,
        "went from this vault": removed,
        "went to the remote": sent,
        "went from the remote": withdrawn,
    }
    parts: list[str] = []
    for move, number in moves.items():
        if number:
            parts.append(f"{number:,} {move}" if parts else f"{count(number, 'memory', 'memories')} {move}")
    if not (parts or pushed):
        return "no memory arrived, and there was nothing to push"
    if sent or withdrawn:
        return ", ".join(parts)
    return f"{', '.join(parts) or 'no memory changed'}; {'pushed' if pushed else 'nothing to push'}"
