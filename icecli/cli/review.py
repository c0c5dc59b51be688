"""`ice review` and `ice dream`."""

from collections.abc import Sequence
from typing import Annotated

import typer

from icecli import IceError, Memory, Vault
from icecli.base.clock import local_date
from icecli.base.encoding import one_line
from icecli.base.report import count
from icecli.cli import completion, terminal
from icecli.cli.common import Global, Json, ice_command, interruptible, memory_line, open_vault, with_topic
from icecli.sdk.operations import run_indexed
from icecli.vault.checks import CHECKS, ENFORCES, checks_in

_KEYS = {
    "a": "[a]ccept",
    "1": "keep [1]",
    "2": "keep [2]",
    "b": "[b]oth",
    "d": "[d]rop",
    "e": "[e]dit",
    "s": "[s]kip",
    "q": "[q]uit",
    "A": "[A]ccept or [D]rop the rest",
}


def review_command(
    ids: Annotated[
        list[str] | None,
        typer.Argument(autocompletion=completion.inbox, help="The items to accept or drop."),
    ] = None,
    accept: Annotated[bool, typer.Option("--accept", help="Accept them as memories.")] = False,
    drop: Annotated[bool, typer.Option("--drop", help="Drop them; of a pair, keep both.")] = False,
    every: Annotated[bool, typer.Option("--all", help="Every item in the inbox.")] = False,
    text: Annotated[str | None, typer.Option("--edit", metavar="TEXT", help="Accept one item in these words.")] = None,
    kind: Annotated[
        str | None, typer.Option(autocompletion=completion.kinds, help="Accept as this kind, such as rule or fact.")
    ] = None,
    keep: Annotated[
        str | None,
        typer.Option(
            metavar="ID",
            autocompletion=completion.memories,
            help="Of a conflicting pair, the one to keep; by default, the second.",
        ),
    ] = None,
    use_global: Global = False,
    as_json: Json = False,
) -> None:
    """Accept, edit or drop what waits in the inbox.

    \b
    Examples:
      ice review
      ice review --accept k3f9 --kind rule
      ice review --drop --all
    """
    accept = accept or any(given is not None for given in (text, kind, keep))
    if (accept and drop) or (accept or drop) != bool(ids or every):
        raise typer.BadParameter("Give --accept or --drop, with ids or --all.")
    kept = f"What you decided is saved, and `{ice_command('review', use_global)}` goes on."
    with interruptible(kept), open_vault(use_global=use_global) as vault:
        waiting = vault.memories(kind="inbox")
        chosen = [item.id for item in waiting] if every else ids or []
        if as_json:
            if accept or drop:
                waiting = vault.drop(*chosen) if drop else vault.accept(*chosen, text=text, kind=kind, keep=keep)
            terminal.out_json(waiting)
            return
        if not (waiting or ids):
            terminal.note("Nothing waits for review.")
            return
        if drop:
            _drop(vault, chosen)
        elif accept:
            _accept(vault, chosen, text=text, kind=kind, keep=keep)
        elif terminal.is_interactive():
            _ask_about_each(vault, waiting)
        else:
            terminal.say("\n".join("\n    ".join([_line(item), *_details(vault, item)]) for item in waiting))
            terminal.note("`ice review --accept ID`, `--drop ID`, or either with `--all`.")
            return
        left = len(vault.memories(kind="inbox"))
    if left:
        terminal.note(f"{count(left, 'item still waits', 'items still wait')}: `{ice_command('review', use_global)}`")
    else:
        terminal.note(f"The inbox is empty. `{ice_command('undo', use_global)}` takes back the last decision.")


def dream_command(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the diff, and change nothing.")] = False,
    model: Annotated[
        str | None,
        typer.Option(
            autocompletion=completion.models, help="Also have this model, named as for `ice chat`, find outdated notes."
        ),
    ] = None,
    use_global: Global = False,
    as_json: Json = False,
) -> None:
    """Archive duplicates and expired memories, and find conflicts.

    \b
    Examples:
      ice dream --dry-run
      ice dream --model agent:claude-code  # Have a model find outdated notes too
    """
    with interruptible("Run it again to finish."), open_vault(use_global=use_global) as vault:
        report = vault.dream(dry_run=dry_run, model=model)
    counts = f"{report.merged} merged, {report.expired} expired, {report.raised} raised, {report.proposed} proposed"
    counts += f", {report.replaced} replaced" if report.replaced else ""
    if as_json:
        terminal.out_json(report)
        return
    if not report.diff:
        terminal.out("Nothing to do.")
    elif dry_run:
        terminal.page(f"{report.diff}\n\nThat would be {counts}.")
        terminal.note("Run it without --dry-run to do that.")
    else:
        log, undo = ice_command("log", use_global), ice_command("undo", use_global)
        terminal.say(f"Done: {counts}. `{log}` shows it, and `{undo}` takes it back.")
        if waiting := report.raised + report.proposed:
            terminal.note(
                f"{count(waiting, 'new item waits', 'new items wait')}: `{ice_command('review', use_global)}`"
            )


