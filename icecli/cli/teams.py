"""`ice sync`, `ice share` and `ice db`, which share a vault through git or PostgreSQL."""

from collections.abc import Sequence
from typing import Annotated
from urllib.parse import urlsplit

import typer

from icecli import IceError, Memory
from icecli.base.report import count
from icecli.base.settings import user_setting
from icecli.cli import completion, terminal
from icecli.cli.common import Global, Json, Yes, ask, ice_command, interruptible, open_vault, with_topic
from icecli.index.store import require_driver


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
    """Share rules and notes through a git remote.

    \b
    Examples:
      ice sync --remote git@example.com:team/memory.git  # The first time
      ice sync  # From then on
    """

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
            terminal.say(f"{label}: {with_topic(rule)}")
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
    ids: Annotated[
        list[str] | None,
        typer.Argument(autocompletion=completion.memories, help="The memories to share."),
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="Every private rule, note and task.")] = False,
    yes: Yes = False,
    use_global: Global = False,
    as_json: Json = False,
) -> None:
    """Let `ice sync` push a private memory.

    `ice sync` does not push memories that were extracted, or saved by an agent, until you share them.

    \b
    Examples:
      ice share  # Go through what is private
      ice share k3f9a2mq7x  # Share one memory
    """
    if ids and every:
        raise typer.BadParameter("Give ids or --all, not both.")
    command = ice_command("share", use_global)
    asks = terminal.is_interactive() and not (yes or as_json)
    with interruptible("Nothing was shared."), open_vault(use_global=use_global) as vault:
        private = [] if ids else vault.private_memories()
        if every and private and not yes:
            terminal.note(_listing(private), "")
            if not (asks and ask("Share all of these?")):
                raise IceError("Nothing was shared.", f"To share all of these, run `{command} --all --yes`.")
        elif not (ids or every):
            if as_json:
                terminal.out_json(private)
                return
            if private and not asks:
                terminal.say(_listing(private))
                terminal.note(f"These stay private. Share them with `{command} ID...` or `{command} --all`.")
                return
            private = [memory for memory in private if _wants_to_share(memory)]
        shared = vault.share(*(ids or (memory.id for memory in private)))
    if as_json:
        terminal.out_json(shared)
    elif shared:
        terminal.say(_listing(shared))
        sync = ice_command("sync", use_global)
        terminal.note(f"Shared {count(len(shared), 'memory', 'memories')}. The next `{sync}` pushes the text above.")
    else:
        terminal.note("There is nothing to share.")


def _wants_to_share(memory: Memory) -> bool:
    terminal.note(_listing([memory]), "")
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


db_command = typer.Typer(help="Keep the index and the conversations in PostgreSQL.")


@db_command.command()
def setup(
    url: Annotated[str | None, typer.Argument(help="An administrator's URL; by default, ICE_DATABASE_URL.")] = None,
    role: Annotated[str, typer.Option(help="The role that ice will connect as.")] = "ice",
) -> None:
    """Create or migrate the schema and role, and print the URL.

    \b
    Examples:
      ice db setup postgresql://admin@db.example.com/ice
    """
    require_driver()
    from icecli.index.postgres_setup import set_up_for_application

    if not (url := url or user_setting("database_url")):
        raise IceError("No database is named.", "Give an administrator's URL: `ice db setup postgresql://…`.")
    own = set_up_for_application(url, role, terminal.warn)
    terminal.note("The database is ready. Set ICE_DATABASE_URL to:", "")
    terminal.out(own)
    if urlsplit(own).password is None:
        terminal.note(f"Add the password that {role} has already, or give it a new one with ICE_DATABASE_PASSWORD.", "")


@db_command.command("copy-in")
def copy_in() -> None:
    """Copy this vault's conversations into the database.

    \b
    Examples:
      ice db copy-in  # Once ICE_DATABASE_URL and ICE_TENANT are set
    """
    with open_vault() as vault:
        terminal.say(f"Copied {count(vault.copy_ledger('in'), 'turn')} into the database.")


@db_command.command("copy-out")
def copy_out() -> None:
    """Copy the database's conversations into this vault.

    \b
    Examples:
      ice db copy-out  # Before you stop using the database
    """
    with open_vault() as vault:
        terminal.say(f"Copied {count(vault.copy_ledger('out'), 'turn')} to {vault.path / 'local'}.")
