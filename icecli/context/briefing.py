"""What an agent should know before any question is asked."""

import heapq
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import accumulate, zip_longest

from icecli.base.encoding import one_line
from icecli.base.files import template
from icecli.base.report import count
from icecli.context import conversation, pinned
from icecli.context.budget import Packer
from icecli.context.handoff import left_off
from icecli.context.item import Item, from_hit
from icecli.context.recall import vetted
from icecli.context.request import Request
from icecli.index.database import IndexUnwritable
from icecli.index.embedding import embed_for_reading
from icecli.index.files import Files
from icecli.index.index import MAP_KEY
from icecli.index.notes import Notes
from icecli.index.store import Store
from icecli.retrieval.filters import SearchFilter
from icecli.retrieval.notes import note_hit, visible, with_newer_notes
from icecli.retrieval.symbols import most_used
from icecli.workspace import roles
from icecli.workspace.files import Workspace

_NOTE_KINDS = ("preference", "decision", "fact", "procedure", "note")
_NOTES_PER_KIND = 60
_MOST_SCOPES = 60
_MAP_FOLDERS = 30
_NAMES_PER_FOLDER = 6
_MAP_DEFINITIONS = 50
_DEFINITIONS_PER_FILE = 3
_WEIGHED_CHUNKS = 6000
_ROLE_WEIGHT = {roles.SOURCE: 1.0, roles.BUILT: 0.0}


def add_briefing(store: Store, request: Request, packer: Packer) -> None:
    """Add the handoff, the most important notes and a map of the workspace."""
    current, first = request.conversation, len(packer.chosen)
    has_begun = bool(current and store.index.turns.latest_spoken(current, 1))
    has_handoff = any(item.section == "last" for item in packer.chosen)
    if current and not request.policy.is_whole_prompt:  # After a compaction, an agent needs its own digest.
        packer.fill(conversation.digest(store, current), share=0.3)
        packer.fill_in_order(conversation.tool_results(store, current, 2), share=0.25)
        packer.fill([Item("keeping", "", "guide", one_line(template("prompts/keeping.md")), "briefing")], share=0.3)
    folders = workspace_map(store)
    packer.fill(pinned.scopes(store, request.agent)[:_MOST_SCOPES], share=0.3)
    packer.fill(awaiting_review(store.notes))
    if not (has_begun or has_handoff):
        packer.fill(left_off(store, current), share=0.5)
    recalled = {item.id for item in packer.chosen[:first]}
    notes = [note for note in vetted(store, important_notes(store, request.agent)) if note.id not in recalled]
    notes = [note for note in notes if not request.seen.has(note)]
    packer.fill(notes, share=0.7 if folders else 1.0)
    packer.fill(folders)


def important_notes(store: Store, agent: str | None) -> list[Item]:
    """Return the most important notes, taken from each kind in turn, so that no kind crowds out the others."""
    columns, filters = [], SearchFilter(agent=agent)
    for vault in (store, *store.parents):
        notes, section = vault.notes, "global notes" if vault.is_global and vault.is_parent else "notes"
        if len(notes.vectors) < len(notes.words):  # A newer note is found by its meaning.
            embed_for_reading(vault, vault.notes_index)
        for kind in _NOTE_KINDS:
            rows = [row for row in notes.weightiest(kind, _NOTES_PER_KIND) if visible(vault, row, filters)]
            hits = [note_hit(vault, row, 0.0, f"important {kind}") for row in rows]
            hits = with_newer_notes(vault, notes, hits, filters, _NOTES_PER_KIND)
            columns.append([from_hit(hit, section) for hit in hits])
    return [item for row in zip_longest(*columns) for item in row if item]


def awaiting_review(notes: Notes) -> list[Item]:
    waiting = notes.counts().get("inbox", 0)
    text = f"{count(waiting, 'memory awaits', 'memories await')} review in INBOX.md."
    return [Item("unreviewed", "", "inbox", text, "briefing")] if waiting else []


