"""Ranks the turns of conversations and the passages of long ones. Neighbours, speaker and date all count."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from pathlib import Path

from icecli.base.clock import now, to_second
from icecli.base.prose import WHOLE_UP_TO, split_passages
from icecli.base.terms import content_terms, index_terms, words
from icecli.base.turn import OUR_TOOLS, SPOKEN
from icecli.index.database import strength
from icecli.index.ledger import Ledger
from icecli.index.store import Store
from icecli.index.turns import Passages, TurnPosition, TurnRow, Turns
from icecli.models.encoder import blend
from icecli.retrieval.filters import SearchFilter
from icecli.retrieval.hit import Evidence, Hit, Passage, freshness, gather
from icecli.retrieval.query import Period, Query, find_period
from icecli.retrieval.words import WordMatch

# A passage leaves unsaid what its turn is about, so the turn's match is part of its own.
_TURN_WORDS = 0.4
_TURN_MEANING = 0.3
_USUAL_TERMS = 55
_MOST_PER_TURN = 40

_SHARED_WITH = {1: 0.35, 2: 0.15, -1: 0.2}  # A turn passes this much of its score to the one so many later.
_SHARED_IF_LONG = 0.5  # A long turn stands more by itself: it gives and takes only this much of that.
_CONVERSATION_WEIGHT = 0.25
_READ_CLOSELY = 50  # At least so many turns have their passages ranked.
_NEAR_PASSAGES = 30
_SEEDS = 5
_TOWARDS_SEEDS = 0.3
_AROUND_IF_DEEP = 0.7
_SPEAKER_LIFT = 0.35
_PERIOD_LIFT = 0.45
_TOLD_LATER = timedelta(days=7)  # People tell of a day's events in the days after it.
_WORD_WEIGHT = 0.7
_WORD_POWER = 1.0
_NOISE = 0.15  # What an unrelated turn scores.
_TURN_TRUST = 0.9  # A note that says the same comes first.
_TOOL_TRUST = 0.55
_MOST_IN_PERIOD = 2000
_ABOUT_TALKING = content_terms("discuss talk say said happen work conversation chat mention")


def _rank_passages(
    index: Passages, rows: Collection[TurnRow], vector: bytes | None, evidence: Evidence, word_weight: float
) -> dict[int, list[Passage]]:
    """Rank each long turn's passages. From here on, `evidence` scores such a turn as its best passage."""
    texts = {row.id: row.turn.text for row in rows if row.spoken and len(row.turn.text) > WHOLE_UP_TO}
    cosines = index.similarities(vector, texts) if vector and texts else {}
    ranked = {}
    for id_, text in texts.items():
        spans = split_passages(text)
        if not spans:
            continue
        own = _evidence(id_, {start: text[start:end] for start, end in spans}, cosines, evidence)
        scored = [Passage(start, end, own.score(start, word_weight, 1.0)) for start, end in spans]
        ranked[id_] = sorted(scored, key=lambda passage: -passage.score)[:_MOST_PER_TURN]
        best = ranked[id_][0].start
        evidence.words.scores[id_] = own.words.scores[best]
        if best in own.cosines:
            evidence.cosines[id_] = own.cosines[best]
    return ranked


def _evidence(turn: int, texts: dict[int, str], cosines: dict[tuple[int, int], float], whole: Evidence) -> Evidence:
    """Return the evidence for one turn's passages, keyed by where each starts."""
    own = Evidence(WordMatch(full_score=whole.words.full_score), {}, set(texts))
    values = whole.words.values
    for start, text in texts.items():
        terms = passage_terms(text)
        length = terms.total()
        score = sum(value * strength(terms[t], length, _USUAL_TERMS) for t, value in values.items() if t in terms)
        own.words.scores[start] = (1 - _TURN_WORDS) * score + _TURN_WORDS * whole.words.scores.get(turn, 0.0)
        if turn in whole.cosines:
            cosine = cosines.get((turn, start), whole.cosines[turn])
            own.cosines[start] = (1 - _TURN_MEANING) * cosine + _TURN_MEANING * whole.cosines[turn]
    return own


@lru_cache(maxsize=1024)
def passage_terms(passage: str) -> Counter[str]:
    """Count a passage's terms. They are cached, since one request after another reads the same long turns."""
    return Counter(index_terms(passage).split())


