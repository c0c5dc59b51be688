"""`ice connect`, `ice injected`, `ice hook` and `ice mcp`."""

import os
import signal
from difflib import unified_diff
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from icecli import Vault, VaultNotFound
from icecli.agents import AGENTS
from icecli.agents.agent import HookedAgent
from icecli.base.encoding import one_line
from icecli.base.errors import IceError, NotFound
from icecli.base.git import enclosing_root, main_checkout
from icecli.base.report import count
from icecli.cli import app, completion, terminal
from icecli.cli.common import Json, Yes, ask, interruptible, open_vault
from icecli.cli.workspace import ingest_progress
from icecli.hooks.worker_keeper import Keeper
from icecli.vault import discovery

if TYPE_CHECKING:
    _Target = str
else:
    _Target = Literal[*AGENTS, "agents-md"]  # Typer reads the choices from the type.

_RECORDING = "Hooks then record your conversations in this project, tool output included, in your vault."
_LISTING_SECONDS = 0.5  # An MCP client first lists the tools. The worker starts later, so as not to slow that.


def connect_command(
    agent: Annotated[_Target | None, typer.Argument(help="With none, all that are installed.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the changes, and make none.")] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Take ice out of the agent's settings.")] = False,
    for_user: Annotated[
        bool, typer.Option("--global", help="Change your own settings, for every project with a vault.")
    ] = False,
    yes: Yes = False,
) -> None:
    """Give a coding agent this memory.

    After one question, this adds the hooks and the MCP server to the agent's settings, indexes the project, and
    imports your agents' history of it. For an agent that has neither hooks nor MCP, `agents-md` keeps the rules in the
    project's AGENTS.md.

    \b
    Examples:
      ice connect  # Every agent that is installed
      ice connect claude-code --dry-run
      ice connect codex --remove
    """
    if agent == "agents-md" and for_user:
        raise typer.BadParameter("AGENTS.md belongs to a project, so it takes no --global.")
    if agent == "agents-md":
        _agents_md(dry_run, remove)
        return
    chosen = [AGENTS[agent]] if agent else _found_agents(remove, for_user)
    titles = ", ".join(each.title for each in chosen)
    sets_up = not (dry_run or remove or for_user)
    if chosen and not (agent or yes or dry_run):
        if not terminal.is_interactive():
            remedy = f"Pass --yes, or name one: {', '.join(each.name for each in chosen)}."
            raise IceError("There is no terminal to ask on, so nothing was changed.", remedy)
        terminal.say(f"This will {'disconnect' if remove else 'connect'} {titles}. To choose one, name it.")
        if sets_up:
            terminal.say(f"It will also {_filling()}. {_RECORDING}")
        if not (yes := ask("Go ahead?", default=True)):
            terminal.note("Nothing was changed.")
            raise typer.Exit(1)
    elif sets_up and not yes and terminal.is_interactive():
        terminal.say(f"This connects {titles}. {_RECORDING}")
        yes = ask(f"Also {_filling()}?", default=True)
    if sets_up:
        _set_up(chosen, fills=yes)
    else:
        for each in chosen:
            _print_advice(each, _connect(each, dry_run, remove, for_user))
    if not (dry_run or remove):
        _offer_curator(chosen)


def _filling() -> str:
    """Describe what would be indexed and imported."""
    from icecli.conversations.sources import find_histories

    project = discovery.new_project(_places()[0])
    found = ", ".join(f"{count(len(files), 'file')} of {name}" for name, files in find_histories(project).items())
    return f"index {project}, and import your agents' memories of it{found and f' and their history ({found})'}"


def _set_up(agents: list[HookedAgent], fills: bool) -> None:
    """Connect the agents first, which is quick, and then fill the vault. End with what the user must do."""
    project, kept = _places()[0], "What is done is kept. Run it again to finish."
    with interruptible(kept), open_vault(create=True, on_progress=ingest_progress) as vault:
        are_new = [_connect(agent, dry_run=False, remove=False, for_user=False) for agent in agents]
        if fills:
            _fill(vault, vault.project or project)
        _offer(vault, project)
    if not fills:
        terminal.note("`ice connect` with --yes also indexes the project, and imports your agents' history of it.")
    for agent, is_new in zip(agents, are_new, strict=True):
        _print_advice(agent, is_new)