def workspace_map(store: Store) -> list[Item]:
    """Return the folders that matter most, each with its size, its chief files and their most used definitions.

    It takes long to draw, so the index keeps it until a file changes.
    """
    workspace, index = Workspace(store), store.index
    prefixes = {key: workspace.prefix(source) for key, source in workspace.sources.items()}
    drawn_for = [index.files.version(), prefixes]
    kept_for, lines = index.get(MAP_KEY) or (None, [])
    if kept_for != drawn_for:
        lines = _draw_map(index.files, prefixes)
        if lines and not index.is_shared:
            with suppress(IndexUnwritable), index.writing(0):  # A reader does not wait.
                if index.files.version() == drawn_for[0]:  # Else it may name what was purged meanwhile.
                    index.put(MAP_KEY, [drawn_for, lines])
    return [Item("workspace", "", "folder", text, "map", path=folder) for folder, text in lines]


def _draw_map(indexed: Files, prefixes: dict[str, str]) -> list[tuple[str, str]]:
    """Return each folder and its line."""
    files = [
        (id_, prefixes[source] + path, role, size)
        for id_, source, path, role, size in indexed.sizes()
        if source in prefixes and not roles.is_boilerplate(path)
    ]
    used = most_used(indexed, _nearest_the_top(files))
    uses = {id_: sum(weight for weight, _ in names[:_DEFINITIONS_PER_FILE]) for id_, names in used.items()}
    # Taken together, use counts for three times as much as size.
    per_use = 3 * sum(size for id_, _, _, size in files if id_ in uses) / (sum(uses.values()) or 1)
    least = min(heapq.nlargest(_MAP_DEFINITIONS, (weight for names in used.values() for weight, _ in names)), default=0)
    weight: dict[str, float] = defaultdict(float)
    total: Counter[str] = Counter()
    direct = defaultdict(list)
    for id_, path, role, size in files:
        folder, _, name = path.rpartition("/")
        importance = size * _ROLE_WEIGHT.get(role, 0.02) + per_use * uses.get(id_, 0)
        readme_bonus = 1e6 if not folder and roles.stem(name) == "readme" else 0  # The top README is listed first.
        if named := id_ in used and [each for use, each in used[id_][:_DEFINITIONS_PER_FILE] if use >= least]:
            name = f"{name} ({', '.join(named)})"
        direct[folder].append(((-readme_bonus, -uses.get(id_, 0), -importance), name))
        weight[folder] += importance
        total[folder] += 1
    for folder, own_weight, own_total in [(folder, weight[folder], total[folder]) for folder in direct]:
        while folder:
            folder = folder.rpartition("/")[0]
            weight[folder] += own_weight
            total[folder] += own_total
    ranked = sorted(total, key=lambda folder: (-weight[folder], folder))
    top = [folder for folder in ranked if "/" not in folder][: _MAP_FOLDERS // 2]
    deeper = [f for f in ranked if "/" in f and f in direct and weight[f] >= weight[""] / 100][
        : _MAP_FOLDERS - len(top)
    ]
    return [(folder, _folder_line(folder, total[folder], direct[folder])) for folder in top + deeper]


def _nearest_the_top(files: list[tuple[int, str, str, int]]) -> list[int]:
    """Return as many source files as can be weighed quickly."""
    source = sorted((path.count("/"), path, id_, size) for id_, path, role, size in files if role == roles.SOURCE)
    totals = accumulate(size for *_, size in source)
    return [id_ for (_, _, id_, _), total in zip(source, totals, strict=True) if total <= _WEIGHED_CHUNKS]


def _folder_line(folder: str, files: int, direct: list[tuple[tuple[float, float, float], str]]) -> str:
    names = [name for _, name in sorted(direct)[:_NAMES_PER_FOLDER]]
    listed = f": {', '.join(names)}{', …' if len(direct) > len(names) else ''}" if names else ""
    return f"{folder or '.'}/ ({count(files, 'file')}){listed}"
