"""`ice help`, and the layout of every help page."""

import inspect
import os
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

from icecli.cli.manual import ABOUT, COMMANDS, EXAMPLES, FIRST_STEPS, MODULES, SUMMARIES

AnyCommand = TyperCommand | TyperGroup
Parameter = TyperArgument | TyperOption

_WIDTH, _NARROWEST = 80, 50
_WIDEST_LABEL = 26  # A longer one has its line to itself.
VAULT_HELP = "The vault to use; else ICE_VAULT, else this project's."
_VAULT, _HELP = ("    --vault PATH", VAULT_HELP), ("-h, --help", "Show this help.")
_NEED_NO_VAULT = ("model", "db setup", "completion", "help")


def help_command(
    command: Annotated[list[str] | None, typer.Argument(help="With none, all the commands are listed.")] = None,
) -> None:
    """Show what a command does, with its flags and some examples."""
    from icecli.cli.app import find_command
    from icecli.cli.usage import unknown_command

    found, name, rest = find_command(command or [])
    if rest and isinstance(found, TyperGroup):
        raise unknown_command(name, rest[0])
    typer.echo(page(found, name))


def welcome() -> str:
    """For a bare `ice`."""
    groups = [(group, ", ".join(_names_in(group))) for group in COMMANDS]
    return _joined(
        _wrapped(ABOUT),
        _section("Get started", _table(FIRST_STEPS.items())),
        _section("All commands", _table(groups)),
        _wrapped("`ice --help` says what each command does, and `ice help COMMAND` shows examples."),
    )


def page(command: AnyCommand, name: str) -> str:
    """`name` is what follows `ice`, such as `model pull`."""
    if not name:
        return _overview()
    arguments = [each for each in command.params if isinstance(each, TyperArgument)]
    options = [each for each in command.params if isinstance(each, TyperOption) and not each.hidden]
    flags = [(_flag_label(each), _described(each)) for each in options]
    flags += [_HELP] if name.startswith(_NEED_NO_VAULT) else [_VAULT, _HELP]
    examples = [line if line.startswith("#") else f"$ {line}" for line in EXAMPLES[name]]
    return _joined(
        *map(_wrapped, inspect.cleandoc(command.help or "").split("\n\n")),
        _section("Usage", [usage_line(command, name)]),
        _section("Commands", _table(subcommands(name).items())),
        _section("Arguments", _table((label(each), _described(each)) for each in arguments if each.help)),
        _section("Flags", _table(flags)),
        _section("Examples", examples),
    )


def _overview() -> str:
    width = max(map(len, MODULES))
    groups = [
        _section(group, _table((name.ljust(width), SUMMARIES[name]) for name in _names_in(group))) for group in COMMANDS
    ]
    more = {
        "ice help COMMAND": "A command's flags and examples",
        "ice help completion": "How to have Tab complete commands, flags and ids",
    }
    return _joined(
        _wrapped(ABOUT),
        _section("Usage", ["ice COMMAND [flags]"]),
        *groups,
        _section("Flags", _table([_VAULT, _HELP, ("    --version", "Print the version.")])),
        _section("Examples", ["$ ice ingest .", '$ ice context "where are retries configured?" | your-agent']),
        _section("Learn more", _table(more.items())),
    )


def subcommands(name: str) -> dict[str, str]:
    """The commands directly under this one, with their summaries."""
    return {each.rpartition(" ")[2]: summary for each, summary in SUMMARIES.items() if each.rpartition(" ")[0] == name}


def usage_line(command: AnyCommand, name: str) -> str:
    required = [label(each) for each in command.params if isinstance(each, TyperOption) and each.required]
    words = ["COMMAND"] if isinstance(command, TyperGroup) else []
    for each in command.params:
        if isinstance(each, TyperArgument):
            shown = label(each) + ("..." if each.nargs != 1 and not label(each).endswith("...") else "")
            words.append(shown if each.required else f"[{shown}]")
    is_flags_first = name == "run"  # What follows its command is that command's.
    return " ".join(["ice", name, *required, *(["[flags]", *words] if is_flags_first else [*words, "[flags]"])])


def label(parameter: Parameter) -> str:
    """As the user writes it: `QUERY`, `--limit N` or `--json`."""
    if isinstance(parameter, TyperArgument):
        is_plural = parameter.nargs != 1 and parameter.name in ("paths", "ids", "words")
        return parameter.metavar or parameter.name[: -1 if is_plural else None].upper()
    flag = long_flag(parameter)
    if parameter.is_flag:
        return flag
    return f"{flag} {parameter.metavar or ('N' if is_number(parameter) else flag[2:].upper())}"


def long_flag(option: TyperOption) -> str:
    return max(option.opts, key=len)


def is_number(parameter: Parameter) -> bool:
    return parameter.type_descriptor.annotation is int


def choices(parameter: Parameter) -> tuple[Any, ...]:
    return tuple(parameter.type_descriptor.choices or ())


def _flag_label(option: TyperOption) -> str:
    short = [flag for flag in option.opts if not flag.startswith("--")]
    return ("" if short else "    ") + ", ".join([*short, label(option), *option.secondary_opts])


def _described(parameter: Parameter) -> str:
    sentences = [parameter.help or ""]
    if choices(parameter) and not all(f"`{each}`" in sentences[0] for each in choices(parameter)):
        sentences.append(f"One of: {', '.join(choices(parameter))}.")
    if parameter.default and not isinstance(parameter.default, bool):
        sentences.append(f"Default: {parameter.default}.")
    if parameter.envvar:
        sentences.append(f"Also read from {parameter.envvar}.")
    return " ".join(sentences)


def _names_in(group: str) -> list[str]:
    return [name for names in COMMANDS[group].values() for name in names]


def _table(rows: Iterable[tuple[str, str]]) -> list[str]:
    rows = list(rows)
    column = 2 + max((len(left) for left, _ in rows if len(left) <= _WIDEST_LABEL), default=0)
    lines = []
    for left, right in rows:
        wrapped = _wrap(right, _width() - 2 - column)
        lines.append(left.ljust(column) + wrapped.pop(0) if wrapped and len(left) < column else left)
        lines += [" " * column + line for line in wrapped]
    return lines


def _section(title: str, lines: Sequence[str]) -> str:
    """`typer.echo` takes the bold out again for a pipe."""
    is_plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    heading = title.upper() if is_plain else typer.style(title.upper(), bold=True)
    return "\n  ".join([heading, *lines]) if lines else ""


def _joined(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))


def _wrapped(paragraph: str) -> str:
    return "\n".join(_wrap(paragraph, _width()))


def _wrap(text: str, width: int) -> list[str]:
    return textwrap.wrap(" ".join(text.split()), width, break_long_words=False, break_on_hyphens=False)


def _width() -> int:
    return min(_WIDTH, max(_NARROWEST, shutil.get_terminal_size().columns)) if sys.stdout.isatty() else _WIDTH
