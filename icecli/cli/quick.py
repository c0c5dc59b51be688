"""`ice context`, which agents run constantly. A well-formed call skips typer, whose import costs as much as the
work.
"""

import sys
from typing import Any

from icecli.base.limits import QUERY_CHARS
from icecli.cli import terminal

Request = tuple[list[str], dict[str, Any]]
_CHOICES = {"depth": ("pinned", "fast", "auto", "deep"), "format": ("markdown", "xml", "json", "messages")}


def read_context_request(arguments: list[str]) -> Request | None:
    """The words and the options. None for another command, and for anything that typer should look at."""
    if arguments[:1] != ["context"]:
        return None
    words, options, rest = [], dict[str, Any](), iter(arguments[1:])
    for argument in rest:
        if argument == "-" or not argument.startswith("-"):
            words.append(argument)
            continue
        name, value = argument.removeprefix("--"), next(rest, "")
        if name == "budget" and value.isascii() and value.isdigit() and 0 < int(value[:12]) < 10**9:
            options[name] = int(value)
        elif value in _CHOICES.get(name, ()) or (name in ("session", "agent") and value):
            options[name] = value
        else:
            return None
    return words, options


def print_context(words: list[str], options: dict[str, Any], explain: bool = False) -> None:
    from icecli.sdk.preload import preload

    preload(encoder=bool(words) and options.get("depth", "auto") in ("auto", "deep"))
    from icecli.cli import views
    from icecli.cli.opening import open_for_recall, text_or_stdin

    text = text_or_stdin(" ".join(words), QUERY_CHARS)
    with open_for_recall() as vault:
        context = vault.context(text, **options)
    terminal.out(context.text, end="")
    if explain:
        views.print_explanation(context)
    if sys.stdout.isatty() and sys.stderr.isatty():
        views.print_budget_bar(context)
