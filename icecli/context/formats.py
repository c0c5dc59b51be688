"""Renders items and a request in each of the output formats."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from html import escape
from itertools import groupby

from icecli.base.clock import local_date
from icecli.base.encoding import one_line, printable, to_json
from icecli.context.item import TURN_SECTIONS, Item
from icecli.conversations.turns import CLOSE, OPEN, defuse
from icecli.vault.scope import quoted

Render = Callable[[Sequence[Item], str], str]

_TITLES = {
    "global rules": "Rules for all projects (this project's own win a conflict)",
    "global notes": "Notes for all projects (this project's own win a conflict)",
    "global scoped rules": "Rules for certain paths in all projects (this project's own win a conflict)",
    "scoped rules": "Rules for certain paths",
    "scopes": "Paths that have rules of their own (ask for a context that names the file)",
    "unreviewed": "Unreviewed notes",
    "instructions": "Instructions for this conversation",
    "digest": "Earlier in this conversation",
    "recent": "This conversation",
    "results": "Latest tool results",
    "turns": "Earlier conversations",
    "episodes": "Earlier work on this (check it against the code, which may have moved on)",
    "pointers": "Perhaps related (to read it: ice show ID --around 3)",
    "last": "Where the last conversation stopped",
    "code": "Files",
    "keeping": "What to remember",
}
_QUOTE_INDENT = "\n      "  # Deep enough that markdown sees neither a heading nor a fence.


def markdown(items: Sequence[Item], request: str) -> str:
    return f"{_framed(items)}\n" + (f"\n{defuse(printable(request))}\n" if request else "")


def messages(items: Sequence[Item], request: str) -> str:
    turns = [{"role": "system", "content": _framed(items)}]
    return _json([*turns, {"role": "user", "content": request}] if request else turns)


def xml(items: Sequence[Item], request: str) -> str:
    lines = [f"<prompt>{OPEN}"]
    for item in items:
        attributes = "".join(f' {name}="{escape(printable(value))}"' for name, value in _fields(item).items())
        lines.append(f"<{item.kind}{attributes}>{escape(printable(item.text), quote=False)}</{item.kind}>")
    ending = f"\n<request>{escape(printable(request), quote=False)}</request>" if request else ""
    return "\n".join([*lines, f"{CLOSE}{ending}</prompt>\n"])


def as_json(items: Sequence[Item], request: str) -> str:
    entries = [{"kind": item.kind, **_fields(item), "text": item.text} for item in items]
    return _json({"format": "ice-context", "items": entries, "request": request})


FORMATS: dict[str, Render] = {"markdown": markdown, "xml": xml, "json": as_json, "messages": messages}


def _json(value: object) -> str:
    return to_json(value, compact=True) + "\n"


def _fields(item: Item) -> dict[str, str]:
    if item.section == "code":
        return {"path": item.label, "lines": f"{item.start_line}-{item.end_line}"}
    if item.section == "commits":
        return {"id": item.id, "date": local_date(item.time), "files": item.label}
    fields = {
        "id": "" if item.kind == "rule" else item.id,
        "scope": "global" if item.section.startswith("global") else "",
        "speaker" if item.section in TURN_SECTIONS else "topic": item.label,
        "paths": item.paths,
        "date": local_date(item.time),
        "flag": item.flag,
    }
    return {name: value for name, value in fields.items() if value}


def _framed(items: Sequence[Item]) -> str:
    lines = []
    for section, group in groupby(items, key=lambda item: item.section):
        lines.append(f"## {_TITLES.get(section, section.capitalize())}")
        lines += _SECTION_LINES.get(section, _note_lines)(list(group))
    return "\n".join([OPEN, *(defuse(printable(line)) for line in lines), CLOSE])


def _rule_lines(items: list[Item]) -> list[str]:
    lines: list[str] = []
    for topic, group in groupby(items, key=_rule_heading):
        if topic or lines:
            lines.append(f"### {topic or 'General'}")
        for item in group:
            is_block = item.text.startswith(("|", "```", "~~~")) and not re.search(r"(?m)^#{1,2} ", item.text)
            is_closed = item.text.count("```") % 2 == item.text.count("~~~") % 2 == 0
            lines.append(item.text if is_block and is_closed else _bullet(_flag(item) + item.text, "\n  "))
    return lines


def _rule_heading(rule: Item) -> str:
    return ": ".join(filter(None, (rule.paths and f"In {quoted(rule.paths)}", rule.label)))


def _note_lines(items: list[Item]) -> list[str]:
    lines = []
    for item in items:
        label = f"{item.label}: " if item.label else ""
        date = f" ({local_date(item.time)})" if item.time else ""
        id_ = f" (id {item.id})" if item.section == "tasks" else ""  # An agent closes a task by its id.
        lines.append(_bullet(_flag(item) + label + item.text + date + id_))
    return lines


def _flag(item: Item) -> str:
    return f"[{item.flag}] " if item.flag else ""


def _turn_lines(items: list[Item]) -> list[str]:
    lines = []
    for (_, day), group in groupby(items, key=lambda item: (item.session, local_date(item.time))):
        lines.append(f"### {day or 'Undated'}")
        for item in group:
            handle = f" (ice show {item.id})" if item.kind == "tool" or item.source.spans else ""
            text = re.sub(r"\n{2,}", "\n", item.text) if item.source.turn else item.text  # Blank lines cost tokens.
            lines.append(_bullet(f"{_flag(item)}{item.label}{handle}: {text}"))
    return lines


def _episode_lines(items: list[Item]) -> list[str]:
    lines = []
    for number, item in enumerate(items):
        later = ", later: where it differs from the above, this one holds" if number else ""
        lines.append(f"### {_flag(item)}{local_date(item.time) or 'Undated'} (ice show {item.id}){later}")
        lines += [_bullet(f"{_flag(part)}{part.label}: {part.text}") for part in item.source.parts]
    return lines


def _pointer_lines(items: list[Item]) -> list[str]:
    return [_bullet(f'{item.id} ({local_date(item.time) or "undated"}) {_flag(item)}"{item.text}"') for item in items]


def _code_lines(items: list[Item]) -> list[str]:
    pointers = [f"- {one_line(item.label)}:{item.start_line}: {item.text}" for item in items if item.source.is_pointer]
    return _fenced(_with_gaps_marked([item for item in items if not item.source.is_pointer])) + pointers


def _with_gaps_marked(items: list[Item]) -> list[Item]:
    """Join the runs of each file into one block, with a mark for each gap."""
    blocks: list[Item] = []
    for item in items:
        if blocks and item.source.lines and blocks[-1].label == item.label:
            first, last = blocks[-1].end_line + 1, item.start_line - 1
            gap = f"[… line {first}]" if first == last else f"[… lines {first}-{last}]"
            blocks[-1] = replace(blocks[-1], text=f"{blocks[-1].text}\n{gap}\n{item.text}", end_line=item.end_line)
        else:
            blocks.append(item)
    return blocks


def _fenced(items: list[Item]) -> list[str]:
    lines = []
    for item in items:
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("```+", item.text))])
        lines.append(f"{one_line(item.label)}:{item.start_line}-{item.end_line}\n{fence}\n{item.text}\n{fence}")
    return lines


def _commit_lines(items: list[Item]) -> list[str]:
    lines = []
    for item in items:
        subject, *body = item.text.split("\n")
        files = f" [{one_line(item.label)}]" if item.label else ""
        lines.append(_bullet("\n".join([f"{item.id} ({local_date(item.time)}) {subject}{files}", *body])))
    return lines


def _bullet(text: str, indent: str = _QUOTE_INDENT) -> str:
    if re.search(r"(?m)^[^\S\n]*#", text):
        indent = _QUOTE_INDENT
    return "- " + re.sub(r"^(?=#+ |```|~~~)", r"\\", text).replace("\n", indent)


_SECTION_LINES = {"commits": _commit_lines, "code": _code_lines, "episodes": _episode_lines, "pointers": _pointer_lines}
_SECTION_LINES |= dict.fromkeys(("global rules", "rules", "global scoped rules", "scoped rules"), _rule_lines)
_SECTION_LINES |= dict.fromkeys(TURN_SECTIONS, _turn_lines)
