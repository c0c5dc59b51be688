"""`ice sync`."""

from typing import Annotated

import typer

from icecli.base.report import count
from icecli.cli import terminal
from icecli.cli.common import Global, Json, Yes, with_topic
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
        return yes or (terminal.is_interactive() and typer.confirm(question, err=True))

    with open_vault(create=remote is not None, use_global=use_global) as vault:
        report = vault.sync(remote, share_conversations=conversations, adopt_purges=adopt)
    if as_json:
        return terminal.out_json(report)
    for label, memories in (("Rule removed", report.removed), ("New rule", report.added)):
        for rule in (memory for memory in memories if memory.kind == "rule"):
            terminal.out(f"{label}: {with_topic(rule)}")
    pulled = f"{count(len(report.added), 'memory', 'memories')} arrived and {len(report.removed):,} went"
    terminal.out(f"Synced: {pulled}; {'pushed' if report.pushed else 'nothing to push'}.")
    return terminal.out(f"{count(report.raised, 'conflict')} to settle in `ice review`.") if report.raised else None
