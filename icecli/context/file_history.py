"""Why a file is as it is: its notes, commits and conversations. An agent gets them when it first reads the file."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from icecli.base.clock import from_iso, to_second
from icecli.base.encoding import decode
from icecli.base.git import GitFailed, read_git
from icecli.base.prose import IDENTIFIER, stands_in
from icecli.base.terms import content_terms, words
from icecli.base.turn import USER
from icecli.context import episodes
from icecli.context.budget import Packer
from icecli.context.item import Item, from_hit
from icecli.context.prompts import add_whole, confirmed, subject_of
from icecli.context.recall import vetted
from icecli.context.request import Request
from icecli.context.seen import turn_id
from icecli.index.commits import CommitRow
from icecli.index.database import Words
from icecli.index.files import FileRow
from icecli.index.store import Store
from icecli.retrieval.commits import whole_commits
from icecli.retrieval.episodes import rank_conversations
from icecli.retrieval.filters import SearchFilter
from icecli.retrieval.notes import note_hit, visible, with_newer_notes
from icecli.retrieval.query import read_query
from icecli.vault.layout import NOTE_KINDS
from icecli.workspace import roles
from icecli.workspace.definitions import definitions
from icecli.workspace.files import NotIndexed, Workspace

_MOST_NAMES = 150
_MOST_MENTIONS = 40
_NOTE_TOKENS = 250
_COMMIT_TOKENS = 600
_LATEST_COMMITS = 5
_MOST_COMMITS = 2
_RECENT = timedelta(days=180)  # Before the repository's latest commit.
_MOST_FILES_CHANGED = 6  # A commit that changes more says little about each.
_LEAST_REASON_WORDS = 20
_MECHANICAL = re.compile(r"(?i)(?:chore|style|docs?)[(:]|build\(deps|(?:\w+: )?(?:bump|merge|release)\b")
_ONE_SUBJECT = 200  # Lines. A longer file has many, and most of its commits are about another.
_WORDS_OF_THE_WORK = 4
_FILES_EXPLAINED = 2
_SHARED_WORDS = 6
_MOST_POINTERS = 2
_COMMON = 6  # A file that users named in more conversations is not known for any one decision.


def add_file_history(store: Store, request: Request, packer: Packer) -> None:
    """Add the notes and conversations that name the new files or their definitions, and the commits that say why."""
    workspace, subjects = Workspace(store), list(map(subject_of, request.recent))
    prompt, work = subjects[0] if subjects else "", "\n".join(subjects)
    for file in _indexed(workspace, request.new_files):
        if not roles.is_boilerplate(file.path):
            names = _names(store, workspace, file)
            notes = _notes(store, request, names)
            rows = _bearing_on(work, workspace, file, _explaining(store, file, work, names))
            commits = _commit_items(store, _likeliest(rows, work), "explains a file that was read")
            packer.within(_NOTE_TOKENS).fill([item for item in notes if not _is_given(item, request, packer)])
            packer.within(_COMMIT_TOKENS).fill([item for item in commits if not _is_given(item, request, packer)])
            _add_conversations(store, request, packer, names, _focus(prompt, names))


def _indexed(workspace: Workspace, paths: Iterable[str | Path]) -> Iterator[FileRow]:
    for path in paths:
        with suppress(NotIndexed):  # It is new, ignored, or outside the project.
            if len(found := workspace.under(path)) == 1:
                yield found[0]


def _names(store: Store, workspace: Workspace, file: FileRow) -> list[str]:
    """Return the names that mean this file: its path, its own name if no other has it, and its identifiers."""
    name = file.path.rpartition("/")[2]
    namesakes = [each for each in store.index.files.by_stem(roles.stem(name)) if f"/{each.path}".endswith(f"/{name}")]
    content = workspace.content(file)
    defined = [each.name.rpartition(".")[2] for each in definitions(file.path, content.lines)] if content else []
    own = name if len(namesakes) == 1 else "/".join(file.path.split("/")[-2:])
    return list(dict.fromkeys([own, *filter(IDENTIFIER.search, defined)]))[:_MOST_NAMES]


def _holding(index: Words, names: Sequence[str]) -> set[int]:
    """Return the rows that have all the words of any name. The caller confirms that they have the name itself."""
    terms = [content_terms(name) for name in names]
    frequency = index.frequencies(set().union(*terms), 1)
    possible = [sorted(each) for each in terms if each and all(map(frequency.get, each))]
    return {id_ for each in possible for id_ in index.holding(each, _MOST_MENTIONS)}


def _mentions(text: str, names: Sequence[str]) -> bool:
    return any(name in text and stands_in(name, text) for name in names)


def _notes(store: Store, request: Request, names: Sequence[str]) -> list[Item]:
    filters = SearchFilter(NOTE_KINDS, agent=request.agent)
    found = store.notes.by_id(_holding(store.notes.words, names))
    found = {id_: row for id_, row in found.items() if visible(store, row, filters) and _mentions(row.text, names)}
    rows = list(store.notes.with_whole_lists(found).values())
    rows.sort(key=lambda row: (row.kind == "decision", row.meta.get("at", "")), reverse=True)
    hits = [note_hit(store, row, 0.0, "names a file that was read") for row in rows]
    hits = with_newer_notes(store, store.notes, hits, filters, _MOST_MENTIONS)
    return vetted(store, [from_hit(hit, "notes") for hit in hits])


def reasons_for_code(store: Store, request: Request, items: Sequence[Item]) -> list[Item]:
    """Return the commits that explain the best files among `items`, if they are about what the query asks."""
    if not len(store.index.commits.words):
        return []
    labels = list(dict.fromkeys(item.label for item in items if item.section == "code"))[:_FILES_EXPLAINED]
    workspace, asked, found = Workspace(store), content_terms(request.query), []
    for file in _indexed(workspace, labels):
        names = _names(store, workspace, file)
        focus = _focus(request.query, names)
        for row in _likeliest(_explaining(store, file, request.query, names), request.query):
            shared = len(asked & content_terms(row.message))
            if _mentions(row.message, focus) or shared >= max(2, min(_SHARED_WORDS, len(asked) * 2 // 3)):
                found.append(row)
    if request.as_of:
        found = [row for row in found if row.time <= to_second(request.as_of)]
    return _commit_items(store, list(dict.fromkeys(found)), "explains the code")


def _explaining(store: Store, file: FileRow, query: str, names: Sequence[str]) -> list[CommitRow]:
    """Return the file's recent commits that give a reason: only those that name the query's focus, if any do."""
    commits = store.index.commits
    if not len(commits.words) or not (newest := from_iso(commits.latest_time(file.source))):
        return []
    touches = sorted(commits.touches_of([file.id]), key=lambda touch: touch.time, reverse=True)[:_LATEST_COMMITS]
    recent = [each for each in touches if newest - (from_iso(each.time) or newest) <= _RECENT]
    rows = commits.by_id([each.commit for each in recent if each.changed <= _MOST_FILES_CHANGED])
    paths = commits.paths([row.id for row in rows])
    rows = list({row.message: row for row in rows if _explains(row, paths[row.id], file, names)}.values())
    return [row for row in rows if _mentions(row.message, _focus(query, names))] or rows


def _bearing_on(work: str, workspace: Workspace, file: FileRow, rows: Sequence[CommitRow]) -> Sequence[CommitRow]:
    """Keep a long file's commits only if they read like the work, or changed code that has a name from it."""
    content = workspace.content(file)
    if not (work and rows and content and len(content.lines) > _ONE_SUBJECT):
        return rows
    asked, text = content_terms(work) - content_terms(file.path), "\n".join(content.lines)
    names = [name for name in read_query(work).symbols if name not in file.path and _mentions(text, [name])]

    def changed_code(commit: CommitRow) -> str:
        options = ["--format=", "--function-context", "--no-ext-diff", "--no-textconv", "--no-color"]
        try:
            patch = read_git(["show", *options, commit.sha, "--", file.path], workspace.sources[file.source].root)
        except GitFailed:
            return ""  # A shared index may have commits that this clone lacks.
        return re.sub(r"(?m)^@@.*", "", decode(patch) or "")  # A hunk's header names the definition above it.

    return [
        row
        for row in rows
        if len(asked & content_terms(row.message)) >= _WORDS_OF_THE_WORK
        or (names and _mentions(f"{row.message}\n{changed_code(row)}", names))
    ]


