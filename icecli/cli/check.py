"""`ice check`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from icecli import NotFound, Vault
from icecli.base.encoding import one_line
from icecli.base.errors import IceError
from icecli.base.git import enclosing_root
from icecli.base.ids import resolve_prefix
from icecli.base.report import count
from icecli.checks import guard
from icecli.checks.actions import Action, Edit, read_call
from icecli.checks.judge import Judge, Rule
from icecli.checks.replay import examples, replay, staged_edits
from icecli.cli import completion, terminal
from icecli.cli.common import Global, Json, Model, Session, confirm, ice_command, open_for_recall, open_vault
from icecli.cli.review import describe_checks
from icecli.conversations.sessions import find_session
from icecli.sdk.operations import run_indexed
from icecli.vault.accidents import check_warning
from icecli.vault.layout import RULES


def check_command(
    command: Annotated[
        str | None, typer.Argument(metavar="COMMAND", help="A shell command to try, in quotes. It is not run.")
    ] = None,
    path: Annotated[str | None, typer.Option("--edit", metavar="PATH", help="Try an edit of this file.")] = None,
    text: Annotated[str, typer.Option("--text", metavar="TEXT", help="What that edit adds.", show_default=False)] = "",
    staged: Annotated[bool, typer.Option("--staged", help="Check the paths and text staged in git.")] = False,
    history: Annotated[bool, typer.Option("--history", help="Count the past calls that each rule refuses.")] = False,
    propose: Annotated[bool, typer.Option("--propose", help="Have a model propose checks for the rules.")] = False,
    lift: Annotated[
        str | None,
        typer.Option(
            metavar="ID",
            autocompletion=completion.memories,
            help="Switch off this rule's checks in the conversation that it last refused, or in --session.",
        ),
    ] = None,
    session: Session = None,
    model: Model = None,
    use_global: Global = False,
    as_json: Json = False,
) -> None:
    """List, try, propose or lift the checks that enforce rules.

    A connected agent's tool call is refused if it breaks a check. Trying one exits with 1 if it would be refused.

    \b
    Examples:
      ice check  # List them; `ice remember --rule` adds one
      ice check 'git push -f origin main'
      ice check --edit src/app.py --text 'import os'
      ice check --staged   # In a pre-commit hook
      ice check --propose  # Then `ice review`
    """
    modes = (command is not None, bool(path), staged, history, propose, bool(lift))
    if sum(modes) > 1 or (text and not path) or (session and not lift) or (model and not propose):
        raise typer.BadParameter("Give one of COMMAND, --edit, --staged, --history, --propose and --lift.")
    with open_vault(use_global=use_global) if use_global or staged or propose else open_for_recall() as vault:
        folder = vault._store.folder
        rules = guard.checked_rules(folder)
        if warning := check_warning(folder, folder.document(RULES)):
            terminal.warn(warning)
        if propose:
            _propose(vault, model, use_global, as_json)
        elif lift:
            _lift(vault, rules, lift, session)
        elif history:
            _history(vault, rules, as_json)
        elif staged:
            _try(vault, rules, [*staged_edits(enclosing_root(Path.cwd()) or Path.cwd(), rules)], as_json)
        elif path:
            _try(vault, rules, [Edit(os.path.abspath(path), "", text)], as_json)
        elif command is not None:
            _try(vault, rules, read_call("bash", {"command": command}, os.getcwd()), as_json, reads_files=True)
        else:
            _list(rules, as_json)


def _list(rules: list[Rule], as_json: bool) -> None:
    if as_json:
        terminal.out_json([{**rule._asdict(), "checks": [each._asdict() for each in rule.checks]} for rule in rules])
    elif not rules:
        terminal.note("No rule has a check. `ice check --propose` has a model write some.")
    for rule in () if as_json else rules:
        terminal.out("\n    ".join([f"{rule.id}  {one_line(rule.text)}", *map(str, rule.checks)]))


def _try(vault: Vault, rules: list[Rule], actions: list[Action], as_json: bool, reads_files: bool = False) -> None:
    project = guard.project_of(vault._store.folder, Path.cwd())
    breaches = list(Judge(rules, project, terminal.warn, reads_files=reads_files).breaches(actions))
    if as_json:
        terminal.out_json([{"id": each.rule.id, "rule": each.rule.text, "problem": str(each)} for each in breaches])
    elif breaches:
        lines = (f"Refused: {each}. Rule {each.rule.id}: {one_line(each.rule.text)}" for each in breaches)
        terminal.out("\n".join(dict.fromkeys(lines)))
    else:
        terminal.note(f"Allowed by {count(len(rules), 'checked rule')}.")
    if breaches:
        raise typer.Exit(1)


def _history(vault: Vault, rules: list[Rule], as_json: bool) -> None:
    calls, breaches = run_indexed(vault._store, replay, vault._store, rules)
    broken = [(rule, [each for each in breaches if each.rule is rule]) for rule in rules]
    if as_json:
        terminal.out_json(
            [{"id": rule.id, "rule": rule.text, "broken": len(own), "examples": examples(own)} for rule, own in broken]
        )
        return
    for rule, own in broken:
        terminal.out(
            "\n    ".join([f"{rule.id}  refuses {count(len(own), 'call')}  {one_line(rule.text)}", *examples(own)])
        )
    terminal.note(f"Tried {count(len(rules), 'checked rule')} on {count(calls, 'recorded tool call')}.")


def _propose(vault: Vault, model: str | None, use_global: bool, as_json: bool) -> None:
    proposals = vault.propose_checks(model=model)
    if as_json:
        terminal.out_json(proposals)
        return
    for item in proposals:
        terminal.out("\n    ".join([f"{item.id}  {item.text}", *describe_checks(vault, item)]))
    waiting = f"{count(len(proposals), 'proposal waits', 'proposals wait')} for `{ice_command('review', use_global)}`."
    terminal.note(waiting if proposals else "The model found no new rule that it can check.")


def _lift(vault: Vault, rules: list[Rule], prefix: str, session: str | None) -> None:
    if not terminal.is_interactive():
        raise IceError("Only the user can lift a check.", "They can run this in a terminal of their own.")
    by_id = {rule.id: rule for rule in rules}
    if not (id_ := resolve_prefix(prefix, by_id)):
        raise NotFound(f"No rule with a check has the id {prefix!r}.", "`ice check` lists them.")
    store = vault._store
    if (
        session
        and (found := run_indexed(store, find_session, store, session))
        and (header := store.ledger.header(found))
    ):
        session = header.name
    confirm(f"Let the agent break “{one_line(by_id[id_].text, 200)}” for the rest of that conversation?", yes=False)
    guard.lift(store.folder, id_, session)
    terminal.say(f"Lifted the checks of rule {id_} for that conversation. Tell the agent to try again.")
