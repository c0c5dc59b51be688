"""Splits markdown, Obsidian's included, into memories by line, so that an edit leaves every other line alone."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from urllib.parse import quote, unquote

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_BULLET = re.compile(r"[ \t]*(?:[-*+]|\d{1,9}[.)])(?:[ \t\xa0]+|$)")
_NUMBER = re.compile(r"[ \t]*(\d{1,9})[.)](?:[ \t\xa0]|$)")
_LONGEST_LIST = 4000  # Characters. A longer one would not fit a context, and goes on as another.
_HEADING = re.compile(r" {0,3}(#{1,6})[ \t]+(.*)")
_FENCE = re.compile(r" {0,3}(`{3,}+(?!.*`)|~{3,})")
_THEMATIC_BREAK = re.compile(r" {0,3}([-*_=])(?:[ \t]*\1){2,}[ \t]*$")
_OWN_ITEM = re.compile(r"- ([^\s<&](?:[^<&]*[^\s<&])?) <!-- ice((?: \w+=[^\s<>%]*)+) -->")
_CONFLICT_MARKER = re.compile(r"(?:<{7}|>{7}|[|]{7})(?: |$)|={7}\s*$")
_MARK = re.compile(r"<!-- ice ([^<>\n]*)-->")
_CODE_OR_COMMENT = re.compile(r"(?s)(```.*?```|`[^`\n]*`)|<!--(?:(?!<!--).)*?-->")
_NEEDS_ESCAPE = re.compile(r"&(?=#\d+;)|<(?=!--)|(?<=--)>|(?<=%)%|[\x00-\x08\x0b-\x1f\x7f-\x9f]|^-(?=[- \t]*(?:\n|$))")
_UNSAFE_IN_MARK = re.compile(r"[\s<>%\x00-\x1f\x7f-\x9f]")
_ESCAPE = re.compile(r"&#(\d{1,6});")

_CODE_OR_OBSIDIAN_COMMENT = re.compile(
    r"(?ms)^[ \t>]*+(?P<fence>`{3,}+|~{3,}+)[^`\n]*\n.*?(?:^[ \t>]*+(?P=fence)|\Z)|``[^\n]{1,500}?``|`[^`\n]*`"
    # `100%%` is a format's way to write a percent sign. Only a comment that opens its line may go unclosed.
    r"|(?P<comment>(?<![\d\\])%%.*?%%|^[ \t]*+%%.*)"
)
_NAMING_KEYS = ("title", "aliases", "alias", "tags", "tag")
_LONGEST_FRONT_MATTER = 20_000
_QUERY = re.compile(r"(?m)^[ \t>]*(?:```+|~~~+) *(?:dataview(?:js)?|query|tasks|base)[ \t]*$|\A`\$?=[^`]*`\Z")
_PLACEHOLDER = re.compile(r"\{\{ ?(?:date|time|title)\b[^{}\n]*\}\}|<%[*+_-]*\s*tp\.|<%\*")
_TICKED = re.compile(r"\[[xX-]\](?:\s|$)")
_TEMPLATES = re.compile(r"(?i)/[\W\d_]{0,6}templates?/")


@dataclass(slots=True)
class Block:
    """A list item with what is nested in it, a paragraph, a table or a code block."""

    start: int  # Lines from 0; `end` is exclusive.
    end: int
    text: str
    heading: str
    is_item: bool
    mark: dict[str, str] = field(default_factory=dict)
    is_lead_in: bool = False  # It is part of the heading of the rules after it.


@dataclass(slots=True)
class Heading:
    line: int
    level: int
    text: str


class _Lines(list[str]):
    """A text's lines, which are scanned from the top. What has no end below one line has none below a later one."""

    def __init__(self, raw_lines: list[str]) -> None:
        super().__init__([line.rstrip("\r\n") for line in raw_lines])
        self._unclosed: set[str] = set()

    def end_of(self, opening: str, start: int, closes: Callable[[str], object]) -> int:
        """Return the line after the first from `start` that closes it, or 0."""
        if opening not in self._unclosed:
            if end := next((at + 1 for at in range(start, len(self)) if closes(self[at])), 0):
                return end
            self._unclosed.add(opening)
        return 0


def split_lines(text: str) -> list[str]:
    """Return lines with their ends. `str.splitlines` would also split at form feeds and the like."""
    if any(character in text for character in "\v\f\x1c\x1d\x1e\x85\u2028\u2029"):
        return _LINE.findall(text)
    return text.splitlines(keepends=True)


