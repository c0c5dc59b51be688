"""Works out what the index keeps of each file (its chunks, their terms and definitions), on every core.

Workers are plain child processes: `multiprocessing` would run the calling program's main module again.
"""

import os
import pickle
import queue
import re
import signal
import subprocess
import sys
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from icecli.base.errors import IceError
from icecli.base.terms import VERSION, index_terms, symbol_term, words
from icecli.index.files import CARD_NAME_CHARS, NewChunk, NewFile
from icecli.index.packed import distinct, term_codes, text_codes
from icecli.workspace import roles
from icecli.workspace.chunk import Chunk, document_chunks, other_names, split_into_chunks
from icecli.workspace.definitions import outline
from icecli.workspace.read import Skipped, document_checksum, read_file

_CARD_CHARS = 160
_MOST_NAMES = 12
# Each choice starts with a plain character, which lets the engine skip ahead.
_COMMENT = re.compile(r'(?:"""|\'\'\'|/\*+|//|#:? |\n \* |-- )\s*([A-Za-z][^\n]{11,})')
_LICENCE = re.compile(r"(?i)copyright|licen[sc]e|spdx")

_MOST_WORKERS = 4  # More would only wait for the one writer.
_AHEAD = 24


class FileJob(NamedTuple):
    root: Path
    path: str
    stamp: int
    known_checksum: str
    parse: bool
    keep_text: bool = False
    pack: bool = False  # For the packed word index, which takes huge passes.


class _Described(NamedTuple):
    """A chunk, before its words become terms."""

    start_line: int
    end_line: int
    card: str
    names: str
    symbols: list[str]
    text: str


def analyse(job: FileJob) -> NewFile | None:
    """Read and analyse a file. Return None if its bytes are the ones already indexed."""
    is_converted = roles.extension(job.path) in roles.CONVERTED
    try:
        if is_converted and job.known_checksum and document_checksum(job.root, job.path) == job.known_checksum:
            return None
        content = read_file(job.root, job.path, job.known_checksum)
    except Skipped as skip:
        return NewFile(job.path, job.stamp, skipped=str(skip))
    if content.checksum == job.known_checksum:
        return None
    lines = content.lines
    title = job.path.rpartition(".")[0] if roles.extension(job.path) else job.path
    titles = [title, names] if (names := other_names(job.path, content)) else [title]
    prose = content.is_converted or roles.is_prose(job.path)
    pieces = document_chunks(job.path, content, coarse=not job.parse)
    pieces = pieces or split_into_chunks(lines, outline(job.path, lines, job.parse), coarse=not job.parse)
    described = [_describe(chunk, lines, prose, content.caption(chunk.start + 1)) for chunk in pieces]
    file = NewFile(job.path, job.stamp, roles.stem(job.path), roles.role(job.path), content.checksum)
    file.text = content.to_json() if job.keep_text or is_converted else ""
    if job.pack:
        _add_codes(file, titles, described)
    else:
        _add_terms(file, titles, described, thin=not job.parse)
    return file


def _add_terms(file: NewFile, titles: list[str], described: list[_Described], thin: bool) -> None:
    file.title_terms = " ".join(map(index_terms, titles))
    for start_line, end_line, card, names, symbols, text in described:
        name_terms = " ".join(dict.fromkeys(index_terms(names).split()))
        title, body = f"{file.title_terms} {name_terms} {' '.join(symbols)}", index_terms(text)
        file.chunks.append(NewChunk(start_line, end_line, card, title, _thinned(body) if thin else body))
    body = " ".join(chunk.body_terms for chunk in file.chunks)
    file.body_terms = _thinned(body) if thin else body


def _add_codes(file: NewFile, titles: list[str], described: list[_Described]) -> None:
    file.title_codes = b"".join(map(text_codes, titles))
    for start_line, end_line, card, names, symbols, text in described:
        title = file.title_codes + distinct(text_codes(names)) + term_codes(symbols)
        file.chunks.append(NewChunk(start_line, end_line, card, "", "", title, text_codes(text)))


