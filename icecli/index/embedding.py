"""Downloads the encoder, and fills in missing vectors for as long as the caller allows."""

import math
import re
import time
from collections.abc import Callable, Iterator
from functools import partial

from icecli.base.errors import IceError
from icecli.base.files import ice_home
from icecli.base.report import Reporter
from icecli.base.terms import split_word, words
from icecli.index.database import IndexUnwritable, Vectors
from icecli.index.files import ROLES
from icecli.index.index import Index
from icecli.index.refresh import READER_WAIT_SECONDS
from icecli.index.store import Store
from icecli.models.encoder import download_encoder, installed_encoder
from icecli.models.tokens import download_tokenizer, has_tokenizer
from icecli.vault.folder import Folder
from icecli.vault.sources import load_sources

EMBED_MODES = ("auto", "all", "none")

_BATCH = 256
_CARD_TOKENS = 48
_NOTES_PER_READ = 128  # A fraction of a second. Words find the rest, until later reads reach them.
_SHORT_TURN = 60
_TURNS_PER_READ = 32
_PASSAGES_PER_READ = 32
_TURN_TOKENS = 160
_RETRY_SECONDS = 3600

Batch = list[tuple[int, str]]


def fetch_models(reporter: Reporter, *, encoder: bool = True, insist: bool = True) -> None:
    """Download what is missing. Without `insist`, a recent failure is not tried again."""
    if has_tokenizer() and (not encoder or installed_encoder()):
        return
    failed = ice_home() / "download-failed"
    if not insist and failed.exists() and time.time() - failed.stat().st_mtime < _RETRY_SECONDS:
        return
    try:
        reporter.progress("Downloading the encoder (25 MB, once)", 0, 0)
        if encoder:
            download_encoder()
        download_tokenizer()
    except IceError as error:
        effect = "tokens are estimated" if installed_encoder() or not encoder else "search uses words only"
        reporter.notice_once(f"{error.problem} For now {effect}; `ice ingest` tries again.")
        failed.parent.mkdir(parents=True, exist_ok=True)
        failed.touch()


def seconds_for(folder: Folder, mode: str) -> float:
    return {"all": math.inf, "auto": folder.config().embed_seconds, "none": 0}[mode]


def embed_missing(store: Store, seconds: float, *, files: bool = True, stopped: Callable[[], bool] = bool) -> None:
    """Embed for up to `seconds`: memory first, then source code, then tests and docs. Each batch is saved."""
    index = store.index
    index.turns.passages.add_missing()
    loaded = store.encoder() if seconds and (_missing(index, files) or _has_other_encoder(index)) else None
    if not loaded:
        return
    identity, encoder = loaded
    _claim(store.reporter, index, identity)
    missing = _missing(index, files)
    if not missing:
        return
    done = 0
    deadline = time.monotonic() + seconds
    for vectors, batch, max_tokens in _waiting(store, files):
        _save(index, identity, vectors, batch, encoder.encode([text for _, text in batch], max_tokens))
        done += len(batch)
        store.reporter.progress("Embedding", done, missing)
        if time.monotonic() > deadline or stopped():
            return


def embed_for_reading(store: Store, index: Index) -> None:
    """Embed new notes and turns before a search. The limit is a count, not a time, so results are repeatable."""
    loaded = store.encoder()
    if not loaded:
        return
    identity, encoder = loaded
    try:
        _claim(store.reporter, index, identity, READER_WAIT_SECONDS)
        if len(index.notes.vectors) < len(index.notes.words):
            batch = index.notes.unembedded(0, _BATCH if index.is_stand_in else _NOTES_PER_READ)
            encoded = encoder.encode([text for _, text in batch])
            _save(index, identity, index.notes.vectors, batch, encoded, READER_WAIT_SECONDS)
        if 0 < (missing := index.turns.spoken_count() - len(index.turns.vectors)) <= _TURNS_PER_READ:
            batch = _turn_texts(index, 0, missing)
            encoded = encoder.encode([text for _, text in batch], _TURN_TOKENS)
            _save(index, identity, index.turns.vectors, batch, encoded, READER_WAIT_SECONDS)
        passages = index.turns.passages
        if 0 < (missing := len(passages) - len(passages.vectors)) <= _PASSAGES_PER_READ:
            batch = passages.unembedded(0, missing)
            encoded = encoder.encode([text for _, text in batch], _TURN_TOKENS)
            _save(index, identity, passages.vectors, batch, encoded, READER_WAIT_SECONDS)
    except IndexUnwritable:
        return  # Readers never wait; words find those notes meanwhile.


def _missing(index: Index, files: bool) -> int:
    memory = len(index.notes.words) - len(index.notes.vectors) + index.turns.spoken_count() - len(index.turns.vectors)
    memory += len(index.turns.passages) - len(index.turns.passages.vectors)
    chunks = len(index.files.words) - len(index.files.vectors)
    return memory + chunks if files else memory


def _has_other_encoder(index: Index) -> bool:
    installed = installed_encoder()
    return bool(installed and index.get("encoder") != installed[0])


def _claim(reporter: Reporter, index: Index, identity: str, wait: float = 120) -> None:
    if index.get("encoder") != identity:
        with index.writing(wait):
            if index.use_encoder(identity):
                reporter.notice("The encoder has changed, so the old vectors are dropped. Run `ice ingest`.")


def _save(index: Index, identity: str, vectors: Vectors, batch: Batch, encoded: list[bytes], wait: float = 120) -> None:
    with index.writing(wait):
        if index.get("encoder") == identity:  # Another process may have changed it.
            vectors.add([(id_, vector) for (id_, _), vector in zip(batch, encoded, strict=True)])


def _waiting(store: Store, files: bool) -> Iterator[tuple[Vectors, Batch, int]]:
    def cards(source: str, role: str, after: int, limit: int) -> Batch:
        rows = index.files.unembedded(source, role, after, limit)
        return [(id_, _card_text(path, card)) for id_, path, card in rows]

    index = store.index
    sources = [source.key for source in load_sources(store.folder) if files and source.embed != "none"]
    yield from ((index.notes.vectors, batch, 256) for batch in _pages(index.notes.unembedded))
    yield from ((index.turns.vectors, batch, _TURN_TOKENS) for batch in _pages(partial(_turn_texts, index)))
    passages = index.turns.passages
    yield from ((passages.vectors, batch, _TURN_TOKENS) for batch in _pages(passages.unembedded))
    for role in ROLES:
        for source in sources:
            for batch in _pages(partial(cards, source, role)):
                yield index.files.vectors, batch, _CARD_TOKENS


def _turn_texts(index: Index, before: int, limit: int) -> Batch:
    """Return turns to embed. A short one gets the end of the turn before it, since a reply means little alone."""
    rows = index.turns.unembedded(before or 2**62, limit)
    return [(id_, f"{text} {earlier}" if len(text) < _SHORT_TURN else text) for id_, text, earlier in rows]


def _pages(fetch: Callable[[int, int], Batch]) -> Iterator[Batch]:
    after = 0
    while batch := fetch(after, _BATCH):
        yield batch
        after = batch[-1][0]


def _card_text(path: str, card: str) -> str:
    """Return the short, plain-word summary of a chunk that the encoder reads in its place."""
    place = "/".join(path.split("/")[-3:]).rpartition(".")[0] or path
    return (
        " ".join(part for word in words(place) for part in split_word(word))
        + ": "
        + re.sub(r"\w+", lambda word: " ".join(split_word(word[0])), card)
    )
