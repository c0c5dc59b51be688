"""An async client in the shape of OpenAI's, with a memory."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Self

from icecli.apps.gateway import Caller, Gateway, end_user
from icecli.models.catalog import PROVIDERS
from icecli.models.programs import is_program
from icecli.sdk.operations import AnyPath
from icecli.sdk.vault import Vault

if TYPE_CHECKING:
    from icecli.workspace.ingest import IngestReport


async def init(*, max_input_tokens: int = 16000, vault: AnyPath | None = None) -> Client:
    """Open the vault at `vault`, or the one that the command line would find. It is created if need be."""

    def connect() -> Client:
        opened = Vault.open(vault, create=True) if vault else Vault.discover(create=True)
        return Client(Gateway(opened, max_input_tokens, "client"))

    return await asyncio.to_thread(connect)


class Client:
    """Get one from `init`."""

    def __init__(self, _gateway: Gateway) -> None:
        self._gateway = _gateway
        self.vault: Vault = _gateway.vault
        self.chat = SimpleNamespace(completions=SimpleNamespace(create=self._create))

    async def ingest(
        self, file_path: AnyPath, *, session_id: str | None = None, x_user_id: str | None = None
    ) -> IngestReport:
        """Index a file or folder for one user, or for all. It serves every conversation, whichever asked for it."""
        return await asyncio.to_thread(lambda: self._gateway.vault_for(x_user_id).ingest(file_path))

    async def close(self) -> None:
        await asyncio.to_thread(self._gateway.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _create(
        self,
        *,
        messages: Sequence[dict[str, Any]],
        model: str | None = None,
        stream: bool = False,
        x_session_id: str | None = None,
        x_user_id: str | None = None,
        **options: Any,
    ) -> dict[str, Any] | AsyncIterator[dict[str, Any]]:
        body = {**options, "model": model, "messages": messages, "stream": stream}
        user = end_user(body) if x_user_id is None else x_user_id
        events = self._gateway.complete(body, Caller(user, x_session_id), model and _named(model))
        first = await anext(events)

        async def chunks() -> AsyncIterator[dict[str, Any]]:
            try:
                yield first
                async for event in events:
                    yield event
            finally:
                await events.aclose()

        if stream:
            return chunks()
        await events.aclose()
        return first


def _named(model: str) -> str:
    """Return the model's full name. A bare name means Ollama."""
    is_ours = model in ("none", "local") or model.endswith(".gguf") or model.partition(":")[0] in ("hf", *PROVIDERS)
    return model if is_ours or is_program(model) else f"ollama:{model}"