def describe_checks(vault: Vault, item: Memory) -> list[str]:
    """Return the checks that accepting an item would switch on, and what they would have refused."""
    if CHECKS not in item.meta:
        return []
    from icecli.checks.replay import preview

    checks = checks_in(item.meta)
    return [*map(str, checks), *run_indexed(vault._store, preview, vault._store, checks, item.scope)]


def _details(vault: Vault, item: Memory) -> list[str]:
    """Return the lines under an item: its source, date and reason for waiting, and any checks."""
    from icecli.memory.review import why_it_waits

    turn = f"turn {item.meta['from']}" if "from" in item.meta else ""
    source = ", ".join(filter(None, (item.meta.get("by"), turn, local_date(item.meta.get("at")))))
    origin = f"From {source}. " if source else ""
    return [f"{origin}It waits because {why_it_waits(item)}.", *describe_checks(vault, item)]


def _pair(item: Memory) -> list[str]:
    return item.meta["between"].split(",") if "between" in item.meta else []


def _is_question(item: Memory) -> bool:
    """Tell whether an item asks about other memories. Any other item is a proposal for a new one."""
    return "between" in item.meta or "ends" in item.meta or ENFORCES in item.meta


def _kind(item: Memory) -> str:
    if _is_question(item):
        return "pair" if _pair(item) else "check" if ENFORCES in item.meta else "question"
    return item.meta.get("kind", "fact")


def _wording(item: Memory) -> str:
    from icecli.memory.review import question_about

    pair = f" ({', '.join(_pair(item))})" if _pair(item) else ""
    scope = f"In {item.scope}: " if item.scope else ""
    dropped = " (a save dropped this rule: accept to keep it, drop to delete it)" if item.is_dropped_rule else ""
    text = question_about(item)[0] if pair else item.text  # To accept is then to say yes.
    return f"{scope}{one_line(text)}{pair}{dropped}"


def _line(item: Memory) -> str:
    return f"{item.id}  {_kind(item):<10}  {_wording(item)}"


def _accept(
    vault: Vault, ids: Sequence[str], text: str | None = None, kind: str | None = None, keep: str | None = None
) -> None:
    accepted = vault.accept(*ids, text=text, kind=kind, keep=keep)
    for memory in accepted:
        terminal.out(terminal.fit(f"Kept {memory_line(memory)}"))
    if not accepted:
        terminal.note(f"Settled {count(len(ids), 'question')}.")


def _drop(vault: Vault, ids: Sequence[str]) -> None:
    for item in vault.drop(*ids):
        if _pair(item):
            outcome = f"Kept both {' and '.join(_pair(item))}."
        elif "ends" in item.meta:
            outcome = f"Kept rule {item.meta['ends']}."
        else:
            outcome = terminal.fit(f"Dropped {_line(item)}")
        terminal.say(outcome)


def _ask_about_each(vault: Vault, waiting: list[Memory]) -> None:
    for number, item in enumerate(waiting):
        _show(vault, item, f"{number + 1}/{len(waiting)}")
        proposals = [each.id for each in waiting[number:] if not _is_question(each)]
        keys = "12besq" if _pair(item) else "adsq" if _is_question(item) else "adesq"
        if not _is_question(item) and len(proposals) > 1:
            keys += "AD"
        while True:
            key = _ask(keys)
            try:
                if _act(vault, item, key, proposals):
                    break
            except IceError as error:  # Such as an edit that holds a secret. The rest of the review goes on.
                terminal.fail(error.problem, error.remedy)
        if key in "qAD":
            return


def _show(vault: Vault, item: Memory, position: str) -> None:
    """Print an item in full, so that the user can decide on it."""
    terminal.out(f"\n{position}  {item.id}  {_kind(item)}")
    known = {memory.id: memory for memory in vault.memories()} if _pair(item) else {}
    texts = {"    ": _wording(item)}
    if _pair(item) and known.keys() >= set(_pair(item)):
        texts = {"    ": "Do both hold?"}
        texts |= {f"    {at}. ": one_line(with_topic(known[id_])) for at, id_ in enumerate(_pair(item), 1)}
    for lead, text in texts.items():
        terminal.say(lead + text)
    for line in _details(vault, item):
        terminal.out(f"    {line}")


def _ask(keys: str) -> str:
    choices = ", ".join(_KEYS[key] for key in keys if key in _KEYS)
    while True:
        answer: str = typer.prompt(choices, default="s", err=True).strip()[:1]
        if answer and answer in keys:
            return answer
        terminal.note(f"Type one of {', '.join(keys)}, and then Enter.", "yellow")


def _act(vault: Vault, item: Memory, key: str, proposals: list[str]) -> bool:
    """Carry out the user's choice. Return False to ask about the item again."""
    if key == "e":
        from prompt_toolkit import prompt

        if not (text := prompt("> ", default="" if _pair(item) else item.text)).strip():
            terminal.note("No text was given, so nothing was changed.")
            return False
        _accept(vault, [item.id], text=text)
    elif key in "12":
        _accept(vault, [item.id], keep=_pair(item)[int(key) - 1])
    elif key in "aA":
        _accept(vault, proposals if key == "A" else [item.id])
    elif key in "bdD":
        _drop(vault, proposals if key == "D" else [item.id])
    else:
        terminal.note("Skipped: it stays in the inbox." if key == "s" else "Stopped. What you decided is saved.")
    return True
