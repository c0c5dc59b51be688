"""One markdown file of the vault: its memories, and edits that keep every other byte."""

import codecs
import re
from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field, replace

from icecli.base.encoding import detect, has_two_encodings, one_line, repair, split_bom
from icecli.base.errors import IceError
from icecli.base.ids import make_id
from icecli.vault.checks import CHECKS, ENFORCES, as_lines, split_checks
from icecli.vault.layout import GENERAL, NOTES_FOLDER, RULES, SCOPED_FILES, TASKS, kind_of, says_nothing_of_rules, topic
from icecli.vault.markdown import (
    Block,
    Heading,
    conflict_markers,
    obsidian_comments,
    parse,
    render_item,
    skeleton,
    split_lines,
    without_obsidian_comments,
)
from icecli.vault.scope import SCOPE, split_scope, with_scope

_SEPARATOR = " / "
_LEAD_IN = re.compile(r"(\*\*|__)[^\n*_]+\1:?|[^\n]+:")
_OPENS_A_SECTION = re.compile(r"(?i)(?::|\bdo (?:this|these)|\bthe following)$")
_NAMES_A_SECTION = re.compile(
    r"(?i)[a-z]+|(?:when|while|before|after|in|on|for|about) \S+|\S+ (?:rules|constraints|style|conventions|guidelines)"
)

DROPPED = "dropped"  # In the mark of a rule that waits in the inbox, because an old copy was saved over it.
WAITS = "waits"  # The key under which an inbox item may say why it needs review.
_UNENCODABLE = "ice-markdown"


def _ancestries(headings: list[Heading]) -> list[list[Heading]]:
    """Return the chain of each heading: its parents, outermost first, and then itself."""
    found: list[list[Heading]] = []
    for heading in headings:
        above = found[-1] if found else []
        found.append([*(each for each in above if each.level < heading.level), heading])
    return found


def title(ancestry: list[Heading]) -> str:
    """Join a chain of headings, as in `Frontend / Tests`. A standard first heading is left out."""
    texts = [heading.text for heading in ancestry]
    while len(texts) > 1 and says_nothing_of_rules(texts[0]):
        del texts[0]
    return _SEPARATOR.join(texts)


def _outlined(blocks: list[Block], headings: list[Heading]) -> list[Block]:
    """Give each block its full title as its heading, and add the rules that were typed as empty headings."""
    chains, placed = _ancestries(headings), []
    has_one_general = sum(heading.text == GENERAL for heading in headings) == 1
    used: set[int] = set()
    passed = 0
    for block in blocks:
        while passed < len(headings) and headings[passed].line < block.start:
            passed += 1
        chain = chains[passed - 1] if passed else []
        if has_one_general and block.mark and chain and (chain[-1].level, chain[-1].text) == (2, GENERAL):
            chain = chain[-1:]  # Version 0.1 put this heading at the end, under whichever `#` came last.
        used.update(heading.line for heading in chain)
        placed.append(replace(block, heading=title(chain)))
    placed = _under_lead_ins(placed)
    for chain in reversed(chains):
        heading, above = chain[-1], title(chain[:-1])
        if heading.line not in used and _is_a_rule(heading.text, above):
            used.update(each.line for each in chain)
            placed.append(Block(heading.line, heading.line + 1, heading.text, above, is_item=True))
    return sorted(placed, key=lambda block: block.start)


def _under_lead_ins(blocks: list[Block]) -> list[Block]:
    """Treat a line such as `Never do these:` as the heading of the list after it, except for items that ice wrote."""
    lead: Block | None = None
    for block in blocks:
        if not block.is_item:
            lead = block if _LEAD_IN.fullmatch(block.text) else None
        elif lead is None or block.heading != lead.heading:
            lead = None
        elif not block.mark:
            lead.is_lead_in = True
            above = [] if says_nothing_of_rules(block.heading) else [block.heading]
            block.heading = _SEPARATOR.join([*above, lead.text.strip("*_: ")])
    return blocks


def _is_a_rule(text: str, above: str) -> bool:
    """Return whether an empty heading is a rule. In doubt it is, since a lost rule costs more than a stray line."""
    if says_nothing_of_rules(text) or _OPENS_A_SECTION.search(text):
        return False
    is_in_a_ban = bool(re.search(r"(?i)\b(?:never|not|no|don.?t|avoid|forbidden|banned)\b", above))
    return is_in_a_ban or not _NAMES_A_SECTION.fullmatch(text)


