"""Finds where a name is defined and used, and ranks the definitions inside the best files."""

import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from icecli.base.encoding import one_line
from icecli.base.terms import index_terms, split_word, symbol_term
from icecli.index.files import CARD_NAME_CHARS, FileRow, Files
from icecli.retrieval.code import asks_for_boilerplate
from icecli.retrieval.query import Query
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

_COUNT_UP_TO = 300
_MEMBER = 0.4  # A method's name is often a library's too.
_ONE_WORD_TYPE = 0.4  # A single word is counted wherever it stands, in prose too.
_ONE_WORD_FUNCTION = 0.15

# A score is the log of the odds that a line of the definition is wanted.
_FILE_WEIGHT = 5.7
_CHUNK_WEIGHT = 1.3
_WORDS_WEIGHT = 2.0
_NAME_WEIGHT = 0.5
_NAMED_WEIGHT = 1.4
_SIZE_WEIGHT = 0.25
_CROWD_WEIGHT = 0.33  # The more definitions a file has, the less likely is each.
_LOOSE_PENALTY = 1.5  # For imports, and what else stands between definitions.
_TEST_PENALTY = 1.2
_SHORT_FILE = 25  # Lines that are not blank. Such a file is not taken apart.
_COMMENT = ("#", "//", "/*", "*", "--", ";", "<!--")
_LICENCE = re.compile(r"(?i)copyright|licensed (under|to)|spdx-|under the .{0,40}licen[sc]e")

_Part = tuple[Definition | None, list[int]]  # As in a `Candidate`.


class Defined(NamedTuple):
    file: FileRow
    lines: list[str]
    definition: Definition


class Use(NamedTuple):
    file: FileRow
    line: int
    text: str  # The line, and the definition that it is in.


def asks_for_uses(question: str) -> tuple[str, bool] | None:
    """Return the name in "who calls X?" or "where is X tested?", and whether only tests are wanted."""
    for pattern in (_ASKS_FOR_TESTS, _ASKS_FOR_USES):
        if found := pattern.search(question[:300]):
            return found[found.lastindex or 0].rstrip(".:"), pattern is _ASKS_FOR_TESTS
    return None


def find_definitions(workspace: Workspace, files: Files, name: str) -> list[Defined]:
    """Return a name's definitions, source before tests. A module may stand before the name, as in `pay.refund`."""
    parts = _name_parts(name)
    if found := _defined(workspace, files, ".".join(parts[-2:])):
        return found
    if len(parts) == 1:
        return []
    return [each for each in _defined(workspace, files, parts[-1]) if parts[-2].lower() in each.file.path.lower()]


def find_uses(workspace: Workspace, files: Files, defined: Sequence[Defined], tests_only: bool) -> Iterator[Use]:
    """Yield one use from each calling definition, likeliest files first. Uses are matched by name, not by type."""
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


def _name_parts(name: str) -> list[str]:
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


def most_used(files: Files, among: Collection[int]) -> dict[int, list[tuple[float, str]]]:
    """Return, for each of these files, the weight and name of each definition that others use, heaviest first."""
    listed = {(chunk.file, name) for chunk in files.chunks(files.chunk_ids(among)) for name in _names(chunk.card)}
    distinctness = {name: _distinctness(name) for name in {name for _, name in listed}}
    defined = [(file, name) for file, name in listed if distinctness[name]]
    terms = {name: index_terms(name.rpartition(".")[2]).rpartition(" ")[2] for _, name in defined}
    definers = Counter(term for _, term in {(file, terms[name]) for file, name in defined})
    holders = files.file_words.frequencies(definers.keys(), _COUNT_UP_TO)
    used = defaultdict(list)
    for file, name in defined:
        term = terms[name]
        if (users := holders[term] - definers[term]) > 0:
            used[file].append((distinctness[name] * users / definers[term], name))
    return {file: sorted(names, key=lambda each: (-each[0], each[1])) for file, names in used.items()}


def _names(card: str) -> list[str]:
    listed = card.partition(";")[0]
    names = listed.split(", ")
    return names[:-1] if len(listed) >= CARD_NAME_CHARS else names  # The last may be cut short.


def _distinctness(qualified: str) -> float:
    """Estimate how surely a file that has this name's term uses the definition."""
    owner, _, name = qualified.rpartition(".")
    if len(name) < 3 or name == owner or name.startswith("_") or not name.isidentifier():
        return 0.0
    if len(split_word(name)) > 1:
        return _MEMBER if owner and name[0].islower() else 1.0
    if name.istitle():
        return _ONE_WORD_TYPE * (_MEMBER if owner else 1.0)
    return 0.0 if owner or name.isupper() else _ONE_WORD_FUNCTION


class FoundFile(NamedTuple):
    path: str
    lines: Sequence[str]
    hits: list[tuple[int, int, float]]  # First line, last line and score, best first.


