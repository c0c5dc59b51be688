"""Recognises a conversation that has no name by how it opens, so that importing it again adds only what is new."""

from bisect import insort
from collections import defaultdict, deque
from collections.abc import Container, Iterable, Iterator
from heapq import merge
from itertools import islice

from icecli.agents.transcript import ParsedMessage
from icecli.base.encoding import one_line
from icecli.base.ids import make_id
from icecli.base.turn import Turn
from icecli.conversations.recording import PASSED_OVER, stored_form
from icecli.conversations.tidying import tidied
from icecli.conversations.turns import numbered
from icecli.index.ledger import Ledger
from icecli.vault.phrase import GONE

OPENING_TURNS = 8


class SameOpening:
    """The conversations that have no name and one first turn, numbered from 0.

    Their openings are indexed by text, so that a new one is not compared with each.
    """

    def __init__(self, ledger: Ledger, fingerprint: str) -> None:
        self._ledger, self._fingerprint = ledger, fingerprint
        self._turn_ids: dict[int, list[str]] = {}
        self._starting_with: dict[int, list[int]] = defaultdict(list)
        self._ending_after: dict[int, list[int]] = defaultdict(list)
        self._by_origin: dict[str, deque[int]] = defaultdict(deque)
        self._scrubbed: list[int] = []  # Their text is no longer what the transcript has.
        self.unread: int | None = None  # One that must be written, and read back, before the next is looked for.

    def id_of(self, number: int) -> str:
        return make_id(self._fingerprint, str(number))

    def find(self, opening: list[ParsedMessage], origin: str, met: Container[str], is_paused: bool) -> str:
        """Return the id of the conversation that agrees with `opening`, or that its file rewound, or else a new id."""
        if self.unread is not None:
            self._read(self.unread)
            self.unread = None
        while self._read(len(self._turn_ids)):
            pass
        own = self._by_origin[origin]
        while own and self.id_of(own[0]) in met:
            own.popleft()
        rewound = own[0] if own else len(self._turn_ids)
        candidates = (number for number in self._candidates(opening) if number < rewound)
        number = next((number for number in candidates if self._agrees(number, opening)), rewound)
        id_, turns = self.id_of(number), self._turns(number, opening)
        if number in self._turn_ids:
            if [turn.id for turn in turns] != self._turn_ids[number][: len(turns)]:
                self.unread = number
        elif is_paused or self._ledger.state(id_, PASSED_OVER):
            self.unread = number
        else:
            self._add(number, [stored_form(turn) for turn in turns])
        return id_

    def _candidates(self, opening: list[ParsedMessage]) -> Iterable[int]:
        if any(each.key for each in opening):  # Such a turn keeps its id when its text is revised.
            return range(len(self._turn_ids))
        prefixes = list(_prefixes(map(stored_form, self._turns(0, opening))))
        shorter = (self._ending_after.get(prefix, ()) for prefix in prefixes)
        return merge(self._scrubbed, self._starting_with.get(prefixes[-1], ()), *shorter)

    def _agrees(self, number: int, opening: list[ParsedMessage]) -> bool:
        pairs = zip(self._turns(number, opening), self._turn_ids[number], strict=False)
        return all(turn.id == id_ for turn, id_ in pairs)

    def _turns(self, number: int, opening: list[ParsedMessage]) -> list[Turn]:
        return list(tidied(numbered(self.id_of(number), opening, "")))

    def _read(self, number: int) -> bool:
        id_ = self.id_of(number)
        header = self._ledger.header(id_)
        if header is None:
            return False
        kept = (turn for turn, _ in islice(self._ledger.read(id_), OPENING_TURNS + 1) if turn)
        self._add(number, list({turn.id: turn for turn in tidied(kept)}.values()))
        self._by_origin[header.origin].append(number)
        return True

    def _add(self, number: int, turns: list[Turn]) -> None:
        self._turn_ids[number] = [turn.id for turn in turns]
        prefixes = list(_prefixes(turns))
        for prefix in prefixes:
            insort(self._starting_with[prefix], number)
        insort(self._ending_after[prefixes[-1]], number)
        if any(GONE in turn.text for turn in turns):
            insort(self._scrubbed, number)


def _prefixes(turns: Iterable[Turn]) -> Iterator[int]:
    """Return a hash of none of the turns, of the first, of the first two, and so on.

    A long output counts by its size.
    """
    prefix = 0
    yield prefix
    for turn in turns:
        prefix = hash((prefix, turn.role, turn.call_id, turn.size or one_line(turn.text)))
        yield prefix
