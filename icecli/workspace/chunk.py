"""Cuts a file's lines into chunks along its outline."""

from bisect import bisect_right
from dataclasses import dataclass, field
from itertools import accumulate, pairwise, repeat
from operator import add

from icecli.workspace.outline import OutlineEntry

_LARGEST = 1800  # Characters.
_SMALL = 900  # Neighbours are joined up to this size.
_TINY = 150  # And one this small joins its neighbour regardless.


@dataclass
class Chunk:
    start: int  # Lines from 0; `end` is exclusive.
    end: int
    entries: list[OutlineEntry] = field(default_factory=list)  # What starts in it.
    inside: str = ""  # The definition or section that it continues.


def cut(lines: list[str], outline: list[OutlineEntry], coarse: bool = False) -> list[Chunk]:
    small = _LARGEST - 300 if coarse else _SMALL
    offsets = [0, *accumulate(map(add, map(len, lines), repeat(1)))]
    starting: dict[int, list[OutlineEntry]] = {}
    for entry in outline:
        starting.setdefault(entry.line, []).append(entry)
    ends = [end for end in {entry.end for entry in outline} if end < len(lines)]
    chunks: list[Chunk] = []
    for start, end in pairwise(sorted({0, len(lines), *starting, *ends})):
        size = offsets[end] - offsets[start]
        entries = starting.get(start, [])
        last = chunks[-1] if chunks else None
        held = offsets[last.end] - offsets[last.start] if last else 0
        if last and (held + size <= small or (held < _TINY and held + size <= _LARGEST) or size < 8):
            last.end = end
            last.entries += entries
        elif size > _LARGEST:
            chunks += _split(Chunk(start, end, entries), lines, offsets)
        else:
            chunks.append(Chunk(start, end, entries))
    return [chunk for chunk in chunks if _trim(chunk, lines)]


def _split(piece: Chunk, lines: list[str], offsets: list[int]) -> list[Chunk]:
    """Parts of about equal size, cut at a blank line where one is near."""
    parts: list[Chunk] = []
    start = piece.start
    while start < piece.end:
        left = offsets[piece.end] - offsets[start]
        end = piece.end
        if left > _LARGEST:
            share = left // (left // (_LARGEST - 300) + 1)
            end = max(start + 1, bisect_right(offsets, offsets[start] + share + 150) - 1)
            end = next((at for at in range(end - 1, (start + end) // 2, -1) if not lines[at].strip()), end)
        inside = piece.entries[-1].name if parts and piece.entries else ""
        parts.append(Chunk(start, min(end, piece.end), [] if parts else piece.entries, inside))
        start = end
    return parts


def _trim(chunk: Chunk, lines: list[str]) -> bool:
    """Drop blank lines at both ends. False if nothing is left."""
    while chunk.start < chunk.end and not lines[chunk.start].strip():
        chunk.start += 1
    while chunk.start < chunk.end and not lines[chunk.end - 1].strip():
        chunk.end -= 1
    return chunk.start < chunk.end
