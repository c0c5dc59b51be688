"""`ice context`, which agents run constantly. A well-formed call skips typer, whose import costs as much as the
work.
"""

import sys

from icecli.base.limits import QUERY_CHARS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection
    from typing import Any

_CHOICES = {"depth": ("pinned", "fast", "auto", "deep"), "format": ("markdown", "xml", "json", "messages")}


def read_context_request(arguments: list[str]) -> tuple[list[str], dict[str, object]] | None:
    """The words and the options. None for another command, and for anything that typer should look at."""
    if arguments[:1] != ["context"]:
        return None
    words, options, rest = [], dict[str, object](), iter(arguments[1:])
    for argument in rest:
        if argument == "-" or not argument.startswith("-"):
            words.append(argument)
            continue
        name, equals, value = argument.removeprefix("--").partition("=")
        if not equals:
            value = next(rest, "")
        if name == "budget" and value.isascii() and value.isdigit() and 0 < int(value[:12]) < 10**9:
            options[name] = int(value)
        elif value in _CHOICES.get(name, ()) or (name in ("session", "agent") and value):
            options[name] = value
        else:
            return None
    return words, options


def wants_stdin(words: list[str]) -> bool:
    """A `-` between words is only a dash."""
    return "-" in (*words[:1], *words[-1:])


def read_query(words: list[str], limit: int = QUERY_CHARS) -> bytes:
    """Stdin is read only for `-`, and only far enough to see that it is past `limit` characters."""
    return sys.stdin.buffer.read(4 * limit + 8) if wants_stdin(words) else b""


def print_context(
    words: list[str],
    options: "dict[str, Any]",
    explain: bool = False,
    *,
    stdin: bytes | None = None,
    warned: "Collection[str]" = (),
) -> None:
    """`stdin` is what `read_query` has read already, and `warned` what a worker said before it failed."""
    from icecli.sdk.preload import preload

    preload(encoder=bool(words) and options.get("depth", "auto") in ("auto", "deep"))
    from icecli.cli import terminal, views
    from icecli.cli.opening import joined_text, open_for_recall

    text = joined_text(words, read_query(words) if stdin is None else stdin)
    with terminal.skipping_warnings(warned), open_for_recall() as vault:
        context = vault.context(text, **options)
    if sys.stdout.isatty():
        from icecli.cli import tables

        tables.page(context.text.removesuffix("\n"))
    else:
        terminal.out(context.text, end="")
    if explain:
        views.print_explanation(context)
    if sys.stdout.isatty() and sys.stderr.isatty():
        views.print_budget_bar(context)
