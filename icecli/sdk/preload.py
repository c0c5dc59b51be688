"""Loads the encoder in a thread while Python is still importing."""

import threading
from contextlib import suppress

from icecli.base.errors import IceError


def preload(encoder: bool) -> None:
    if encoder:
        threading.Thread(target=_load_encoder).start()


def _load_encoder() -> None:
    from icecli.models.encoder import installed_encoder, load_encoder

    with suppress(IceError, OSError):  # The call that needs it meets the same fault, and reports it.
        if installed := installed_encoder():
            load_encoder(*installed)
