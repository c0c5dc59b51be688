"""`ice remember` and `ice list`."""

from collections.abc import Sequence
from typing import Annotated, Literal

import typer

from icecli import Memory, Vault
from icecli.base.clock import has_expired
from icecli.base.encoding import one_line
from icecli.base.limits import NOTE_CHARS
from icecli.base.report import count
from icecli.base.system import quote
from icecli.cli import completion, terminal
from icecli.cli.common import (
    Global,
    Json,
    ice_command,
    memory_line,
    open_vault,
    read_text,
    with_topic,
)
from icecli.vault.checks import checks_from, checks_in
from icecli.vault.folder import Folder
from icecli.vault.layout import RULES
from icecli.vault.scrub import shown_document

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
    else:
        shown = [memory for memory in memories if kind or memory.kind != "digest"]
        if terminal.is_tty() and (shown or inherited):
            _print_table(shown, inherited)
        elif shown:
            terminal.out("\n".join(map(memory_line, shown)))
        if digests := len(memories) - len(shown):
            lines = count(digests, "line of a digest is", "lines of digests are")
            terminal.note(f"{lines} left out: `{ice_command('list --kind digest', use_global)}`")


def _print_table(own: Sequence[Memory], inherited: Sequence[Memory]) -> None:
    def row(memory: Memory, kind: str) -> list[terminal.Cell]:
        agent = f"For {memory.meta['agent']}: " if "agent" in memory.meta else ""
        expiry = ("expired", "red") if has_expired(memory.meta) else terminal.local_time(memory.meta.get("expires"))
        return [memory.id, (kind, _KIND_STYLES.get(memory.kind, "")), agent + with_topic(memory), expiry]

    rank = {kind: at for at, kind in enumerate(_KIND_ORDER)}
    rows = [row(rule, "global rule") for rule in inherited]
    rows += [row(memory, memory.kind) for memory in sorted(own, key=lambda each: rank.get(each.kind, len(rank)))]
    terminal.page(terminal.table(("id", "kind", "memory", "expires"), rows, shrink="memory"))
