"""Ranks episodes, which are stretches of a conversation on one subject, by how well they match a prompt.

A passage scores its cosine, plus a little for each rare word that it shares with the prompt. Unlike a search's
score, this is comparable from one prompt to the next, so a threshold can tell when to say nothing.
"""

import heapq
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile

from icecli.base.encoding import one_line
from icecli.base.prose import PATH, Span, is_narration, split_passages, split_sentences, stands_in
from icecli.base.terms import content_terms, words
from icecli.base.turn import ASSISTANT, REWOUND, USER
from icecli.conversations.requests import asks_for_a_fact, is_chore, is_pleasantry, is_small_talk, points_back
from icecli.conversations.tool_output import has_trouble
from icecli.index.embedding import embed_for_reading
from icecli.index.store import Store
from icecli.index.turns import TurnRow
from icecli.retrieval.hit import gather
from icecli.retrieval.query import Query, read_query
from icecli.retrieval.turns import passage_terms

_TURNS_READ = 50
_NEAR_PASSAGES = 30
_READ_CHARS = 20_000
_TYPED_CHARS = 2000  # What follows in a user's turn is mostly a paste, of which only the errors count.
_PER_IDF = 0.01
_MOST_FOR_WORDS = 0.3
_FOR_A_NAME = 0.08  # For a conversation that has an identifier from the prompt which few others have.
_FEW = 2
_LONE_PASSAGE = 0.15  # What a missing second passage is taken to score below the first.
_BARE_REQUEST_CHARS = 160
_ON_SUBJECT = 0.25  # How far below the best passage an exchange may score.
_LONGEST_DIGRESSION = 3500  # Characters, as are the next two.
_LONGEST_FRINGE = 1200
_ONE_SUBJECT = 7000
_COHESION, _ENOUGH_TERMS = 0.15, 4  # The share, or the number, of an exchange's terms that keep it on the subject.
_OF_ANY_WORK = content_terms("add change fix make new use one now test pass commit branch")
_REACH = 30  # Spoken turns on each side of the best one.
_GIVES_UP = re.compile(
    r"(?i)\b(?:reject(?:ed)?|revert(?:ed)?|(?:roll|back|rip|take|took)(?:ed|ped)? (?:it|that|this|them) (?:back|out)"
    r"|rolled back|(?:remove|drop|scrap|ditch)(?:d|ped|ed)? (?:it|that|the (?:library|dependency))|abandon(?:ed)?"
    r"|gave up|dead end|no good|(?:not|n['’]t|never) (?:use|using|adopt|going with)|decided against"
    r"|(?:stick|stay|go back)(?:ing)? (?:with|to)|staying on|(?:scrap|ditch)(?= \w))\b"
)
_CHANGES_MIND = re.compile(
    r"(?i)\b(?:changed? (?:of )?(?:my |our |their )?(?:mind|plan)|after all|second thoughts?|no longer)\b"
)
_RULES_ON = re.compile(
    r"(?i)^(?:no|careful|wrong)\b|\b(?:never|always|must|because|instead|rather than|only (?:if|when))\b"
    r"|\bshould(?: not|n['’]t)\b|(?:^|[,;:-] )(?:do not|don['’]?t|keep)\b"
)
_AS_CODE = re.compile(r"(?<=\w\w\.)[^\W\d]\w{3,}|\b[^\W\d]\w{3,}(?=\()")
_OPENS_AN_ANSWER = re.compile(r"(?i)\W*(?:no|not|nope|yes|yeah|but|careful|wrong|wait|hm+|that|this|it)\b")

Exchange = list[TurnRow]  # A user's turn, and the answers to it.


@dataclass(frozen=True)
class Match:
    """How well one passage of a turn matches."""

    score: float
    row: TurnRow
    span: Span
    shared: frozenset[str]  # The terms that it has in common with the text.

    @property
    def text(self) -> str:
        return self.row.turn.text[self.span[0] : self.span[1]]


@dataclass(frozen=True)
class Candidate:
    """A conversation's matching passages, best first. Its score is about the mean of the best two."""

    score: float
    matches: Sequence[Match]
    rare: frozenset[str]  # The terms and names that it shares with the text, and hardly any other conversation does.
    is_named: bool = False  # It wrote one of those as code, as in `name(` or `module.name`.

    @property
    def best(self) -> TurnRow:
        return self.matches[0].row


