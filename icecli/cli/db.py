"""`ice db setup`, `copy-in` and `copy-out`."""

from typing import Annotated
from urllib.parse import urlsplit

import typer

from icecli import IceError
from icecli.base.report import count
from icecli.base.settings import user_setting
from icecli.cli import terminal
from icecli.cli.opening import open_vault
from icecli.index.store import require_driver

db_command = typer.Typer(help="Keep the index and the conversations in PostgreSQL.")


@db_command.command()
def setup(
    url: Annotated[str | None, typer.Argument(help="An administrator's URL; by default, ICE_DATABASE_URL.")] = None,
    role: Annotated[str, typer.Option(help="The role that ice will connect as.")] = "ice",
) -> None:
    """Create or migrate the schema and the role, and print the URL to use."""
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
    """Copy this vault's conversations into the database."""
    with open_vault() as vault:
        terminal.say(f"Copied {count(vault.copy_ledger('in'), 'turn')} into the database.")


@db_command.command("copy-out")
def copy_out() -> None:
    """Copy the database's conversations into this vault's own files."""
    with open_vault() as vault:
        terminal.say(f"Copied {count(vault.copy_ledger('out'), 'turn')} to {vault.path / 'local'}.")
