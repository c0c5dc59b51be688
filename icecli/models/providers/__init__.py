"""Models that run elsewhere, each through its provider's own SDK."""

import os

from icecli.base.errors import IceError
from icecli.models.tokens import load_token_counter


class ProviderModel:
    knows_tools = True

    def __init__(self, name: str, window: int) -> None:
        self.name = name
        self.window = window
        self._model = name.partition(":")[2]
        self._count_tokens = load_token_counter()

    def count(self, text: str) -> int:
        return self._count_tokens(text)

    def _key(self, *variables: str) -> str:
        if key := next(filter(None, map(os.environ.get, variables)), None):
            return key
        raise IceError(f"{self.name} needs a key, and {variables[0]} is not set.", "Set it, or choose another model.")
