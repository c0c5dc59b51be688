"""Where a name is defined, and where it is used. The word index finds the files; their text has the last word."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from icecli.base.encoding import one_line
from icecli.base.terms import index_terms, symbol_term
from icecli.index.files import FileRow, Files
from icecli.workspace import roles
from icecli.workspace.definitions import Definition, definitions, innermost
from icecli.workspace.files import Workspace
from icecli.workspace.read import Skipped

_MOST_DEFINING = 12  # Files to read.
_MOST_USING = 150
_MOST_LOOKED_UP = 3000
_ROLE_ORDER = {roles.SOURCE: 0, roles.OTHER: 1, roles.TEST: 2}
_NOT_A_USE = re.compile(r"\s*(#(?!\[|\s*define)|//|/\*|\* |-- |(import|from|use|using|require|package) )")
_X = r"(?:the )?(?:(?:function|method|class) )?`?([^\W\d][\w.:#]*)(?:\(\))?`?"
_ASKS_FOR_TESTS = re.compile(
    rf"(?i)\b(?:(?:is|are) {_X}(?: \w+)? (?:tested|covered)|tests? (?:for|of|(?:that )?(?:cover|call|exercise)s?) {_X}"
    rf"|(?:what|who|do we) tests? {_X})"
)
_ASKS_FOR_USES = re.compile(
    rf"(?i)\b(?:(?:who|what|which \w+|where do (?:we|i|you)) (?:else |still )?(?:call|use|invoke|reference)s? {_X}"
    rf"|(?:is|are|does) {_X}(?: \w+)? (?:called|used|invoked|referenced)"
    rf"|(?:callers|uses|usages?|call sites|calls|references) (?:of|to|for) {_X})"
)


class Defined(NamedTuple):
    file: FileRow
    lines: list[str]
    definition: Definition


class Use(NamedTuple):
    file: FileRow
    line: int
    text: str  # The line, and the definition that it is in.


def asks_for_uses(question: str) -> tuple[str, bool] | None:
    """The name in "who calls X?" or "where is X tested?", and whether only tests are wanted."""
    for pattern in (_ASKS_FOR_TESTS, _ASKS_FOR_USES):
        if found := pattern.search(question[:300]):
            return found[found.lastindex or 0].rstrip(".:"), pattern is _ASKS_FOR_TESTS
    return None


def find_definitions(workspace: Workspace, files: Files, name: str) -> list[Defined]:
    """Source before tests. A module may stand in front of the name, as in `pay.refund`."""
    parts = _parts(name)
    if found := _defined(workspace, files, ".".join(parts[-2:])):
        return found
    if len(parts) == 1:
        return []
    return [each for each in _defined(workspace, files, parts[-1]) if parts[-2].lower() in each.file.path.lower()]


def find_uses(workspace: Workspace, files: Files, defined: Sequence[Defined], tests_only: bool) -> Iterator[Use]:
    """One use for each definition that has any, likeliest files first. They are matched by name, not by type."""
    *owner, name = defined[0].definition.name.rstrip("?!").split(".")
    terms = index_terms(name).split()[-1:]
    if not terms:
        return
    rows = files.by_id(files.file_words.holding(terms, _MOST_LOOKED_UP)).values()
    with_owner = set(files.file_words.holding([*terms, *index_terms(" ".join(owner)).split()[-1:]], _MOST_LOOKED_UP))

    def order(file: FileRow) -> tuple[int, bool, bool, int, str]:
        home = defined[0].file.path
        is_namesake = roles.stem(home) in roles.stem(file.path)
        shared = len(os.path.commonpath([file.path, home]))
        return _ROLE_ORDER[file.role], file.id not in with_owner, not is_namesake, -shared, file.path

    wanted = [file for file in rows if file.role in ((roles.TEST,) if tests_only else _ROLE_ORDER)]
    for file in sorted(wanted, key=order)[:_MOST_USING]:
        with suppress(Skipped):
            yield from _uses_in(file, workspace.current(file).lines, name, is_member=bool(owner))


def _parts(name: str) -> list[str]:
    return re.split(r"\.|::|#|->", name.removesuffix("()"))


def _defined(workspace: Workspace, files: Files, name: str) -> list[Defined]:
    chunks = files.chunks(files.words.holding([symbol_term(name)], _MOST_LOOKED_UP))
    spelt_so = {chunk.file for chunk in chunks if name in chunk.card}
    rows = [file for file in files.by_id({chunk.file for chunk in chunks}).values() if file.role in _ROLE_ORDER]
    rows.sort(key=lambda file: (_ROLE_ORDER[file.role], file.id not in spelt_so, file.path))
    found = []
    for file in (file for file in rows[:_MOST_DEFINING] if file.source in workspace.sources):
        with suppress(Skipped):
            lines = workspace.current(file).lines
            named = [each for each in definitions(file.path, lines) if each.is_called(name)]
            outer: list[Definition] = []
            for each in named:  # A constructor has its class's name, and is shown with it.
                if not outer or each.end > outer[-1].end:
                    outer.append(each)
            found += [Defined(file, lines, each) for each in outer]
    return found


def _uses_in(file: FileRow, lines: list[str], name: str, is_member: bool) -> Iterator[Use]:
    word = re.escape(name)
    if name.isalpha() and name.islower():  # Such a word is also prose, or any variable's name.
        member = rf"|(?:\.|::|->){word}\b" if is_member else ""
        bare = rf"|^\s*{word}(?![\w-])(?!\s*[:=.,])|[(,=]\s*{word}\s*(?:[,)]|$)" if not is_member else ""
        pattern = re.compile(rf"(?<!\w){word}[?!]?\s*\(|@{word}\b{member}{bare}")
    else:
        pattern = re.compile(rf"(?<!\w){word}(?!\w)")
    matches = [n for n, line in enumerate(lines, 1) if name in line and pattern.search(line)]
    matches = [n for n in matches if not _NOT_A_USE.match(lines[n - 1])]
    found = definitions(file.path, lines) if matches else []
    seen = set()
    for line in matches:
        inside = innermost(found, line)
        if inside is None:
            yield Use(file, line, one_line(lines[line - 1], 120))
        elif inside not in seen and not (inside.head == line and inside.is_called(name)):
            # A class's body may hold many unnamed blocks, such as tests.
            if not inside.name.rpartition(".")[2][0].isupper() or inside.end - inside.start < 100:
                seen.add(inside)
            yield Use(file, line, f"{one_line(lines[line - 1], 120)}  (in {inside.name})")
