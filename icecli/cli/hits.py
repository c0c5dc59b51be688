"""Prints what `ice search` and `ice show` found."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from icecli import Hit
from icecli.base.clock import local_date
from icecli.base.encoding import one_line, printable, without_escapes
from icecli.base.report import count
from icecli.base.secrets import redact
from icecli.base.system import shortest_path
from icecli.base.terms import WORD, content_terms, index_terms, query_terms
from icecli.cli import terminal

if TYPE_CHECKING:
    from rich.text import Text

_FILES = ("code", "doc")
_PREVIEW_LINES = 4
_PREVIEW_WIDTH = 200
_NARROWEST = 16
_SCORE = re.compile(r"words \d+%|meaning -?[\d.]+")
_TURN_HEADING = re.compile(r"(?m)^((?:\d+: )?(?:> )?\w{10}  )(\S*)(  .*)$")  # A turn's own lines are indented.


def print_plainly(hits: list[Hit], query: str) -> None:
    terms = content_terms(query)
    for hit in hits:
        heading = hit.id if hit.kind in _FILES else " ".join(filter(None, (hit.id, hit.label, local_date(hit.time))))
        about = f"  {hit.kind} {hit.score:.2f}, {hit.why}" + (f" [{hit.flag}]" if hit.flag else "")
        lines = [
            f"{number:>6}  {one_line(line, _PREVIEW_WIDTH)}" if number else f"  {one_line(line, 4 * _PREVIEW_WIDTH)}"
            for number, line in _best_lines(hit, terms)
        ]
        terminal.out("\n".join([heading + about, *lines, ""]))


def page_hits(hits: list[Hit], query: str, titles: Mapping[str, str], explain: bool) -> None:
    """Show hits in a terminal. `titles` maps each conversation's id to its title."""
    from rich.text import Text

    terms, lines = content_terms(query), [_fitted(_dim(f"{count(len(hits), 'hit')} for {query}"))]
    for hit in hits:
        lines += [Text(), _heading(hit, _path_from_here(hit) if hit.kind in _FILES else hit.id)]
        if hit.session:
            lines.append(_fitted(_dim(f"in conversation {hit.session} {titles.get(hit.session, '')}")))
        lines += _flag(hit)
        if explain:
            lines += [Text(terminal.wrap(f"score {hit.score:.2f}, {hit.why}"), "dim")]
        lines += _preview(hit, terms)
    terminal.page(Text("\n").join(lines))


def page_whole(hit: Hit, text: str) -> None:
    """Show one hit in a terminal. `text` is the part of it that was asked for."""
    from rich.text import Text

    parts: list[str | Text] = []
    if hit.kind not in ("entity", "commit"):  # These have headings of their own.
        parts += [_heading(hit, _path_from_here(hit) if hit.kind in _FILES else hit.id)]
        parts += [_dim(f"in conversation {hit.session}")] if hit.session not in (None, hit.id) else []
        parts += _flag(hit)
    is_transcript = hit.kind == "session" or f"> {hit.id}  " in hit.text
    if not is_transcript:
        terminal.page(*parts, _readable(hit, text))
        return
    before, *rest = _TURN_HEADING.split(text)
    parts += ["", before.removesuffix("\n")] if before else [""]
    for id_, time, author, body in zip(*(rest[at::4] for at in range(4)), strict=True):
        parts.append(
            Text.assemble((id_, "cyan"), (printable(terminal.local_time(time)), "dim"), (printable(author), "bold"))
        )
        parts += [terminal.wrap(body[1:].removesuffix("\n"))] if body[1:] else []
    terminal.page(*parts)


def _readable(hit: Hit, text: str) -> str:
    """Wrap prose, but keep the lines of a file or of a tool's output."""
    if hit.kind == "tool":
        return redact(without_escapes(text)) if "\x1b" in text else text  # A colour code may have split a secret.
    return text if hit.kind in _FILES else terminal.wrap(text)


