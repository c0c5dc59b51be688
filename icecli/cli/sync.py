"""`ice sync` and `ice share`."""

from collections.abc import Sequence
from typing import Annotated

import typer

from icecli import IceError, Memory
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
    terminal.say(summary)
    if report.private:
        private = count(report.private, "memory stays", "memories stay")
        share = ice_command("share", use_global)
        terminal.note(f"{private} private (extracted, or saved by an agent). To see and share: `{share}`")
    if report.raised:
        terminal.say(f"{count(report.raised, 'conflict')} to settle in `{ice_command('review', use_global)}`.")
        terminal.note("Then sync again.")
    elif remote:
        terminal.note(f"The remote is remembered: from now on, `{ice_command('sync', use_global)}` is enough.")


def share_command(
    ids: Annotated[list[str] | None, typer.Argument(help="The memories to share.")] = None,
    every: Annotated[bool, typer.Option("--all", help="Every private rule, note and task.")] = False,
    yes: Yes = False,
    use_global: Global = False,
    as_json: Json = False,
) -> None:
    """Let `ice sync` push memories that were extracted, or saved by an agent. In a terminal it asks about each."""
    if ids and every:
        raise typer.BadParameter("Give ids or --all, not both.")
    command = ice_command("share", use_global)
    asks = terminal.is_interactive() and not (yes or as_json)
    with interruptible("Nothing was shared."), open_vault(use_global=use_global) as vault:
        private = [] if ids else vault.private_memories()
        if every and private and not yes:
            terminal.note(_listing(private), "", hang=2)
            if not (asks and ask("Share all of these?")):
                raise IceError("Nothing was shared.", f"To share all of these, run `{command} --all --yes`.")
        elif not (ids or every):
            if as_json:
                terminal.out_json(private)
                return
            if private and not asks:
                terminal.say(_listing(private), hang=2)
                terminal.note(f"These stay private. Share them with `{command} ID...` or `{command} --all`.")
                return
            private = [memory for memory in private if _wants_to_share(memory)]
        shared = vault.share(*(ids or (memory.id for memory in private)))
    if as_json:
        terminal.out_json(shared)
    elif shared:
        terminal.say(_listing(shared), hang=2)
        sync = ice_command("sync", use_global)
        terminal.note(f"Shared {count(len(shared), 'memory', 'memories')}. The next `{sync}` pushes the text above.")
    else:
        terminal.note("There is nothing to share.")


def _wants_to_share(memory: Memory) -> bool:
    terminal.note(_listing([memory]), "", hang=2)
    return ask("Share it?")


def _listing(memories: Sequence[Memory]) -> str:
    """Give each memory's whole text, since that is what the team will read."""
    return "\n".join(f"{memory.id}  {memory.kind}  {with_topic(memory)}" for memory in memories)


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
