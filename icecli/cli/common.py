"""Options and steps that several commands share."""

import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Literal

import typer

from icecli import Memory
from icecli.base.clock import has_expired
from icecli.base.encoding import one_line
from icecli.base.errors import IceError
from icecli.cli import terminal

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Global = Annotated[bool, typer.Option("--global", help="Use the global vault, which every project shares.")]
Session = Annotated[str | None, typer.Option(metavar="ID", help="A conversation, by its id or its name.")]
Embed = Annotated[
    Literal["auto", "all", "none"],
    typer.Option(
        metavar="MODE",
        help="How many vectors to make: `all`, `none`, or `auto`, which stops after 30 seconds by default and goes "
        "on next time.",
    ),
]
Agent = Annotated[str | None, typer.Option(metavar="NAME", help="Include the memories that only this agent sees.")]
MODEL_NAMES = (
    "agent:NAME for a coding agent that you have; ollama:NAME, openai:NAME, anthropic:NAME or gemini:NAME; "
    "local, hf:OWNER/REPO or a .gguf path; command:PROGRAM; or none."
)
Model = Annotated[str | None, typer.Option(help=f"In place of the one that `ice model use` chose: {MODEL_NAMES}")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Go ahead without asking.")]


def with_topic(memory: Memory) -> str:
    return ": ".join(filter(None, (memory.scope and f"In {memory.scope}", memory.topic, memory.text)))


def memory_line(memory: Memory) -> str:
    expired = " (expired)" if has_expired(memory.meta) else ""
    return f"{memory.id}  {memory.kind:<10}  {one_line(with_topic(memory))}{expired}"


def ice_command(words: str, use_global: bool = False) -> str:
    """A command to suggest, which works on the vault that this one was given."""
    name, _, rest = words.partition(" ")
    is_named = any(argument.partition("=")[0] == "--vault" for argument in sys.argv) and os.environ.get("ICE_VAULT")
    vault = "--global" if use_global else f"--vault {shlex.quote(os.environ['ICE_VAULT'])}" if is_named else ""
    return " ".join(filter(None, ("ice", name, vault, rest)))


@contextmanager
def interruptible(kept: str) -> Iterator[None]:
    """On Ctrl-C, or the end of input at a prompt, say what is `kept`."""
    try:
        yield
    except (KeyboardInterrupt, typer.Abort):
        terminal.leave_ctrl_c()
        terminal.note(f"Interrupted. {kept}", "yellow")
        raise typer.Exit(130) from None


def ask(question: str, default: bool = False) -> bool:
    from icecli.cli.wrapping import fold

    room = terminal.console(stderr=True).width - len(" [y/N]: yes")
    return typer.confirm(fold(question, room), default=default, err=True)


def confirm(question: str, yes: bool) -> None:
    if yes:
        return
    if not terminal.is_interactive():
        raise IceError("There is no terminal to ask on, so nothing was changed.", "Pass --yes to go ahead.")
    if not ask(question):
        terminal.note("Nothing was changed.")
        raise typer.Exit(1)
