"""Copies into the vault what coding agents have noted for themselves about this project. Their files are only read."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from icecli.agents import KNOWN_AGENTS
from icecli.agents.agent import MemoryFile
from icecli.base.clock import to_minute
from icecli.base.encoding import repair
from icecli.base.git import checkouts
from icecli.base.ids import make_id
from icecli.base.secrets import redact
from icecli.index.store import Store
from icecli.memory.editor import editing
from icecli.vault.document import Document, Memory
from icecli.vault.history import BACKGROUND
from icecli.vault.layout import AGENT_MEMORY, NOTES

_FRONT_MATTER = re.compile(r"(?s)\s*---\n(.*?)\n---(?:\n|\Z)")
_INDEX_LINE = re.compile(r"\[[^\]]*\]\([^)]*\.md\)")  # It points to a note that is read from its own file.


def find_memory_files(project: Path) -> list[tuple[str, MemoryFile]]:
    """Return each file, after the name of the agent that wrote it."""
    folders = checkouts(project)
    return [(agent.name, file) for agent in KNOWN_AGENTS for file in agent.memory_files(folders)]


def import_memories(store: Store, *, background: bool = False) -> list[Memory]:
    """Make the vault's copies follow the agents' files, and return those that are new or changed. None is pinned."""
    files = find_memory_files(store.folder.project) if store.folder.project else []
    wanted = {id_: (text, meta) for agent, file in files for id_, text, meta in _notes(agent, file)}
    read = {_name(file.path) for _, file in files}

    def is_stale(copy: Memory) -> bool:
        """Compare the source with its digest, and not with the copy, which the user may have edited."""
        if copy.id in wanted:
            return copy.meta.get("digest") != wanted[copy.id][1]["digest"]
        source = copy.meta.get("file", "")  # One that is merely not found may be in a home that a variable has moved.
        is_copy = copy.meta.get("by", "").startswith(AGENT_MEMORY)
        return is_copy and (source in read or not Path(source).expanduser().exists())

    with editing(store, "import") as editor:
        stale = {copy.id: copy for copy in editor.change.document(NOTES).memories() if is_stale(copy)}
        editor.remove(*stale.values())
        added = [
            editor.add(text, "fact", meta, id_, settle=False)
            for id_, (text, meta) in wanted.items()
            if not editor.is_forgotten(text, id_) and (id_ in stale or not editor.knows(id_, text, meta["at"]))
        ]
        editor.change.subject = "agents' memories"
        editor.change.trailers |= {BACKGROUND: "yes"} if background else {}
    return added


def _notes(agent: str, file: MemoryFile) -> Iterator[tuple[str, str, dict[str, str]]]:
    """Yield each note's id, text and mark. A file with front matter is one note, and keeps its id when it is edited."""
    source, markdown = _name(file.path), redact(file.text)
    if header := _FRONT_MATTER.match(markdown):
        notes = {file.path.name: markdown[header.end() :].strip()}
    else:
        blocks = Document("notes/agent.md", markdown.encode()).memories()
        lines = [f"{each.topic}: {each.text}" if each.topic else each.text for each in blocks]
        notes = {each.text: line for each, line in zip(blocks, lines, strict=True) if not _INDEX_LINE.match(each.text)}
    for key, text in notes.items():
        if text:
            at = to_minute(datetime.fromtimestamp(file.path.stat().st_mtime, UTC))
            meta = {"at": at, "by": AGENT_MEMORY + agent, "said": "assistant", "file": source, "digest": make_id(text)}
            yield make_id(AGENT_MEMORY, agent, key), text, meta


def _name(path: Path) -> str:
    return repair(str(Path("~", path.relative_to(Path.home())) if path.is_relative_to(Path.home()) else path))
