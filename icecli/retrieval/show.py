"""Looks up one thing: by its id, by its path and lines, or by the name of a person, service, page or symbol."""

import re
import textwrap
from dataclasses import replace
from itertools import islice
from pathlib import Path

from icecli.base.clock import local_date
from icecli.base.encoding import one_line
from icecli.base.errors import IceError, NotFound
from icecli.base.ids import resolve_prefix
from icecli.base.prose import is_narration
from icecli.base.turn import ASSISTANT, Turn
from icecli.conversations.sessions import all_instructions, find_session
from icecli.index.ledger import Ledger
from icecli.index.store import Store
from icecli.index.turns import TurnRow
from icecli.retrieval.commits import show_commit
from icecli.retrieval.filters import SearchFilter
from icecli.retrieval.hit import Hit
from icecli.retrieval.links import WIKILINK
from icecli.retrieval.notes import note_hit
from icecli.retrieval.search import search
from icecli.retrieval.symbols import find_definitions, find_uses
from icecli.retrieval.turns import turn_hit
from icecli.vault.blocklist import Blocklist
from icecli.vault.document import Memory
from icecli.vault.layout import NOTE_KINDS
from icecli.workspace import roles
from icecli.workspace.files import NotIndexed, Workspace
from icecli.workspace.read import Skipped

_SHOWN = {"Notes": 40, "Said": 8, "Defined in": 5}
_WHOLE_DEFINITIONS = 3
_MOST_USES = 30
_REACH = 50  # Spoken turns.


def entity(store: Store, name: str, agent: str | None) -> Hit | None:
    name = name.strip("[] ")
    pattern = re.compile(rf"(?<![A-Za-z0-9]){re.escape(name)}(?![A-Za-z0-9])", re.I)
    groups: dict[str, list[str]] = {heading: [] for heading in _SHOWN}
    links: list[str] = []
    for hit in search(store, name, 200, SearchFilter(vectors=False, agent=agent), file_limit=10):
        flag = f"[{hit.flag}] " if hit.flag else ""
        if hit.kind in ("code", "doc"):
            if hit._defines:
                groups["Defined in"].append(hit.id)
        elif hit.session and (pattern.search(hit.text) or pattern.search(hit.label)):
            groups["Said"].append(f"{hit.id}  {local_date(hit.time)}  {flag}{hit.label}: {one_line(hit.text, 160)}")
        elif hit.kind != "digest" and pattern.search(f"{hit.label} {hit.text}"):
            groups["Notes"].append(f"{hit.id}  {flag}{one_line(hit.text, 400)}")
            links += [link for link in WIKILINK.findall(hit.text) if not pattern.fullmatch(link)]
    if code := _code(store, name):
        del groups["Defined in"]
    lines = [
        line for heading, found in groups.items() if found for line in (heading, *_indented(found[: _SHOWN[heading]]))
    ]
    lines += ["Linked", *_indented([", ".join(dict.fromkeys(links))])] if links else []
    lines += code
    return Hit(name, "entity", str(store.folder.root), "", 0, 0, "\n".join(lines), 1.0, label=name) if lines else None


def _code(store: Store, name: str) -> list[str]:
    """Return the definitions of a name, and its callers."""
    workspace, files = Workspace(store), store.index.files
    defined = find_definitions(workspace, files, name)
    if not defined:
        return []
    places = [f"{workspace.label(file)}:{each.start}-{each.end}" for file, _, each in defined]
    lines = []
    for place, (_, text, each) in zip(places, defined[:_WHOLE_DEFINITIONS], strict=False):
        lines += [f"Defined in {place}", *_indented(text[each.start - 1 : each.end])]
    if others := places[_WHOLE_DEFINITIONS:]:
        lines += ["Also defined in", *_indented(others)]
    uses = list(islice(find_uses(workspace, files, defined, tests_only=False), _MOST_USES + 1))
    listed = [f"{workspace.label(use.file)}:{use.line}: {use.text}" for use in uses[:_MOST_USES]]
    listed += ["… and more"] if len(uses) > _MOST_USES else []
    return [*lines, "Called or used by", *_indented(listed or ["No use was found."])]


def _indented(lines: list[str]) -> list[str]:
    return [f"  {line}".rstrip() for line in lines]


