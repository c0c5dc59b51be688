"""Ranks the workspace's chunks. Structure counts for more here than the encoder does."""

import heapq
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

from icecli.base.terms import index_terms, split_word
from icecli.index.files import ChunkRow, FileRow, Files
from icecli.retrieval.commits import FileSignals, named_definitions, named_files
from icecli.retrieval.hit import Hit, describe_match
from icecli.retrieval.query import Query
from icecli.retrieval.words import WordMatch, match_words
from icecli.workspace import roles
from icecli.workspace.files import Workspace
from icecli.workspace.read import RowFinder

_CANDIDATES = 300
_CANDIDATES_IF_HUGE = 120  # Every word has had its say in choosing these, so fewer will do.
_BEST_FILES = 20  # Their chunks are candidates too.
_FILES_IF_HUGE = (50, 1000)  # The best files are picked from so many, or if need be from more.
_MOST_NAMESAKES = 3
_FILE_WEIGHT = 0.8
_CARD_WEIGHT = 0.8
_DEFINITION_WEIGHT = 1.4
_PATH_WEIGHT = 1.4
_PRIOR = {roles.SOURCE: 1.0, roles.TEST: 0.55, roles.DOC: 0.6, roles.OTHER: 0.5, roles.HISTORY: 0.4, roles.BUILT: 0.3}
_BOILERPLATE_PRIOR = 0.3
_SUBJECTS_WEIGHT = 0.6
_ACTIVITY_WEIGHT = 0.4
_CO_CHANGE_WEIGHT = 0.3
_FOLDER_WEIGHT = 0.3
_FILE_NAME_WEIGHT = 0.3
_PATH_WORDS_WEIGHT = 1.5
_FEW_TERMS = 6
_COVERAGE_WEIGHT = 0.4
_UNCOMMITTED_BOOST = 0.25
_MENTIONED_BOOST = 0.3
_PREAMBLE_PRIOR = 0.8  # A file's imports name much and say little.
_LINE_WEIGHT = 0.3
_SPELLS_CODE = 0.12
_SPELLS_CODE_UP_TO = 0.45
_LIFTED = 1.05
_MOST_LIFTED = 6
_SAME_FILE_DECAY = 0.88
_CARD_ALONE = 0.4  # The cosine at which a card counts without a word in common.
_ASKS_FOR_BOILERPLATE = re.compile(
    r"(?i)licen[sc]|copy(right|left|ing)|patent|warrant|liabil|redistribut|commercial|\b(mit|[al]?gpl|bsd|notice|legal)\b"
    r"|conduct|harass|\bauthors?\b|contributor|who (wrote|made|maintains)|(issue|request|pr|report)[ _]template"
)


@dataclass
class _Ranked:
    chunk: ChunkRow
    file: FileRow
    score: float
    confidence: float  # That it has to do with the query at all; `score` only orders.
    evidence: tuple[bool, bool, float, float | None]  # For `_why`, which only the few that are shown need.
    defines: str
    is_asked_for: bool  # The query is little more than its file's name.


