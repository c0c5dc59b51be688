"""`ice completion`, and the answers that its scripts get from `ice __complete LINE`.

An answer's first line says what to offer (words, files, folders or programs), then a tab and the value typed so far.
Each later line is a word, a tab and its description. Typer's own scripts do not serve: zsh's evaluates descriptions,
which here are users' text.
"""

import re
import shlex
from contextlib import suppress
from typing import Annotated, Any, Literal

import typer
from typer.core import TyperArgument, TyperOption

from icecli.base.encoding import one_line, printable
from icecli.base.errors import IceError
from icecli.cli import help as pages
from icecli.cli import terminal
from icecli.cli.app import find_command
from icecli.cli.completion_scripts import SCRIPTS
from icecli.cli.main import take_vault
from icecli.cli.usage import options_by_flag

Offer = dict[str, str] | Literal["files", "folders", "programs"]  # Words come with their descriptions.

_CURSOR = "\0"  # No argument can hold it.
_DESCRIPTION_CHARS = 68
_VAULT_FILES = ("notes", "rules", "tasks", "inbox", "archive", "config")
_MODEL_PREFIXES = ("ollama:", "openai:", "anthropic:", "gemini:", "agent:", "hf:", "command:")

# What a value is, by its flag by its command and flag, or by the command whose argument it is.
_VALUES = {
    "--agent": "agents",
    "--keep": "memories",
    "--kind": "kinds",
    "--model": "models",
    "--remote": "folders",
    "--replaces": "memories",
    "--session": "conversations",
    "--tokens": "files",
    "edit": "vault files",
    "forget": "memories",
    "hook": "agents",
    "import": "files",
    "ingest": "files",
    "model pull": "hub models",
    "model use": "models",
    "remember --in": "files",
    "review": "inbox",
    "search --in": "files",
    "show": "anything",
    "undo": "operations",
    "why": "memories",
}


def completion_command(
    shell: Annotated[Literal["bash", "zsh", "fish"], typer.Argument(help="The shell that will load it.")],
) -> None:
    """Print the script that has Tab complete ice's commands, flags, kinds, agents, models and ids."""
    terminal.out(SCRIPTS[shell], end="")


def complete(line: str) -> None:
    """`line` is the command as far as the cursor."""
    *words, typed = _words(line)
    if typed.startswith("--") and "=" in typed and "--" not in words:
        flag, _, typed = typed.partition("=")
        words.append(flag)
    offer: Offer = {}
    with suppress(IceError, OSError):  # The command itself will say what is wrong. Here it would garble the prompt.
        offer = _offer(take_vault(words), typed)
    lines = [f"{offer if isinstance(offer, str) else 'words'}\t{one_line(typed)}"]
    if isinstance(offer, dict):
        found = {word: about for word, about in offer.items() if word.startswith(typed) and word.isprintable()}
        lines += [f"{word}\t{_short(about)}" for word, about in found.items()]
    terminal.out("\n".join(lines))


def _words(line: str) -> list[str]:
    """Those after `ice`. The last is the one being typed, which may be empty or lack its closing quote."""
    for ending in ("", "'", '"'):
        with suppress(ValueError):
            words = shlex.split(line + _CURSOR + ending)
            start = next((at for at, word in enumerate(words) if word.rpartition("/")[2] == "ice"), 0)
            return [word.replace(_CURSOR, "") for word in words[start + 1 :]] or [""]
    return [""]


def _offer(words: list[str], typed: str) -> Offer:
    command, name, rest = find_command(words)
    if rest[-1:] == ["--vault"] and name != "run":
        return "folders"
    if name == "help" and not typed.startswith("-"):
        return pages.subcommands(" ".join(rest))

    # The command's own parser says which parameter a word at the cursor would go to.
    ctx = typer.Context(command, resilient_parsing=True, **command.context_settings)
    given, _, _ = command.make_parser(ctx).parse_args([*rest, _CURSOR])
    wanted = next((each for each in command.params if _CURSOR in _listed(given.get(each.name))), None)
    if name == "run" and isinstance(wanted, TyperArgument) and len(given[wanted.name]) > 1:
        return "files"
    if isinstance(wanted, TyperOption) or not (typed.startswith("-") and "--" not in rest):
        if isinstance(wanted, pages.Parameter):
            return _values(name, wanted, typed, use_global="--global" in rest)
        return "folders" if rest[-1:] == ["--vault"] else {} if rest else pages.subcommands(name)
    unused = {
        flag: option.help or ""
        for flag, option in options_by_flag(command).items()
        if flag.startswith("--") and not option.hidden and (option.multiple or option.name not in given)
    }
    return {**unused, "--vault": pages.VAULT_HELP, "--help": "Show the help."}


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _values(name: str, parameter: pages.Parameter, typed: str, use_global: bool) -> Offer:
    if choices := pages.choices(parameter):
        return dict.fromkeys(choices, "")
    if isinstance(parameter, TyperOption):
        flag = pages.long_flag(parameter)
        source = _VALUES.get(f"{name} {flag}") or _VALUES.get(flag)
    else:
        source = "programs" if name == "run" else _VALUES.get(name)
    match source:
        case None:
            return {}
        case "files" | "folders" | "programs":
            return source
        case "agents":
            from icecli.agents import AGENTS

            return {agent.name: agent.title for agent in AGENTS.values()}
        case "kinds":
            from icecli.sdk.names import KINDS

            return dict.fromkeys(KINDS.get(name, KINDS["remember"]), "")
        case "models" | "hub models":
            return _models(typed, only_hub=source == "hub models")
        case "vault files":
            return dict.fromkeys(_VAULT_FILES, "") | (_ids(["memories"], typed, use_global) if typed else {})
        case "anything":
            return _ids(["memories", "conversations"], typed, use_global) or "files"
    return _ids([source], typed, use_global)


def _models(typed: str, only_hub: bool) -> Offer:
    from icecli.sdk import models

    if typed.startswith((".", "/", "~")):
        return "files"
    known = {each.name: "in use" if each.in_use else "" for each in models.available()}
    if only_hub:
        return {name: about for name, about in known.items() if name.startswith("hf:")}
    unbegun = [prefix for prefix in _MODEL_PREFIXES if not any(name.startswith(prefix) for name in known)]
    return dict.fromkeys(("none", "local", *unbegun), "") | known


def _ids(sources: list[str], typed: str, use_global: bool) -> dict[str, str]:
    """Not through `open_vault`, which would use up the announcements that the next command is to make."""
    from icecli import Vault, VaultNotFound
    from icecli.sdk import names

    opener = Vault.open_global if use_global else Vault.discover
    found: dict[str, str] = {}
    with suppress(VaultNotFound), opener(on_notice=lambda _: None) as vault:
        for source in sources:
            found |= getattr(names, source)(vault, typed)
    return {id_: about for id_, about in found.items() if id_.startswith(typed) and re.fullmatch(r"[\w-]+", id_)}


def _short(description: str) -> str:
    return one_line(printable(one_line(description, 10 * _DESCRIPTION_CHARS)), _DESCRIPTION_CHARS)
