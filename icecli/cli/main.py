"""The `ice` command: its table of commands, and its one error boundary."""

import io
import os
import sys
from importlib import import_module
from typing import Annotated

import typer

from icecli.base.errors import IceError, from_os_error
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
    "Connect": {"connect": ("connect", "hook", "mcp"), "model": ("model",)},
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


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
    options, rest = _hoist_vault(sys.argv[1:])
    if _is_hook(rest):  # Never parsed as a command: a usage error exits 2, which would block the agent's user.
        from icecli.integrations.hook import run_hook

        _options(options[-1].removeprefix("--vault=") if options else None)
        run_hook([argument for argument in rest if argument != "hook"])
    try:
        try:
            build_app(rest[0] if rest else None)([*options, *rest], prog_name="ice")
        finally:
            terminal.end_progress()
            sys.stdout.flush()
    except BrokenPipeError:
        terminal.reader_has_gone()
    except (IceError, OSError) as caught:
        error = caught if isinstance(caught, IceError) else from_os_error(caught)
        terminal.fail(error.problem, error.remedy)
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None


def _is_hook(arguments: list[str]) -> bool:
    command = next((argument for argument in arguments if not argument.startswith("-")), None)
    return command == "hook" and not {"-h", "--help"} & set(arguments)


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
    if vault:
        os.environ["ICE_VAULT"] = os.path.abspath(os.path.expanduser(vault))


def _hoist_vault(arguments: list[str]) -> tuple[list[str], list[str]]:
    """`--vault` may come after the command, too."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    for at, argument in enumerate(arguments[:end]):
        if argument.startswith("--vault=") or (argument == "--vault" and at + 1 < end):
            stop = at + 1 + (argument == "--vault")
            return arguments[at:stop], arguments[:at] + arguments[stop:]
    return [], arguments