def rank_conversations(store: Store, text: str, only: Callable[[TurnRow], bool] = bool) -> list[Candidate]:
    """Return the conversations that match `text` in the turns that `only` accepts, best first."""
    query = _embedded(store, read_query(text))
    matches = _match_passages(store, query)
    names = [name for name, sureness in query.symbols.items() if sureness >= 1 and not PATH.fullmatch(name)]
    holders: dict[str, set[str]] = defaultdict(set)  # The conversations that have each of the text's words and names.
    found: dict[str, list[Match]] = defaultdict(list)
    for match in matches:
        for each in (*match.shared, *(name for name in names if name in match.text and stands_in(name, match.text))):
            holders[each].add(match.row.conversation)
        if only(match.row):
            found[match.row.conversation].append(match)
    few = min(_FEW, max(1, len({match.row.conversation for match in matches}) // 3))
    ranked, said = [], set(words(text))
    for key, own in found.items():
        rare = {each for each, having in holders.items() if key in having and len(having) <= few}
        score = _score(own) + _FOR_A_NAME * bool(rare.intersection(names))
        code = {name for match in own if match.shared & rare for name in _AS_CODE.findall(match.text)}
        is_named = any(content_terms(name) & rare for name in code & said)
        ranked.append(Candidate(score, own, frozenset(rare), is_named))
    return sorted(ranked, key=lambda candidate: -candidate.score)


def is_dead_end(store: Store, candidate: Candidate) -> bool:
    """Return whether something that few conversations name was given up in this one, there or just after."""
    naming = [match for match in candidate.matches if match.shared & candidate.rare][:_FEW]
    after = [store.index.turns.spoken_between(m.row.conversation, m.row.spoken + 1, m.row.spoken + 2) for m in naming]
    answers = [row.turn.text[:_TYPED_CHARS] for rows in after for row in rows if row.turn.role == USER]
    return any(map(_GIVES_UP.search, [*(match.text for match in naming), *answers]))


def reverses(candidate: Candidate) -> bool:
    """Return whether the user, in one of the best passages, gave something up or changed their mind."""
    said = [match.text for match in candidate.matches[: 3 * _FEW] if match.row.turn.role == USER][:_FEW]
    return any(_GIVES_UP.search(text) or _CHANGES_MIND.search(text) for text in said)


def has_ruling(rows: Sequence[TurnRow], candidate: Candidate, *, anywhere: bool = False) -> bool:
    """Return whether the user corrected or constrained what the agent had proposed, in a passage that matches well."""
    replies = {row.id for before, row in pairwise(rows) if (before.turn.role, row.turn.role) == (ASSISTANT, USER)}
    least = 0.0 if anywhere else candidate.matches[0].score - _ON_SUBJECT
    said = (match.text for match in candidate.matches if match.row.id in replies and match.score >= least)
    return any(_RULES_ON.search(each) for text in said for each in split_sentences(one_line(text)) if "?" not in each)


def stretch(store: Store, candidate: Candidate) -> list[TurnRow]:
    """Return the spoken turns around a candidate's best one, for as long as the conversation keeps to its subject."""
    best = candidate.best
    exchanges: list[Exchange] = []
    for row in store.index.turns.spoken_between(best.conversation, best.spoken - _REACH, best.spoken + _REACH):
        if row.turn.status == REWOUND:
            continue
        if not exchanges or row.turn.role != ASSISTANT:
            exchanges.append([])
        exchanges[-1].append(row)
    least = candidate.matches[0].score - _ON_SUBJECT
    matching = {match.row.id for match in candidate.matches if match.score >= least}
    core = next(at for at, exchange in enumerate(exchanges) if any(row.id == best.id for row in exchange))
    # A long conversation has many subjects, so it is entered only where this one starts.
    fringe = _LONGEST_FRINGE if sum(map(_size, exchanges)) <= _ONE_SUBJECT else 0
    first = core - _run(exchanges[:core][::-1], matching, fringe)
    last = core + _run(exchanges[core + 1 :], matching, _LONGEST_FRINGE)
    # "Yes, do that" and "no, undo it" say how it ended, though they match nothing.
    last += len(list(takewhile(lambda each: points_back(each[0].turn.text), exchanges[last + 1 : last + 3])))
    kept, subject = {core}, _terms(exchanges[core])
    for at in (*range(core - 1, first - 1, -1), *range(core + 1, last + 1)):
        opening, terms = exchanges[at][0].turn.text, _terms(exchanges[at])
        if is_chore(opening) or is_pleasantry(opening) or (is_small_talk(opening) and not exchanges[at][1:]):
            continue
        # An answer such as "no, undo it" belongs with what it answers, though they share no word, and with no other.
        is_answered = at + 1 in kept and _is_an_answer(exchanges[at + 1][0].turn.text)
        is_cohesive = len(terms & subject) >= min(_ENOUGH_TERMS, max(1, int(_COHESION * len(terms))))
        belongs = at - 1 in kept if at > core and _is_an_answer(opening) else is_answered or is_cohesive
        # A correction may share no word with what it corrects, and an episode without it would mislead.
        may_correct = at == core + 1 and not ("?" in opening or asks_for_a_fact(opening) or _AS_CODE.search(opening))
        if belongs or may_correct or any(row.id in matching for row in exchanges[at]):
            kept.add(at)
            subject |= terms
    return [row for at in sorted(kept) for row in exchanges[at]]


def _is_an_answer(text: str) -> bool:
    return (points_back(text) and not asks_for_a_fact(text)) or bool(_OPENS_AN_ANSWER.match(text))


def _terms(exchange: Exchange) -> set[str]:
    return content_terms(" ".join(row.turn.text[:_TYPED_CHARS] for row in exchange)) - _OF_ANY_WORK


def _run(exchanges: Sequence[Exchange], matching: set[int], fringe: int) -> int:
    """Count the exchanges up to the last matching one before a long digression, and `fringe` characters more."""
    kept = since = 0
    for number, exchange in enumerate(exchanges, 1):
        since = 0 if any(row.id in matching for row in exchange) else since + _size(exchange)
        if since > _LONGEST_DIGRESSION:
            break
        if since <= fringe:
            kept = number
    return kept


def _size(exchange: Exchange) -> int:
    return sum(len(row.turn.text) for row in exchange)


def _score(matches: Sequence[Match]) -> float:
    """Score a conversation by what it tells. That the same thing was asked for before is no reason to recall it."""
    telling = [m.score for m in matches if m.row.turn.role != USER or len(m.row.turn.text) > _BARE_REQUEST_CHARS]
    best = matches[0].score
    second = next(iter(telling[1:] if telling[:1] == [best] else telling), best - _LONE_PASSAGE)
    return (best + second) / 2


def _match_passages(store: Store, query: Query) -> list[Match]:
    turns = store.index.turns
    if not (query.weights and len(turns.vectors)):
        return []
    evidence = gather(turns.words, turns.vectors, query, _TURNS_READ, None)
    idf = {term: value / query.weights[term] for term, value in evidence.words.values.items()}
    likely = heapq.nlargest(_TURNS_READ, evidence.candidates, key=evidence.score)
    rows = turns.by_id({*likely, *(turns.passages.nearest_turns(query.vector, _NEAR_PASSAGES) if query.vector else ())})
    rows = [row for row in rows if row.turn.role in (USER, ASSISTANT) and row.turn.status != REWOUND]
    rows = [row for row in rows if not is_small_talk(row.turn.text)]  # Its vector is mostly the turn's before it.
    of_turns = turns.vectors.similarities(query.vector, [row.id for row in rows]) if query.vector else {}
    of_passages = turns.passages.similarities(query.vector, [row.id for row in rows]) if query.vector else {}
    matches = []
    for row in rows:
        for start, end in split_passages(row.turn.text[:_READ_CHARS]):
            text = row.turn.text[start:end]
            is_pasted = start > _TYPED_CHARS and not has_trouble(text)
            if not (is_pasted if row.turn.role == USER else is_narration(text)):
                shared = frozenset(idf.keys() & passage_terms(text).keys())
                for_words = min(_MOST_FOR_WORDS, _PER_IDF * sum(idf[term] for term in shared))
                cosine = of_passages.get((row.id, start), of_turns.get(row.id, 0.0))
                if not query.vector:  # The encoder cannot read this prompt's language.
                    cosine = sum(idf[term] for term in shared) / sum(idf.values())
                matches.append(Match(cosine + for_words, row, (start, end), shared))
    return sorted(matches, key=lambda match: -match.score)


def _embedded(store: Store, query: Query) -> Query:
    if not (store.index.turns.spoken_count() and (loaded := store.encoder())):
        return query
    embed_for_reading(store, store.index)
    identity, encoder = loaded
    vector = encoder.encode_query(query.text) if store.index.get("encoder") == identity else None
    return query.with_vector(vector)
