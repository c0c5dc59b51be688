"""The commands that `manual.py` lists, as a typer application."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from icecli.base.report import Reporter
from icecli.cli import terminal
from icecli.cli.help import VAULT_HELP
from icecli.cli.main import guarded
from icecli.cli.manual import MODULES
from icecli.cli.usage import Command, Group

_WRITING = {
    *("ingest", "watch", "import", "record", "compact", "dream", "connect"),
    *("remember", "edit", "review", "forget", "undo", "sync", "share"),
}


def run(arguments: list[str]) -> int:
    if len(arguments) == 2 and arguments[0] == "__complete":
        from icecli.cli.completion import complete

        complete(arguments[1])
        return 0
    if _WRITING & set(_named_in(arguments)) and not {"-h", "--help", "--dry-run", "--global"} & set(arguments):
        from icecli.vault.opening import move_out_of_project

        move_out_of_project(Path.cwd().resolve(), Reporter(terminal.warn))
    try:
        return _root(*_named_in(arguments)).main(arguments, prog_name="ice", standalone_mode=False) or 0
    except typer.Abort:
        return 1


@cache
def _root(*names: str) -> "typer.core.TyperGroup":
    return typer.main.get_group(build_app(names))


def prepare() -> None:
    """Build the parser of `ice context` in a worker, ahead of its first call."""
    _root("context").commands["context"].make_context("context", ["query", "--budget", "1"])


def run_in_worker(arguments: list[str], on_notice: Callable[[str], None]) -> int:
    with terminal.reporting_warnings(on_notice):
        return guarded(lambda: run(arguments))


def build_app(names: Iterable[str] = MODULES) -> typer.Typer:
    """Only the modules of these commands are imported."""
    app = typer.Typer(
        cls=Group,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_options)
    for name in names:
        function = getattr(import_module(f"icecli.cli.{MODULES[name]}"), f"{name}_command")
        if isinstance(function, typer.Typer):
            for each in function.registered_commands:
                each.cls = Command
            app.add_typer(function, name=name, cls=Group)
        else:
            app.command(name, cls=Command, context_settings={"allow_interspersed_args": name != "run"})(function)
    return app


def find_command(words: Sequence[str]) -> tuple[Command | Group, str, list[str]]:
    """The command that these words start with, its name, and the words after that. `ice` itself is named ""."""
    command, depth = typer.main.get_command(build_app(_named_in(words))), 0
    while isinstance(command, Group) and depth < len(words) and words[depth] in command.commands:
        command, depth = command.commands[words[depth]], depth + 1
    assert isinstance(command, Command | Group)
    return command, " ".join(words[:depth]), list(words[depth:])


def _named_in(arguments: Sequence[str]) -> list[str]:
    first = next((argument for argument in arguments if not argument.startswith("-")), None)
    return [name for name in MODULES if name == first]


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        terminal.out(f"ice {version('icecli')}")
        raise typer.Exit


def _options(
    vault: Annotated[str | None, typer.Option(metavar="PATH", help=VAULT_HELP)] = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """`main` has taken --vault already, wherever it stood."""
