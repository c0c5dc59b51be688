"""Finds the commits that answer a question. Those that merely share its words rank too low for a context."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from icecli.base.clock import local_date, now, to_second
from icecli.base.encoding import one_line
from icecli.base.ids import resolve_prefix
from icecli.base.sentences import split_sentences
from icecli.base.terms import content_terms
from icecli.index.commits import CommitRow
from icecli.index.index import Index
from icecli.models.encoder import Encoder
from icecli.retrieval.dates import find_period
from icecli.retrieval.filters import COMMIT, SearchFilter
from icecli.retrieval.hit import Hit, describe_match
from icecli.retrieval.names import named_files
from icecli.retrieval.query import Query
from icecli.retrieval.words import WordMatch, match_words
from icecli.store.store import Store
from icecli.vault.blocklist import Blocklist
from icecli.workspace.files import Workspace

_ASKS_FOR_HISTORY = re.compile(
    r"(?i)\b(why|how come|rationale|reasons? (for|behind|that|we|to)|what('s| is| was) the (reason|point|motivation)"
    r"|(when|who) (did|was|were|added|changed|removed|introduced|broke)|since when|history (of|behind)"
    r"|(which|what|any|last|latest|recent) commits?|commits? (that|about|to|for)"
    r"|what('s| has| was| have we| did we)? changed?|(recent|latest|last) changes?)\b"
)
_ASKS_ABOUT_A_FAULT = re.compile(  # "Why is it failing?" is about today's code.
    r"(?i)\bwhy (is|are|does|do|am|can|won|isn|doesn)\b(?!('t)? we\b).{0,80}"
    r"\b(my|i|failing|fails?|crash\w*|hang(s|ing)?|broken|breaking|slow|flaky|wrong|work(ing)?|happen\w*)\b"
)
_ASKS_FOR_LATEST = re.compile(r"(?i)\b(last|latest|recent|recently|lately|history|changed?|changes|commits)\b")
# Words that ask for history, and say nothing of its subject.
_ASKING_TERMS = content_terms(
    "come rationale reason behind point motivation since history commit change last latest recent lately "
    "decide choose chose use made get got rid instead rather need still like"
)
_HASH = re.compile(r"\b[0-9a-f]{7,64}\b")
_CANDIDATES = 60
_READ_BY_ENCODER = 10
_MOST_SHOWN = 3  # Among other kinds of hit.
_MOST_LATEST = 5
_UNRELATED = 0.22  # A cosine that any two texts about software reach.
_UNASKED = 0.3  # The most that a commit scores when history is not the question.
_UNASKED_HELD = 0.75
_NO_REASON_GIVEN = 0.85  # For a commit that is only a subject.
_OUTRIGHT = 1.4  # For commits that are asked for by hash, file or date: above a file that is named.
_CLEAR_ANSWER = 0.55
_NAMED_LIFT = 1.7  # A name in the question lifts its code, which must not crowd out a clear answer.
_EXCERPT_CHARS = 420
_NAMED_PATHS = 3


@dataclass
class _Found:
    row: CommitRow
    score: float
    why: str


def commit_hits(store: Store, query: Query, limit: int, filters: SearchFilter) -> list[Hit]:
    index, is_only_kind = store.index, set(filters.kinds) == {COMMIT}
    if not len(index.commits.words) or (filters.path is not None and not is_only_kind):
        return []
    question = query.text.partition("\n")[0]
    is_asked = is_only_kind or (_ASKS_FOR_HISTORY.search(question) and not _ASKS_ABOUT_A_FAULT.search(question))
    found = [
        _Found(row, _OUTRIGHT, "commit named")
        for name in _HASH.findall(query.text)[:5]
        for row in index.commits.by_prefix(name)
    ]
    if is_asked:
        under = None if filters.path is None else [file.id for file in Workspace(store).under(filters.path)]
        loaded = store.encoder() if query.vector else None
        found += _answers(index, query, under, limit if is_only_kind else 0, loaded and loaded[1], filters)
    else:
        found += _alike(index, query)
    by_hash = {
        each.row.sha: each for each in sorted(found, key=lambda each: each.score) if _was_made(each.row, filters)
    }
    return _hits(store, sorted(by_hash.values(), key=lambda each: -each.score), query)[:limit]


def show_commit(store: Store, reference: str) -> Hit | None:
    """The whole message and the files of the commit whose hash begins with `reference`."""
    prefix = reference.lower()
    if not _HASH.fullmatch(prefix):
        return None
    for vault in (store, *store.parents):
        rows = {row.sha: row for row in vault.index.commits.by_prefix(prefix)}
        if (sha := resolve_prefix(prefix, rows)) and (hits := _hits(vault, [_Found(rows[sha], 1.0, "")], Query(""))):
            row = rows[sha]
            paths = vault.index.commits.paths([row.id])[row.id]
            more = [f"and {row.changed - len(paths):,} more"] if row.changed > len(paths) else []
            parts = (f"commit {sha}  {local_date(row.time)}", row.message, "\n".join([*paths, *more]))
            return replace(hits[0], text="\n\n".join(filter(None, parts)))
    return None


def _was_made(row: CommitRow, filters: SearchFilter) -> bool:
    return filters.as_of is None or row.time <= to_second(filters.as_of)


def _alike(index: Index, query: Query) -> list[_Found]:
    match = match_words(index.commits.words, query.weights)
    close = [id_ for id_ in match.best(_MOST_SHOWN) if match.held(id_) >= _UNASKED_HELD]
    held = {id_: min(match.held(id_), 1.0) for id_ in close}
    return [
        _Found(row, _UNASKED * held[row.id], describe_match(held[row.id], None)) for row in index.commits.by_id(held)
    ]


def _answers(
    index: Index, query: Query, under: list[int] | None, wanted: int, encoder: Encoder | None, filters: SearchFilter
) -> list[_Found]:
    """A file that the question names, or a period, narrows the commits. Its other words rank them."""
    commits, period = index.commits, find_period(query.text, now().date())
    files = [id_ for id_, (sureness, _) in named_files(index.files, query).items() if sureness >= 0.4]
    aside = _ASKING_TERMS | content_terms(period.phrase if period else "")
    for file in index.files.by_id(files).values():
        aside |= content_terms(" ".join(part for path in query.paths for part in path if part in file.path.lower()))
    weights = {term: weight for term, weight in query.weights.items() if term not in aside}
    scope = under or files
    within = {touch.commit for touch in commits.touches_of(scope)} if scope else None
    if not weights and (files or period or _ASKS_FOR_LATEST.search(query.text)):
        rows = commits.all() if within is None else commits.by_id(within)
        days = (str(period.start), str(period.end)) if period else ("", "~")
        rows = [row for row in rows if _was_made(row, filters) and days[0] <= local_date(row.time) < days[1]]
        rows.sort(key=lambda row: (row.time, row.id), reverse=True)
        return [_Found(row, _OUTRIGHT * 0.99**age, "latest") for age, row in enumerate(rows[: wanted or _MOST_LATEST])]
    match = match_words(commits.words, weights or (query.weights if wanted else {}), within)
    rows = [row for row in commits.by_id(match.best(max(wanted, _CANDIDATES))) if _was_made(row, filters)]
    is_lifted = bool(files) or 1.0 in query.symbols.values()
    return _ranked(rows, match, encoder, query.vector, is_lifted)[: wanted or _MOST_SHOWN]


def _ranked(
    rows: list[CommitRow], match: WordMatch, encoder: Encoder | None, vector: bytes | None, is_lifted: bool
) -> list[_Found]:
    """By their words, and the best of them by their meaning too."""
    held = {row.id: min(match.held(row.id), 1.0) for row in rows}
    by_words = {row.id: 0.8 * held[row.id] + 0.2 * min(match.coverage(row.id) / 1.5, 1.0) for row in rows}
    rows = sorted(rows, key=lambda row: (by_words[row.id], row.time), reverse=True)
    cosines = _cosines(encoder, vector, rows[:_READ_BY_ENCODER]) if encoder and vector else {}
    found = []
    for row in rows:
        words, cosine = by_words[row.id], cosines.get(row.id)
        score = 0.5 * words + 0.9 * ((cosine or 0.0) - _UNRELATED) if cosines else 0.8 * words**2
        score = max(score, 0.1 * words) * (1.0 if "\n" in row.message else _NO_REASON_GIVEN)
        score *= _NAMED_LIFT if is_lifted and score >= _CLEAR_ANSWER else 1.0
        found.append(_Found(row, score, describe_match(held[row.id], cosine)))
    return sorted(found, key=lambda each: -each.score)


def _cosines(encoder: Encoder, asked: bytes, rows: Sequence[CommitRow]) -> dict[int, float]:
    """Of each commit's subject or its whole message, whichever is nearer.

    Commits have no stored vectors: few are ever asked for, and an ingest would wait for thousands.
    """
    readings = {row.id: (row.message, row.message.partition("\n")[0]) for row in rows}
    texts = sorted({text for both in readings.values() for text in both})
    query, near = memoryview(asked).cast("b"), {}
    for text, encoded in zip(texts, encoder.encode(texts, max_tokens=80), strict=True):
        own = memoryview(encoded).cast("b")
        near[text] = sum(a * b for a, b in zip(query, own, strict=True)) / (math.hypot(*query) * math.hypot(*own))
    return {id_: max(near[text] for text in both) for id_, both in readings.items()}


def _hits(store: Store, found: Sequence[_Found], query: Query) -> list[Hit]:
    """What was forgotten on this machine may have been indexed by another, or before a sync."""
    if not found:
        return []
    workspace, blocklist = Workspace(store), Blocklist(store.folder)
    paths = store.index.commits.paths([each.row.id for each in found])
    hits = []
    for each in found:
        row, source = each.row, workspace.sources.get(each.row.source)
        if source and row.key not in blocklist.ids and not blocklist.blocks("\n".join([row.message, *paths[row.id]])):
            label = ", ".join(workspace.prefix(source) + path for path in paths[row.id][:_NAMED_PATHS])
            label += f" and {row.changed - _NAMED_PATHS:,} more" if row.changed > _NAMED_PATHS else ""
            text, score = _excerpt(row.message, query), round(each.score, 4)
            hits.append(Hit(row.key, COMMIT, str(source.root), "", 0, 0, text, score, each.why, label, row.time))
    return hits


def _excerpt(message: str, query: Query) -> str:
    """The subject, and the sentences of the body that bear on the query or follow one that does."""
    subject, _, body = message.partition("\n")
    paragraphs = re.split(r"\n\s*\n|\n(?=\s*[-*] )", body)
    sentences = [each for part in paragraphs for each in split_sentences(one_line(part))]
    sentences = [each for each in dict.fromkeys(sentences) if each.lstrip("-* ") not in subject]
    held = [len(content_terms(each) & query.weights.keys()) for each in sentences]
    worth = [own + 0.6 * before for own, before in zip(held, [1, *held], strict=False)]
    kept: dict[int, str] = {}
    room = _EXCERPT_CHARS
    for at in sorted(range(len(sentences)), key=lambda at: -worth[at]):
        if len(sentences[at]) <= room or not kept:
            kept[at] = one_line(sentences[at], _EXCERPT_CHARS)
            room -= len(kept[at])
    marked = " ".join(kept.get(at, "…") for at in range(len(sentences)) if at in kept or at - 1 in kept or not at)
    return f"{one_line(subject, _EXCERPT_CHARS)}\n{marked}".strip()
