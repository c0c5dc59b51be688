"""What the commands share: options, opening the vault, reading input and asking questions."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Literal

import typer

from icecli import Memory, Vault, VaultNotFound
from icecli.base.clock import has_expired
from icecli.base.encoding import decode, one_line
from icecli.base.errors import IceError
from icecli.base.limits import QUERY_CHARS
from icecli.base.report import OnNotice, OnProgress
from icecli.base.system import quote
from icecli.cli import completion, terminal
from icecli.vault.checks import CHECKS

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Global = Annotated[bool, typer.Option("--global", help="Use the global vault, which every project shares.")]
Session = Annotated[
    str | None,
    typer.Option(
        metavar="ID",
        autocompletion=completion.conversations,
        help="A conversation, by its id or its name.",
    ),
]
Embed = Annotated[
    Literal["auto", "all", "none"],
    typer.Option(
        metavar="MODE",
        help="How many vectors to make: `all`, `none`, or `auto`, which stops after 30 seconds by default and goes "
        "on next time.",
    ),
]
Agent = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", autocompletion=completion.agents, help="Include the memories that only this agent sees."
    ),
]
MODEL_NAMES = (
    "agent:NAME for a coding agent that you have; ollama:NAME, openai:NAME, anthropic:NAME or gemini:NAME; "
    "local, hf:OWNER/REPO or a .gguf path; command:PROGRAM; or none."
)
Model = Annotated[
    str | None,
    typer.Option(
        autocompletion=completion.models,
        help=f"Use this model instead of the one chosen with `ice model use`: {MODEL_NAMES}",
    ),
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Go ahead without asking.")]


def with_topic(memory: Memory) -> str:
    words = ": ".join(filter(None, (memory.scope and f"In {memory.scope}", memory.topic, memory.text)))
    return " ".join([words, *memory.meta.get(CHECKS, "").splitlines()])


def memory_line(memory: Memory) -> str:
    expired = " (expired)" if has_expired(memory.meta) else ""
    return f"{memory.id}  {memory.kind:<10}  {one_line(with_topic(memory))}{expired}"


def ice_command(words: str, use_global: bool = False) -> str:
    """Write a command to suggest to the user, with the flag that selects the vault now in use."""
    name, _, rest = words.partition(" ")
    is_named = any(argument.partition("=")[0] == "--vault" for argument in sys.argv) and os.environ.get("ICE_VAULT")
    vault = "--global" if use_global else f"--vault {quote(os.environ['ICE_VAULT'])}" if is_named else ""
    return " ".join(filter(None, ("ice", name, vault, rest)))


@contextmanager
def interruptible(kept: str) -> Iterator[None]:
    """Exit with 130 on Ctrl-C or on the end of input at a prompt, and print `kept` to say what was saved."""
    try:
        yield
    except (KeyboardInterrupt, typer.Abort):
        terminal.leave_ctrl_c()
        terminal.note(f"Interrupted. {kept}", "yellow")
        raise typer.Exit(130) from None


def ask(question: str, default: bool = False) -> bool:
    room = terminal.console(stderr=True).width - len(" [y/N]: yes")
    return typer.confirm(terminal.wrap(question, max(room, 1)), default=default, err=True)


def confirm(question: str, yes: bool) -> None:
    if yes:
        return
    if not terminal.is_interactive():
        raise IceError("There is no terminal to ask on, so nothing was changed.", "Pass --yes to go ahead.")
    if not ask(question):
        terminal.note("Nothing was changed.")
        raise typer.Exit(1)


def open_vault(
    *,
    create: bool = False,
    use_global: bool = False,
    on_notice: OnNotice | None = None,
    on_progress: OnProgress | None = None,
) -> Vault:
    opener = Vault.open_global if use_global else Vault.discover
    vault = opener(create=create, on_notice=on_notice or terminal.warn, on_progress=on_progress or terminal.progress)
    for rule in vault.announcements():
        terminal.warn(f"Pinned from a conversation: {rule.text} (`ice forget {rule.id}` removes it)")
    return vault


def open_for_recall() -> Vault:
    """Open the project's vault, or the global one outside any project."""
    try:
        return open_vault()
    except VaultNotFound as missing:
        if os.environ.get("ICE_VAULT"):
            raise
        try:
            return open_vault(use_global=True)
        except VaultNotFound:
            raise missing from None


def read_text(words: list[str], limit: int = QUERY_CHARS) -> str:
    """Join the words. Stdin takes the place of a first or last `-`, as a paragraph of its own."""
    if "-" not in (*words[:1], *words[-1:]):
        return " ".join(words)
    piped = decode(sys.stdin.buffer.read(4 * limit + 8))  # Enough to see that it is over `limit` characters.
    if piped is None:
        raise IceError("The input is binary, not text.", "Pipe in text.")
    parts = (" ".join(words[:-1]), piped) if words[-1] == "-" else (piped.rstrip("\n"), " ".join(words[1:]))
    return "\n\n".join(filter(None, parts))
