"""What is in a context with no search. It is read straight from the files, so no fault of the index can lose it."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from icecli.base.clock import has_expired
from icecli.base.report import Reporter, count
from icecli.context.item import Item, from_memory
from icecli.context.paths import in_project
from icecli.conversations.instructions import instructions as stored_instructions
from icecli.store.ledger import Ledger
from icecli.store.store import Store
from icecli.vault.accidents import conflict_warning, dropped_rules, uncommitted_drop
from icecli.vault.document import Document, Memory
from icecli.vault.folder import Folder
from icecli.vault.forgetting.scrub import shown_document
from icecli.vault.layout import INBOX, RULES, TASKS
from icecli.vault.scope import matches, quoted

_CONFLICT = "one side of a merge conflict: ask the user which holds"
_DROPPED = "dropped by a save that looks like an old copy: it holds until the user confirms in `ice review`"


def rules(store: Store, agent: str | None) -> list[Item]:
    """Those that hold everywhere."""
    if not store.folder.inside(RULES).exists():
        store.reporter.notice_once(f"{store.folder.root / RULES} is missing, so none of its rules is pinned.")
    return [rule for rule in _all_rules(store, agent) if not rule.paths]


def warn_of_drops(store: Store) -> None:
    """A context must not lack a memory in silence because no command has written since it was saved over."""
    for vault in (*store.parents, store):
        if warning := uncommitted_drop(vault.folder):
            store.reporter.notice_once(warning)


def scoped_rules(store: Store, agent: str | None, paths: Iterable[str | Path]) -> list[Item]:
    """The rules whose scope has any of these paths, which are absolute or start from the project's folder."""
    return _matching(store.folder, all_scoped_rules(store, agent), paths)


def all_scoped_rules(store: Store, agent: str | None) -> list[Item]:
    return [rule for rule in _all_rules(store, agent) if rule.paths]


def scopes(store: Store, agent: str | None) -> list[Item]:
    """For a briefing: one item for each scope that has rules, without the rules."""
    counts = Counter(rule.paths for rule in all_scoped_rules(store, agent))
    return [
        Item("scopes", "", "scope", f"{quoted(scope)} ({count(n, 'rule')})", "briefing") for scope, n in counts.items()
    ]


def with_their_rules(store: Store, agent: str | None, items: Sequence[Item], known: Collection[str] = ()) -> list[Item]:
    """Ties each file to its rules that are not `known`, so that the packer takes both or neither."""
    files = {item.label: item for item in items if item.section == "code"}
    scoped = [rule for rule in all_scoped_rules(store, agent) if rule.id not in known] if files else []
    if not scoped:
        return list(items)
    needed = {
        label: tuple(_matching(store.folder, scoped, [Path(label), Path(file._source, file.path)]))
        for label, file in files.items()
    }
    return [replace(item, _rules=needed[item.label]) if item.section == "code" else item for item in items]


def tasks(folder: Folder, reporter: Reporter, agent: str | None) -> list[Item]:
    listed = shown_document(folder, reporter, TASKS).memories()
    live = [task for task in listed if not task.text.lower().startswith("[x]")]
    return [from_memory(task, "tasks") for task in live if _applies(task, agent)]


def instructions(ledger: Ledger, conversation: str, agent: str | None) -> list[Item]:
    return [from_memory(m, "instructions") for m in stored_instructions(ledger, conversation) if _applies(m, agent)]


def _all_rules(store: Store, agent: str | None) -> list[Item]:
    found = []
    for vault in (*store.parents, store):
        document = shown_document(vault.folder, store.reporter, RULES)
        memories = document.memories()
        flags = _doubts(vault.folder, {memory.id for memory in memories})
        if warning := conflict_warning(vault.folder, document):
            store.reporter.notice_once(warning)
            flags |= dict.fromkeys(_in_conflict(document, memories), _CONFLICT)
        for rule in dropped_rules(vault.folder, memories):
            memories.append(rule)
            flags[rule.id] = _DROPPED
            flags |= dict.fromkeys(rule.meta.get("replaces", "").split(","), f"may be replaced by {rule.id}")
        for memory in memories:
            section = "scoped rules" if memory.scope else "rules"
            if _applies(memory, agent) and not vault.withholds(memory.meta):
                item = from_memory(memory, f"global {section}" if vault.is_global and vault is not store else section)
                found.append(replace(item, flag=flags.get(memory.id, "")))
    return found


def _in_conflict(document: Document, memories: list[Memory]) -> list[str]:
    markers = document.conflict_markers()
    sides = [
        range(start, end)
        for start, end in pairwise(markers)
        if not document.lines[start].startswith(">") and not document.lines[end].startswith("<")
    ]
    return [memory.id for memory in memories if any(memory.start_line - 1 in side for side in sides)]


def _doubts(folder: Folder, rules: set[str]) -> dict[str, str]:
    """Flags by id, for the older of two rules that wait for review."""
    waiting = folder.memories(INBOX) if len(rules) > 1 else []
    pairs = [item.meta["between"].split(",") for item in waiting if "between" in item.meta]
    return {pair[0]: f"may be replaced by {pair[-1]}" for pair in pairs if rules.issuperset(pair)}


def _matching(folder: Folder, scoped: list[Item], paths: Iterable[str | Path]) -> list[Item]:
    names = in_project(folder.project, paths) if scoped else set()
    return [replace(rule, why="in scope") for rule in scoped if names and matches(rule.paths, names)]


def _applies(memory: Memory, agent: str | None) -> bool:
    return memory.meta.get("agent", agent) == agent and not has_expired(memory.meta)
