"""Loads all that a context or a hook will need, for a process that is to answer many. No vault is touched."""

from contextlib import suppress
from importlib import import_module

from icecli.base.encoding import decode
from icecli.base.errors import IceError
from icecli.base.secrets import redact
from icecli.models.encoder import installed_encoder, load_encoder
from icecli.models.tokens import load_token_counter

_IMPORTED_ON_USE = (
    "filelock",
    "icecli.context.briefing",
    "icecli.learning.quoted",
    "icecli.retrieval.search",
    "icecli.vault.repository",
    "icecli.workspace.definitions",
)
_SAMPLE = "Is the café's password: checked here?"


def warm_up() -> None:
    for name in _IMPORTED_ON_USE:
        import_module(name)
    redact(decode(_SAMPLE.encode()) or "")  # Both load their rules on first use.
    with suppress(IceError, OSError):  # The call that needs a model meets the same fault, and reports it.
        load_token_counter()
        if installed := installed_encoder():
            load_encoder(*installed).encode([_SAMPLE])
