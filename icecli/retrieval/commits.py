"""What the history and the work in hand say about which files a query means. Scores are by file id, from 0 to 1."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from icecli.index.index import Index
from icecli.retrieval.names import named_files
from icecli.retrieval.query import Query, read_query
from icecli.retrieval.words import match_words

_LIKE_COMMITS = 40
_SWEEPING = 30  # Files. A commit that changes more says nothing about any one of them.
_LATEST_OF_A_FILE = 60  # Commits.
_HANDFUL = 5  # Files. When more are uncommitted or named, each means less.
_RECENT_CHARS = 2000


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
        """Files that were touched by commits which read like the query."""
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
        """How much each of `files` is worked on, beside the busiest of them."""
        if not self._has_history:
            return {}
        counts = self._commits.counts(files, _SWEEPING)
        most = max([10, *counts.values()])
        return {id_: math.log1p(count) / math.log1p(most) for id_, count in counts.items()}


def _shared_out(files: Collection[int]) -> dict[int, float]:
    return dict.fromkeys(files, math.sqrt(_HANDFUL / max(_HANDFUL, len(files))))
