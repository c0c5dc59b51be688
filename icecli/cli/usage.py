"""Typer's commands with our help pages, and with wrong usage told in plain words, as any other error is."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

from icecli.base.encoding import one_line
from icecli.base.errors import BadArgument, nearest, unknown_choice
from icecli.cli import help as pages
from icecli.cli import terminal
from icecli.cli.help import AnyCommand, Parameter

if TYPE_CHECKING:
    from typer._click import Context

# What other tools call the same thing, which no likeness of spelling would find.
_SYNONYMS = {
    "add": "remember",
    "config": "edit config",
    "conversations": "sessions",
    "delete": "forget",
    "disconnect": "connect --remove",
    "doctor": "status --check",
    "find": "search",
    "history": "log",
    "index": "ingest",
    "ls": "list",
    "pull": "sync",
    "push": "sync",
    "recall": "search",
    "remove": "forget",
    "rm": "forget",
    "version": "--version",
}
_THOUSANDS = re.compile(r"([0-9]{1,6}(?:\.[0-9]{1,3})?)[kK]")
_GROUPED = re.compile(r"[0-9]{1,3}(?:,[0-9]{3})+")
_QUOTED_CHARS = 60


class Command(TyperCommand):
    def get_help(self, ctx: "Context") -> str:
        return pages.page(self, _name(ctx))

    def parse_args(self, ctx: "Context", args: list[str]) -> list[str]:
        args = _as_meant(self, args)
        given, extra = _parsed(self, ctx, args)
        try:
            return super().parse_args(ctx, args)
        except typer.BadParameter as error:
            assert isinstance(error.param, Parameter)
            raise _wrong_value(self, _name(ctx), error.param, given.get(error.param.name)) from None
        except typer.TyperException:
            problem = f"`{ctx.command_path}` did not expect {_quoted(' '.join(extra))}."
            raise BadArgument(problem, f"Usage: {pages.usage_line(self, _name(ctx))}") from None

    def invoke(self, ctx: "Context") -> Any:
        try:
            return super().invoke(ctx)
        except typer.BadParameter as error:  # A command's own check of how its flags go together.
            raise BadArgument(error.message, _see_help(_name(ctx))) from None


class Group(TyperGroup):
    def get_help(self, ctx: "Context") -> str:
        return pages.page(self, _name(ctx))

    def parse_args(self, ctx: "Context", args: list[str]) -> list[str]:
        given, words = _parsed(self, ctx, args)
        if words and words[0] not in self.commands:
            raise unknown_command(_name(ctx), words[0])
        with _reader_may_go():
            if words or given:
                return super().parse_args(ctx, args)
            typer.echo(self.get_help(ctx) if _name(ctx) else pages.welcome())
        raise typer.Exit

    def invoke(self, ctx: "Context") -> Any:
        with _reader_may_go():
            return super().invoke(ctx)


@contextmanager
def _reader_may_go() -> Iterator[None]:
    """Typer would exit with 1."""
    try:
        yield
    except BrokenPipeError:
        terminal.reader_has_gone()


def unknown_command(parent: str, word: str) -> BadArgument:
    place, known = f"ice {parent}".strip(), pages.subcommands(parent)
    meant = (None if parent else _SYNONYMS.get(word)) or nearest(word, tuple(known))
    listed = f"Choose one of: {', '.join(known)}." if parent else "`ice --help` lists the commands."
    guess = f"Did you mean `{place} {meant}`? " if meant else ""
    return BadArgument(f"`{place}` has no command {_quoted(word)}.", guess + listed)


def options_by_flag(command: AnyCommand) -> dict[str, TyperOption]:
    options = [each for each in command.params if isinstance(each, TyperOption)]
    return {flag: option for option in options for flag in (*option.opts, *option.secondary_opts)}


def _as_meant(command: Command, args: list[str]) -> list[str]:
    """`2k` and `2,000` for a number, and `--json` where JSON is one of the formats."""
    options = options_by_flag(command)
    numbers = [flag for flag, option in options.items() if pages.is_number(option)]

    def meant(before: str, word: str) -> str:
        flag, _, value = word.partition("=")
        if word == "--json" and "--format" in options and word not in options:
            return "--format=json"
        if flag in numbers and value:
            return f"{flag}={_in_digits(value)}"
        return _in_digits(word) if before in numbers else word

    end = args.index("--") if "--" in args else len(args)
    return [meant(*pair) for pair in pairwise(["", *args[:end]])] + args[end:]


def _in_digits(value: str) -> str:
    if found := _THOUSANDS.fullmatch(value):
        return str(round(float(found[1]) * 1000))
    return value.replace(",", "") if _GROUPED.fullmatch(value) else value


def _parsed(command: AnyCommand, ctx: "Context", args: list[str]) -> tuple[dict[str, Any], list[str]]:
    """The values as they were typed, and the words that are left over."""
    try:
        given, extra, _ = command.make_parser(ctx).parse_args(list(args))
    except typer.TyperException as error:
        raise _wrong_flag(command, _name(ctx), getattr(error, "option_name", ""), args) from None
    return given, extra


def _wrong_flag(command: AnyCommand, name: str, flag: str, args: list[str]) -> BadArgument:
    options = options_by_flag(command)
    if flag == "--vault":  # With a path, it is taken before any command sees it.
        return BadArgument("--vault needs a value.", "Give the vault's path after it.")
    if flag == "--help" or (flag in options and options[flag].is_flag):
        return BadArgument(f"{flag} takes no value.", f"Give {flag} by itself.")
    if flag in options:
        return BadArgument(f"{flag} needs a value.", _wanted(options[flag]) or _see_help(name))
    # Of `-limit`, the parser names only the `-l`.
    word = next((each for each in args if each.startswith(flag)), flag).partition("=")[0]
    longs = tuple(each[2:] for each in (*options, "--help", "--vault") if each.startswith("--"))
    takes_text = any(isinstance(each, TyperArgument) for each in command.params)
    if meant := nearest(word.lstrip("-"), longs):
        hint = f"Did you mean --{meant}? "
    elif isinstance(command, Group):
        hint = "A command's flags come after its name. "
    else:
        hint = "If that is text, put `--` before it. " if takes_text else ""
    return BadArgument(f"`{f'ice {name}'.strip()}` has no flag {_quoted(word)}.", hint + _see_help(name))


def _wrong_value(command: Command, name: str, parameter: Parameter, value: object) -> BadArgument:
    usage = f"Usage: {pages.usage_line(command, name)}"
    if value is None:
        needed = pages.label(parameter).removeprefix("-- ").removesuffix("...")
        return BadArgument(f"`ice {name}` needs {needed}.", _wanted(parameter) or usage)
    what = pages.long_flag(parameter) if isinstance(parameter, TyperOption) else pages.label(parameter).lower()
    if choices := pages.choices(parameter):
        return unknown_choice(what.lstrip("-"), str(value), choices)
    return BadArgument(f"{what} cannot be {_quoted(str(value))}.", _wanted(parameter) or usage)


def _wanted(parameter: Parameter) -> str:
    """What values it takes, if that can be told from its type."""
    if choices := pages.choices(parameter):
        return f"Choose one of: {', '.join(choices)}."
    if not pages.is_number(parameter):
        return ""
    if parameter.min is not None and parameter.max is not None:
        return f"Give a whole number from {parameter.min:,} to {parameter.max:,}."
    return "Give a whole number." if parameter.min is None else f"Give a whole number of {parameter.min:,} or more."


def _name(ctx: "Context") -> str:
    return ctx.command_path.partition(" ")[2]


def _quoted(text: str) -> str:
    return repr(one_line(text, _QUOTED_CHARS))


def _see_help(name: str) -> str:
    return f"See `ice {name} --help`." if name else "See `ice --help`."
