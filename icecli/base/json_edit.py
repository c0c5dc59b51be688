"""Reads and edits JSON settings files, keeping their comments, trailing commas and layout."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

_STRING = r'"(?:[^"\\]|\\.)*"'
_COMMENT = re.compile(rf"{_STRING}|(//[^\r\n]*|/\*.*?\*/|^\ufeff)", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|(,)(?=\s*[}}\]])", re.DOTALL)
_GAP = re.compile(r"[\s,:]*")
_REMOVED = object()

_Path = tuple[str | int, ...]


class _Member(NamedTuple):
    """One entry of an object or array, by its offsets in the text."""

    key: str | int
    start: int
    value_start: int
    end: int


def loads(text: str) -> Any:
    """Parse JSON that may have comments. An empty file is an empty object."""
    plain = _blank(_TRAILING_COMMA, _blank(_COMMENT, text))
    return json.loads(plain) if plain.strip() else {}


def rewrite(text: str, new: dict[str, Any]) -> str:
    """Return `text` with the smallest edits that make it hold `new`."""
    if not _blank(_COMMENT, text).strip():
        text += "{}\n"
    for path, value in list(_differences(loads(text), new, ())):
        text = _edit(text, path, value)
    return text


def _blank(pattern: re.Pattern[str], text: str) -> str:
    """Replace each match outside a string with spaces, so that offsets stay valid."""
    return pattern.sub(lambda match: re.sub(r"[^\r\n]", " ", match[0]) if match[1] else match[0], text)


def _differences(old: Any, new: Any, path: _Path) -> Iterator[tuple[_Path, Any]]:
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in new:
            yield from _differences(old.get(key, _REMOVED), new[key], (*path, key))
        yield from (((*path, key), _REMOVED) for key in old if key not in new)
    elif isinstance(old, list) and isinstance(new, list):
        kept = 0
        for entry in old:
            if new[kept : kept + 1] == [entry]:
                kept += 1
            else:
                yield (*path, kept), _REMOVED
        yield from (((*path, index), new[index]) for index in range(kept, len(new)))
    else:
        yield path, new


def _members(plain: str, opening: int) -> tuple[list[_Member], int]:
    """Return the members of the object or array that opens at this offset, and the offset of its closing bracket."""

    def skip(offset: int) -> int:
        gap = _GAP.match(plain, offset)
        return gap.end() if gap else offset

    decode = json.JSONDecoder().raw_decode
    members: list[_Member] = []
    start = skip(opening + 1)
    while plain[start] not in "}]":
        key, after_key = decode(plain, start) if plain[opening] == "{" else (len(members), start)
        members.append(_Member(key, start, skip(after_key), decode(plain, skip(after_key))[1]))
        start = skip(members[-1].end)
    return members, start


def _edit(text: str, path: _Path, value: Any) -> str:
    code = _blank(_COMMENT, text)
    plain = _blank(_TRAILING_COMMA, code)
    opening = plain.index("{")
    for key in path[:-1]:
        opening = {member.key: member for member in _members(plain, opening)[0]}[key].value_start
    members, closing = _members(plain, opening)
    member = {member.key: member for member in members}.get(path[-1])
    if member is None:
        return _append(text, code, members, (opening, closing), path[-1], value)
    if value is not _REMOVED:
        return text[: member.value_start] + _render(text, value, _indent(text, member.start)) + text[member.end :]
    start = len(text[: member.start].rstrip())
    if code[start - 1] != text[start - 1] and code[member.end : closing].split("\n")[0].strip(" ,\r"):
        start = member.start  # The rest of this line must not be joined to the comment above it.
    if (comma := code.find(",", member.end, closing)) >= 0:
        return text[:start] + text[member.end : comma] + text[comma + 1 :]
    if (comma := code.rfind(",", opening, member.start)) >= 0:
        return text[:comma] + text[comma + 1 : start] + text[member.end :]
    rest = text[opening + 1 : start] + text[member.end : closing]
    return text[: opening + 1] + (rest if rest.strip() else "") + text[closing:]


def _append(text: str, code: str, members: list[_Member], span: tuple[int, int], key: str | int, value: Any) -> str:
    opening, closing = span
    name = f"{json.dumps(key, ensure_ascii=False)}: " if isinstance(key, str) else ""
    end = len(text[:closing].rstrip())  # After any comment on the last member.
    outer = _indent(text, opening)
    if members and "\n" not in text[opening:closing]:
        added = f" {name}{json.dumps(value, ensure_ascii=False)}"
    else:
        indent = _indent(text, members[-1].start) if members else outer + _indent_unit(text)
        added = f"{_line_end(text)}{indent}{name}{_render(text, value, indent)}"
    if not members:
        return text[:end] + added + _line_end(text) + outer + text[closing:]
    last = members[-1].end
    if "," in code[last:closing]:
        return f"{text[:end]}{added},{text[end:]}"
    return f"{text[:last]},{text[last:end]}{added}{text[end:]}"


def _render(text: str, value: Any, indent: str) -> str:
    return json.dumps(value, indent=_indent_unit(text), ensure_ascii=False).replace("\n", _line_end(text) + indent)


def _indent(text: str, offset: int) -> str:
    line = text[text.rfind("\n", 0, offset) + 1 : offset]
    return line[: len(line) - len(line.lstrip(" \t"))]


def _indent_unit(text: str) -> str:
    found = re.search(r'(?m)^[ \t]+(?=")', text)
    return found[0] if found else "  "


def _line_end(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"