def _spell_unencodable(error: UnicodeError) -> tuple[str | bytes, int]:
    """Write an undecodable byte back unchanged, and a character that the encoding lacks as a numeric entity."""
    assert isinstance(error, UnicodeEncodeError)
    code = ord(error.object[error.start])
    is_stray_byte = 0xDC80 <= code <= 0xDCFF
    return (bytes([code - 0xDC00]) if is_stray_byte else f"&#{code};"), error.start + 1


codecs.register_error(_UNENCODABLE, _spell_unencodable)


@dataclass(frozen=True, slots=True)
class Memory:
    """One list item or paragraph of the vault. `path` is relative to the vault."""

    id: str
    kind: str
    text: str
    path: str
    start_line: int
    end_line: int
    heading: str = ""
    meta: dict[str, str] = field(default_factory=dict)

    @property
    def topic(self) -> str:
        """Return the heading, if it is not one of the standard ones. It can change what the text means."""
        if self.kind == "rule":
            return "" if says_nothing_of_rules(self.heading) else self.heading
        return topic(self.heading)

    @property
    def scope(self) -> str:
        """Return the globs of the paths that a rule is for, joined by commas. Empty if it holds everywhere."""
        return self.meta.get(SCOPE, "")

    @property
    def is_dropped_rule(self) -> bool:
        return self.kind == "inbox" and DROPPED in self.meta


