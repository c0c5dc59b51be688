"""Counts tokens. One fixed tokenizer measures every budget."""

import re
import threading
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from icecli.base.errors import IceError
from icecli.models import hub

TokenCounter = Callable[[str], int]

_loading = threading.Lock()
_REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
_FILE = "tokenizer.json"
_SHORT_WORD = r" (?:the|and|for|that|with|this|not|are|you|from|is|in|of|to|it|on|as|be|or|a)\b"


def download_tokenizer() -> None:
    hub.download(_REPO, _FILE)


def has_tokenizer() -> bool:
    return hub.cached(_REPO, _FILE) is not None


def load_token_counter() -> TokenCounter:
    """Return the tokenizer's count, or `estimate` until the tokenizer has been downloaded."""
    path = hub.cached(_REPO, _FILE)
    with _loading:
        return _load(path) if path else estimate


def estimate(text: str) -> int:
    """Return an upper bound of the count: a token is at least a byte, and these common words are one token each."""
    return len(re.sub(_SHORT_WORD, " ", text).encode("utf-8", "replace"))


@lru_cache(maxsize=1)
def _load(path: Path) -> TokenCounter:
    from tokenizers import Tokenizer

    try:
        tokenizer = Tokenizer.from_file(path).compile()
    except Exception as error:  # The library raises plain Exception.
        raise IceError(
            f"The tokenizer {path} cannot be loaded.", "Delete it, and `ice ingest` will download it again."
        ) from error
    return lambda text: len(tokenizer.encode(text, add_special_tokens=False))