def _fill(vault: Vault, project: Path) -> None:
    """Index the project, import its history, and show some of what the vault now holds."""
    histories = [path for files in vault.find_transcripts().values() for path in files]
    if histories:
        vault.import_transcripts(*histories)
    notes = vault.import_agent_memories()
    indexed = vault.ingest() if vault.status().sources else vault.ingest(project)  # Keep to the user's own choice.
    sessions = vault.sessions()
    known = {"file": indexed.indexed + indexed.unchanged, "commit": indexed.commits, "conversation": len(sessions)}
    if any(known.values()):
        terminal.say(f"ice now knows {', '.join(count(number, noun) for noun, number in known.items() if number)}.")
    if notes:
        terminal.say(f"Copied {count(len(notes), 'note')} from your agents, such as: {one_line(notes[0].text, 100)}")
    for latest in sessions[:1]:
        terminal.say(f"Your last conversation ({terminal.local_time(latest.updated)}): {one_line(latest.title, 100)}")
    terminal.note('`ice context "a question about this project"` shows what it can recall.')


def _print_advice(agent: HookedAgent, is_new: bool) -> None:
    if is_new:
        terminal.note(f"Next: {agent.advice}", "")


def _offer_curator(agents: list[HookedAgent]) -> None:
    from icecli.learning.background import curator_to_offer

    if name := curator_to_offer(_places()[1], [agent.name for agent in agents]):
        command = f"ice model use {name} --curator"
        terminal.say(f"To learn more from this project's conversations, at a few calls of your quota: `{command}`")


def _found_agents(remove: bool, for_user: bool) -> list[HookedAgent]:
    project, vault = (None, None) if for_user else _places()
    connected = [each for each in AGENTS.values() if each.is_connected(project) or str(vault) in each.listed_vaults()]
    found = connected if remove else [agent for agent in AGENTS.values() if agent.is_installed()]
    if not found and remove:
        terminal.out("No agent is connected.")
    elif not found:
        raise IceError("No coding agent was found on this machine.", f"Name one: {', '.join(AGENTS)}.")
    return found


def _connect(agent: HookedAgent, dry_run: bool, remove: bool, for_user: bool) -> bool:
    """Edit the agent's settings, and return whether that gave it new hooks."""
    from icecli.hooks.connect import plan_for_project, plan_for_user

    project = Path.home() if for_user else _places()[0]
    if for_user:
        plan = plan_for_user(agent, remove)
    else:
        plan = plan_for_project(agent, project, _places()[1], bool(os.environ.get("ICE_VAULT")), remove)
    if dry_run:
        for edit in plan.edits:
            _print_diff(edit.path, edit.old, edit.new)
        if not plan.edits:
            terminal.out("Nothing would change.")
        return False
    for edit in plan.edits:
        edit.apply(project)
        terminal.out(f"{'Updated' if edit.new else 'Removed'} {edit.path}")
    if not plan.edits:
        terminal.out(f"{agent.name} is {'not' if remove else 'already'} connected.")
    if remove or not plan.edits:
        return False
    if plan.uses_own_settings:
        terminal.say(
            f"This project's {agent.title} settings are shared through git, so ice went in your own. "
            "Its hooks act only in the projects that you connect."
        )
    if plan.allowed:
        terminal.say(f"These settings let ice's {', '.join(plan.allowed)} run without approval, but not forget.")
    return True


