"""Looks up one thing by its id, or by its path and lines."""

import re
import textwrap
from dataclasses import replace
from pathlib import Path

from icecli.base.errors import IceError, NotFound
from icecli.base.ids import resolve_prefix
from icecli.base.turn import Turn
from icecli.conversations.instructions import all_instructions
from icecli.conversations.sessions import find_session
from icecli.index.turns import TurnRow
from icecli.retrieval.commit_hits import show_commit
from icecli.retrieval.entity import entity
from icecli.retrieval.hit import Hit
from icecli.retrieval.notes import note_hit
from icecli.retrieval.turns import turn_hit
from icecli.store.ledger import Ledger
from icecli.store.notes import current_notes
from icecli.store.store import Store
from icecli.store.turns import sync_turns
from icecli.vault.blocklist import Blocklist
from icecli.vault.document import Memory
from icecli.vault.layout import NOTE_KINDS
from icecli.workspace import roles
from icecli.workspace.files import NotIndexed, Workspace
from icecli.workspace.read import Skipped


def show(store: Store, reference: str, around: int, agent: str | None) -> Hit:
    sync_turns(store)
    notes = {
        row.key: (vault, row)
        for vault in (*store.parents, store)
        for row in reversed(current_notes(vault).notes.by_key_prefix(reference))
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
    rows = store.index.turns.between(row.conversation, row.position - around, row.position + around)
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
    """A file if there is one; else what is known about the name. A folder's name may be a service's too."""
    try:
        return _show_lines(store, reference)
    except IceError as error:
        if found := re.fullmatch(r"[^/:]{1,100}", reference) and entity(store, reference, agent):
            return found
        if any(reference in Blocklist(vault.folder).ids for vault in (store, *store.parents)):
            raise NotFound(
                f"{reference} was forgotten.",
                "Search for what is still known.",
                command_remedy="`ice log` lists each forget, and `ice undo` takes one back unless it was a purge.",
            ) from None
        if isinstance(error, NotIndexed):
            raise NotFound(
                f"No memory, conversation, indexed file or known name is called {reference!r}.",
                "Search for it: each hit has its id or path.",
                command_remedy="`ice search` and `ice list` show their names.",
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
