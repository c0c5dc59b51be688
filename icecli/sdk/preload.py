"""Loads the token counter and the encoder on another core while Python is still importing."""

import threading
from collections.abc import Callable
from contextlib import suppress

from icecli.base.errors import IceError
from icecli.models.tokens import load_token_counter


def preload(encoder: bool) -> None:
    threading.Thread(target=_quietly, args=(load_token_counter,)).start()
    if encoder:
        threading.Thread(target=_quietly, args=(_load_encoder,)).start()


def _load_encoder() -> None:
    from icecli.models.encoder import installed_encoder, load_encoder

    if installed := installed_encoder():
        load_encoder(*installed)


def _quietly(load: Callable[[], object]) -> None:
    with suppress(IceError, OSError):  # The call that needs it meets the same fault, and reports it.
        load()
