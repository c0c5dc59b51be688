"""Where definitions and headings start, found by patterns. This serves any language, and is quick."""

import re
from typing import NamedTuple

from icecli.workspace import roles

_MODIFIERS = (
    r"(?:(?:export|default|declare|pub(?:\([a-z]+\))?|public|private|protected|internal|static|final|abstract"
    r"|async|unsafe|open|override|sealed|data|case|local|partial|suspend|inline|typedef) +)*"
)
_KEYWORD = (
    rf"[ \t]{{0,8}}{_MODIFIERS}(?:def[pn]?|defmodule|defmacro|class|function\*?|func|fun|fn|sub|proc|interface"
    r"|trait|module|object|protocol|record|message|service|struct|enum|type) +(?:\([^()\n]*\) *|self\.)?([^\W\d][\w.]*)"
)
_METHOD = r"[ \t]{0,8}(?:public|private|protected|internal) [\w<>\[\],.? ]{0,120}?(\w+) *\("
_ASSIGNED = r"(?:export )?(?:const|let|var|val) +(\w+)|([A-Z][A-Z0-9_]{2,}) *[:?]?=|([\w-]+) *\(\) *\{"
_SQL = r"(?i:create +(?:or replace +)?(?:table|view|function|procedure|index|type) +(?:if not exists +)?)([\w.]+)"
_C_DEFINITION = (
    r"# ?define[ \t]+(\w+)|(?:typedef )?(?:struct|union|enum|class) (\w++)[^;(\n]*\{"
    r"|(?=[\w:<>*&~ \t]*+\()(?:[A-Za-z_][\w:<>*& \t]{0,120}[ *&])?([A-Za-z_][\w:~]*+)\([^;\n]*+(?=\n)"
    r"|(?=[^=\n]*+=)[a-z][\w* \t]{0,120}[ *](\w++)(?:\[\w*\])* ="
)
_SECTION = r"\[+([\w. -]+)\]+[ \t]*(?=\n)|([A-Za-z_][\w.-]*):"
# A leading newline, unlike `^`, lets the engine skip from line to line. A lookahead spares it lines that cannot match.
_PATTERNS = {
    "code": rf"\n(?:{_KEYWORD}|{_METHOD}|{_ASSIGNED}|{_SQL})",
    "c": rf"\n(?=[#A-Za-z_])(?:{_C_DEFINITION})",
    "kconfig": r"\n(?:menu)?config[ \t]+(\w+)",
    "sections": rf"\n(?:{_SECTION})",
}
_C_FAMILY = {"c", "h", "cc", "cpp", "cxx", "hpp", "hh", "hxx", "m", "mm", "cu"}
_SECTIONED = {"toml", "ini", "cfg", "conf", "yaml", "yml", "mk"}
_LEAD_IN = ("#", "//", "/*", "*", "@", "--", ";", "[")
_DIRECTIVES = ("#define", "#include", "#endif", "# define")
_HEADING_MARKS = frozenset("=~^*#+`-")
_UNDERLINE = re.compile(r"([=~^*#+`-])\1{2,}\s*$")
_HEADING = re.compile(r"(?:#{1,6}|={1,5}) +(\S.*)")


class OutlineEntry(NamedTuple):
    """A place to cut, from line 0. `name` is qualified (`Class.method`); `end` is 0 when unknown.

    `line` takes in the comments and decorators above a definition; `head` is the line that has its name.
    """

    line: int
    name: str
    end: int = 0
    is_symbol: bool = True
    head: int = 0


def quick_outline(path: str, lines: list[str]) -> list[OutlineEntry]:
    if roles.is_prose(path) or roles.extension(path) in roles.MARKUP:
        return _headings(lines)
    family = _family(path)
    text = "\n" + "\n".join(lines) + "\n"
    entries, line, counted, is_symbol = [], 0, 0, family != "sections"
    for match in re.finditer(_PATTERNS[family], text):
        start = match.start()
        line, counted = line + text.count("\n", counted, start), start
        name = match[match.lastindex or 0].replace("::", ".")
        entries.append(OutlineEntry(lead_in(lines, line), name, 0, is_symbol, line))
    return entries


def lead_in(lines: list[str], line: int) -> int:
    """Return where the comments and decorators right above `line` begin."""
    start = line
    while start and line - start < 60:
        above = lines[start - 1]
        if above.startswith(_DIRECTIVES) or not above.lstrip().startswith(_LEAD_IN):
            break
        start -= 1
    return start


def _family(path: str) -> str:
    ending, name = roles.extension(path), roles.stem(path)
    if ending in _C_FAMILY:
        return "c"
    if name == "kconfig":
        return "kconfig"
    return "sections" if ending in _SECTIONED or name == "makefile" else "code"


def _headings(lines: list[str]) -> list[OutlineEntry]:
    entries, fenced = [], False
    for at, line in enumerate(lines):
        if line[:1] not in _HEADING_MARKS:
            continue
        above = lines[at - 1].strip() if at else ""
        if line.startswith("```"):
            fenced = not fenced
        elif fenced:
            continue
        elif heading := _HEADING.match(line):
            entries.append(OutlineEntry(at, heading[1].strip("# ")[:100], is_symbol=False, head=at))
        elif above and _UNDERLINE.match(line) and not _UNDERLINE.match(above):
            overlined = at > 1 and lines[at - 2] == line
            entries.append(OutlineEntry(at - 1 - overlined, above[:100], is_symbol=False, head=at - 1))
    return entries
