"""The typer application: the table of commands, `ice help` and `ice completion`."""

import re
from collections.abc import Callable, Iterable
from functools import cache
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer._completion_classes import completion_init
from typer._completion_shared import get_completion_script
from typer.core import TyperCommand, TyperGroup, TyperOption

from icecli.base.errors import BadArgument
from icecli.base.report import Reporter
from icecli.cli import terminal
from icecli.cli.main import command_name, guarded, use_vault

# Each module's commands, in the order of the help. A command `NAME` is the module's `NAME_command`.
_COMMANDS = {
    "start": ("init", "status", "vaults"),
    "workspace": ("ingest", "watch"),
    "recall": ("search", "context", "show"),
    "memory": ("remember", "list"),
    "edit": ("edit",),
    "forget": ("forget",),
    "check": ("check",),
    "review": ("review", "dream"),
    "history": ("why", "log", "undo"),
    "conversations": ("import", "sessions", "compact"),
    "chat": ("chat",),
    "tools": ("run", "record"),
    "connect": ("connect", "injected", "hook", "mcp"),
    "models": ("serve", "model"),
    "teams": ("sync", "share", "db"),
    "app": ("completion", "help"),
}
MODULES = {name: module for module, names in _COMMANDS.items() for name in names}
_WRITING = {
    *("ingest", "watch", "import", "record", "compact", "dream", "connect"),
    *("remember", "edit", "review", "forget", "undo", "sync", "share"),
}


def run(arguments: list[str]) -> int:
    """Run a command line, and return its exit status. Wrong usage raises `BadArgument`."""
    name = command_name(arguments)
    if name in _WRITING and not {"-h", "--help", "--dry-run", "--global"} & set(arguments):
        from icecli.vault.opening import move_out_of_project

        move_out_of_project(Path.cwd().resolve(), Reporter(terminal.warn))
    if arguments in ([], ["model"], ["db"]):
        arguments = [*arguments, "--help"]
    completion_init()
    try:
        return _parser(name).main(arguments, prog_name="ice", standalone_mode=False) or 0
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        command = context.command_path if context else f"ice {name}".strip()
        raise BadArgument(error.format_message(), f"See `{command} --help`.") from None
    except typer.Abort:
        terminal.note("Aborted.")
        return 1
    except SystemExit as ended:
        if isinstance(ended.__context__, BrokenPipeError):  # Typer takes a closed pipe for an error.
            terminal.reader_has_gone()
        raise


def prepare() -> None:
    """Build the parser of `ice context` in a worker, ahead of its first call."""
    _parser("context").commands["context"].make_context("context", ["query", "--budget", "1"])


def run_in_worker(arguments: list[str], on_notice: Callable[[str], None]) -> int:
    with terminal.reporting_warnings(on_notice):
        return guarded(lambda: run(arguments))


@cache
def _parser(name: str) -> TyperGroup:
    """Load only the named command. The help, completion and the hint for a mistyped name need them all."""
    return typer.main.get_group(build_app([name] if name in MODULES else MODULES))


def build_app(names: Iterable[str] = MODULES) -> typer.Typer:
    app = typer.Typer(
        add_completion=False, rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]}
    )
    app.callback()(_options)
    for name in names:
        function = getattr(import_module(f"icecli.cli.{MODULES[name]}"), f"{name}_command")
        if isinstance(function, typer.Typer):
            app.add_typer(function, name=name)
        else:
            app.command(name, cls=_Command, context_settings={"allow_interspersed_args": name != "run"})(function)
    return app


class _Command(TyperCommand):
    """A command whose numeric options also take `2k` and `2,000`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = [each for each in self.params if isinstance(each, TyperOption)]
        numeric = {flag for each in options if each.type_descriptor.annotation is int for flag in each.opts}

        def expanded(previous: str, word: str) -> str:
            flag, _, value = word.partition("=")
            if flag in numeric and value:
                return f"{flag}={_in_digits(value)}"
            return _in_digits(word) if previous in numeric else word

        end = args.index("--") if "--" in args else len(args)
        return super().parse_args(ctx, [expanded(*pair) for pair in pairwise(["", *args[:end]])] + args[end:])


def _in_digits(value: str) -> str:
    if thousands := re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]{1,3})?)[kK]", value):
        return str(round(float(thousands[1]) * 1000))
    return value.replace(",", "") if re.fullmatch(r"[0-9]{1,3}(?:,[0-9]{3})+", value) else value


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        terminal.out(f"ice {version('icecli')}")
        raise typer.Exit


def _options(
    vault: Annotated[
        str | None,
        typer.Option(metavar="PATH", callback=use_vault, help="The vault to use. It may also follow the command."),
    ] = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Infinite Context Engine: local, git-versioned memory for LLM agents.

    \b
    Get started:
      ice ingest .                # Index this project
      ice remember --rule "TEXT"  # Pin a rule in every context
      ice context "QUESTION"      # Print a prompt with what is relevant
      ice connect                 # Give your coding agent this memory
      ice help COMMAND            # See a command's options and examples
    """


def help_command(
    command: Annotated[list[str] | None, typer.Argument(help="With none, all the commands are listed.")] = None,
) -> None:
    """Show the help of a command.

    \b
    Examples:
      ice help search
      ice help model pull
    """
    words = command or []
    depth = 2 if words[:1] in (["model"], ["db"]) else 1  # More words would be arguments, and `run` would run them.
    raise typer.Exit(run([*words[:depth], "--help"]))


def completion_command(
    shell: Annotated[Literal["bash", "zsh", "fish"], typer.Argument(help="The shell that will load it.")],
) -> None:
    """Print the script that completes ice in bash, zsh or fish.

    \b
    Examples:
      eval "$(ice completion bash)"  # bash: put this line in ~/.bashrc
      # zsh: put this line in ~/.zshrc, after compinit
      eval "$(ice completion zsh)"
      # fish: put this line in ~/.config/fish/config.fish
      ice completion fish | source
    """
    terminal.out(get_completion_script(prog_name="ice", complete_var="_ICE_COMPLETE", shell=shell))