def injected_command(
    session: Annotated[
        str | None, typer.Argument(autocompletion=completion.conversations, help="With none, the latest.")
    ] = None,
    mute: Annotated[str | None, typer.Option(metavar="ID", help="Keep hooks from giving this item again.")] = None,
    unmute: Annotated[str | None, typer.Option(metavar="ID", help="Let hooks give this item again.")] = None,
    as_json: Json = False,
) -> None:
    """List what hooks gave an agent in a conversation, and why.

    \b
    Examples:
      ice injected
      ice injected --mute 7q7qdq
    """
    from icecli.conversations.sessions import conversation_id
    from icecli.hooks import injections

    with open_vault() as vault:
        ledger = vault._store.ledger
        if mute or unmute:
            id_ = injections.mute(ledger, mute) if mute else injections.unmute(ledger, unmute or "")
            terminal.say(f"Muted {id_}. `ice injected --unmute {id_}` undoes it." if mute else f"Unmuted {id_}.")
            return
        conversation = conversation_id(vault._store, session) if session else injections.latest_conversation(ledger)
        given, muted = injections.injections(ledger, conversation) if conversation else [], injections.muted(ledger)
        if as_json:
            terminal.out_json({"session": conversation, "items": list(map(vars, given)), "muted": muted})
            return
        rows = [
            (terminal.local_time(each.time), each.id, each.kind, f"{each.tokens:,}", each.why, _opening(vault, each.id))
            for each in given
        ]
    if rows:
        if terminal.is_tty():
            terminal.page(terminal.table(("time", "id", "kind", "tokens", "why", "text"), rows, shrink="text"))
        else:
            terminal.out("\n".join("  ".join(row) for row in rows))
        terminal.note(f"{count(sum(each.tokens for each in given), 'token')} in conversation {conversation}.")
    else:
        terminal.note(f"No hook has given {session or 'any conversation'} anything yet. `ice status` shows the hooks.")
    if muted:
        terminal.note(f"Muted: {', '.join(muted)}")


def _opening(vault: Vault, id_: str) -> str:
    """Look up an item's first words. The record holds none, so that what is forgotten is gone from it too."""
    try:
        hit = vault.show(id_) if id_ else None
    except NotFound:
        return "(no longer there)"
    return one_line(hit.text.partition("\n\n")[2] if hit.kind == "commit" else hit.text, 70) if hit else ""


def hook_command(
    agent: Annotated[str, typer.Argument(autocompletion=completion.agents, help=f"One of: {', '.join(AGENTS)}.")],
) -> None:
    """Handle an agent's event (the agent runs this).

    \b
    Examples:
      ice hook claude-code < event.json  # Replay an event that you have saved
    """
    from icecli.hooks.runner import run_hook

    run_hook([agent])


def mcp_command(
    agent: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            autocompletion=completion.agents,
            help="The agent that is served; its own memories count too.",
        ),
    ] = None,
) -> None:
    """Serve the vault to an MCP client (the agent runs this).

    \b
    Examples:
      ice mcp --vault ~/shop  # The command to give an MCP client
    """
    from icecli.hooks.mcp_server import serve

    with Keeper(app.__name__, after_seconds=_LISTING_SECONDS) as keeper:

        def end(number: int, _: object) -> None:
            keeper.close()
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

        signal.signal(signal.SIGTERM, end)
        serve(agent)


def _places() -> tuple[Path, Path]:
    """Return the project's folder and its vault's, which need not exist yet."""
    here = Path.cwd().resolve()
    project = enclosing_root(here) or here
    try:
        with open_vault() as vault:
            if vault.project and not enclosing_root(here) and here.is_relative_to(vault.project):
                project = vault.project
            return project, vault.path
    except VaultNotFound:
        return project, Path(os.environ.get("ICE_VAULT") or main_checkout(project) / ".icevault")


def _agents_md(dry_run: bool, remove: bool) -> None:
    project, _ = _places()
    with open_vault(create=not (dry_run or remove)) as vault:
        if not (dry_run or remove):
            _offer(vault, project)
        old, new = vault.keep_agents_md(project / "AGENTS.md", remove=remove, dry_run=dry_run)
    if dry_run:
        _print_diff(project / "AGENTS.md", old, new)
    changed = "would change" if dry_run else "is updated"
    terminal.out(f"{project / 'AGENTS.md'} {'is as it should be' if old == new else changed}.")


def _offer(vault: Vault, project: Path) -> None:
    if offered := vault.offer_rules(project):
        terminal.say(
            f"Found {count(len(offered), 'rule')} in this project's instruction files. `ice review` pins them."
        )


def _print_diff(path: Path, old: str, new: str) -> None:
    terminal.out("\n".join(unified_diff(old.splitlines(), new.splitlines(), str(path), str(path), lineterm="")))