def show(store: Store, reference: str, around: int, agent: str | None) -> Hit:
    notes = {
        row.key: (vault, row)
        for vault in (*store.parents, store)
        for row in reversed(vault.notes.by_key_prefix(reference))
        if vault is store or (row.kind in ("rule", *NOTE_KINDS) and not vault.withholds(row.meta))
    }
    turns = {row.turn.id: row for row in store.index.turns.by_key_prefix(reference)}
    instructions = {memory.id: memory for memory in all_instructions(store.ledger)}
    session = find_session(store, reference)
    id_ = resolve_prefix(reference, [*notes, *turns, *instructions, *filter(None, [session])]) or session
    if id_ is None:
        return show_commit(store, reference) or _show_named(store, reference, agent)
    if id_ in notes:
        return note_hit(*notes[id_], 1.0, "")
    if id_ in instructions:
        return _show_instruction(store.folder.root, instructions[id_])
    return (
        _show_turn(store, turns[id_], around)
        if id_ in turns
        else _show_conversation(store.folder.root, store.ledger, id_)
    )


def _show_instruction(root: Path, memory: Memory) -> Hit:
    time, session = memory.meta.get("at"), memory.meta["session"]
    return Hit(memory.id, memory.kind, str(root), memory.path, 0, 0, memory.text, 1.0, time=time, session=session)


def _show_turn(store: Store, row: TurnRow, around: int) -> Hit:
    hit = turn_hit(store.folder.root, row, 1.0, "")
    if not around or row.turn.size:
        return replace(hit, text=store.ledger.whole_text(row.turn))
    turns, reach = store.index.turns, max(around, _REACH)
    if row.spoken:  # An agent's tool calls and narration would fill the places of what was said.
        said = turns.spoken_between(row.conversation, row.spoken - reach, row.spoken + reach)
        said = [each for each in said if each == row or each.turn.role != ASSISTANT or not is_narration(each.turn.text)]
        at = said.index(row)
        rows = said[max(0, at - around) : at + around + 1]
    else:
        rows = turns.between(row.conversation, row.position - around, row.position + around)
    return replace(hit, text=_transcript([each.turn for each in rows], row.turn.id))


def _show_conversation(root: Path, ledger: Ledger, id_: str) -> Hit:
    turns, header = ledger.turns(id_), ledger.header(id_)
    place = str(root), f"local/turns/{id_}.jsonl", 1, len(turns)
    return Hit(id_, "session", *place, _transcript(turns), 1.0, label=header.title if header else "", session=id_)


def _transcript(turns: list[Turn], marked: str = "") -> str:
    blocks = []
    for turn in turns:
        more = f"\n({turn.size:,} characters in all: ice show {turn.id})" if turn.size else ""
        body = textwrap.indent(turn.text + more, "    ")
        pointer = "> " if turn.id == marked else ""
        blocks.append(f"{pointer}{turn.id}  {turn.time}  {turn.author}\n{body}")
    return "\n\n".join(blocks)


def _show_named(store: Store, reference: str, agent: str | None) -> Hit:
    """Show a file, or else what is known about the name, since a folder's name may be a service's too."""
    try:
        return _show_lines(store, reference)
    except IceError as error:
        if found := re.fullmatch(r"[^/:]{1,100}", reference) and entity(store, reference, agent):
            return found
        if any(reference in Blocklist(vault.folder).ids for vault in (store, *store.parents)):
            raise NotFound(
                f"{reference} was forgotten.",
                "`ice log` lists each forget, and `ice undo` takes one back unless it was a purge.",
            ) from None
        if isinstance(error, NotIndexed):
            raise NotFound(
                f"No memory, conversation, indexed file or known name is called {reference!r}.",
                "Search for it: each hit has its id or path.",
            ) from None
        raise


def _show_lines(store: Store, reference: str) -> Hit:
    span = re.fullmatch(r"(.+):(\d{1,9})(?:-(\d{1,9}))?", reference)
    workspace = Workspace(store)
    path = span[1] if span else reference
    files = workspace.under(path)
    if len(files) > 1:
        raise IceError(f"{path} covers {len(files)} files.", f"Name one, such as {workspace.label(files[0])}.")
    root, label = workspace.sources[files[0].source].root, workspace.label(files[0])
    try:
        content = workspace.current(files[0])
    except Skipped as skip:
        raise NotFound(f"{label} can no longer be read ({skip}).", "Run `ice ingest`.") from skip
    total = len(content.lines)
    start, end = (int(span[2]), int(span[3] or span[2])) if span else (1, total)
    if not 1 <= start <= min(end, total):
        raise IceError(f"{label} has no lines {start}-{end}.", f"Ask for lines within 1-{total}.")
    end = min(end, total)
    kind = roles.kind(files[0].role)
    text = content.text(start, end)
    return Hit(f"{label}:{start}-{end}", kind, str(root), files[0].path, start, end, text, 1.0, label=label)
