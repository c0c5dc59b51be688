"""Turns hits in code into what is worth reading: whole definitions, the parts that matter, or a line each."""

import heapq
import math
from bisect import bisect
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, groupby, islice

from icecli.base.encoding import one_line
from icecli.base.terms import index_terms
from icecli.context.item import Item
from icecli.index.store import Store
from icecli.models.tokens import TokenCounter
from icecli.retrieval.code import is_unwanted
from icecli.retrieval.query import read_query
from icecli.retrieval.symbols import Candidate, FoundFile, asks_for_uses, find_definitions, find_uses, rank_definitions
from icecli.workspace import roles
from icecli.workspace.definitions import definitions, signature_end
from icecli.workspace.files import Workspace

_FILES = 5  # To take apart, in a budget of up to 2,000 tokens.
_MOST_LINES = 15_000  # In all of them, after the first.
_WORTH_READING = 5.0  # How far a definition may score below the best.
_WORTH_READING_FOR_QUESTION = 2.5  # An answer is in few places, whereas a task may touch many.
_WORTH_READING_BESIDE_USES = 1.5
_SCALE = 7.0  # From a definition's score to that of a note or a turn.
_FIRST_SHARE = 1.0  # Of the room, for a definition to come whole.
_LATER_SHARE = 0.35
_CUT_SHARE = 0.25  # For one that does not.
_POINTERS_SHARE = 0.07
_MOST_POINTERS = 8
_SHORT_COMMENT = 2  # Lines.
_REACH = 3  # Lines on each side of a match.
_LEAST_EXCERPT = 60  # Tokens.
_GAP_TOKENS = 12
_FILE_TOKENS = 14
_TOKENS_PER_USE = 55