def _heading(hit: Hit, name: str) -> "Text":
    """Make a hit's heading. Its details are cut to fit, but never `name`."""
    from rich.text import Text

    reasons = ", ".join(part for part in hit.why.split(", ") if not _SCORE.fullmatch(part))
    kind = "conversation" if hit.kind == "session" else hit.kind
    about = (kind, reasons) if hit.kind in _FILES else (kind, terminal.local_time(hit.time), one_line(hit.label))
    heading = Text.assemble((printable(name), "bold cyan"))
    rest = Text.assemble((printable("".join(f"  {part}" for part in about if part)), "dim"))
    if (room := terminal.width() - heading.cell_len) > len("  …"):
        rest.truncate(room, overflow="ellipsis")
        heading += rest
    return heading


def _flag(hit: Hit) -> list["Text"]:
    from rich.text import Text

    return [Text(terminal.wrap(f"[{hit.flag}]"), "yellow")] if hit.flag else []


def _path_from_here(hit: Hit) -> str:
    """Return a path that an editor can open from here, or the hit's id if the file is not on this machine."""
    file = Path(hit.source, hit.path)
    if not os.path.exists(file):
        return hit.id
    path = shortest_path(file)
    return f"{'./' if path.startswith(('-', '~')) else ''}{path}:{hit.start_line}-{hit.end_line}"


def _best_lines(hit: Hit, terms: set[str]) -> list[tuple[int, str]]:
    """Pick the lines that match the query best, each with its line number, or 0 if it has none."""
    lines = printable(hit.text).split("\n")
    numbered = hit.kind in _FILES and len(lines) == hit.end_line - hit.start_line + 1
    held = {at: len(terms & set(index_terms(line).split())) for at, line in enumerate(lines) if line.strip()}
    best = sorted(sorted(held, key=lambda at: -held[at])[:_PREVIEW_LINES])
    return [(hit.start_line + at if numbered else 0, lines[at]) for at in best]


def _preview(hit: Hit, terms: set[str]) -> list["Text"]:
    """Show a hit's best lines, with matches highlighted. Code keeps its indentation and is cut; prose wraps."""
    from rich.text import Text

    best, shown = _best_lines(hit, terms), []
    for number, line in best:
        margin = f"{number:>6}  " if number else "  "
        room = max(terminal.width() - len(margin), _NARROWEST)
        if hit.kind == "code":
            rows = [_from_match(line.expandtabs(4).rstrip(), terms, room)]
        else:
            most = _PREVIEW_LINES // len(best)
            prose = Text(_from_match(one_line(line), terms, most * room)[: 2 * most * room])
            rows = [row.plain.rstrip() for row in prose.wrap(terminal.console(), room)]
            rows[most - 1 :] = [" ".join(rows[most - 1 :])] if rows[most - 1 :] else []
        for row in rows:
            text = Text(row)
            for start, end in _matches(row, terms):
                text.stylize("bold yellow", start, end)
            shown.append(_fitted(Text.assemble((margin, "dim"), text)))
            margin = " " * len(margin)
    return shown


def _from_match(line: str, terms: set[str], room: int) -> str:
    """Drop the start of a line if its first match would otherwise be cut off."""
    from rich.cells import cell_len

    start, end = next(_matches(line, terms), (0, 0))
    lead = room // 4  # The characters that stay before it.
    if start <= lead or cell_len(line) <= room or cell_len(line[:end]) < room - lead:
        return line
    begin = max(start - lead, line.find(" ", start - lead, start))
    indent = min(len(line) - len(line.lstrip()), room // 4)
    return f"{' ' * indent}…{line[begin:].lstrip()}"


def _matches(line: str, terms: set[str]) -> Iterator[tuple[int, int]]:
    for word in re.finditer(WORD, line):
        found = terms.intersection(query_terms(word[0]))
        if found and word[0].isascii():
            yield word.span()
        elif found:  # In a script without spaces, a term is a part of the run.
            parts = re.finditer("|".join(map(re.escape, sorted(found))), word[0], re.I)
            yield from [(word.start() + part.start(), word.start() + part.end()) for part in parts] or [word.span()]


def _dim(text: str) -> "Text":
    from rich.text import Text

    return Text(printable(one_line(text)), "dim")


def _fitted(line: "Text") -> "Text":
    line.truncate(terminal.width(), overflow="ellipsis")
    return line
