"""Spares repeated work on a history: each call of a conversation brings nearly the same texts as the last."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar, TypeVarTuple

Arguments = TypeVarTuple("Arguments")
T = TypeVar("T")

_ENTRY_CHARS = 200  # What keeping a result costs, beside its texts.


class Memo(Generic[*Arguments, T]):
    """A pure function that keeps its results. Unlike `lru_cache`, it is bounded by the size of its texts."""

    def __init__(self, work: Callable[[*Arguments], T], most_chars: int = 10_000_000) -> None:
        self._work, self._most_chars = work, most_chars
        self._results: dict[Hashable, T] = {}
        self._chars = 0

    def __call__(self, *arguments: *Arguments) -> T:
        if (result := self._results.get(arguments)) is None:
            if self._chars > self._most_chars:
                self._results, self._chars = {}, 0
            result = self._results[arguments] = self._work(*arguments)
            self._chars += _ENTRY_CHARS + sum(len(each) for each in arguments if isinstance(each, str))
        return result
