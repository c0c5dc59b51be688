"""Counts, health and what to do next."""

from dataclasses import dataclass

from icecli.base.faults import recent_faults
from icecli.base.report import count
from icecli.models.encoder import installed_encoder
from icecli.store.freshness import old_scans
from icecli.store.notes import current_notes
from icecli.store.store import Store
from icecli.store.turns import sync_turns
from icecli.vault.sources import load_sources


@dataclass(frozen=True)
class Status:
    """`sources` maps each ingested folder to the time of its last whole scan; `stale`, a note's id to the reason."""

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


def status(store: Store, stale: dict[str, str]) -> Status:
    index = store.index
    sources = [] if index.is_stand_in else load_sources(store.folder)
    installed = installed_encoder()
    encoder = installed[0] if installed else None
    sync_turns(store)
    chunks, turns = len(index.files.words), index.turns.spoken_count()
    turn_vectors = len(index.turns.vectors) if index.get("encoder") == encoder else 0
    vectors = len(index.files.vectors) if index.get("encoder") == encoder else 0
    scanned = {str(source.root): index.get(f"scanned:{source.key}") for source in sources}
    advice = [source.missing_notice() for source in sources if not source.root.is_dir()]
    advice += [f"The ingest of {root} did not finish. Run `ice ingest`." for root, at in scanned.items() if not at]
    advice += old_scans(store)
    memories = current_notes(store).notes.counts()
    if "inbox" in memories:
        advice.append(f"{count(memories['inbox'], 'memory waits', 'memories wait')} for `ice review`.")
    if index.is_stand_in:
        advice.append("The index cannot be opened, so files and conversations are not counted here.")
    elif not (sources or chunks):
        advice.append("Index your project with `ice ingest .`")
    if not encoder:
        advice.append("The encoder is not downloaded, so search uses words only. `ice ingest` fetches it.")
    elif vectors < chunks or turn_vectors < turns - 32:
        advice.append("Some text is found by words only. `ice ingest --embed all` finishes its vectors.")
    return Status(
        path=str(store.folder.root),
        memories=memories,
        sources=scanned,
        files=len(index.files.file_words),
        chunks=chunks,
        vectors=vectors,
        conversations=len(index.turns.conversations()),
        turns=turns,
        turn_vectors=turn_vectors,
        encoder=encoder,
        store="postgres" if index.is_shared else "sqlite",
        index_bytes=sum(path.stat().st_size for path in store.index_path.parent.glob("index.db")),
        stale=stale,
        faults=tuple(recent_faults(store.folder.root)),
        advice=tuple(advice),
    )
