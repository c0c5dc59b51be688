"""`ice status`: counts, health and what to do next; and `--check`, which trusts no stamp and reads everything again."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from icecli.base.errors import IceError
from icecli.base.git import enclosing_root, main_checkout
from icecli.base.report import count, recent_faults
from icecli.base.system import quote, shortest_path
from icecli.checks.guard import checked_rules, count_refusals
from icecli.index.recovery import rebuild
from icecli.index.refresh import rows_of, sync_conversation, sync_turns
from icecli.index.store import Store
from icecli.learning.compact import count_uncompacted
from icecli.models.encoder import installed_encoder
from icecli.retrieval.notes import stale_notes
from icecli.sdk.connections import Connection, connections
from icecli.vault import accidents
from icecli.vault.folder import Folder
from icecli.vault.layout import FILE_KINDS
from icecli.vault.repository import Repository
from icecli.vault.sources import Source, load_sources
from icecli.workspace.files import old_scans
from icecli.workspace.ingest import scan_all

_EMBEDDED_BY_A_SEARCH = 32  # So few turns or passages need no step of the user's.


@dataclass(frozen=True)
class CuratorUse:
    """Today's use, over all vaults. `waiting` counts this vault's conversations that the model is still to read."""

    model: str | None
    calls: int
    tokens: int
    background_calls: int
    daily_cap: int
    waiting: int
    failure: str | None


@dataclass(frozen=True)
class Status:
    """`sources` maps each ingested folder to the time of its last whole scan; `stale`, a note's id to the reason.

    `passages` are the parts of long turns. `uncompacted` counts the conversations that wait for `compact`.
    """

    path: str
    memories: dict[str, int]
    sources: dict[str, str | None]
    files: int
    chunks: int
    vectors: int
    conversations: int
    turns: int
    turn_vectors: int
    encoder: str | None
    store: str
    index_bytes: int
    stale: dict[str, str]
    faults: tuple[str, ...]
    advice: tuple[str, ...]
    agents: tuple[Connection, ...] = ()
    curator: CuratorUse | None = None
    passages: int = 0
    passage_vectors: int = 0
    uncompacted: int = 0
    checked_rules: int = 0
    refusals: int = 0


def status(store: Store) -> Status:
    index, stale = store.index, stale_notes(store)
    sources = [] if index.is_stand_in else load_sources(store.folder)
    installed = installed_encoder()
    encoder = installed[0] if installed else None
    has_vectors = index.get("encoder") == encoder
    scanned = {str(source.root): index.get(f"scanned:{source.key}") for source in sources}
    advice = [source.missing_notice() for source in sources if not source.root.is_dir()]
    advice += [f"The ingest of {root} did not finish. Run `ice ingest`." for root, at in scanned.items() if not at]
    advice += accidents.warnings(store.folder, FILE_KINDS)
    advice += old_scans(store.folder, store.index)
    curator = _curator_use(store.folder.root)
    found = Status(
        path=str(store.folder.root),
        memories=store.notes.counts(),
        sources=scanned,
        files=len(index.files.file_words),
        chunks=len(index.files.words),
        vectors=len(index.files.vectors) if has_vectors else 0,
        conversations=len(index.turns.conversations()),
        turns=index.turns.spoken_count(),
        turn_vectors=len(index.turns.vectors) if has_vectors else 0,
        encoder=encoder,
        store="postgres" if index.is_shared else "sqlite",
        index_bytes=sum(path.stat().st_size for path in store.index_path.parent.glob("index.db")),
        stale=stale,
        faults=tuple(recent_faults(store.folder.root)),
        advice=tuple(advice),
        agents=tuple(connections(store.folder.root, _projects(store.folder.project))),
        curator=curator,
        passages=len(index.turns.passages),
        passage_vectors=len(index.turns.passages.vectors) if has_vectors else 0,
        uncompacted=count_uncompacted(index.turns, store.ledger, by_model=bool(curator.model)),
        checked_rules=len(checked_rules(store.folder)),
        refusals=count_refusals(store.folder),
    )
    return replace(found, advice=(*advice, *_next_steps(store, found, sources)))


def _next_steps(store: Store, found: Status, sources: list[Source]) -> Iterator[str]:
    """The most useful first. The global vault belongs to no project, so it needs neither files nor an agent."""
    if found.uncompacted:
        reader = f", which calls {found.curator.model}" if found.curator and found.curator.model else ""
        yield f"{count(found.uncompacted, 'conversation waits', 'conversations wait')} for `ice compact`{reader}."
    if "inbox" in found.memories:
        yield f"{count(found.memories['inbox'], 'memory waits', 'memories wait')} for `ice review`."
    if store.index.is_stand_in:
        yield "The index cannot be opened, so files and conversations are not counted here."
    elif not (sources or found.chunks or store.is_global):
        yield "Index your project with `ice ingest .`"
    missing_in_talk = max(found.turns - found.turn_vectors, found.passages - found.passage_vectors)
    if not found.encoder:
        yield "The encoder is not downloaded, so search uses words only. `ice ingest` fetches it."
    elif found.vectors < found.chunks or missing_in_talk > _EMBEDDED_BY_A_SEARCH:
        yield f"Some text is found by words only. `{_embedding_command(sources)}` finishes its vectors."
    if not (found.agents or store.is_global):
        yield "No coding agent is connected. `ice connect` offers those installed."


def _embedding_command(sources: list[Source]) -> str:
    """A folder that was ingested with no vectors gets none until it is named again."""
    paths = [source.root / next(iter(source.parts)) for source in sources if source.embed == "none" and source.parts]
    named = [shortest_path(path) for path in paths if path.exists()]
    return quote("ice", "ingest", *(f"./{n}" if n.startswith("-") else n for n in named), "--embed", "all")


def _curator_use(vault: Path) -> CuratorUse:
    from icecli.learning.background import count_waiting
    from icecli.models import catalog, usage

    day, failure = usage.today(), usage.last_failure()
    try:
        model = catalog.curator_name(vault)
    except IceError as error:
        model, failure = None, str(error)
    return CuratorUse(
        model, day.calls, day.tokens, day.background_calls, usage.daily_cap(), count_waiting(vault), failure
    )


def _projects(project: Path | None) -> list[Path]:
    """Where agents' settings may be. A worktree has its own, and a vault that is kept elsewhere has no project."""
    here = enclosing_root(Path.cwd()) or Path.cwd()
    if project is None:
        return [here]
    return [here, project] if main_checkout(here) == project else [project]