def code_hits(
    workspace: Workspace, files: Files, query: Query, signals: FileSignals, limit: int, within: list[FileRow] | None
) -> Iterator[Hit]:
    """Yield the matching chunks, best first. Files are read only as hits are taken."""
    is_huge = files.words.is_mostly_packed()
    ranked = _spread(_rank(files, query, signals, limit, within, is_huge), is_huge)
    confidence = max((entry.confidence for entry in ranked[:20]), default=0.0)
    if len(query.weights) > 1 and max(query.symbols.values(), default=0.0) >= 0.7:
        # A request that spells an identifier is about code, even if that identifier is yet to be written.
        confidence = max(confidence, min(confidence + _SPELLS_CODE, _SPELLS_CODE_UP_TO))
    tables: dict[int, RowFinder] = {}
    for entry in ranked:
        if content := workspace.content(entry.file):
            chunk, label = entry.chunk, workspace.label(entry.file)
            if roles.extension(entry.file.path) in roles.TABLES and not entry.is_asked_for:
                if entry.file.id not in tables:
                    tables[entry.file.id] = RowFinder(content, query.weights)
                if not (rows := tables[entry.file.id].narrow(chunk.start_line, chunk.end_line)):
                    continue
                chunk = chunk._replace(start_line=rows[0], end_line=rows[1])
            is_document = content.is_converted or content.captions or roles.is_prose(entry.file.path)
            why = _why(entry.defines, *entry.evidence)
            yield Hit(
                id=f"{label}:{chunk.start_line}-{chunk.end_line}",
                kind=roles.kind(entry.file.role),
                source=str(workspace.sources[entry.file.source].root),
                path=entry.file.path,
                start_line=chunk.start_line,
                end_line=chunk.end_line,
                text=content.text(chunk.start_line, chunk.end_line),
                score=round(confidence * entry.score / ranked[0].score, 4),
                why=", ".join(filter(None, (content.place(chunk.start_line), why))),
                label=label,
                _defines=entry.defines,
                _lines=() if is_document else content.lines,
                _next_line=content.next_line(chunk.end_line),
            )


