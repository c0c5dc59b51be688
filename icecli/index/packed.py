"""The words of a huge tree, as arrays in SQLite blobs: written in bulk, and scored with numpy.

A code is eight bytes of the term's hash, of which the index keeps 44 bits. Among ten million terms, about one lookup in
two million meets another term's code. The text of a term is kept nowhere.

A page holds the postings (row and mentions) of the terms whose codes start with the same bits. Each write adds one
page to each of 256 wide buckets. Merging cuts every wide bucket into 64 narrow ones of a single page, and drops
removed rows. Until then a removed row is one whose length is zero.
"""

import os
from array import array
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from hashlib import blake2s
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from icecli.base.terms import ordered_terms, stem, word_parts, word_terms, words
from icecli.index.database import K1, B, Database, IndexBroken, Strengths

_CACHED = 150_000

Array = NDArray[Any]

_ROW_BITS = 20  # While sorting, the low bits of a code give way to the number of its row.
_WIDE_BITS, _NARROW_BITS = 8, 14
_FIRST_WIDE = 2**_NARROW_BITS  # Wide buckets are numbered after narrow ones, as their rows are newer.
_NARROW_IN_WIDE = 2 ** (_NARROW_BITS - _WIDE_BITS)
_MOST_MENTIONS = 255
_SCORED_IN_FULL = 100_000  # Postings. Past that, the commonest terms only score the rows that lead.
_LEADERS = 1_000


def _term_code(term: str) -> bytes:
    return blake2s(term.encode()).digest()[:8]


def term_codes(terms: Iterable[str]) -> bytes:
    return b"".join(map(_term_code, terms))


def text_codes(text: str) -> bytes:
    """Return the codes of `index_terms(text)`."""
    codes = b"".join(map(_of_word.__getitem__, words(text)))
    return codes + term_codes(ordered) if (ordered := ordered_terms(text)) else codes


def distinct(codes: bytes) -> bytes:
    return array("Q", dict.fromkeys(array("Q", codes))).tobytes()


class _PartCodes(dict[str, bytes]):
    def __missing__(self, part: str) -> bytes:
        if len(self) > _CACHED:
            self.clear()
        self[part] = code = _term_code(stem(part))
        return code


class _WordCodes(dict[str, bytes]):
    """Most identifiers of a huge tree are new, and most of their parts are not."""

    def __missing__(self, word: str) -> bytes:
        if len(self) > _CACHED:
            self.clear()
        if not word.isascii():
            codes = term_codes(word_terms(word).split())
        elif len(parts := word_parts(word)) > 1:
            codes = b"".join(map(_of_part.__getitem__, parts)) + _term_code(stem("".join(parts)))
        else:
            codes = _of_part[parts[0]] if parts else b""
        self[word] = codes
        return codes


_of_part = _PartCodes()
_of_word = _WordCodes()


class Postings(NamedTuple):
    """One term's rows, in order, as places in `_Lengths`."""

    places: Array
    mentions: Array


class _Page(NamedTuple):
    codes: Array
    ends: Array  # Where each term's postings end.
    ids: Array
    mentions: Array


class _Lengths(NamedTuple):
    """By place, which is a row's id less `first`. The places at both ends are dead, and stand for any id beyond."""

    first: int
    alive: Array
    damping: Array  # BM25's term for a row's length.
    is_merged: bool  # Then no page has a removed row.

    def places(self, ids: Collection[int]) -> Array:
        """Return the places of those rows that are here, in order."""
        places = np.sort(np.fromiter(ids, np.intp, len(ids))) - self.first
        return places[self.alive.take(places, mode="clip")]