class Document:
    def __init__(self, path: str, data: bytes) -> None:
        self.path = path
        # A page is text even if control characters make it look binary.
        codec = detect(data) or "utf-8"
        if not codec.startswith("utf") and _has_items_in_utf8(data):
            codec = "utf-8"
        if codec.startswith("utf-16-") and b"\0" not in data[:4] and has_two_encodings(data):
            codec = "utf-8"  # UTF-16 was appended to it. The lines that were there before must still be read.
        self._bom, self._codec = split_bom(data, codec)
        try:
            self.lines = split_lines(data[len(self._bom) :].decode(self._codec, "surrogateescape"))
        except UnicodeDecodeError as error:
            cause = "mixes two text encodings" if has_two_encodings(data) else "is cut off in mid-character"
            raise IceError(f"{path} {cause}.", "Save it again, as UTF-8.") from error
        self._as_read = data, list(self.lines)
        self._parsed: tuple[list[Block], list[Heading]] | None = None
        self._skeleton: tuple[list[Block], list[Heading]] | None = None
        self._is_edited = False

    def to_bytes(self) -> bytes:
        """Encode the document in the file's own encoding."""
        data, lines = self._as_read
        if self.lines == lines:
            return data  # Some encodings can spell a character in two ways.
        return self._bom + "".join(self.lines).encode(self._codec, _UNENCODABLE)

    def blocks(self) -> list[Block]:
        blocks, headings = self._parse()
        return _outlined(blocks, headings) if self.path == RULES else blocks

    def conflict_markers(self) -> list[int]:
        """Return the 0-based lines of git's conflict markers. Those in a page's code blocks are only examples."""
        found = conflict_markers(self.lines)
        if found and self.path.startswith(f"{NOTES_FOLDER}/"):
            code = [block for block in self.blocks() if block.text.lstrip().startswith(("```", "~~~"))]
            shown = {at for block in code for at in range(block.start, block.end)}
            return [at for at in found if at not in shown]
        return found

    def shown_blocks(self) -> list[Block]:
        """Return the blocks without Obsidian's `%%` comments. Each keeps its id and line numbers."""
        if not obsidian_comments(whole := self._page_text()):
            return self._memory_blocks()
        lines = without_obsidian_comments(whole).split("\n")
        headings, shown = parse(lines)[1], []
        for block in self.blocks():
            own = lines[block.start : block.end]
            is_whole = own == [line.rstrip("\r\n") for line in self.lines[block.start : block.end]]
            text = block.text if is_whole else "\n".join(part.text for part in parse(own)[0])
            above = bisect_right(headings, block.start, key=lambda heading: heading.line)
            heading = headings[above - 1].text if above else ""
            if text:
                shown.append(replace(block, text=text, heading=heading, mark=block.mark | {"id": block_id(block)}))
        return shown

    def memories(self, *, with_comments: bool = False) -> list[Memory]:
        """Return the memories, with secrets redacted unless allowed. `with_comments` keeps `%%` comments."""
        # The hook before a tool reads only blocks, and starts faster without this import.
        from icecli.base.secrets import redact

        whole = "".join(self.lines)
        holds_secret = redact(whole) != whole
        blocks = self._memory_blocks() if with_comments else self.shown_blocks()
        return [self._memory(block, holds_secret) for block in blocks]

    def _memory_blocks(self) -> list[Block]:
        """Return the blocks that are memories. A line that introduces a list of rules counts as their heading."""
        return [block for block in self.blocks() if not block.is_lead_in]

    def memory(self, id_: str) -> Memory | None:
        return next((self._memory(block, True) for block in self.shown_blocks() if block_id(block) == id_), None)

    def append(self, text: str, mark: dict[str, str], heading: str = "") -> Memory:
        """Add a list item at the end of the section `heading`, or of the file."""
        if self.path in SCOPED_FILES:
            text = "\n".join(filter(None, (with_scope(mark.get(SCOPE, ""), text), mark.get(CHECKS))))
        at = self.insert(render_item(text, {key: mark[key] for key in mark if key not in (SCOPE, CHECKS)}), heading)
        blocks = self.blocks() if self.path == RULES else self._ends()[0]
        return self._memory(blocks[bisect_left(blocks, at, key=lambda block: block.start)], True)

    def insert(self, new: list[str], heading: str | None) -> int:
        """Insert a memory's lines at the end of a section, or before all headings if None. Return their position."""
        is_parsed = self._parsed is not None or self._is_edited
        blocks, headings = self._parse() if is_parsed else self._ends()
        at = headings[0].line if heading is None and headings else len(self.lines)
        is_item, heading = new[0].startswith("- "), heading or ""
        chains = _ancestries(headings) if self.path == RULES else [[known] for known in headings]
        found = next((n for n, chain in enumerate(chains) if title(chain).lower() == heading.lower()), None)
        if heading and found is None:
            top = chains[-1][0] if chains and self.path == RULES else None
            would_nest = top is not None and top.level == 1 and not says_nothing_of_rules(top.text)
            new = [f"{'#' if would_nest else '##'} {heading}", "", *new]
        elif heading and found is not None and found + 1 < len(headings):
            at = headings[found + 1].line
            while not self.lines[at - 1].strip():
                at -= 1
        follows_item = new[0].startswith("- ") and any(block.end == at and block.is_item for block in reversed(blocks))
        if at and self.lines[at - 1].strip() and not follows_item:
            new.insert(0, "")
        if at < len(self.lines) and self.lines[at].strip():
            new.append("")
        self.splice(at, at, new)
        if is_item and len(new) <= 2 and (found is not None or not heading) and len(parse(new)[0]) == 1:
            updated = _with_item(blocks, headings, at, new)
            self._parsed, self._skeleton = (updated, None) if is_parsed else (None, updated)
        return at

    def remove(self, ids: set[str]) -> None:
        whole = self._page_text()
        edges = [whole.count("\n", 0, at) for start, end in obsidian_comments(whole) for at in (start, end - 1)]
        for block in reversed([block for block in self.blocks() if block_id(block) in ids]):
            # Where a longer comment opens or closes here, its mark stays, or the rest would come to light.
            is_split = (bisect_left(edges, block.end) - bisect_left(edges, block.start)) % 2
            self.splice(block.start, block.end, ["%%"] if is_split else [])

    def add_to_mark(self, id_: str, key: str, value: str) -> None:
        """Add a pair to a memory's mark, and leave the rest of its lines as they are."""
        for block in (block for block in self.blocks() if block_id(block) == id_):
            at = next(at for at in range(block.start, block.end) if "<!-- ice " in self.lines[at])
            line = self.lines[at].rstrip("\r\n")
            end = line.index("-->", line.index("<!-- ice "))
            self.splice(at, at + 1, [f"{line[:end].rstrip()} {key}={value} {line[end:]}"])

    def add_checks(self, id_: str, checks: list[str]) -> None:
        """Write checks after a rule's words. It is not moved, since its place can bear on its meaning."""
        for block in reversed([block for block in self.blocks() if block_id(block) == id_]):
            first = self.lines[block.start].rstrip("\r\n")
            if first.startswith("#"):
                self.splice(block.start, block.end, [" ".join([first, *checks])])
            else:
                indent = first[: len(first) - len(first.lstrip())] + "  " * block.is_item
                self.splice(block.end, block.end, [indent + check for check in checks])

    def splice(self, start: int, end: int, new: list[str]) -> None:
        """Replace lines; the new ones get the file's own line end."""
        first = self.lines[0] if self.lines else ""
        line_end = first[len(first.rstrip("\r\n")) :] or "\n"
        if new and start and not self.lines[start - 1].endswith(("\n", "\r")):
            self.lines[start - 1] += line_end
        self.lines[start:end] = [line + line_end for line in new]
        self._parsed = self._skeleton = None
        self._is_edited = True

    def has_sections(self) -> bool:
        """Return whether an item added at the end could fall under a heading that changes its meaning."""
        headings = self._ends()[1]
        if self.path == RULES and not all(says_nothing_of_rules(heading.text) for heading in headings):
            return True
        return len(headings) > 1 or any(heading.level > 1 for heading in headings)

    def _page_text(self) -> str:
        """Return the text of a page under `notes/`. Other files give none, since `%%` is no comment there."""
        is_page = self.path.startswith(f"{NOTES_FOLDER}/")
        return "\n".join(line.rstrip("\r\n") for line in self.lines) if is_page else ""

    def _parse(self) -> tuple[list[Block], list[Heading]]:
        if self._parsed is None:
            self._parsed = parse(self.lines)
        return self._parsed

    def _ends(self) -> tuple[list[Block], list[Heading]]:
        """Parse only what adding a memory needs: every heading, and the blocks at each end of a list."""
        if self._parsed is None and self._skeleton is None:
            self._skeleton = skeleton(self.lines)
        return self._parsed or self._skeleton or ([], [])

    def _memory(self, block: Block, holds_secret: bool) -> Memory:
        text, heading = repair(block.text), repair(block.heading)
        if holds_secret and not allows_secret(block):
            from icecli.base.secrets import redact

            text, heading = redact(text), redact(heading)
        meta = {repair(key): repair(value) for key, value in block.mark.items() if key not in ("id", SCOPE, CHECKS)}
        if self.path == TASKS and "from" in meta and not meta.get("by", "agent:").startswith("agent:"):
            meta.pop("expires", None)  # Earlier versions gave each extracted task a week, which nobody had asked for.
        if self.path in SCOPED_FILES:
            scope, text = split_scope(text)
            text, checks = split_checks(text)
            meta |= {key: value for key, value in ((SCOPE, scope), (CHECKS, as_lines(checks))) if value}
        kind = kind_of(self.path, heading)
        return Memory(block_id(block), kind, text, self.path, block.start + 1, block.end, heading, meta)


