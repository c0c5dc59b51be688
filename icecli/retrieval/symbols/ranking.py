"""Ranks the definitions inside the best files."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from icecli.base.terms import index_terms
from icecli.retrieval.code import asks_for_boilerplate
from icecli.retrieval.query import Query
from icecli.workspace.definitions import Definition, definitions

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
    """Best first, and how well each of the query's terms tells them apart."""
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
    """BM25 among these alone: a word that found the file says little if all of the file has it."""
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
    """Each with its terms. A process that stays is often asked about the same files."""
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
    """The last line of the licence in the comments that open a file, or 0."""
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