def excerpts(store: Store, good: Sequence[Item], request: str, room: int, count: TokenCounter) -> list[Item]:
    """Return `good` with its code cut to fit `room` beside the rest, best first."""
    uses = _uses(store, request, max(5, room // _TOKENS_PER_USE))
    good = [item for item in good if item.section != "code" or not is_unwanted(item.path, request)]
    files = _best_files(good, _FILES + max(0, room - 2000) // 500)
    found = [
        FoundFile(hits[0].path, hits[0].source.lines, [(h.start_line, h.end_line, h.score) for h in hits])
        for hits in files
    ]
    ranked, values = rank_definitions(found, read_query(request))
    if not ranked:
        return [*uses, *good]
    reach = _WORTH_READING_FOR_QUESTION if request.endswith("?") else _WORTH_READING
    reach = _WORTH_READING_BESIDE_USES if uses else reach
    ranked = [each for each in ranked if each.score >= ranked[0].score - reach]
    taken_apart = {hits[0].label for hits in files}
    others = [item for item in good if item.section != "code" or (item.label not in taken_apart and not uses)]
    cutter = _Cutter(files, values, ranked[0].score, count)
    room -= sum(count(use.text + use.id) for use in uses)
    chosen, no_room = cutter.choose(ranked, others, int(room * (1 - _POINTERS_SHARE)))
    return [*uses, *chosen, *cutter.pointers(ranked), *no_room]


def _best_files(good: Sequence[Item], limit: int) -> list[list[Item]]:
    """Return the hits of each of the best files that have definitions."""
    by_file = defaultdict(list)
    for item in good:
        if item.source.lines:
            by_file[item.label].append(item)
    files: list[list[Item]] = []
    lines = 0
    for hits in by_file.values():
        size = len(hits[0].source.lines)
        if (
            len(files) < limit
            and (not files or lines + size <= _MOST_LINES)
            and definitions(hits[0].path, hits[0].source.lines)
        ):
            files.append(hits)
            lines += size
    return files


def _uses(store: Store, request: str, limit: int) -> list[Item]:
    """Return the answer to "who calls X?" or "where is X tested?", if that is the question."""
    if not (asked := asks_for_uses(request)):
        return []
    name, tests_only = asked
    workspace = Workspace(store)
    defined = find_definitions(workspace, store.index.files, name)
    found = islice(find_uses(workspace, store.index.files, defined, tests_only), limit + 1) if defined else ()
    items = []
    for file, line, text in found:
        label, root = workspace.label(file), str(workspace.sources[file.source].root)
        item = Item("code", f"{label}:{line}-{line}", roles.kind(file.role), text, f"uses {name}", score=1.0)
        item = replace(item, path=file.path, start_line=line, end_line=line, label=label)
        items.append(item.with_source(root=root, is_pointer=True))
    if len(items) > limit:
        items[-2:] = [replace(items[-2], text=f"{items[-2].text} [… more: ice show {name}]")]
    return items


def _runs(lines: Sequence[str], wanted: set[int]) -> list[tuple[int, int]]:
    """Return the first and last line of each run. Blank lines do not end one."""
    written = [n for n in range(min(wanted), max(wanted) + 1) if lines[n - 1].strip()] if wanted else []
    runs = [list(run) for is_wanted, run in groupby(written, key=wanted.__contains__) if is_wanted]
    return [(run[0], run[-1]) for run in runs]


class _Cutter:
    def __init__(self, files: list[list[Item]], values: dict[str, float], best: float, count: TokenCounter) -> None:
        self._files = files
        self._values = values
        self._best = best
        self._count = count
        self._shown: dict[int, set[int]] = defaultdict(set)  # Lines, by file.

    def choose(self, ranked: list[Candidate], others: list[Item], room: int) -> tuple[list[Item], list[Item]]:
        """Return what fits, best first, and the other files' hits that do not."""
        chosen: list[Item] = []
        begun: list[Candidate] = []
        no_room, left = [], room
        entries: list[Sequence[Candidate | Item]] = [others, ranked]
        for each in heapq.merge(*entries, key=lambda each: -self._score(each)):
            if isinstance(each, Item):
                cost = self._count(each.text) + 2 * _FILE_TOKENS if left > 0 else 1
                if cost > left and each.section == "code" and chosen:
                    no_room.append(each)
                else:
                    chosen.append(each)
                    left -= cost if cost <= left else 0
            elif left >= _LEAST_EXCERPT or not begun:
                whole_share = _LATER_SHARE if begun and each.named < 1 else _FIRST_SHARE
                cut_room = max(room * _CUT_SHARE, 3 * _LEAST_EXCERPT)
                lines = self._lines_for(each, min(left, max(room * whole_share, cut_room)), min(left, cut_room))
                cost = self._cost(each, lines)
                if cost <= left or not begun:
                    chosen += self._items(each, lines)
                    begun.append(each)
                    left -= cost
        for each in begun:  # Room that nothing else wants goes to what was left out of these.
            whole = self._whole(each)
            if left > 0 and 0 < (cost := self._cost(each, whole)) <= left:
                chosen += self._items(each, whole)
                left -= cost
        return chosen, no_room

    def pointers(self, ranked: list[Candidate]) -> list[Item]:
        """Return a line for each of the best definitions that are not shown."""
        items = []
        for each in ranked:
            if each.definition and each.terms and (head := each.definition.head) not in self._shown[each.file]:
                lines = self._text(each)
                signature = one_line(" ".join(lines[head - 1 : signature_end(each.definition, lines)]), 120)
                item = self._item(each, head, head)
                items.append(replace(item, text=signature.rstrip(" {")).with_source(is_pointer=True, next_line=0))
                if len(items) == _MOST_POINTERS:
                    break
        return items

    def _score(self, each: Candidate | Item) -> float:
        if isinstance(each, Item):
            return each.score
        return round(self._files[0][0].score * math.exp((each.score - self._best) / _SCALE), 4)

    def _text(self, each: Candidate) -> Sequence[str]:
        return self._files[each.file][0].source.lines

    def _whole(self, each: Candidate) -> list[int]:
        """Return a definition's lines. If the query names it, those of its inner definitions count too."""
        if each.definition and each.named:
            return list(range(each.lines[0], each.definition.end + 1))
        return self._own(each)

    def _own(self, each: Candidate) -> list[int]:
        """Return a definition's own lines. Of what stands between a class's methods, only the best match is kept."""
        lines = self._text(each)
        opening, *later = _runs(lines, set(each.lines))
        weights = {run: self._weight("\n".join(lines[run[0] - 1 : run[1]])) for run in later if run[0] < run[1]}
        kept = [opening, *heapq.nlargest(1, filter(weights.get, weights), key=weights.__getitem__)]
        return [n for first, last in kept for n in range(first, last + 1) if lines[n - 1].strip()]

    def _lines_for(self, each: Candidate, whole_room: float, cut_room: float) -> list[int]:
        """Return the whole definition, without a long comment above, or else its signature, best part and end."""
        head = each.definition.head if each.definition else each.lines[0]
        own, lines = self._own(each), self._text(each)
        comment, body = [n for n in own if n < head], [n for n in own if n >= head] or own
        if len(comment) > _SHORT_COMMENT and (any(self._shown.values()) or self._cost(each, comment) > cut_room):
            comment = []
        if self._cost(each, comment + body) <= whole_room:
            return comment + body
        # The last line shows where the definition ends, and so that it was cut.
        ends = [*range(head, signature_end(each.definition, lines) + 1), body[-1]] if each.definition else []
        room = cut_room - self._cost(each, ends or [head]) - _GAP_TOKENS
        return sorted({*ends, *self._best_part(lines, body, room)}) or [head]

    def _best_part(self, lines: Sequence[str], body: list[int], room: float) -> list[int]:
        """Return the unbroken stretch of `body` that fits `room` and lies closest around the matches."""
        weights = [self._weight(lines[n - 1]) for n in body]
        near = [sum(weights[max(0, at - _REACH) : at + _REACH + 1]) for at in range(len(body))]
        worth = [0.0, *accumulate(near)]
        spent = [0, *accumulate(self._count(lines[n - 1]) + 1 for n in body)]
        spans = [(first, max(first, bisect(spent, spent[first] + room) - 1)) for first in range(len(body))]
        first, end = max(spans, key=lambda span: worth[span[1]] - worth[span[0]])
        return body[first:end]

    def _weight(self, line: str) -> float:
        return sum(self._values.get(term, 0.0) for term in set(index_terms(line).split()))

    def _new_runs(self, each: Candidate, wanted: Sequence[int]) -> list[tuple[int, int]]:
        return _runs(self._text(each), set(wanted) - self._shown[each.file])

    def _cost(self, each: Candidate, wanted: Sequence[int]) -> int:
        lines, runs = self._text(each), self._new_runs(each, wanted)
        opening = 0 if self._shown[each.file] else _FILE_TOKENS + self._count(self._files[each.file][0].label)
        text = "\n".join(line for first, last in runs for line in lines[first - 1 : last])
        return opening + self._count(text) + _GAP_TOKENS * len(runs)

    def _items(self, each: Candidate, wanted: Sequence[int]) -> list[Item]:
        items = [self._item(each, first, last) for first, last in self._new_runs(each, wanted)]
        self._shown[each.file].update(wanted)
        return items

    def _item(self, each: Candidate, first: int, last: int) -> Item:
        hits, lines = self._files[each.file], self._text(each)
        hit = next((hit for hit in hits if hit.start_line <= each.lines[-1] and each.lines[0] <= hit.end_line), hits[0])
        return replace(
            hit,
            id=f"{hit.label}:{first}-{last}",
            text="\n".join(lines[first - 1 : last]),
            start_line=first,
            end_line=last,
            score=self._score(each),
        ).with_source(next_line=next((n + 1 for n in range(last, len(lines)) if lines[n].strip()), 0))
