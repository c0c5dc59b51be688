"""Cuts a file into chunks: code along its outline, a table between its rows, and a PDF by page."""

from bisect import bisect_right
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise, repeat
from operator import add

from icecli.vault.markdown import numbered_lists, page_names, parse
from icecli.workspace import roles
from icecli.workspace.outline import OutlineEntry, quick_outline
from icecli.workspace.read import Content, rows

_LARGEST = 1800  # Characters.
_SMALL = 900  # Neighbours are joined up to this size.
_TINY = 150  # And one this small joins its neighbour regardless.

_TABLE_CHARS = 600


@dataclass
class Chunk:
    start: int  # Lines from 0; `end` is exclusive.
    end: int
    entries: list[OutlineEntry] = field(default_factory=list)  # What starts in it.
    inside: str = ""  # The definition or section that it continues.


def split_into_chunks(lines: list[str], outline: list[OutlineEntry], coarse: bool = False) -> list[Chunk]:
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
    """Split a piece into parts of about equal size, at a blank line where one is near."""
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


def document_chunks(path: str, content: Content, coarse: bool) -> list[Chunk]:
    """Return the chunks of a table, PDF or Word file, or none for any other file."""
    ending, lines = roles.extension(path), content.lines
    if ending in roles.TABLES:
        return _table_chunks(content)
    if ending in roles.MARKDOWN:
        return _with_whole_lists(split_into_chunks(lines, quick_outline(path, lines), coarse), lines)
    if ending == "docx":
        outline = [OutlineEntry(at, lines[at].lstrip("# ")[:100], is_symbol=False) for at, _ in content.captions]
        return _with_whole_lists(split_into_chunks(lines, outline, coarse), lines)
    if ending == "pdf":
        pages = pairwise([*(at for at, _ in content.captions), len(lines)])
        return [
            Chunk(at + part.start, at + part.end)
            for at, end in pages
            for part in split_into_chunks(lines[at:end], [], coarse)
        ]
    return []


def other_names(path: str, content: Content) -> str:
    """Return what finds a markdown page besides its path: its title, aliases and tags."""
    return page_names(content.lines)[1] if roles.extension(path) in roles.MARKDOWN else ""


def _table_chunks(content: Content) -> list[Chunk]:
    chunks: list[Chunk] = []
    size = _TABLE_CHARS
    for start, end in rows(content.lines):
        if size >= _TABLE_CHARS:
            chunks.append(Chunk(start, end))
            size = 0
        chunks[-1].end = end
        size += sum(len(line) + 1 for line in content.lines[start:end])
    return chunks


def _with_whole_lists(chunks: list[Chunk], lines: list[str]) -> list[Chunk]:
    """Move each cut that falls within a list to the list's end."""
    list_ends = {
        at: steps[-1].end
        for steps in numbered_lists(parse(lines)[0], lines)
        for at in range(steps[0].start + 1, steps[-1].end)
    }
    kept: list[Chunk] = []
    for chunk in chunks:
        if not kept or chunk.start not in list_ends:
            kept.append(chunk)
            continue
        kept[-1].end = end = min(list_ends[chunk.start], chunk.end)
        if (start := next((at for at in range(end, chunk.end) if lines[at].strip()), None)) is not None:
            kept.append(replace(chunk, start=start))
    return kept