def parse(raw_lines: list[str]) -> tuple[list[Block], list[Heading]]:
    lines = _Lines(raw_lines)
    for marker in conflict_markers(lines):  # Both sides are read.
        lines[marker] = ""
    blocks: list[Block] = []
    headings: list[Heading] = []
    at = _front_matter_end(lines)
    while at < len(lines):
        line = lines[at]
        if line.endswith(" -->") and _ends_here(lines, at) and (own := _own_item(line)):  # Most lines of a large file.
            blocks.append(Block(at, at + 1, own[0], headings[-1].text if headings else "", True, own[1]))
            at += 1
        elif not line.strip() or _THEMATIC_BREAK.match(line):
            at += 1
        elif heading := _HEADING.match(line):
            title = _strip_comments(heading[2]).strip()
            headings.append(Heading(at, len(heading[1]), re.sub(r"\s#+$", "", title).strip()))
            at += 1
        elif at + 1 < len(lines) and _is_underlined(line, lines[at + 1]):
            headings.append(Heading(at, 1 if "=" in lines[at + 1] else 2, line.strip()))
            at += 2
        else:
            block = _read_block(lines, at, headings[-1].text if headings else "")
            if block.text:
                blocks.append(block)
            at = block.end
    return blocks, headings


def conflict_markers(lines: list[str]) -> list[int]:
    """Return the lines that someone's own `git pull` left, also if they have deleted some.

    `=======` alone is markdown.
    """
    found = [at for at, line in enumerate(lines) if line[:1] in "<=>|" and _CONFLICT_MARKER.match(line.rstrip("\r\n"))]
    return found if any(lines[at][0] in "<>" for at in found) else []


def skeleton(lines: list[str]) -> tuple[list[Block], list[Heading]]:
    """Parse as `parse` does, but give only the first and last items of a long list, which is far quicker."""
    plain = bytes([line[:2] == "- " and line.count("-->") == ("<!-- ice " in line) for line in lines])
    kept, done = list[int](), 0
    for run in re.finditer(b"\1{3,}", plain):
        kept += range(done, run.start() + 1)
        done = run.end() - 1
    kept += range(done, len(lines))
    blocks, headings = parse([lines[at] for at in kept])
    for block in blocks:
        block.start, block.end = kept[block.start], kept[block.end - 1] + 1
    for heading in headings:
        heading.line = kept[heading.line]
    return blocks, headings


def item_number(line: str) -> int | None:
    return int(found[1]) if (found := _NUMBER.match(line)) else None


def numbered_lists(blocks: list[Block], lines: list[str]) -> list[list[Block]]:
    """Return each list's steps, with what stands between them, and the line before them if that ends in a colon."""
    spans: list[list[int]] = []  # The first and last block of each.
    last = size = 0
    for at, block in enumerate(blocks):
        size += len(block.text)
        if not block.is_item or (number := item_number(lines[block.start])) is None:
            continue
        is_near = bool(spans) and blocks[spans[-1][1]].heading == block.heading and size <= _LONGEST_LIST
        if is_near and (number == last + 1 or (spans[-1][1] == at - 1 and number >= last)):
            spans[-1][1] = at
        else:
            is_free = at > (spans[-1][1] + 1 if spans else 0) and blocks[at - 1].heading == block.heading
            spans.append([at - 1 if is_free and blocks[at - 1].text.endswith(":") else at, at])
            size = len(block.text)
        last = number
    return [blocks[first : final + 1] for first, final in spans if final > first]


def render_item(text: str, mark: dict[str, str]) -> list[str]:
    """Return the lines of a list item that `parse` reads back as exactly `text`."""
    first, *rest = _NEEDS_ESCAPE.sub(lambda match: f"&#{ord(match[0])};", text).split("\n")
    comment = _render_mark(mark)
    if not rest:
        return [f"- {first} {comment}"]
    return [f"- {first}", *(f"  {line}" if line else "" for line in rest), f"  {comment}"]


def _render_mark(mark: dict[str, str]) -> str:
    """Write a memory's metadata as a comment. Whatever would end a value, or the comment, is percent-encoded."""
    values = {key: _UNSAFE_IN_MARK.sub(lambda match: quote(match[0]), value) for key, value in mark.items()}
    return f"<!-- ice {' '.join(f'{key}={value}' if value else key for key, value in values.items())} -->"


@lru_cache(maxsize=2**15)
def _own_item(line: str) -> tuple[str, dict[str, str]] | None:
    found = _OWN_ITEM.fullmatch(line)
    return found and (found[1], dict(pair.split("=", 1) for pair in found[2].split()))


def _ends_here(lines: list[str], at: int) -> bool:
    return at + 1 == len(lines) or lines[at + 1].startswith("- ")


def _is_underlined(line: str, below: str) -> bool:
    if not below.startswith(("===", "---")) or len(set(below.rstrip())) > 1:
        return False
    return not (_BULLET.match(line) or _FENCE.match(line) or "<!--" in line)


def _front_matter_end(lines: list[str]) -> int:
    if len(lines) > 2 and lines[0].rstrip() == "---" and re.match(r"[\w-]+:", lines[1]):
        return next((at + 1 for at in range(1, len(lines)) if lines[at].rstrip() in ("---", "...")), 0)
    return 0


