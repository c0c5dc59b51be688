"""The second hop: from what a search found to what shares a link, a name or a symbol with it."""

import re
from collections.abc import Sequence
from dataclasses import replace

from icecli.base.terms import content_terms
from icecli.index.index import Index
from icecli.index.store import Store
from icecli.retrieval.filters import SearchFilter
from icecli.retrieval.hit import Hit
from icecli.retrieval.notes import note_hit, visible
from icecli.retrieval.query import Query
from icecli.retrieval.words import match_words

WIKILINK = re.compile(r"\[\[([^\]|#\n]{1,100})")
_SEEDS = 6
_PER_SEED = 4
_MOST_HOLDERS = 60  # A word that more notes share links nothing.
_PASSED_ON = 0.9


def linked_notes(store: Store, index: Index, query: Query, found: Sequence[Hit], filters: SearchFilter) -> list[Hit]:
    """Return the notes that share a rare term with one of the best hits and answer the rest of the query."""
    linked = []
    for seed in _seeds(query, found):
        own = content_terms(f"{seed.label} {seed.text[:1000]}" if seed.kind == "note" else seed.text[:1000])
        named = content_terms(" ".join(WIKILINK.findall(seed.text)))
        holders = index.notes.words.frequencies(own - query.weights.keys(), _MOST_HOLDERS)
        rare = {term for term, count in holders.items() if 0 < count < _MOST_HOLDERS}
        bridges = match_words(index.notes.words, {term: 2.0 if term in named else 1.0 for term in rare | named})
        near = set(bridges.best(200))
        rest = match_words(index.notes.words, {t: w for t, w in query.weights.items() if t not in own}, near)
        cosines = index.notes.vectors.similarities(query.vector, near) if query.vector else {}
        top = max(bridges.scores.values(), default=1.0)
        strength = {n: 0.5 * bridges.scores[n] / top + rest.coverage(n) + cosines.get(n, 0.0) for n in near}
        rows = [
            (n, row)
            for n, row in index.notes.by_id(near).items()
            if row.key != seed.id and visible(store, row, filters)
        ]
        rows.sort(key=lambda pair: (-strength[pair[0]], pair[1].path, pair[1].start_line))
        for n, row in index.notes.with_whole_lists(dict(rows[:_PER_SEED])).items():
            score = _PASSED_ON * found[0].score * min(1.0, seed.score / found[0].score + 0.2)
            linked.append(note_hit(store, row, score * strength[n] / strength[rows[0][0]], f"linked from {seed.id}"))
    return linked


def _seeds(query: Query, found: Sequence[Hit]) -> list[Hit]:
    """Return the best hits, and the best for each name, so that a common word cannot crowd out a named person."""
    memories = [hit for hit in found if hit.kind not in ("code", "doc", "tool") and hit.score > 0.25]
    seeds = memories[: _SEEDS // 2]
    for name in list(query.symbols)[: _SEEDS // 2]:
        holders = [hit for hit in memories if content_terms(name) <= content_terms(hit.text[:1000])]
        seeds += [replace(hit, score=found[0].score) for hit in holders[:2]]
    return list({seed.id: seed for seed in seeds}.values())
