"""Keeps a marked block of the rules in a project's AGENTS.md, for agents that have no hooks."""

import re
from pathlib import Path

from icecli.base.clock import has_expired
from icecli.base.encoding import printable
from icecli.base.errors import IceError
from icecli.base.files import write_atomically
from icecli.vault.document import Document
from icecli.vault.folder import Folder
from icecli.vault.layout import RULES, VAULT_NAME
from icecli.vault.scope import quoted

BEGIN, END = "<!-- ice:begin (kept by `ice connect agents-md`; edit the vault's CONSTRAINTS.md) -->", "<!-- ice:end -->"
_TARGET = "local/agents-md"


def with_block(folder: Folder, data: bytes, remove: bool) -> bytes:
    """Every byte outside the block stays."""
    document = Document("AGENTS.md", data)
    start, end = block_lines(document)
    rules = [
        rule for rule in folder.document(RULES).memories() if "agent" not in rule.meta and not has_expired(rule.meta)
    ]
    titled = [f"{rule.topic}: {rule.text}" if rule.topic else rule.text for rule in rules]
    titled = [f"In {quoted(r.scope)}: {text}" if r.scope else text for r, text in zip(rules, titled, strict=True)]
    texts = [printable(text).replace("<!--", "&lt;!--") for text in titled]
    items = [line for text in texts for line in ("- " + text.replace("\n", "\n  ")).split("\n")]
    if remove:
        ends_the_file = 0 < start < end == len(document.lines)
        if ends_the_file and not document.lines[start - 1].strip():
            start -= 1  # The blank line that came with the block.
        document.splice(start, end, [])
    else:
        gap = [""] if 0 < start == end else []
        document.splice(start, end, [*gap, BEGIN, "## Rules", "", *items, END])
    return document.to_bytes()


def block_lines(document: Document) -> tuple[int, int]:
    marks = [
        (at, found[1]) for at, line in enumerate(document.lines) if (found := re.match("<!-- ice:(begin|end)", line))
    ]
    if marks and [name for _, name in marks] != ["begin", "end"]:
        raise IceError("The ice markers in AGENTS.md do not pair up, so it was left alone.", "Delete the block.")
    return (marks[0][0], marks[1][0] + 1) if marks else (len(document.lines), len(document.lines))


def keep_current(folder: Folder, path: Path | None) -> None:
    """From now on, or with None no longer."""
    if path is None:
        folder.inside(_TARGET).unlink(missing_ok=True)
    else:
        is_beside = folder.root == path.parent / VAULT_NAME
        write_atomically(folder.inside(_TARGET), bytes(Path(path.name) if is_beside else path))


def refresh(folder: Folder) -> str | None:
    """Returns a notice if it could not be done."""
    if not (target := folder.read(_TARGET)):
        return None
    path = (folder.root.parent / target.decode("utf-8", "surrogateescape")).resolve()
    try:
        old = path.read_bytes()
        if len(set(block_lines(Document(path.name, old)))) == 2 and (new := with_block(folder, old, False)) != old:
            write_atomically(path, new)
    except (OSError, IceError) as error:
        return f"{path} is not kept current ({error}). Run `ice connect agents-md`, or add --remove."
    return None