def _likeliest(rows: Sequence[CommitRow], query: str) -> list[CommitRow]:
    asked = content_terms(query)
    return sorted(rows, key=lambda row: (len(asked & content_terms(row.message)), row.time))[-_MOST_COMMITS:]


def _explains(commit: CommitRow, paths: Sequence[str], file: FileRow, names: Sequence[str]) -> bool:
    """Return whether a commit gives a reason, and is about this file rather than another that it changed."""
    subject, _, body = commit.message.partition("\n")
    if _MECHANICAL.match(subject) or len(words(_prose(body))) < _LEAST_REASON_WORDS:
        return False
    sources = [path for path in paths if roles.role(path) == roles.SOURCE]
    return len(paths) == 1 or sources == [file.path] or _mentions(commit.message, names)


def _focus(query: str, names: Sequence[str]) -> list[str]:
    """Return the file's definitions that the query names. If it names any, the others are beside the point."""
    return [name for name in names[1:] if _mentions(query, [name])]


def _commit_items(store: Store, rows: Sequence[CommitRow], why: str) -> list[Item]:
    return [from_hit(hit, "commits") for hit in whole_commits(store, rows[::-1], why)]


def _prose(body: str) -> str:
    """Drop links and one-line list items. A squashed commit lists subjects, which say what was done and not why."""
    return re.sub(r"(?m)https?://\S+|^\s*[*-] .{0,72}$(?!\n {1,4}\w)", "", body)


