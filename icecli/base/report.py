"""How lower layers tell a front end what is going on, without printing."""

from collections.abc import Callable

OnNotice = Callable[[str], None]
OnProgress = Callable[[str, int, int], None]  # Stage, done, total (0 when unknown).
SEARCHABLE = "Preparing vectors"  # An ingest's words are saved. The total is the chunks that have no vector.
DUPLICATE = "That is in the vault already."  # The notice of a `remember` that changed nothing.


class Reporter:
    def __init__(self, on_notice: OnNotice | None = None, on_progress: OnProgress | None = None) -> None:
        self._on_notice = on_notice or _log
        self._on_progress = on_progress
        self._said: set[str] = set()

    def notice(self, message: str) -> None:
        self._on_notice(message)

    def notice_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self.notice(message)

    def progress(self, stage: str, done: int, total: int) -> None:
        if self._on_progress:
            self._on_progress(stage, done, total)


def _log(message: str) -> None:
    import logging

    logging.getLogger("icecli").warning(message)


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