class PackedWords:
    def __init__(self, db: Database, collection: str, title_weight: int) -> None:
        self._db = db
        self._pages, self._lengths = f"{collection}_pages", f"{collection}_lengths"
        self._title_weight = title_weight
        self._loaded: tuple[str, _Lengths] | None = None

    def add(self, rows: Sequence[tuple[int, bytes, bytes]]) -> None:
        """Add rows, each of an id, its title's codes and its body's.

        Ids rise, and are above any that was added before.
        """
        self._db.rows(
            f"CREATE TABLE IF NOT EXISTS {self._lengths} (first INTEGER PRIMARY KEY, lengths BLOB NOT NULL);"
            f"CREATE TABLE IF NOT EXISTS {self._pages} (bucket INTEGER NOT NULL, codes, ends, ids, mentions);"
            f"CREATE INDEX IF NOT EXISTS {self._pages}_by_bucket ON {self._pages} (bucket)"
        )
        for start in range(0, len(rows), 2**_ROW_BITS):
            self._add(rows[start : start + 2**_ROW_BITS])
        self._note_change(is_merged=False)

    def remove(self, ids: Collection[int]) -> set[int]:
        """Remove rows, and return those that were here."""
        lengths = self._load()
        gone = lengths.places(ids) + lengths.first
        if len(gone) == np.count_nonzero(lengths.alive):
            self._db.rows(f"DELETE FROM {self._pages}; DELETE FROM {self._lengths}")
        for first, block in self._blocks():
            if len(here := gone[(gone >= first) & (gone < first + len(block))]):
                changed = block.copy()
                changed[here - first] = 0
                self._db.rows(f"UPDATE {self._lengths} SET lengths = ? WHERE first = ?", (changed.tobytes(), first))
        if len(gone):
            self._note_change(is_merged=False)
        return set(gone.tolist())

    def ids(self) -> list[int]:
        lengths = self._load()
        return list((np.flatnonzero(lengths.alive) + lengths.first).tolist())

    def frequencies(self, terms: Collection[str]) -> dict[str, int]:
        lengths = self._load()
        return {term: len(self._postings(term, lengths).places) for term in terms}

    def look_up(self, terms: Collection[str]) -> "Lookup":
        lengths = self._load()
        return Lookup({term: self._postings(term, lengths) for term in terms}, lengths)

    def merge(self) -> None:
        if self._db.get(f"{self._pages} merged"):
            return
        lengths = self._load()
        for wide in range(2**_WIDE_BITS):
            which = "bucket = ? OR bucket BETWEEN ? AND ?"
            buckets = (_FIRST_WIDE + wide, wide * _NARROW_IN_WIDE, (wide + 1) * _NARROW_IN_WIDE - 1)
            if not (pages := self._read(which, buckets)):
                continue
            self._db.rows(f"DELETE FROM {self._pages} WHERE {which}", buckets)
            codes = np.concatenate([np.repeat(page.codes, np.diff(page.ends, prepend=0)) for page in pages])
            ids = np.concatenate([page.ids for page in pages])
            mentions = np.concatenate([page.mentions for page in pages])
            order = np.argsort(codes, kind="stable")
            order = order[lengths.alive.take(ids[order].astype(np.intp) - lengths.first, mode="clip")]
            self._write(codes[order], ids[order], mentions[order], _NARROW_BITS, 0)
        emptied = [(first,) for first, block in self._blocks() if not block.any()]
        self._db.many(f"DELETE FROM {self._lengths} WHERE first = ?", emptied)
        self._note_change(is_merged=True)

    def _add(self, rows: Sequence[tuple[int, bytes, bytes]]) -> None:
        ids = np.array([id_ for id_, _, _ in rows], np.uint32)
        weighted = [title * self._title_weight + body for _, title, body in rows]
        keys = np.repeat(np.arange(len(rows), dtype=np.uint64), [len(codes) // 8 for codes in weighted])
        keys |= np.frombuffer(b"".join(weighted), ">u8") & np.uint64(2**64 - 2**_ROW_BITS)
        keys.sort()
        bounds = _run_bounds(keys)
        keys, mentions = keys[bounds[:-1]], np.minimum(np.diff(bounds), _MOST_MENTIONS).astype(np.uint8)
        numbers = keys & np.uint64(2**_ROW_BITS - 1)
        self._write(keys ^ numbers, ids[numbers.view(np.int64)], mentions, _WIDE_BITS, _FIRST_WIDE)
        lengths = np.zeros(ids[-1] - ids[0] + 1, np.uint32)
        lengths[ids - ids[0]] = [max(1, (len(title) + len(body)) // 8) for _, title, body in rows]
        self._db.rows(f"INSERT INTO {self._lengths} VALUES (?, ?)", (int(ids[0]), lengths.tobytes()))

    def _write(self, codes: Array, ids: Array, mentions: Array, bits: int, first_bucket: int) -> None:
        """Write the postings, which are ordered by code and then by id."""
        bounds = _run_bounds(codes)
        codes = codes[bounds[:-1]]
        buckets = codes >> np.uint64(64 - bits)

        def pages() -> Iterator[tuple[int, bytes, bytes, bytes, bytes]]:
            for low, high in pairwise(_run_bounds(buckets).tolist()):
                start, stop = bounds[low], bounds[high]
                yield (
                    first_bucket + int(buckets[low]),
                    codes[low:high].tobytes(),
                    (bounds[low + 1 : high + 1] - start).astype(np.uint32).tobytes(),
                    ids[start:stop].tobytes(),
                    mentions[start:stop].tobytes(),
                )

        self._db.many(f"INSERT INTO {self._pages} VALUES (?, ?, ?, ?, ?)", pages())

    def _read(self, which: str, buckets: Sequence[int]) -> list[_Page]:
        """Read pages, oldest first, so that a term's ids rise from page to page."""
        sql = f"SELECT bucket, rowid, codes, ends, ids, mentions FROM {self._pages} WHERE {which}"
        pages = []
        for _, _, codes, ends, ids, mentions in sorted(self._db.rows(sql, buckets)):
            page = _Page(
                self._array(codes, np.uint64),
                self._array(ends, np.uint32),
                self._array(ids, np.uint32),
                self._array(mentions, np.uint8),
            )
            if not 0 < len(page.codes) == len(page.ends) or not page.ends[-1] == len(page.ids) == len(page.mentions):
                raise IndexBroken(self._db.path, "a page of words does not add up")
            pages.append(page)
        return pages

    def _array(self, blob: bytes, kind: type) -> Array:
        try:
            return np.frombuffer(blob, kind)
        except (TypeError, ValueError) as error:
            raise IndexBroken(self._db.path, error) from error

    def _postings(self, term: str, lengths: _Lengths) -> Postings:
        code = int.from_bytes(_term_code(term)) >> _ROW_BITS << _ROW_BITS
        buckets = (code >> 64 - _NARROW_BITS, _FIRST_WIDE + (code >> 64 - _WIDE_BITS))
        ids, counts = [np.empty(0, np.uint32)], [np.empty(0, np.uint8)]
        for page in self._read("bucket IN (?, ?)", buckets):
            at = page.codes.searchsorted(np.uint64(code))
            if at < len(page.codes) and page.codes[at] == code:
                span = slice(page.ends[at - 1] if at else 0, page.ends[at])
                ids.append(page.ids[span])
                counts.append(page.mentions[span])
        places, mentions = np.concatenate(ids), np.concatenate(counts)
        places -= lengths.first  # An id from before the first wraps round, to beyond the last.
        if lengths.is_merged and places.max(initial=0) < len(lengths.alive) - 1:  # A writer may have added more.
            return Postings(places, mentions)
        alive = lengths.alive.take(places, mode="clip")
        return Postings(places[alive], mentions[alive])

    def _blocks(self) -> list[tuple[int, Array]]:
        rows = self._db.rows(f"SELECT first, lengths FROM {self._lengths} ORDER BY first")
        return [(first, self._array(blob, np.uint32)) for first, blob in rows]

    def _load(self) -> _Lengths:
        state = self._db.get(f"{self._pages} state")
        if self._loaded is None or self._loaded[0] != state:
            is_merged = self._db.get(f"{self._pages} merged")
            blocks = self._blocks() or [(1, np.zeros(0, np.uint32))]
            first = blocks[0][0] - 1
            lengths = np.zeros(max(start + len(block) for start, block in blocks) - first + 1, np.float32)
            for start, block in blocks:
                lengths[start - first : start - first + len(block)] = block
            alive = lengths > 0
            average = float(lengths.sum()) / max(1, int(np.count_nonzero(alive))) or 1.0
            self._loaded = state, _Lengths(first, alive, K1 * (1 - B + B / average * lengths), is_merged)
        return self._loaded[1]

    def _note_change(self, is_merged: bool) -> None:
        self._db.put(f"{self._pages} merged", is_merged)
        self._db.put(f"{self._pages} state", os.urandom(8).hex())  # A counter could repeat after a rollback.


class Lookup:
    """The postings of some terms. `values` is what one mention of each is worth."""

    def __init__(self, postings: dict[str, Postings], lengths: _Lengths) -> None:
        self._postings = postings
        self._lengths = lengths

    def frequency(self, term: str) -> int:
        return len(self._postings[term].places)

    def holding_all(self, limit: int, within: Collection[int] | None, mentions: int = 0) -> list[int]:
        """Return the rows that hold all the terms, and at least `mentions` of one."""
        rarest = min(self._postings.values(), key=lambda postings: len(postings.places))
        places = rarest.places if within is None else self._lengths.places(within)
        counts = np.array([_mentions_at(postings, places) for postings in self._postings.values()])
        return self._ids(places[counts.all(axis=0) & (counts.max(axis=0) >= mentions)][:limit])

    def strengths(self, term: str, within: Collection[int] | None) -> Strengths:
        places = self._postings[term].places if within is None else self._lengths.places(within)
        strengths = self._strengths(places, _mentions_at(self._postings[term], places))
        return [(id_, each) for id_, each in zip(self._ids(places), strengths.tolist(), strict=True) if each]

    def best(self, values: Mapping[str, float], limit: int, within: Collection[int] | None) -> list[int]:
        """Return the rows that score highest, in no order."""
        scores = np.zeros(len(self._lengths.alive), np.float32)
        scope = None if within is None else self._lengths.places(within)
        allowance, found = _SCORED_IN_FULL, 0
        for term in sorted(self._postings, key=lambda term: -values[term]):
            places, mentions = self._postings[term]
            allowance -= len(places)
            if allowance >= 0 or found < limit or scope is not None:
                places = places.astype(np.intp)
                np.add.at(scores, places, self._strengths(places, mentions) * np.float32(values[term]))
                found = max(found, len(places))
        places = np.flatnonzero(scores > 0) if scope is None else scope[scores[scope] > 0]
        leaders = _highest(places, scores[places], max(limit, _LEADERS if allowance < 0 else 0))
        return self._ids(_highest(leaders, self._scores(values, leaders)[0], limit))

    def best_of(self, values: Mapping[str, float], limit: int, ids: Collection[int]) -> list[int]:
        places = self._lengths.places(ids)
        return self._ids(_highest(places, self._scores(values, places)[0], limit))

    def scores(self, values: Mapping[str, float], ids: Collection[int]) -> tuple[dict[int, float], dict[int, float]]:
        """Return the BM25 of those `ids` that hold a term, and the summed values of the terms that they hold."""
        places = self._lengths.places(ids)
        scores, present = self._scores(values, places)
        holds = scores > 0
        found = self._ids(places[holds])
        return dict(zip(found, scores[holds].tolist(), strict=True)), dict(
            zip(found, present[holds].tolist(), strict=True)
        )

    def _scores(self, values: Mapping[str, float], places: Array) -> tuple[Array, Array]:
        mentions = np.array([_mentions_at(postings, places) for postings in self._postings.values()])
        worth = np.array([[values[term]] for term in self._postings])
        return (worth * self._strengths(places, mentions)).sum(axis=0), (worth * (mentions > 0)).sum(axis=0)

    def _strengths(self, places: Array, mentions: Array) -> Array:
        counts = mentions.astype(np.float32)
        strengths: Array = counts / (counts + self._lengths.damping.take(places))
        strengths *= K1 + 1
        return strengths

    def _ids(self, places: Array) -> list[int]:
        return list((places + self._lengths.first).tolist())


def _mentions_at(postings: Postings, places: Array) -> Array:
    if not len(postings.places):
        return np.zeros(len(places), np.uint8)
    at = postings.places.searchsorted(places.astype(np.uint32))
    return np.where(postings.places.take(at, mode="clip") == places, postings.mentions.take(at, mode="clip"), 0)


def _highest(places: Array, scores: Array, limit: int) -> Array:
    """Return the places with the highest scores, in their own order."""
    return places if len(places) <= limit else places[np.sort(np.argpartition(scores, -limit)[-limit:])]


def _run_bounds(values: Array) -> Array:
    """Return where each run of equal values starts, and then where the last one ends."""
    is_bound = np.ones(len(values) + 1, bool)
    is_bound[1:-1] = values[1:] != values[:-1]
    return np.flatnonzero(is_bound)