def verify(store: Store) -> list[str]:
    """Compare the repository and the index with the files, repair them, and return what was wrong."""
    return [*_verify_repository(store.folder), *_verify_index(store)]


def _verify_repository(folder: Folder) -> list[str]:
    repository = Repository(folder.root)
    if obstacle := repository.obstacle():
        return [obstacle.problem]  # The advice has the remedy.
    with folder.lock():
        return list(filter(None, [repository.return_to_branch()]))


def _verify_index(store: Store) -> list[str]:
    store.require_index()
    store.reporter.progress("Checking the index", 0, 0)
    if not store.index.is_sound():
        rebuild(store, scan_all)
        return ["The index was damaged, and has been rebuilt."]
    wrong = {
        "vault file": _verify_notes(store),
        "conversation": _verify_turns(store),
        "ingested file": _verify_files(store),
    }
    return [f"Repaired {count(number, what)} that the index had wrong." for what, number in wrong.items() if number]


def _verify_notes(store: Store) -> int:
    notes = store.notes
    actual = {path: rows_of(store.folder, store.reporter, path) for path in store.folder.stamps()}
    wrong = [path for path, rows in actual.items() if notes.in_file(path) != rows]
    with store.index.writing():
        for path in wrong:
            notes.put(path, 0, actual[path])
    return len(wrong)


def _verify_turns(store: Store) -> int:
    sync_turns(store, wait=120)
    turns, wrong = store.index.turns, 0
    for id_ in store.ledger.extents():
        with store.folder.lock(), store.index.writing():
            if [row.turn for row in turns.between(id_, 0, 2**31 - 1)] != store.ledger.turns(id_):
                turns.remove_conversation(id_)
                sync_conversation(store.index.turns, store.ledger, id_)
                wrong += 1
    return wrong


def _verify_files(store: Store) -> int:
    with store.index.writing():
        store.index.files.distrust_stamps()
    return sum(scan.indexed + scan.removed for scan in scan_all(store))
