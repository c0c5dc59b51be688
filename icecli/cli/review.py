"""`ice review` and `ice dream`."""

from collections.abc import Sequence
from typing import Annotated

import typer

from icecli import Memory, Vault
from icecli.base.encoding import one_line
from icecli.cli import terminal
from icecli.cli.common import Global, Json, memory_line
from icecli.cli.opening import open_vault


def review_command(
    ids: Annotated[list[str] | None, typer.Argument(help="The items to accept or drop.")] = None,
    accept: Annotated[bool, typer.Option("--accept", help="Move them to their places.")] = False,
    drop: Annotated[bool, typer.Option("--drop", help="Drop them for good; of a pair, keep both.")] = False,
    every: Annotated[bool, typer.Option("--all", help="Every item in the inbox.")] = False,
    text: Annotated[str | None, typer.Option("--edit", metavar="TEXT", help="Accept one item in these words.")] = None,
    kind: Annotated[str | None, typer.Option(help="Accept as this kind, such as rule or fact.")] = None,
    keep: Annotated[
        str | None, typer.Option(metavar="ID", help="Of a pair, the one that holds; else the second.")
    ] = None,
    use_global: Global = False,
    as_json: Json = False,
) -> None:
    """Accept, edit or drop what waits in the inbox. In a terminal it asks about each."""
    accept = accept or any(given is not None for given in (text, kind, keep))
    if (accept and drop) or (accept or drop) != bool(ids or every):
        raise typer.BadParameter("Give --accept or --drop, with ids or --all.")
    with open_vault(use_global=use_global) as vault:
        waiting = vault.memories(kind="inbox")
        chosen = [item.id for item in waiting] if every else ids or []
        if accept or drop:
            done = vault.drop(*chosen) if drop else vault.accept(*chosen, text=text, kind=kind, keep=keep)
            _report("Dropped" if drop else "Kept", done, as_json)
        elif as_json:
            terminal.out_json(waiting)
        elif not waiting:
            terminal.note("Nothing waits for review.")
        elif terminal.is_interactive():
            _ask_about_each(vault, waiting)
        else:
            terminal.out("\n".join(map(_line, waiting)))
            terminal.note("`ice review --accept ID`, `--drop ID`, or either with `--all`.")


def dream_command(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the diff, and change nothing.")] = False,
    model: Annotated[
        str | None,
        typer.Option(metavar="M", help="Also have this model, named as for `ice chat`, find outdated notes."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Drop what an earlier version wrongly extracted.")] = False,
    use_global: Global = False,
    as_json: Json = False,
) -> None:
    """Merge duplicates, archive what has expired, and raise contradictions and recurring facts for review."""
    asks = terminal.is_interactive() and not (yes or dry_run)

    def approve(leftovers: Sequence[Memory]) -> bool:
        if not asks:
            return yes
        terminal.note(_listing(leftovers), "")
        return typer.confirm("Drop them?", err=True)

    with open_vault(use_global=use_global) as vault:
        report = vault.dream(dry_run=dry_run, model=model, approve=approve)
    counts = f"{report.merged} merged, {report.expired} expired, {report.raised} raised, {report.proposed} proposed"
    counts += f", {report.replaced} replaced" if report.replaced else ""
    counts += f", {report.dropped} dropped" if report.dropped else ""
    if as_json:
        terminal.out_json(report)
        return
    if report.leftovers and not asks:
        terminal.out(_listing(report.leftovers))
        if not report.dropped:
            terminal.out("They are still there. `ice dream --yes` drops them.\n")
    if not report.diff:
        terminal.out("Nothing else to do." if report.leftovers else "Nothing to do.")
    elif dry_run:
        terminal.out(f"{report.diff}\n\nThat would be {counts}.")
    else:
        terminal.out(f"Done: {counts}. `ice log` shows it, and `ice undo` takes it back.")


def _listing(leftovers: Sequence[Memory]) -> str:
    heading = "An earlier version extracted these, and this one would not. To keep one, `ice remember` it as it stands."
    return "\n".join([heading, *map(memory_line, leftovers)])


def _line(item: Memory) -> str:
    pair = f" ({item.meta['between'].replace(',', ', ')})" if "between" in item.meta else ""
    if "between" in item.meta:
        kind = "pair"
    elif "ends" in item.meta:
        kind = "question"
    else:
        kind = item.meta.get("kind", "fact")
    scope = f"In {item.scope}: " if item.scope else ""
    return f"{item.id}  {kind:<10}  {scope}{one_line(item.text)}{pair}"


def _report(verb: str, memories: list[Memory], as_json: bool = False) -> None:
    if as_json:
        terminal.out_json(memories)
        return
    for memory in memories:
        terminal.out(f"{verb} {memory_line(memory)}")


def _ask_about_each(vault: Vault, waiting: list[Memory]) -> None:
    from prompt_toolkit import prompt

    for number, item in enumerate(waiting):
        pair = item.meta.get("between", "").split(",") if "between" in item.meta else []
        choices = "[1] first, [2] second, [b]oth" if pair else "[a]ccept, [d]rop, [A]ccept the rest, [D]rop the rest"
        terminal.out(f"\n{number + 1}/{len(waiting)}  {_line(item)}")
        keys = set("12besq" if pair else "adADesq")
        answer = ""
        while answer not in keys:
            answer = typer.prompt(f"{choices}, [e]dit, [s]kip, [q]uit", default="s", err=True).strip()[:1]
        rest = [each.id for each in waiting[number:] if not {"between", "ends"} & each.meta.keys()]
        if answer in ("A", "D") and not pair:
            _report("Kept" if answer == "A" else "Dropped", (vault.accept if answer == "A" else vault.drop)(*rest))
        if answer in ("q", "A", "D"):
            return
        if answer == "e":
            _report("Kept", vault.accept(item.id, text=prompt("> ", default="" if pair else item.text)))
        elif answer in (("1", "2") if pair else ("a",)):
            _report("Kept", vault.accept(item.id, keep=pair[int(answer) - 1] if pair else None))
        elif answer == ("b" if pair else "d"):
            vault.drop(item.id)
