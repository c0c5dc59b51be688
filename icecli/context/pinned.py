"""What a context holds with no search: rules, scoped by the paths in play, and tasks."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from icecli.agents import AGENTS
from icecli.agents.agent import MemoryFile
from icecli.base.clock import has_expired
from icecli.base.encoding import one_line
from icecli.base.git import enclosing_root, main_checkout
from icecli.base.report import count
from icecli.base.system import with_slashes
from icecli.context.item import Item, from_memory
from icecli.context.seen import Seen
from icecli.conversations.branch import current_checkout
from icecli.conversations.sessions import instructions
from icecli.index.store import Store
from icecli.vault.accidents import conflict_warning, dropped_rules, uncommitted_drop
from icecli.vault.document import Document, Memory
from icecli.vault.folder import Folder
from icecli.vault.layout import INBOX, RULES, TASKS
from icecli.vault.scope import matches, quoted
from icecli.vault.scrub import shown_document

_URL = re.compile(r"\b(?!file:)[a-z]{2,10}://\S+")
_QUOTED = re.compile(r"""`([^`\n]{1,300})`|"([^"\n]{1,300})"|(?<!\w)'([^'\n]{1,300})'""")
_WORD = re.compile(r"(?:(?<=/)\([\w.-]+\)(?=/)|(?<=/)\[[\w.\[\]-]+\]|(?<=/)@|[\w.~$+*/\\-])+")
_BESIDE_CJK = r"[^\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+"  # Such text puts no space round a path. Slow to compile.
_PATH_LIKE = re.compile(r"[\w*][/\\]|[/\\][\w.]|\.[A-Za-z]\w*$|^[A-Z]\w*file$|^(?:README|LICENSE|CHANGELOG)$")
_DIFF_SIDE = re.compile(r"(?m)(?:^--- |^\+\+\+ |^diff --git )[ab]/")
_ANY_FILE = "\x01"  # Stands for the files of a folder that is named: only a wildcard matches it.
_CONFLICT = "one side of a merge conflict: ask the user which holds"
_DROPPED = "dropped by a save that looks like an old copy: it holds until the user confirms in `ice review`"


def paths_named(text: str) -> list[str]:
    """What may be a path: a word with a slash or a file's ending, a name such as Makefile, or a word in backticks."""
    text = _DIFF_SIDE.sub(" ", _URL.sub(" ", text).replace("file://", " "))
    words = []
    for word in _WORD.findall(text):
        parts = [word] if word.isascii() else [word, *re.findall(_BESIDE_CJK, word)]
        words += [part.rstrip(".") for part in parts]
    words += [word.strip("*") for word in words if word.startswith("*") and word.endswith("*")]  # In bold.
    found = [word for word in words if _PATH_LIKE.search(word)]
    for code, *others in _QUOTED.findall(text):
        whole = code or "".join(others)
        if re.fullmatch(r"[\w.-]+", code) or (" " in whole and "/" in whole):
            found.append(whole)
    return list(dict.fromkeys(re.sub(r"\\+", "/", path) for path in found))


def in_project(project: Path | None, paths: Iterable[str | Path]) -> set[str]:
    """Make each path relative to the project. With no project, use its repository, or else the current folder."""
    here = Path(os.path.realpath(os.curdir))
    found = set()
    for given in paths:
        path = os.path.expanduser(given)
        try:
            readings = _readings(project, here, path := with_slashes(path))
        except (OSError, ValueError):
            continue  # No file has such a name, or it is in a folder that may not be read.
        for name, place in readings:
            if name.partition("/")[0] not in (".", ".."):
                found |= {name, f"{name}/{_ANY_FILE}"} if path.endswith("/") or os.path.isdir(place) else {name}
    return found


def _readings(project: Path | None, here: Path, path: str) -> list[tuple[str, Path]]:
    """Return what a path may mean.

    A relative one starts from the project, or from the working folder if it exists there.
    """
    readings = [] if os.path.isabs(path) else [(with_slashes(os.path.normpath(path)), (project or here) / path)]
    if os.path.isabs(path) or os.path.lexists(here / path.partition("/")[0]):
        for place in {Path(os.path.normpath(here / path)), Path(os.path.realpath(here / path))}:
            checkout = enclosing_root(place)
            root = project or (main_checkout(checkout) if checkout else here)
            in_main = main_checkout(checkout) / place.relative_to(checkout) if checkout else place
            if inside := next((each for each in (in_main, place) if each.is_relative_to(root)), None):
                readings.append((inside.relative_to(root).as_posix(), place))
    return readings


def rules_and_instructions(store: Store, agent: str | None, conversation: str | None) -> list[Item]:
    """Return every rule, scoped or not, and the instructions that hold in this conversation only."""
    if not store.folder.inside(RULES).exists():
        store.reporter.notice_once(f"{store.folder.root / RULES} is missing, so none of its rules is pinned.")
    own = instructions(store.ledger, conversation) if conversation else []
    return [*rules(store, agent), *(from_memory(each, "instructions") for each in own if _applies(each, agent))]


def _loaded_by(store: Store, agent: str | None, memories: Sequence[Memory]) -> set[str]:
    """Return the ids of the rules that came from a file which the agent reads itself, and which still has them."""
    project = store.folder.project
    from_files = [rule for rule in memories if rule.meta.get("by", "").startswith("file:")]
    if not (project and agent and agent in AGENTS and from_files):
        return set()
    checkout = current_checkout(store.folder, store.workplace)
    root = checkout if checkout and enclosing_root(project) == project else project
    files = AGENTS[agent].loaded_files(root)
    texts = {f"file:{os.path.relpath(path, root)}": one_line(MemoryFile.read(path).text) for path in files}
    # What stands before a colon may be the rule's heading.
    return {rule.id for rule in from_files if one_line(rule.text).split(": ", 1)[-1] in texts.get(rule.meta["by"], "")}


def warn_of_drops(store: Store) -> None:
    """Warn of memories that an editor's old copy has dropped, even if no command has written since."""
    for vault in (*store.parents, store):
        if warning := uncommitted_drop(vault.folder):
            store.reporter.notice_once(warning)


def in_scope(folder: Folder, rules: Sequence[Item], paths: Iterable[str | Path]) -> list[Item]:
    """Return the scoped rules that cover any of `paths`, which are absolute or start from the project's folder."""
    scoped = [rule for rule in rules if rule.paths]
    names = in_project(folder.project, paths) if scoped else set()
    return [replace(rule, why="in scope") for rule in scoped if names and matches(rule.paths, names)]


def scopes(store: Store, agent: str | None) -> list[Item]:
    """Return one item for each scope that has rules, without the rules themselves."""
    counts = Counter(rule.paths for rule in rules(store, agent) if rule.paths)
    return [
        Item("scopes", "", "scope", f"{quoted(scope)} ({count(n, 'rule')})", "briefing") for scope, n in counts.items()
    ]


def with_their_rules(store: Store, agent: str | None, items: Sequence[Item], seen: Seen) -> list[Item]:
    """Tie each file to those of its rules that are not `seen`, so that the packer takes both or neither."""
    files = {item.label: item for item in items if item.section == "code"}
    scoped = [rule for rule in rules(store, agent) if rule.paths and not seen.has(rule)] if files else []
    if not scoped:
        return list(items)
    needed = {
        label: tuple(in_scope(store.folder, scoped, [Path(label), Path(file.source.root, file.path)]))
        for label, file in files.items()
    }
    return [item.with_source(rules=needed[item.label]) if item.section == "code" else item for item in items]


def tasks(store: Store, agent: str | None) -> list[Item]:
    listed = shown_document(store.folder, store.reporter, TASKS).memories()
    live = [task for task in listed if not task.text.lower().startswith("[x]")]
    return [from_memory(task, "tasks") for task in live if _applies(task, agent)]


def rules(store: Store, agent: str | None) -> list[Item]:
    """Return the rules of the vault and its parents, except those that the agent loads itself. Doubts are flagged."""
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
        loaded = _loaded_by(store, agent, memories) if vault is store else set()
        for memory in (memory for memory in memories if memory.id not in loaded):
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
    """Return a flag, by id, for the older of two rules that wait for review."""
    waiting = folder.memories(INBOX) if len(rules) > 1 else []
    pairs = [item.meta["between"].split(",") for item in waiting if "between" in item.meta]
    return {pair[0]: f"may be replaced by {pair[-1]}" for pair in pairs if rules.issuperset(pair)}


def _applies(memory: Memory, agent: str | None) -> bool:
    return memory.meta.get("agent", agent) == agent and not has_expired(memory.meta)
