"""`ice remember`, `ice list`, `ice edit` and `ice forget`."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from icecli import Memory, NotFound, Vault
from icecli.base.clock import has_expired
from icecli.base.encoding import one_line, repair
from icecli.base.errors import IceError
from icecli.base.ids import resolve_prefix
from icecli.base.limits import NOTE_CHARS
from icecli.base.report import count
from icecli.base.system import IS_WINDOWS, quote, runnable, split_command
from icecli.cli import completion, terminal
from icecli.cli.common import (
    Global,
    Json,
    Yes,
    confirm,
    ice_command,
    interruptible,
    memory_line,
    open_vault,
    read_text,
    with_topic,
)
from icecli.sdk.operations import run_indexed
from icecli.vault.checks import checks_from, checks_in
from icecli.vault.folder import Folder
from icecli.vault.layout import RULES
from icecli.vault.scrub import shown_document

_FILES = {
    "notes": "NOTES.md",
    "rules": "CONSTRAINTS.md",
    "constraints": "CONSTRAINTS.md",
    "tasks": "TASKS.md",
}
_FILES |= {"inbox": "INBOX.md", "archive": "ARCHIVE.md", "config": "config.yaml"}
_KIND_ORDER = ("rule", "fact", "preference", "decision", "procedure", "note", "task", "inbox")
_KIND_STYLES = {"rule": "yellow", "inbox": "magenta"}


def remember_command(
    words: Annotated[list[str], typer.Argument(metavar="TEXT", help="What to remember; `-` reads stdin.")],
    rule: Annotated[bool, typer.Option("--rule", help="Pin it in every context.")] = False,
    paths: Annotated[
        list[str] | None,
        typer.Option("--in", metavar="GLOB", help="The rule is only for these paths of the project; repeatable."),
    ] = None,
    deny_command: Annotated[
        list[str] | None, typer.Option(metavar="WORDS", help="Refuse an agent's command that has these words.")
    ] = None,
    deny_path: Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Refuse changes to these files.")] = None,
    deny_text: Annotated[list[str] | None, typer.Option(metavar="REGEX", help="Refuse edits that add a match.")] = None,
    require: Annotated[
        list[str] | None, typer.Option(metavar="WORDS", help="After an edit, this command must succeed first.")
    ] = None,
    before: Annotated[
        list[str] | None, typer.Option(metavar="WORDS", help="The command that --require holds up.")
    ] = None,
    kind: Annotated[
        Literal["fact", "preference", "decision", "procedure", "note", "task", "rule"] | None,
        typer.Option(help="Where to file it; a fact by default."),
    ] = None,
    ttl: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="Let it expire after this long, such as 90m, 2d or 3w. It is then a task by default."
        ),
    ] = None,
    session: Annotated[
        str | None,
        typer.Option(
            metavar="ID",
            autocompletion=completion.conversations,
            help="An instruction for this conversation only.",
        ),
    ] = None,
    key: Annotated[str | None, typer.Option(metavar="NAME", help="Replace the memory that has this key.")] = None,
    replaces: Annotated[
        str | None,
        typer.Option(metavar="ID", autocompletion=completion.memories, help="Replace this memory."),
    ] = None,
    agent: Annotated[
        str | None, typer.Option(metavar="NAME", autocompletion=completion.agents, help="Show it only to this agent.")
    ] = None,
    allow_secret: Annotated[bool, typer.Option("--allow-secret", help="Keep what looks like a secret.")] = False,
    use_global: Global = False,
    as_json: Json = False,
) -> None:
    """Add a note, a task or a rule.

    Rules are in every context. Everything else is recalled when it is relevant.

    \b
    Examples:
      ice remember "The staging port is 5432."
      ice remember --rule "Never deploy on Fridays."
      # A rule for some paths only
      ice remember --rule --in 'web/**' "Indent with tabs."
      # A rule that is enforced; see `ice check`
      ice remember --rule --deny-command npm "Use pnpm."
      ice remember --rule --deny-path 'gen/**' "Never edit gen/."
      # A task that expires
      ice remember --ttl 2d "Rotate the staging certificate."
    """
    from icecli.memory.remember import RememberRequest, validated

    request = RememberRequest(
        read_text(words, NOTE_CHARS),
        rule=rule,
        kind=kind,
        ttl=ttl,
        session=session,
        key=key,
        replaces=replaces,
        agent=agent,
        allow_secret=allow_secret,
        paths=paths or (),
        checks=checks_from(deny_command, deny_path, deny_text, require, before),
    )
    validated(request)  # Before the vault is opened, so that a mistake creates none.
    with open_vault(create=not replaces, use_global=use_global) as vault:
        result = vault._save(request)
        memory = result.memory
        is_kind_unsaid = not (rule or kind or ttl or session)
        pinned = _rule_with_text(vault, memory.text) if is_kind_unsaid else None
    if as_json:
        terminal.out_json(memory)
        return
    scope = f" for {memory.scope}" if memory.scope else ""
    if session:
        place, way_back = (
            f"for conversation {memory.meta['session']}",
            "`ice forget` takes it back; `ice undo` does not",
        )
    elif use_global:
        place, way_back = f"in {memory.path} of the global vault", "`ice undo --global` takes it back"
    else:
        place, way_back = f"in {memory.path}", ""
    what = f"{memory.kind} {memory.id}{scope} {place}"
    remembered = f"Remembered {what} ({way_back})." if way_back else f"Remembered {what}."
    terminal.say(f"Already remembered, as {what}." if result.is_duplicate else remembered)
    for check in checks_in(memory.meta):
        terminal.note(f"Enforced by {check}")
    if pinned:
        terminal.note(f"Rule {pinned.id} says the same, and is pinned already.")
    elif is_kind_unsaid and _reads_like_rule(memory.text):
        terminal.note("It reads like a rule, but is recalled only when it seems relevant. To pin it:")
        terminal.note(f"  {_pinning_command(memory, use_global)}", "")


def _rules(vault: Vault, folder: Folder) -> list[Memory]:
    return shown_document(folder, vault._store.reporter, RULES).memories()


def _global_rules(vault: Vault) -> list[Memory]:
    return [rule for each in vault._store.parents if each.is_global for rule in _rules(vault, each.folder)]


def _rule_with_text(vault: Vault, text: str) -> Memory | None:
    """Find a rule that already pins this text in every context."""
    rules = _rules(vault, vault._store.folder)
    pinned = (rule for rule in rules if not (rule.scope or "agent" in rule.meta or has_expired(rule.meta)))
    return next((rule for rule in pinned if one_line(rule.text) == one_line(text)), None)


def _reads_like_rule(text: str) -> bool:
    from icecli.learning.marks import DOUBTFUL, RULE, judge
    from icecli.learning.sentences import is_document, own_sentences

    return not is_document(text) and any(judge(sentence) in (RULE, DOUBTFUL) for sentence in own_sentences(text))


def _pinning_command(memory: Memory, use_global: bool) -> str:
    words = ["remember", "--rule", "--replaces", memory.id]
    if "agent" in memory.meta:
        words += ["--agent", memory.meta["agent"]]
    if "secret" in memory.meta:
        words.append("--allow-secret")
    if memory.text.startswith("-"):
        words.append("--")
    is_plain = set(memory.text).isdisjoint('"$`\\!')  # Then double quotes do, which keep "don't" readable.
    return ice_command(quote(*words), use_global) + (f' "{memory.text}"' if is_plain else f" {quote(memory.text)}")


def list_command(
    kind: Annotated[
        str | None,
        typer.Option(
            autocompletion=completion.kinds,
            help="Only this kind: rule, note, fact, preference, decision, procedure, task, instruction, inbox, "
            "digest or archive.",
        ),
    ] = None,
    use_global: Global = False,
    as_json: Json = False,
) -> None:
    """List memories, with their ids.

    \b
    Examples:
      ice list
      ice list --kind rule
      ice list --kind archive  # What has been replaced or archived
    """
    with open_vault(use_global=use_global) as vault:
        memories = vault.memories(kind=kind)
        inherited = _global_rules(vault) if terminal.is_tty() and not as_json and kind in (None, "rule") else []
    if as_json:
        terminal.out_json(memories)
    elif not (memories or inherited):
        terminal.note(f"Nothing of the kind {kind}." if kind else "Nothing yet. Add something with `ice remember`.")
    elif terminal.is_tty():
        shown = [memory for memory in memories if kind or memory.kind != "digest"]
        if shown or inherited:
            _print_table(shown, inherited)
        if digests := len(memories) - len(shown):
            lines = count(digests, "line of a digest is", "lines of digests are")
            terminal.note(f"{lines} left out: `{ice_command('list --kind digest', use_global)}`")
    else:
        terminal.out("\n".join(map(memory_line, memories)))


def _print_table(own: Sequence[Memory], inherited: Sequence[Memory]) -> None:
    def row(memory: Memory, kind: str) -> list[terminal.Cell]:
        agent = f"For {memory.meta['agent']}: " if "agent" in memory.meta else ""
        expiry = ("expired", "red") if has_expired(memory.meta) else terminal.local_time(memory.meta.get("expires"))
        return [memory.id, (kind, _KIND_STYLES.get(memory.kind, "")), agent + with_topic(memory), expiry]

    rank = {kind: at for at, kind in enumerate(_KIND_ORDER)}
    rows = [row(rule, "global rule") for rule in inherited]
    rows += [row(memory, memory.kind) for memory in sorted(own, key=lambda each: rank.get(each.kind, len(rank)))]
    terminal.page(terminal.table(("id", "kind", "memory", "expires"), rows, shrink="memory"))


def edit_command(
    what: Annotated[
        str,
        typer.Argument(
            autocompletion=completion.editable,
            help="notes, rules, tasks, inbox, archive, config, or an id.",
        ),
    ] = "notes",
    use_global: Global = False,
) -> None:
    """Open a vault file in your editor, and commit what you save.

    \b
    Examples:
      ice edit rules
      ice edit k3f9  # The file that holds a memory
    """
    editor = chosen_editor()
    file = _FILES.get(what.lower().removesuffix(".md").removesuffix(".yaml"))
    with open_vault(create=bool(file), use_global=use_global) as vault:
        name, line = (file, None) if file else _place_of(vault, what)
        vault.commit_edits()
        open_in_editor(editor, vault.path / name, line)
        terminal.out(f"Committed {name}." if vault.commit_edits() else "Nothing to commit.")


def _place_of(vault: Vault, what: str) -> tuple[str, int | None]:
    """Find the vault file that `what` names, or the file and line of the memory with that id."""
    from icecli.memory.lookup import something_else

    memories = vault.memories()
    if any(memory.path == what for memory in memories):
        return what, None
    by_id = {memory.id: memory for memory in (*memories, *vault.memories(kind="archive"))}
    if id_ := resolve_prefix(what, by_id):
        return by_id[id_].path, by_id[id_].start_line
    remedy = "Give an id from `ice list`, or notes, rules, tasks, inbox, archive or config."
    other_kind = run_indexed(vault._store, something_else, vault._store, repair(what))
    raise other_kind or NotFound(f"There is no file or memory {what!r}.", remedy)


_EDITORS = {
    ("+{line}", "{file}"): "vi vim nvim gvim mvim nano pico emacs emacsclient micro kak joe jed mg mcedit gedit",
    ("--goto", "{file}:{line}"): "code code-insiders code-oss codium vscodium cursor windsurf",
    ("{file}:{line}",): "subl sublime_text hx helix zed zeditor",
    ("--line", "{line}", "{file}"): "idea pycharm webstorm goland clion phpstorm rubymine kate mate",
}


def chosen_editor() -> str:
    editor = os.environ.get("VISUAL", "").strip() or os.environ.get("EDITOR", "").strip()
    if not editor and not terminal.is_interactive():
        raise IceError("There is no terminal, and no editor is set.", "Set EDITOR, or edit the file directly.")
    return editor or ("notepad" if IS_WINDOWS else "vi")


def editor_command(editor: str, file: Path, line: int | None) -> list[str]:
    words = split_command(editor)
    name = Path(words[0]).name.lower().partition(".")[0]  # Such as vim.basic and idea.sh.
    form = next((form for form, names in _EDITORS.items() if name in names.split()), None)
    if not (form and line) or (":" in str(file) and "{file}:{line}" in form):  # That colon could be read as a line's.
        return [*words, str(file)]
    return [*words, *(part.format(file=file, line=line) for part in form)]


def open_in_editor(editor: str, file: Path, line: int | None) -> None:
    try:
        done = subprocess.run(runnable(editor_command(editor, file, line)))
    except (OSError, ValueError) as error:
        raise IceError(f"The editor {editor!r} did not start: {error}.", "Set EDITOR.") from error
    if done.returncode:
        raise IceError(f"The editor exited with {done.returncode}.", "Whatever it saved is in use already.")


if TYPE_CHECKING:
    from icecli.sdk import Forgetting

_PREVIEWED = 20


def forget_command(
    ids: Annotated[
        list[str] | None,
        typer.Argument(
            autocompletion=completion.memories,
            help="Ids of memories or turns; a unique start is enough.",
        ),
    ] = None,
    match: Annotated[str | None, typer.Option(metavar="TEXT", help="Everything that holds this text.")] = None,
    session: Annotated[
        str | None,
        typer.Option(metavar="ID", autocompletion=completion.conversations, help="A whole conversation."),
    ] = None,
    purge: Annotated[bool, typer.Option("--purge", help="Take it out of git's history too.")] = False,
    yes: Yes = False,
    use_global: Global = False,
    as_json: Json = False,
) -> None:
    """Remove a memory, a phrase or a conversation.

    All that was derived from it goes too. `ice undo` restores a memory, but not a turn, nor anything after --purge.
    Importing, compacting or syncing again restores nothing.

    \b
    Examples:
      ice forget k3f9  # One memory, by its id in `ice list`
      # A phrase, from git's history too. This cannot be undone
      ice forget --match "Project Osprey" --purge
    """
    if [bool(ids), match is not None, session is not None].count(True) != 1:
        raise typer.BadParameter("Give ids, or --match TEXT, or --session ID.")

    def approve(preview: "Forgetting") -> bool:
        if not as_json:
            print_preview(preview)
        question = "Forget it?"
        if match and _is_empty(preview) and purge:
            terminal.note("No memory, turn or commit holds that text now, but the vault's history may.", "")
            question = "Block it?"
        elif match and _is_empty(preview):
            terminal.note("No memory, turn or commit holds that text.", "")
            terminal.note("You can still block it: later turns that hold it will not be recorded.", "")
            question = "Block it?"
        elif len(preview.memories) + len(preview.turns) > 1 and not session:
            question = "Forget them?"
        if purge:
            question = f"{question[:-1]} and rewrite the history? This cannot be undone."
        # Memories that were named, and that `undo` can bring back, are not worth a question.
        with interruptible("Nothing was changed."):
            confirm(question, yes or (bool(ids) and not (preview.turns or purge)))
        return True

    with interruptible("Run it again to finish."), open_vault(use_global=use_global) as vault:
        outcome = vault.forget(ids, match=match, session=session, purge=purge, approve=approve)
    if as_json:
        terminal.out_json(outcome)
    else:
        _print_outcome(outcome, purge, is_phrase=bool(match))
        _print_next_step(outcome, purge, is_phrase=bool(match), undo=ice_command("undo", use_global))
    if purge and not outcome.purged:
        raise typer.Exit(1)


def _is_empty(outcome: "Forgetting") -> bool:
    return not (outcome.memories or outcome.turns or outcome.commits)


def _print_outcome(outcome: "Forgetting", purge: bool, is_phrase: bool) -> None:
    counts = [count(len(outcome.memories), "memory", "memories")] if outcome.memories else []
    counts += [count(len(outcome.turns), "turn")] if outcome.turns else []
    commits = f"{count(len(outcome.commits), 'commit')} out of the index"
    if counts:
        done = f"Forgot {' and '.join(counts)}" + (f", and took {commits}" if outcome.commits else "")
    elif outcome.commits:
        done = f"Took {commits}"
    else:
        done = "Blocked that text" if is_phrase else "That was forgotten already"
    if not purge:
        terminal.say(f"{done}.")
        return
    if outcome.purged:
        purged = f"{done}. Purged the history." if _is_empty(outcome) else f"{done}, and purged the history."
        terminal.say(purged)
    else:
        failed = "but the vault still holds it. See below, and purge again."
        terminal.say(f"{done}, {failed}")
    for place in (*outcome.unreachable, "any remote or backup", "any other transcript that was imported"):
        terminal.say(f"Not reached: {place}.")


def _print_next_step(outcome: "Forgetting", purge: bool, is_phrase: bool, undo: str) -> None:
    if is_phrase and not _is_empty(outcome):
        terminal.note("The text is blocked too: later turns that hold it are not recorded.")
    versioned = [memory for memory in outcome.memories if memory.kind != "instruction"]
    if versioned and not purge:
        what = "the memory" if len(versioned) == 1 else "the memories"
        is_partial = outcome.turns or len(versioned) < len(outcome.memories)
        rest = f", but no {'turn' if outcome.turns else 'instruction'}" if is_partial else ""
        terminal.note(f"`{undo}` brings back {what}{rest}{', and lifts the block' if is_phrase else ''}.")
    elif is_phrase:
        terminal.note("To lift the block, `ice remember` exactly that text." if purge else f"`{undo}` lifts the block.")


def print_preview(preview: "Forgetting") -> None:
    lines = [memory_line(memory)[:140] for memory in preview.memories[:_PREVIEWED]]
    if len(preview.memories) > _PREVIEWED:
        lines.append(f"and {len(preview.memories) - _PREVIEWED:,} more")
    if preview.commits:
        lines.append(f"{count(len(preview.commits), 'commit')}, from the index only: {_some(preview.commits)}")
    if preview.turns:
        lines.append(f"{count(len(preview.turns), 'turn')}, which `ice undo` cannot bring back: {_some(preview.turns)}")
    for line in lines:
        terminal.out(terminal.fit(f"  - {line}"))


def _some(ids: Sequence[str]) -> str:
    return ", ".join(ids[:5]) + (", …" if len(ids) > 5 else "")
