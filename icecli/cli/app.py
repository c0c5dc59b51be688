"""The table of commands, as a typer application."""

import sys
from importlib import import_module
from typing import Annotated

import typer

from icecli.cli import terminal

# Panel -> module -> commands. Only the module of the command being run is imported.
COMMANDS: dict[str, dict[str, tuple[str, ...]]] = {
    "Start": {"start": ("init", "status")},
    "Workspace": {"workspace": ("ingest", "watch")},
    "Recall": {"recall": ("search", "context", "show")},
    "Memory": {
        "memory": ("remember", "list", "edit"),
        "forget": ("forget",),
        "review": ("review", "dream"),
        "history": ("why", "log", "undo"),
    },
    "Conversations": {"conversations": ("import", "sessions", "compact"), "chat": ("chat",)},
    "Tools": {"tools": ("run", "record")},
    "Connect": {"connect": ("connect", "hook", "mcp"), "serve": ("serve",), "model": ("model",)},
    "Teams": {"sync": ("sync",), "db": ("db",)},
}


def build_app(only: str | None = None) -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode="markdown" if sys.stdout.isatty() else None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_options)
    table = [(p, m, name) for p, modules in COMMANDS.items() for m, names in modules.items() for name in names]
    for panel, module, name in [row for row in table if row[2] == only] or table:
        function = getattr(import_module(f"icecli.cli.{module}"), f"{name}_command")
        if isinstance(function, typer.Typer):
            app.add_typer(function, name=name, rich_help_panel=panel)
        else:
            app.command(name, rich_help_panel=panel, context_settings={"allow_interspersed_args": name != "run"})(
                function
            )
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        terminal.out(f"ice {version('icecli')}")
        raise typer.Exit


def _options(
    vault: Annotated[
        str | None, typer.Option(metavar="PATH", help="The vault to use; else ICE_VAULT, else the nearest.")
    ] = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Infinite Context Engine: local, git-versioned memory for LLM agents.

    Start with `ice ingest .`, then `ice context "your question" | agent`.
    """