def _has_items_in_utf8(data: bytes) -> bool:
    """Return whether ice wrote UTF-8 items here. Version 0.1 did so even in a Windows-1252 page."""
    items = (line for line in data.splitlines() if b"<!-- ice id=" in line and not line.isascii())
    return any(line.decode("utf-8", "ignore").encode() == line for line in items)


def _with_item(
    blocks: list[Block], headings: list[Heading], at: int, new: list[str]
) -> tuple[list[Block], list[Heading]]:
    """Update the parse for one inserted list item, without parsing the whole file again."""
    (item,), _ = parse(new)
    above = next((heading.text for heading in reversed(headings) if heading.line < at), "")
    place = bisect_left(blocks, at, key=lambda block: block.start)
    for block in blocks[place:]:
        block.start, block.end = block.start + len(new), block.end + len(new)
    for heading in headings:
        if heading.line >= at:
            heading.line += len(new)
    blocks.insert(place, replace(item, start=item.start + at, end=item.end + at, heading=above))
    return blocks, headings


def asked_about(meta: dict[str, str]) -> set[str]:
    """Return the ids of the memories that an inbox item asks about. The item is removed when they are."""
    return {id_ for key in ("between", "ends", ENFORCES) for id_ in meta.get(key, "").split(",") if id_}


def block_id(block: Block) -> str:
    return repair(block.mark.get("id", "")) or make_id(one_line(split_checks(repair(block.text))[0]))


def allows_secret(block: Block) -> bool:
    return block.mark.get("secret") == "allowed"
