"""Cuts documents into chunks: a table between its rows, a PDF by page, and never through a numbered list."""

from dataclasses import replace
from itertools import pairwise

from icecli.vault.markdown import numbered_lists, parse
from icecli.vault.obsidian import page_names
from icecli.workspace import roles
from icecli.workspace.chunk import Chunk, cut
from icecli.workspace.content import Content
from icecli.workspace.documents.tables import rows
from icecli.workspace.outline import OutlineEntry, quick_outline

_TABLE_CHARS = 600


def document_chunks(path: str, content: Content, coarse: bool) -> list[Chunk]:
    """Empty if the file is not one of these documents."""
    ending, lines = roles.extension(path), content.lines
    if ending in roles.TABLES:
        return _table_chunks(content)
    if ending in roles.MARKDOWN:
        return _with_whole_lists(cut(lines, quick_outline(path, lines), coarse), lines)
    if ending == "docx":
        outline = [OutlineEntry(at, lines[at].lstrip("# ")[:100], is_symbol=False) for at, _ in content.captions]
        return _with_whole_lists(cut(lines, outline, coarse), lines)
    if ending == "pdf":
        pages = pairwise([*(at for at, _ in content.captions), len(lines)])
        return [Chunk(at + part.start, at + part.end) for at, end in pages for part in cut(lines[at:end], [], coarse)]
    return []


def other_names(path: str, content: Content) -> str:
    """What finds a markdown page besides its path: its title, aliases and tags."""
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
    """A cut that falls within a list moves to the list's end."""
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
