"""Keeps a marked block of the rules in a project's AGENTS.md, for agents that have no hooks."""

import re
from dataclasses import replace
from pathlib import Path

from icecli.base.clock import has_expired
from icecli.base.encoding import printable
from icecli.base.errors import IceError
from icecli.base.files import write_atomically
from icecli.vault.accidents import dropped_rules
from icecli.vault.document import Document, Memory
from icecli.vault.folder import Folder
from icecli.vault.layout import ARCHIVE, RULES
from icecli.vault.privacy import is_private, replaced_in_private
from icecli.vault.scope import quoted

BEGIN, END = "<!-- ice:begin (kept by `ice connect agents-md`; edit the vault's CONSTRAINTS.md) -->", "<!-- ice:end -->"
_TARGET = "local/agents-md"


def with_block(folder: Folder, data: bytes, remove: bool) -> bytes:
    """Return the file with our block of rules added, updated or removed. Every byte outside the block stays."""
    document = Document("AGENTS.md", data)
    start, end = block_lines(document)
    if remove:
        ends_the_file = 0 < start < end == len(document.lines)
        if ends_the_file and not document.lines[start - 1].strip():
            start -= 1  # The blank line that came with the block.
        document.splice(start, end, [])
    else:
        items = _items(folder, "".join(line.rstrip("\r\n") + "\n" for line in document.lines[start:end]))
        gap = [""] if 0 < start == end else []
        document.splice(start, end, [*gap, BEGIN, "## Rules", "", *items, END])
    return document.to_bytes()


def _items(folder: Folder, block: str) -> list[str]:
    """Return the lines of the shared rules. The file is usually tracked, so no private rule is added to it.

    A rule that `block` has already stays if it is private, if a private one replaced it, or if an old copy dropped it.
    """
    rules = folder.memories(RULES)
    shared = {rule.id for rule in rules if not is_private(rule)}
    replaced = replaced_in_private([*rules, *folder.memories(ARCHIVE)])
    rules += dropped_rules(folder, rules)
    rules += [replace(old, kind="rule", heading=old.meta.get("topic", "")) for old in replaced]
    items = [(rule.id, _item(rule)) for rule in rules if "agent" not in rule.meta and not has_expired(rule.meta)]
    kept = dict.fromkeys(item for id_, item in items if id_ in shared or f"\n{item}\n" in block)
    return [line for item in kept for line in item.split("\n")]


def _item(rule: Memory) -> str:
    text = f"{rule.topic}: {rule.text}" if rule.topic else rule.text
    text = f"In {quoted(rule.scope)}: {text}" if rule.scope else text
    return "- " + printable(text).replace("<!--", "&lt;!--").replace("\n", "\n  ")


def block_lines(document: Document) -> tuple[int, int]:
    marks = [
        (at, found[1]) for at, line in enumerate(document.lines) if (found := re.match("<!-- ice:(begin|end)", line))
    ]
    if marks and [name for _, name in marks] != ["begin", "end"]:
        raise IceError("The ice markers in AGENTS.md do not pair up, so it was left alone.", "Delete the block.")
    return (marks[0][0], marks[1][0] + 1) if marks else (len(document.lines), len(document.lines))


def keep_current(folder: Folder, path: Path | None) -> None:
    """Keep the block in this file current from now on, or with None stop doing so."""
    if path is None:
        folder.inside(_TARGET).unlink(missing_ok=True)
    else:
        is_beside = folder.project == path.parent
        write_atomically(folder.inside(_TARGET), bytes(Path(path.name) if is_beside else path))


def refresh(folder: Folder) -> str | None:
    """Update the block of rules. Return a notice if that could not be done."""
    if not (target := folder.read(_TARGET)):
        return None
    path = ((folder.project or folder.root.parent) / target.decode("utf-8", "surrogateescape")).resolve()
    try:
        old = path.read_bytes()
        if len(set(block_lines(Document(path.name, old)))) == 2 and (new := with_block(folder, old, False)) != old:
            write_atomically(path, new)
    except (OSError, IceError) as error:
        return f"{path} is not kept current ({error}). Run `ice connect agents-md`, or add --remove."
    return None
