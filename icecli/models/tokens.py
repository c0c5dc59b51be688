"""Counts tokens. One fixed tokenizer measures every budget."""

import re
import threading
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from icecli.base.errors import IceError
from icecli.models import hub
from icecli.models.byte_pairs import load_piece_counter

TokenCounter = Callable[[str], int]

_loading = threading.Lock()
_REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
_FILE = "tokenizer.json"
_SHORT_WORD = r" (?:the|and|for|that|with|this|not|are|you|from|is|in|of|to|it|on|as|be|or|a)\b"
_CHARS_WITHOUT_LIBRARY = 400_000  # Counting more in Python would take as long as loading it.


def download_tokenizer() -> None:
    hub.download(_REPO, _FILE)


def has_tokenizer() -> bool:
    return hub.cached(_REPO, _FILE) is not None


def load_token_counter() -> TokenCounter:
    path = hub.cached(_REPO, _FILE)
    with _loading:
        return _counter(path) if path else estimate


def prepare_to_count_much() -> None:
    """For a process that stays: it loads the library now, and not in the middle of a request."""
    load_token_counter()(" " * (_CHARS_WITHOUT_LIBRARY + 1))


def estimate(text: str) -> int:
    """Never too low: a token is at least a byte, and these common words are one token each."""
    return len(re.sub(_SHORT_WORD, " ", text).encode("utf-8", "replace"))


class _Counter:
    """A short process need not wait for the library, and a long one gets its speed. The counts are the same."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._pieces = load_piece_counter(path)
        self._chars = 0

    def __call__(self, text: str) -> int:
        self._chars += len(text)
        pieces = self._pieces
        if pieces and self._chars <= _CHARS_WITHOUT_LIBRARY and (count := pieces.count(text)) is not None:
            return count
        self._pieces = None
        with _loading:
            library = _library(self._path)
        return library(text)


@lru_cache(maxsize=1)
def _counter(path: Path) -> TokenCounter:
    return _Counter(path)


@lru_cache(maxsize=1)
def _library(path: Path) -> TokenCounter:
    from tokenizers import Tokenizer

    try:
        tokenizer = Tokenizer.from_file(path).compile()
    except Exception as error:  # The library raises plain Exception.
        raise IceError(
            f"The tokenizer {path} cannot be loaded.", "Delete it, and `ice ingest` will download it again."
        ) from error
    return lambda text: len(tokenizer.encode(text, add_special_tokens=False))
