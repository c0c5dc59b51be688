"""Loads the tokenizer and the encoder on another core while Python is still importing."""

import threading
from contextlib import suppress
from pathlib import Path

from icecli.base.errors import IceError
from icecli.models.encoder import import_runtime, installed_encoder, load_encoder
from icecli.models.tokens import load_token_counter

_FAULTS = (IceError, OSError, ImportError)  # The call that needs the encoder meets the same fault, and reports it.


def preload(encoder: bool) -> None:
    with suppress(*_FAULTS):
        if encoder and (installed := installed_encoder()):
            threading.Thread(target=_load_quietly, args=installed).start()
            # This import holds the GIL, and what follows it does not. Done first, the rest overlaps the caller's.
            import_runtime()


def _load_quietly(identity: str, model: Path, vocabulary: Path) -> None:
    with suppress(*_FAULTS):
        load_encoder(identity, model, vocabulary)
        load_token_counter()