@dataclass
class Candidate:
    """A definition without those nested in it, a stretch between definitions, or a short file."""

    file: int  # Its place among the files given.
    definition: Definition | None
    lines: list[int]  # From 1, and none is blank.
    score: float = 0.0
    named: float = 0.0  # How surely the query names it.
    terms: dict[str, int] = field(default_factory=dict)  # How often it has each of the query's.


def rank_definitions(files: Sequence[FoundFile], query: Query) -> tuple[list[Candidate], dict[str, float]]:
    """Return the definitions, best first, and how well each of the query's terms tells them apart."""
    with_licence = asks_for_boilerplate(query.text)
    found, sizes = [], []
    for at, file in enumerate(files):
        for (definition, lines), terms in _parts(file.path, tuple(file.lines), with_licence):
            asked = {term: terms[term] for term in query.weights if term in terms}
            found.append(Candidate(at, definition, lines, terms=asked))
            sizes.append(terms.total())
    matches, values = _match(found, sizes, query)
    best_match = max(matches, default=0.0) or 1.0
    crowds = Counter(each.file for each in found)
    for each, match in zip(found, matches, strict=True):
        hits, own = files[each.file].hits, set(each.lines)
        in_chunk = next((score for first, last, score in hits if not own.isdisjoint(range(first, last + 1))), 0.0)
        each.score = _FILE_WEIGHT * hits[0][2] / files[0].hits[0][2] + _CHUNK_WEIGHT * in_chunk / hits[0][2]
        each.score += _WORDS_WEIGHT * match / best_match + _SIZE_WEIGHT * math.log(len(own))
        each.score -= _CROWD_WEIGHT * math.log(crowds[each.file])
        if definition := each.definition:
            in_name = set(index_terms(definition.name.rpartition(".")[2]).split())
            each.named = max((sure for name, sure in query.symbols.items() if definition.is_called(name)), default=0.0)
            each.score += _NAME_WEIGHT * sum(values.get(term, 0.0) for term in in_name) / best_match
            each.score += _NAMED_WEIGHT * each.named
            if definition.name.lower().startswith("test") and "test" not in query.roles:
                each.score -= _TEST_PENALTY
        elif crowds[each.file] > 1:
            each.score -= _LOOSE_PENALTY
    return sorted(found, key=lambda each: -each.score), values


def _match(found: list[Candidate], sizes: list[int], query: Query) -> tuple[list[float], dict[str, float]]:
    """Score definitions by BM25 among themselves. A word that found the file says little if the whole file has it."""
    holders = Counter(term for each in found for term in each.terms)
    values = {term: query.weights[term] * math.log(1 + len(found) / times) for term, times in holders.items()}
    usual = sum(sizes) / max(1, len(sizes)) or 1
    matches = [
        sum(values[term] * times / (times + 0.6 + 0.4 * size / usual) for term, times in each.terms.items())
        for each, size in zip(found, sizes, strict=True)
    ]
    return matches, values


@lru_cache(maxsize=64)
def _parts(path: str, lines: tuple[str, ...], with_licence: bool) -> list[tuple[_Part, Counter[str]]]:
    """Return a file's parts, each with its terms.

    They are cached, since a worker is often asked about the same files.
    """
    return [
        (part, Counter(index_terms("\n".join([lines[n - 1] for n in part[1]])).split()))
        for part in _take_apart(path, lines, with_licence)
    ]


def _take_apart(path: str, lines: Sequence[str], with_licence: bool) -> list[_Part]:
    first = 1 if with_licence else _licence_end(lines) + 1
    written = [n for n in range(first, len(lines) + 1) if lines[n - 1].strip()]
    if len(written) <= _SHORT_FILE:
        return [(None, written)] if written else []
    owners: dict[int, Definition] = {}
    for each in definitions(path, lines):
        owners.update(dict.fromkeys(range(each.start, each.end + 1), each))
    owned: dict[Definition | int, list[int]] = defaultdict(list)
    stretch = 0
    for line in written:
        if line in owners:
            stretch += 1
        owned[owners.get(line, stretch)].append(line)
    return [(key if isinstance(key, Definition) else None, own) for key, own in owned.items()]


def _licence_end(lines: Sequence[str]) -> int:
    """Return the last line of the licence in the comments that open a file, or 0."""
    end, in_block, in_licence = 0, False, False
    for number, line in enumerate(lines[:80], 1):
        text = line.strip()
        if in_block or text.startswith(_COMMENT):
            if text.startswith(("#include", "#if", "#define", "#pragma", "#[")):
                break
            in_licence = in_licence or bool(_LICENCE.search(text))
            end = number if in_licence else end
            in_block = (in_block or text.startswith("/*")) and "*/" not in text
            in_licence = in_licence and "*/" not in text
        elif text and text != "<?php":
            break
        else:
            in_licence = False
    return end
