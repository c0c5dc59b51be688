"""Finds the definitions and files that a query names, and the commits that bear on it."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from icecli.base.clock import local_date, now, to_second
from icecli.base.encoding import one_line
from icecli.base.ids import resolve_prefix
from icecli.base.prose import split_sentences
from icecli.base.terms import content_terms, symbol_term
from icecli.index.commits import CommitRow
from icecli.index.files import FileRow, Files
from icecli.index.index import Index
from icecli.index.store import Store
from icecli.models.encoder import Encoder
from icecli.retrieval.filters import COMMIT, SearchFilter
from icecli.retrieval.hit import Hit, describe_match
from icecli.retrieval.query import Query, find_period, read_query
from icecli.retrieval.words import WordMatch, match_words
from icecli.vault.blocklist import Blocklist
from icecli.workspace import roles
from icecli.workspace.files import Workspace

_MOST_DEFINITIONS = 60  # A name defined more often than this points nowhere.
_MOST_FILES = 8

_LIKE_COMMITS = 40
_SWEEPING = 30  # Files. A commit that changes more says nothing about any one of them.
_LATEST_OF_A_FILE = 60  # Commits.
_HANDFUL = 5  # Files. When more are uncommitted or named, each means less.
_RECENT_CHARS = 2000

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
_WHOLE_CHARS = 1500
_EXCERPT_CHARS = 420
_NAMED_PATHS = 3


def named_definitions(files: Files, query: Query) -> dict[int, tuple[float, str]]:
    """Map each chunk that defines a name in the query to how surely it is meant, and to that name."""
    found: dict[int, tuple[float, str]] = {}
    for name, sureness in query.symbols.items():
        ids = files.words.holding([symbol_term(name)], _MOST_DEFINITIONS * (8 if name.isupper() else 1))
        chunks = files.chunks(ids)
        exact = [chunk for chunk in chunks if name in chunk.card]
        if len(ids) >= _MOST_DEFINITIONS:  # A constant may share its letters with many variables.
            chunks = exact if name.isupper() and len(exact) < _MOST_DEFINITIONS else []
        for chunk in chunks:
            weight = sureness / math.sqrt(len(exact)) if chunk in exact else 0.6 * sureness / math.sqrt(len(ids))
            before, first_name = found.get(chunk.id, (0.0, name))
            found[chunk.id] = max(before, weight) + 0.3 * min(before, weight), first_name
    return found


def named_files(files: Files, query: Query) -> dict[int, tuple[float, list[int]]]:
    """Map each named file to how surely it is meant, and its lines.

    Paths match from the end, since roots may differ.
    """
    found: dict[int, tuple[float, list[int]]] = {}
    for parts, lines in query.paths.items():
        matches = _by_path(files, parts) or _by_module(files, parts)
        deepest = max((depth for depth, _ in matches), default=0)
        best = [file for depth, file in matches if depth == deepest]
        if len(best) > _MOST_FILES:
            continue
        for file in best:
            sureness, known_lines = found.get(file.id, (0.0, []))
            sureness = max(sureness, (1.0 if deepest > 1 or len(parts) == 1 else 0.4) / len(best))
            found[file.id] = sureness, known_lines + lines
    return found


def _by_path(files: Files, parts: tuple[str, ...]) -> list[tuple[int, FileRow]]:
    matches = []
    for file in files.by_stem(roles.stem(parts[-1])):
        own = file.path.lower().split("/")
        if depth := _shared_end(own, parts):
            is_whole_path = depth == len(own) == len(parts)
            matches.append((depth + 1 if is_whole_path else depth, file))
    return matches


def _by_module(files: Files, parts: tuple[str, ...]) -> list[tuple[int, FileRow]]:
    """Find the file that `pkg.db.query.QuerySet` or `pkg/db/query` means, by the longest prefix that is a file."""
    names = parts if len(parts) > 1 else tuple(parts[0].split("."))
    for end in range(min(len(names), 8), 1, -1):
        matches = [
            (depth, file)
            for file in files.by_stem(names[end - 1])
            if (depth := _shared_end([*file.path.lower().split("/")[:-1], names[end - 1]], names[:end])) > 1
        ]
        if matches:
            return matches
    return []


def _shared_end(own: list[str], parts: tuple[str, ...]) -> int:
    pairs = zip(reversed(own), reversed(parts), strict=False)
    return next((n for n, (a, b) in enumerate(pairs) if a != b), min(len(own), len(parts)))


class FileSignals:
    def __init__(self, index: Index, query: Query, recent: Sequence[str] = ()) -> None:
        self._commits = index.commits
        self._has_history = len(index.commits.words) > 0
        self.subjects = self._by_subjects(query) if self._has_history else {}
        self.uncommitted = _shared_out(index.commits.uncommitted() if self._has_history else ())
        self.mentioned: dict[int, float] = {}
        for age, text in reversed(list(enumerate(recent))):
            named = named_files(index.files, read_query(text[:_RECENT_CHARS]))
            self.mentioned |= {id_: share * named[id_][0] / (1 + age / 2) for id_, share in _shared_out(named).items()}

    def _by_subjects(self, query: Query) -> dict[int, float]:
        """Return files that were touched by commits which read like the query."""
        match = match_words(self._commits.words, query.weights)
        scores: dict[int, float] = defaultdict(float)
        for touch in self._commits.touches_by(match.best(_LIKE_COMMITS)):
            if touch.changed <= _SWEEPING:
                scores[touch.file] += min(match.coverage(touch.commit), 1.0) ** 2 / math.sqrt(touch.changed)
        best = max([0.3, *scores.values()])
        return {id_: score / best for id_, score in scores.items()}

    def changed_with(self, seeds: Mapping[int, float]) -> dict[int, float]:
        """How often each file changed along with the `seeds`, which are the best few files with their weights."""
        if not self._has_history:
            return {}
        weights: dict[int, dict[int, float]] = defaultdict(dict)  # By commit, then by seed.
        touches = [touch for touch in self._commits.touches_of(seeds) if touch.changed <= _SWEEPING]
        for seed, weight in seeds.items():
            own = sorted((t for t in touches if t.file == seed), key=lambda t: t.time)[-_LATEST_OF_A_FILE:]
            for touch in own:
                weights[touch.commit][seed] = weight / (len(own) + 2)  # Once together may be chance.
        scores: dict[int, float] = defaultdict(float)
        for touch in self._commits.touches_by(weights):
            scores[touch.file] += sum(weight for seed, weight in weights[touch.commit].items() if seed != touch.file)
        total = sum(seeds.values())
        return {id_: score / total for id_, score in scores.items() if score}

    def activity(self, files: Collection[int]) -> dict[int, float]:
        """Return how much each of `files` is worked on, beside the busiest of them."""
        if not self._has_history:
            return {}
        counts = self._commits.counts(files, _SWEEPING)
        most = max([10, *counts.values()])
        return {id_: math.log1p(count) / math.log1p(most) for id_, count in counts.items()}


def _shared_out(files: Collection[int]) -> dict[int, float]:
    return dict.fromkeys(files, math.sqrt(_HANDFUL / max(_HANDFUL, len(files))))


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


def whole_commits(store: Store, rows: Sequence[CommitRow], why: str) -> list[Hit]:
    """Return these commits with their reasons uncut, unless a message is very long."""
    return _hits(store, [_Found(row, _UNASKED, why) for row in rows], Query(""), _WHOLE_CHARS)


def show_commit(store: Store, reference: str) -> Hit | None:
    """Return the whole message and the files of the commit whose hash begins with `reference`."""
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
    """Rank the commits that answer a question. A file or a period that it names narrows them."""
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
    """Rank commits by their words, and the best of them by their meaning too."""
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
    """Return the cosine of each commit's subject or whole message, whichever is nearer.

    Commits have no stored vectors: few are ever asked for, and an ingest would wait for thousands.
    """
    readings = {row.id: (row.message, row.message.partition("\n")[0]) for row in rows}
    texts = sorted({text for both in readings.values() for text in both})
    query, near = memoryview(asked).cast("b"), {}
    for text, encoded in zip(texts, encoder.encode(texts, max_tokens=80), strict=True):
        own = memoryview(encoded).cast("b")
        near[text] = sum(a * b for a, b in zip(query, own, strict=True)) / (math.hypot(*query) * math.hypot(*own))
    return {id_: max(near[text] for text in both) for id_, both in readings.items()}


def _hits(store: Store, found: Sequence[_Found], query: Query, chars: int = _EXCERPT_CHARS) -> list[Hit]:
    """Make hits of the commits, except forgotten ones, which another machine may have indexed."""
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
            text, score = _excerpt(row.message, query, chars), round(each.score, 4)
            hits.append(Hit(row.key, COMMIT, str(source.root), "", 0, 0, text, score, each.why, label, row.time))
    return hits


def _excerpt(message: str, query: Query, room: int) -> str:
    """Return the subject, and the sentences of the body that bear on the query or follow one that does."""
    subject, _, body = message.partition("\n")
    paragraphs = re.split(r"\n\s*\n|\n(?=\s*[-*] )", body)
    sentences = [each for part in paragraphs for each in split_sentences(one_line(part))]
    sentences = [each for each in dict.fromkeys(sentences) if each.lstrip("-* ") not in subject]
    held = [len(content_terms(each) & query.weights.keys()) for each in sentences]
    worth = [own + 0.6 * before for own, before in zip(held, [1, *held], strict=False)]
    kept: dict[int, str] = {}
    longest = room
    for at in sorted(range(len(sentences)), key=lambda at: -worth[at]):
        if len(sentences[at]) <= room or not kept:
            kept[at] = one_line(sentences[at], longest)
            room -= len(kept[at])
    marked = " ".join(kept.get(at, "…") for at in range(len(sentences)) if at in kept or at - 1 in kept or not at)
    return f"{one_line(subject, _EXCERPT_CHARS)}\n{marked}".strip()
