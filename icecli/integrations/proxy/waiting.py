"""How a request waits: in a thread that nobody else needs, and no longer than its client does."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Mapping
from typing import Any, TypeVar

import anyio
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

T = TypeVar("T")


async def in_thread(work: Callable[..., T], *arguments: object) -> T:
    """Outside the shared pool, which requests that queue for one busy vault would fill."""
    return await anyio.to_thread.run_sync(work, *arguments, limiter=anyio.CapacityLimiter(1))


async def while_connected(request: Request, answering: Coroutine[Any, Any, Response]) -> Response:
    """Cancels `answering` if the client hangs up first. The request's body must have been read."""

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        scope.cancel()

    with anyio.CancelScope() as scope:
        watcher = asyncio.create_task(watch())
        try:
            return await answering
        finally:
            watcher.cancel()
    raise ClientDisconnect


class EventStream(StreamingResponse):
    """Closes its source however it ends. Starlette leaves that to the garbage collector when a client hangs up."""

    media_type = "text/event-stream"

    def __init__(
        self,
        events: AsyncGenerator[bytes, None],
        close_source: Callable[[], Awaitable[None]],
        status: int = 200,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(events, status, headers)
        self._events, self._close_source = events, close_source

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            with anyio.CancelScope(shield=True):
                await self._close_source()
                await self._events.aclose()