def _add_conversations(
    store: Store, request: Request, packer: Packer, names: Sequence[str], focus: Sequence[str]
) -> None:
    """Give a likely episode whole once it turns out to name the file, and else point to where the user named it."""
    turns = store.index.turns
    rows = [row for row in turns.by_id(_holding(turns.words, names)) if row.conversation != request.conversation]
    rows = sorted((row for row in rows if row.spoken and _mentions(row.turn.text, names)), key=lambda r: r.turn.time)
    naming = {row.conversation for row in rows}
    focused = {row.conversation for row in rows if _mentions(row.turn.text, focus)}
    if request.recent and naming and request.seen.pointers():
        ranked = rank_conversations(
            store, subject_of(request.recent[0]), lambda r: r.conversation != request.conversation
        )
        pointed_to = {row.conversation for row in turns.by_key(request.seen.pointers())}
        if ranked and ranked[0].best.conversation in pointed_to and (best := confirmed(store, ranked, naming, focused)):
            add_whole(store, request, packer, best)
            return
    asked = (row for row in rows if row.turn.role == USER)  # Of a pasted log, only the errors count.
    named = {row.conversation: row for row in asked if _mentions(subject_of(row.turn.text), focus or names)}
    given = {row.conversation for row in turns.by_key([turn_id(id_) for id_ in request.seen.ids])}
    if len(named) <= _COMMON and not given & named.keys():
        latest = list(named.values())[-_MOST_POINTERS:]
        pointers = [episodes.pointer(store, [row], "names a file that was read") for row in latest]
        packer.fill([item for item in pointers if not _is_given(item, request, packer)])


def _is_given(item: Item, request: Request, packer: Packer) -> bool:
    return request.seen.has(item) or any(other.id == item.id for other in packer.chosen)