def _thinned(terms: str) -> str:
    """Drop most repeats of each term.

    BM25 gains little from them, and a huge tree's index would be as large as its text.
    """
    return "".join([f"{term} " * times.bit_length() for term, times in Counter(terms.split()).items()])


def _describe(chunk: Chunk, lines: list[str], prose: bool, caption: list[str]) -> _Described:
    text = "\n".join(caption + lines[chunk.start : chunk.end])
    names = list(dict.fromkeys(filter(None, (chunk.inside, *(entry.name for entry in chunk.entries)))))
    is_table = len(names) > _MOST_NAMES  # Such as register definitions: the body has each name already.
    defined = [entry.name for entry in chunk.entries if entry.is_symbol]
    qualified = [".".join(name.split(".")[-2:]) for name in defined if "." in name]
    versions = VERSION.findall(" ".join(entry.name for entry in chunk.entries)) if prose else []
    symbols = list(map(symbol_term, [name.rpartition(".")[2] for name in defined] + qualified + versions))
    summary = _first_words(text, names) if prose or not names else ""
    card = f"{', '.join(names[:4])[:CARD_NAME_CHARS]}; {summary if prose else _first_comment(text) or summary}"
    titled = "" if is_table else " ".join(names)
    return _Described(chunk.start + 1, chunk.end, card[:_CARD_CHARS], titled, symbols, text)


def _first_comment(text: str) -> str:
    found = _COMMENT.search(text)
    return found[1].rstrip("\"'*/ ") if found and not _LICENCE.search(found[1]) else ""


def _first_words(text: str, names: list[str]) -> str:
    return " ".join(words(text[:500].replace(names[0], "", 1) if names else text[:500]))


Results = list[tuple[FileJob, NewFile | None]]


def analyse_all(batches: Sequence[list[FileJob]]) -> Iterator[Results]:
    """Yield the results in the order given. Stopping early ends the workers."""
    if len(batches) < 3:
        yield from ([(job, analyse(job)) for job in batch] for batch in batches)
        return
    workers = [_Worker() for _ in range(min(_MOST_WORKERS, os.cpu_count() or 1))]
    idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def run(batch: list[FileJob]) -> Results:
        worker = idle.get()
        try:
            return worker.run(batch)
        finally:
            idle.put(worker)

    pool = ThreadPoolExecutor(len(workers))
    running: deque[Future[Results]] = deque()
    try:
        for batch in batches:
            running.append(pool.submit(run, batch))
            if len(running) > _AHEAD:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        for worker in workers:
            worker.stop()


class _Worker:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def run(self, batch: list[FileJob]) -> Results:
        try:
            return list(zip(batch, self._exchange(batch), strict=True))
        except (EOFError, BrokenPipeError, pickle.UnpicklingError) as error:
            self.stop()
            if len(batch) > 1:
                return [result for job in batch for result in self.run([job])]
            if batch[0].parse:  # A grammar can crash on a strange file.
                return self.run([batch[0]._replace(parse=False)])
            raise IceError(
                f"A worker died while reading {batch[0].path}.", "List it in .iceignore and ingest again."
            ) from error

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            with suppress(BrokenPipeError), self._process:
                self._process = None

    def _exchange(self, batch: list[FileJob]) -> list[NewFile | None]:
        if self._process is None:
            env = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
            command = [sys.executable, "-P", "-m", __name__]  # -P: the working folder is not ours to import.
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env)
        assert self._process.stdin and self._process.stdout
        pickle.dump(batch, self._process.stdin)
        self._process.stdin.flush()
        results: list[NewFile | None] = pickle.load(self._process.stdout)
        return results


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides.
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):  # The parent has gone.
        while True:
            pickle.dump([analyse(job) for job in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)
            sys.stdout.buffer.flush()
    os._exit(0)


if __name__ == "__main__":
    _serve()