def turn_hits(store: Store, query: Query, limit: int, filters: SearchFilter) -> list[Hit]:
    turns = store.index.turns
    if not len(turns.words):
        return []
    speakers = _named_speakers(turns, query)
    period = None if query.is_report else find_period(query.text, now().astimezone().date())
    span = _span(period) if period else None
    in_period = turns.spoken_during(span[0], span[2], _MOST_IN_PERIOD) if span else set()
    unwanted = content_terms(" ".join(speakers))
    if period and in_period:
        unwanted |= content_terms(period.phrase) | _ABOUT_TALKING
    subject = replace(query, weights={term: weight for term, weight in query.weights.items() if term not in unwanted})
    evidence = gather(turns.words, turns.vectors, subject if subject.weights or in_period else query, limit, None)
    if filters.deep:
        query = _second_hop(turns, query, evidence)
    own = {id_: evidence.score(id_, _WORD_WEIGHT, _WORD_POWER) for id_ in evidence.candidates}
    ids = own.keys() | in_period | turns.neighbours(sorted(own, key=own.__getitem__)[-max(40, limit // 2) :], 2)
    near = turns.passages.nearest_turns(query.vector, _NEAR_PASSAGES) if query.vector else set()
    ids |= near
    if query.vector:
        evidence.cosines |= turns.vectors.similarities(query.vector, ids - evidence.cosines.keys())
    places = {id_: place for id_, place in turns.places(ids).items() if _is_wanted(place, filters)}
    lifts = {id_: _lift(place, speakers, span) for id_, place in places.items()}
    likely = _best(_scores(evidence, places, lifts, filters.deep, ()), places, max(limit, _READ_CLOSELY))
    rows = {row.id: row for row in turns.by_id({*likely, *(near & places.keys())})}
    passages = _rank_passages(turns.passages, rows.values(), query.vector, evidence, _WORD_WEIGHT)
    scores = _scores(evidence, places, lifts, filters.deep, passages)
    best = _best({id_: scores[id_] for id_ in rows}, places, limit)
    if not best:
        return []
    # The order comes from the surroundings; the scale, which notes and code share, from the best turn alone.
    confidence = max(_trust(places[id_]) * (evidence.score(id_) + lifts[id_][0]) for id_ in best[:5])
    confidence = max(confidence, 0.7) if in_period and not subject.weights else confidence
    scale = _TURN_TRUST * min(confidence, 1.2) / scores[best[0]]
    hits = []
    for id_ in best:
        hit = turn_hit(store.folder.root, rows[id_], scale * scores[id_], _why(evidence, id_, lifts))
        hit = replace(hit, _passages=_as_shares(passages.get(id_, ()), scores[id_]))
        hits.append(_excerpted(store.ledger, hit, rows[id_], query))
    return hits


def turn_hit(root: Path, row: TurnRow, score: float, why: str) -> Hit:
    return Hit(
        id=row.turn.id,
        kind="turn" if row.turn.role in SPOKEN else "tool",
        source=str(root),
        path=f"local/turns/{row.conversation}.jsonl",
        start_line=row.position,
        end_line=row.position,
        text=row.turn.text,
        score=round(score, 4),
        why=why,
        label=row.turn.author,
        time=row.turn.time or None,
        session=row.conversation,
    )


def _best(scores: dict[int, float], places: dict[int, TurnPosition], limit: int) -> list[int]:
    return sorted((id_ for id_ in scores if scores[id_] > 0), key=lambda id_: (-scores[id_], places[id_]))[:limit]


def _as_shares(passages: Sequence[Passage], turn_score: float) -> tuple[Passage, ...]:
    """Restate each passage's score as a share of its turn's, which includes what the turn got from its neighbours."""
    return tuple(each._replace(score=1 - (passages[0].score - each.score) / turn_score) for each in passages)


def _second_hop(turns: Turns, query: Query, evidence: Evidence) -> Query:
    """Add the turns that are like the best ones: an answer is often spread over several, in other words."""
    best = sorted(evidence.candidates, key=lambda id_: (-evidence.score(id_, _WORD_WEIGHT, _WORD_POWER), id_))[:_SEEDS]
    seeds = list(turns.vectors.by_id(best).values())
    if not (query.vector and seeds):
        return query
    moved = query.with_vector(blend(query.vector, seeds, _TOWARDS_SEEDS))
    assert moved.vector
    near = turns.vectors.nearest(moved.vector, len(evidence.candidates))
    evidence.candidates |= near.keys()
    evidence.cosines = turns.vectors.similarities(moved.vector, evidence.candidates)
    return moved


def _is_wanted(place: TurnPosition, filters: SearchFilter) -> bool:
    was_said = filters.as_of is None or place.time <= to_second(filters.as_of)
    is_echo = not place.spoken and place.speaker.startswith(OUR_TOOLS)
    return was_said and not is_echo and ("turn" if place.spoken else "tool") in filters.kinds


def _scores(
    evidence: Evidence,
    places: dict[int, TurnPosition],
    lifts: dict[int, tuple[float, str]],
    deep: bool,
    long: Collection[int],
) -> dict[int, float]:
    own = {id_: max(0.0, evidence.score(id_, _WORD_WEIGHT, _WORD_POWER) - _NOISE) for id_ in places}
    received: dict[tuple[str, int], float] = defaultdict(float)
    best: dict[str, float] = defaultdict(float)
    long_at = {(places[id_].conversation, places[id_].spoken) for id_ in long}
    for id_, place in places.items():
        if place.spoken:
            best[place.conversation] = max(best[place.conversation], own[id_])
            for distance, share in _SHARED_WITH.items():
                other = place.conversation, place.spoken + distance
                received[other] += share * own[id_] * (_SHARED_IF_LONG if id_ in long or other in long_at else 1)
    scores = {}
    for id_, place in places.items():
        around = received[place.conversation, place.spoken] + _CONVERSATION_WEIGHT * best[place.conversation]
        around *= _AROUND_IF_DEEP if deep else 1
        scores[id_] = own[id_] + around + lifts[id_][0] if place.spoken else _TOOL_TRUST * own[id_]
        scores[id_] *= freshness(place.time)
    return scores


def _trust(place: TurnPosition) -> float:
    return 1.0 if place.spoken else _TOOL_TRUST


def _named_speakers(turns: Turns, query: Query) -> set[str]:
    """Return the speakers that the query names. A name must be capitalised or uncommon: "will it work?" has no Will."""
    said = set(words(query.text[:500]))
    said |= {word.capitalize() for word in said if content_terms(word)} - {"User", "Assistant"}
    return {name for name in turns.speakers() if (parts := words(name)) and parts[0] in said}


def _span(period: Period) -> tuple[str, str, str]:
    """Return a period's start, its end, and the end of the days after it in which people may still talk about it."""

    def midnight(day: date) -> str:
        return to_second(datetime.combine(day, time()))  # In the user's time zone.

    later = period.end if period.is_relative else period.end + _TOLD_LATER
    return midnight(period.start), midnight(period.end), midnight(later)


def _lift(place: TurnPosition, speakers: set[str], span: tuple[str, str, str] | None) -> tuple[float, str]:
    lift, reasons = 0.0, []
    if place.spoken and place.speaker in speakers:
        lift, reasons = _SPEAKER_LIFT, ["speaker named"]
    if span and span[0] <= place.time < span[2]:
        lift += _PERIOD_LIFT * (1.0 if place.time < span[1] else 0.6)
        reasons.append("date named")
    return lift, ", ".join(reasons)


def _why(evidence: Evidence, id_: int, lifts: dict[int, tuple[float, str]]) -> str:
    return ", ".join(filter(None, (evidence.why(id_), lifts[id_][1]))) or "beside a match"


def _excerpted(ledger: Ledger, hit: Hit, row: TurnRow, query: Query) -> Hit:
    """Add to a long output's hit the matching lines that its stored excerpt lacks."""
    missing = query.weights.keys() - content_terms(hit.text) if row.turn.size else set()
    if not missing:
        return hit
    lines = ledger.whole_text(row.turn)[:1_000_000].split("\n")
    held = {line[:200]: len(missing.intersection(index_terms(line).split())) for line in lines}
    found = sorted(filter(held.get, held), key=lambda line: -held[line])[:3]
    return replace(hit, text="\n…\n".join([*found, hit.text]))