def _rank(
    files: Files, query: Query, signals: FileSignals, limit: int, within: list[FileRow] | None, is_huge: bool
) -> list[_Ranked]:
    candidates = max(4 * limit, _CANDIDATES_IF_HUGE) if is_huge else max(limit, _CANDIDATES)
    file_scope = None if within is None else {file.id for file in within}
    scope = None if file_scope is None else set(files.chunk_ids(file_scope))
    definitions, paths = named_definitions(files, query), named_files(files, query)
    by_file = match_words(files.file_words, query.weights, file_scope, limit=_FILES_IF_HUGE[0])
    in_hand = [*islice(signals.uncommitted, 10), *signals.mentioned]
    best_files = {
        *(_few_of_each_name(files, by_file, file_scope) if is_huge else by_file.best(_BEST_FILES)),
        *heapq.nlargest(5, signals.subjects, key=signals.subjects.__getitem__),
        *in_hand,
    }
    named_chunks, in_best_files = {*definitions, *files.chunk_ids(paths)}, files.chunk_ids(best_files)
    by_chunk = match_words(files.words, query.weights, scope, also=[*named_chunks, *in_best_files], limit=candidates)
    by_chunk.include(named_chunks)

    ids = {*by_chunk.best(candidates), *named_chunks} | by_chunk.scores.keys() & in_best_files
    cosines = {}
    if query.vector:
        near = files.vectors.nearest(query.vector, candidates // 2, scope)
        by_chunk.include(near)
        ids |= {id_ for id_, cosine in near.items() if cosine >= _CARD_ALONE or id_ in by_chunk.scores}
        cosines = files.vectors.similarities(query.vector, ids)
    chunks = files.chunks(ids if scope is None else ids & scope)
    rows = files.by_id({chunk.file for chunk in chunks})
    by_file.include(rows.keys() if file_scope is None else rows.keys() & file_scope)
    words, whole_file, cards = _scaled(by_chunk.scores, ids), _scaled(by_file.scores, rows), _card_scores(cosines)
    # One name in a short question is the answer; one among thirty in a traceback is a hint.
    named = len({name for _, name in definitions.values()}) + len(paths)
    focus = 1 / math.sqrt(max(1, named, len(query.weights) / 6))
    likely = _likely_files(rows, query, signals, by_file, is_huge)
    unwanted = {id_ for id_, file in rows.items() if is_unwanted(file.path, query.text)}
    ranked = []
    for chunk in (chunk for chunk in chunks if chunk.file in rows):
        file, (defined, name) = rows[chunk.file], definitions.get(chunk.id, (0.0, ""))
        path, lines = paths.get(file.id, (0.0, []))
        at_line = bool(lines) and any(chunk.start_line <= line <= chunk.end_line for line in lines)
        by_words = words.get(chunk.id, 0.0)
        # A chunk that has no vector yet is taken to be as near as its words say.
        card = cards.get(chunk.id, 0.8 * by_words if cards else 0.0)
        score = by_words + _FILE_WEIGHT * whole_file.get(file.id, 0.0) + _CARD_WEIGHT * card
        score += focus * (_DEFINITION_WEIGHT * defined + _PATH_WEIGHT * path)
        score += likely[file.id]
        if at_line:
            score += path * (_LINE_WEIGHT + focus)
        is_sure = (path >= 0.7 or defined >= 0.95) and not query.is_report and file.role != roles.BUILT
        prior = 1.0 if is_sure else _prior(chunk, file.role, query)
        prior *= _BOILERPLATE_PRIOR if file.id in unwanted else 1.0
        prior *= 1 + _UNCOMMITTED_BOOST * signals.uncommitted.get(file.id, 0.0)
        prior *= 1 + _MENTIONED_BOOST * signals.mentioned.get(file.id, 0.0)
        coverage, cosine = by_chunk.held(chunk.id), cosines.get(chunk.id)
        confidence = _confidence(coverage, cosine, max(defined, path) * focus)
        evidence = at_line, path > 0, coverage, cosine
        ranked.append(_Ranked(chunk, file, score * prior, confidence, evidence, name, path * focus > 0.9))
    _lift_changed_together(ranked, signals)
    if not query.is_report:
        _lift_named(ranked, definitions, paths)
    return [entry for entry in ranked if entry.score > 0]


def is_unwanted(path: str, question: str) -> bool:
    """Return whether the file is a licence or the like, and the question is about something else."""
    return roles.is_boilerplate(path) and not asks_for_boilerplate(question)


def asks_for_boilerplate(question: str) -> bool:
    return bool(_ASKS_FOR_BOILERPLATE.search(question.strip().partition("\n")[0]))


def _few_of_each_name(files: Files, by_file: WordMatch, within: set[int] | None) -> list[int]:
    """Return the best files, with only a few of each name. A huge tree has hundreds of makefiles that read alike."""
    for looked_at in _FILES_IF_HUGE:
        best = by_file.extend(looked_at, within)
        rows, seen, kept = files.by_id(best), Counter[str](), []
        for file in (rows[id_] for id_ in best if id_ in rows):
            seen[_name(file)] += 1
            if seen[_name(file)] <= _MOST_NAMESAKES:
                kept.append(file.id)
        if len(kept) >= _BEST_FILES or len(best) < looked_at:
            break
    return kept[:_BEST_FILES]


def _name(file: FileRow) -> str:
    return file.path.rpartition("/")[2]


def _likely_files(
    rows: dict[int, FileRow], query: Query, signals: FileSignals, by_file: WordMatch, is_huge: bool
) -> dict[int, float]:
    """Score each file as a whole, by its history, its path, and how much of the query it holds."""
    activity = signals.activity(rows)
    likely = {}
    for id_, file in rows.items():
        likely[id_] = _SUBJECTS_WEIGHT * signals.subjects.get(id_, 0.0) + _ACTIVITY_WEIGHT * activity.get(id_, 0.0)
        if not query.is_report:  # A long text names some folder by chance, and only a long file holds most of it.
            folder, _, name = file.path.rpartition("/")
            in_folder = _folder_terms(folder)
            in_name = index_terms(" ".join(split_word(name.rpartition(".")[0]))).split()
            if is_huge and len(query.weights) > _FEW_TERMS:  # Most paths have some of these, so rare ones count.
                worth = math.fsum(by_file.values.get(term, 0.0) for term in in_folder.union(in_name))
                by_path = _PATH_WORDS_WEIGHT * worth / by_file.full_score
            else:
                by_path = 0.0 if query.weights.keys().isdisjoint(in_folder) else _FOLDER_WEIGHT
            likely[id_] += by_path + _COVERAGE_WEIGHT * min(by_file.held(id_), 1.0)
            if in_name:
                likely[id_] += _FILE_NAME_WEIGHT * sum(term in query.weights for term in in_name) / len(in_name)
    return likely


@lru_cache(maxsize=4096)
def _folder_terms(folder: str) -> frozenset[str]:
    return frozenset(index_terms(folder).split())


def _lift_changed_together(ranked: list[_Ranked], signals: FileSignals) -> None:
    best: dict[int, float] = {}
    for entry in ranked:
        best[entry.file.id] = max(best.get(entry.file.id, 0.0), entry.score)
    seeds = heapq.nlargest(3, best.items(), key=lambda each: each[1])
    together = signals.changed_with({id_: score for id_, score in seeds if score > 0})
    for entry in ranked:
        entry.score *= 1 + _CO_CHANGE_WEIGHT * together.get(entry.file.id, 0.0)


def _lift_named(
    ranked: list[_Ranked], definitions: dict[int, tuple[float, str]], paths: dict[int, tuple[float, list[int]]]
) -> None:
    """Raise the rank of a file or a constant that the question names, however many others share its words."""
    top = max((entry.score for entry in ranked), default=0.0)
    best: dict[str, _Ranked] = {}
    for entry in sorted(ranked, key=lambda entry: -entry.score):
        name = definitions.get(entry.chunk.id, (0.0, ""))[1]
        if paths.get(entry.file.id, (0.0,))[0] >= 1:
            best.setdefault(entry.file.path, entry)
        elif name.isupper() and "_" in name and name in entry.chunk.card and entry.file.role != roles.BUILT:
            best.setdefault(f"{name} {roles.extension(entry.file.path)}", entry)
    for entry in list(best.values())[:_MOST_LIFTED]:
        entry.score, entry.confidence = max(entry.score, _LIFTED * top), max(entry.confidence, 0.9)


def _prior(chunk: ChunkRow, role: str, query: Query) -> float:
    if role == roles.SOURCE and chunk.start_line == 1 and chunk.card.startswith(";"):  # It defines nothing.
        return _PREAMBLE_PRIOR
    return 1.1 if role in query.roles else _PRIOR[role]


def _scaled(scores: dict[int, float], ids: Iterable[int]) -> dict[int, float]:
    best = max(scores.values(), default=0.0)
    return {id_: scores[id_] / best for id_ in ids if id_ in scores} if best > 0 else {}


def _card_scores(cosines: dict[int, float]) -> dict[int, float]:
    best = max([0.45, *cosines.values()])
    return {id_: max(0.0, cosine - 0.1) / (best - 0.1) for id_, cosine in cosines.items()}


def _confidence(coverage: float, cosine: float | None, named: float) -> float:
    """Return a score on the scale of notes and turns. It is capped, so that a note which answers comes first."""
    held = min(coverage, 1.0)
    by_words = 0.75 * held**1.7  # In a large tree, some chunk has half of any question's words.
    blended = by_words if cosine is None else max(0.8 * by_words, 0.4 * held + 0.75 * (cosine - 0.05))
    return min(0.8, blended) + 0.5 * min(named, 1.0)


def _why(name: str, names_line: bool, names_path: bool, coverage: float, cosine: float | None) -> str:
    reasons = [f"defines {name}"] if name else []
    if names_line:
        reasons.append("line named")
    elif names_path:
        reasons.append("path named")
    return ", ".join(filter(None, [*reasons, describe_match(coverage, cosine)]))


def _spread(ranked: list[_Ranked], is_huge: bool) -> list[_Ranked]:
    """Lower the score of each further chunk of a file, so that one file does not fill the list.

    In a huge tree that has no floor, and files of one name count as one.
    """

    def order(entry: _Ranked) -> tuple[float, str, int]:
        return -entry.score, entry.file.path, entry.chunk.start_line

    seen: Counter[int | str] = Counter()
    for entry in sorted(ranked, key=order):
        group = _name(entry.file) if is_huge else entry.file.id
        earlier = seen[group] if is_huge else min(seen[group], 6)
        entry.score *= 1 if entry.is_asked_for else _SAME_FILE_DECAY**earlier
        seen[group] += 1
    return sorted(ranked, key=order)