def _read_block(lines: _Lines, start: int, heading: str) -> Block:
    if end := _fence_end(lines, start):
        return Block(start, end, "\n".join(lines[start:end]), heading, is_item=False)
    if end := _comment_end(lines, start):
        after = _MARK.sub("", lines[end - 1]).partition("-->")[2]
        return Block(start, end, _strip_comments(after).strip(), heading, is_item=False)
    bullet = _BULLET.match(lines[start])
    if bullet:
        end = _item_end(lines, start)
        indent = f"^(?: {{1,{bullet.end()}}}|\t)"
        body = [lines[start][bullet.end() :], *(re.sub(indent, "", line) for line in lines[start + 1 : end])]
    else:
        end = next((at for at in range(start + 1, len(lines)) if _interrupts(lines, at)), len(lines))
        body = lines[start:end]
    text, mark = _split_mark("\n".join(body))
    return Block(start, end, text, heading, bool(bullet), mark)


def _split_mark(text: str) -> tuple[str, dict[str, str]]:
    found = _MARK.search(text)
    if not found:
        return _strip_comments(text).strip(), {}
    mark = {key: unquote(value) for key, _, value in (pair.partition("=") for pair in found[1].split())}
    text = _strip_comments(text[: found.start()].rstrip(" ") + text[found.end() :]).strip()
    return (_ESCAPE.sub(_character, text) if "&#" in text else text), mark


def _character(entity: re.Match[str]) -> str:
    code = int(entity[1])
    is_surrogate = 0xD800 <= code <= 0xDFFF
    return entity[0] if is_surrogate else chr(code)


def _strip_comments(text: str) -> str:
    return _CODE_OR_COMMENT.sub(lambda match: match[1] or "", text) if "<!--" in text else text


def _fence_end(lines: _Lines, start: int) -> int:
    """Return where a code block that starts here ends, or 0. One that is never closed must not swallow the file."""
    if fence := _FENCE.match(lines[start]):
        closing = re.compile(rf" {{0,{fence.start(1) + 1}}}{fence[1]}+[ \t]*$")
        return lines.end_of(closing.pattern, start + 1, closing.match)
    return 0


def _comment_end(lines: _Lines, start: int) -> int:
    if not _MARK.sub("", lines[start]).lstrip().startswith("<!--"):
        return 0
    return lines.end_of("<!--", start, lambda line: "-->" in _MARK.sub("", line))


def _interrupts(lines: _Lines, at: int) -> bool:
    line = lines[at]
    return not line.strip() or bool(
        _BULLET.match(line)
        or _HEADING.match(line)
        or _THEMATIC_BREAK.match(line)
        or _FENCE.match(line)
        or _comment_end(lines, at)
    )


def _item_end(lines: _Lines, start: int) -> int:
    depth = _indent(lines[start])
    end = start + 1
    for at in range(start + 1, len(lines)):
        line = lines[at]
        if not line.strip():
            continue
        if _indent(line) > depth + 1:
            if _BULLET.match(line) and _MARK.search(line):
                break  # A memory that someone indented is still its own memory.
        elif at > end or _MARK.search(lines[at - 1]) or _interrupts(lines, at):
            break
        end = at + 1
    return end


def _indent(line: str) -> int:
    return len(line[: len(line) - len(line.lstrip(" \t"))].expandtabs(4))


def obsidian_comments(text: str) -> list[tuple[int, int]]:
    """Return where each `%%` comment starts and ends. There are none in code."""
    return (
        [found.span() for found in _CODE_OR_OBSIDIAN_COMMENT.finditer(text) if found["comment"]] if "%%" in text else []
    )


def without_obsidian_comments(text: str) -> str:
    """Blank Obsidian's `%%` comments. Every other line keeps its number."""
    kept, at = [], 0
    for start, end in obsidian_comments(text):
        kept += [text[at:start], "\n" * text.count("\n", start, end)]
        at = end
    return "".join([*kept, text[at:]])


def page_names(lines: list[str]) -> tuple[str, str]:
    """Return the title in the front matter; and all that the page goes by there, aliases and tags too."""
    source = "\n".join(lines[1 : max(1, _front_matter_end(lines) - 1)])
    if len(source) > _LONGEST_FRONT_MATTER or not any(key in source.lower() for key in _NAMING_KEYS):
        return "", ""
    import yaml

    try:
        fields = yaml.load(source, yaml.BaseLoader)  # Every value is text: a title may be `2024` or `No`.
    except (yaml.YAMLError, RecursionError):
        fields = dict(re.findall(r"(?m)^(\w+): *(.+)", source))  # Most often, a title with a colon in it.
    values = {str(key).lower(): value for key, value in fields.items()} if isinstance(fields, dict) else {}
    listed = [value if isinstance(value := values.get(key), list) else [value] for key in _NAMING_KEYS]
    title, *others = (" ".join(" ".join(n for n in names if isinstance(n, str)).split()) for names in listed)
    title = "" if _PLACEHOLDER.search(title) else title
    return title[:200], " ".join(filter(None, (title, *others)))[:1000]


def is_template(path: str) -> bool:
    return bool(_TEMPLATES.search(f"/{path}"))


def is_scaffolding(block: Block) -> bool:
    """Return whether a block is a query, a template's placeholder or a ticked task, none of which states a fact."""
    is_ticked = block.is_item and _TICKED.match(block.text) and "[ ]" not in block.text
    return bool(is_ticked or _QUERY.search(block.text) or _PLACEHOLDER.search(re.sub(r"`[^`\n]+`", "", block.text)))
