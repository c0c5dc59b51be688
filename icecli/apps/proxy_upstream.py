"""Passes a request to the configured provider and its answer back, and stops when the client leaves."""

import asyncio
import json
import os
import re
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Mapping
from functools import lru_cache, partial
from typing import Any, TypeVar
from urllib.parse import urlsplit

import anyio
import httpx2
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from icecli.apps.gateway import blames_message, upstream_window
from icecli.apps.proxy_access import Access, Refused, is_loopback
from icecli.apps.proxy_replies import StreamedMessage, StreamedResponse, error_text, whole_reply
from icecli.apps.wire import Api
from icecli.base.errors import BadArgument

T = TypeVar("T")

Json = dict[str, Any]
Headers = tuple[tuple[bytes, bytes], ...]
Record = Callable[[Json | None], Awaitable[None]]
_OF_ONE_HOP = {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "content-length"}
_NOT_SENT = _OF_ONE_HOP | {"host", "accept-encoding", "cookie", "origin", "x-user-id", "x-session-id", "x-ice-token"}
_NOT_SENT |= {"content-encoding"}  # The body was inflated.
_NOT_RETURNED = _OF_ONE_HOP | {"content-encoding", "date", "server", "set-cookie", "location"}
_FOR_LOOKUPS = (b"authorization", b"x-api-key", b"api-key", b"anthropic-version")
_WINDOW_SECONDS = 60  # How long a window is cached: a server may load its model again with another.
_WHOLE_EVENTS = re.compile(rb"(?s).*\n\r?\n")


async def in_thread(work: Callable[..., T], *arguments: object) -> T:
    """Run `work` in a thread of its own. Requests that queue for one busy vault would fill the shared pool."""
    return await anyio.to_thread.run_sync(work, *arguments, limiter=anyio.CapacityLimiter(1))


async def while_connected(request: Request, answering: Coroutine[Any, Any, Response]) -> Response:
    """Await `answering`, and cancel it if the client hangs up first. The request's body must have been read."""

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


class Upstream:
    def __init__(self, url: str, access: Access) -> None:
        try:
            parts = urlsplit(url)
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not parts.query
        except ValueError:
            is_valid = False
        if not is_valid:
            raise BadArgument(f"{url!r} is no base URL.", "Give the one that the provider's SDK takes.")
        self._base, self._has_path, self._access = url.rstrip("/"), bool(parts.path.strip("/")), access
        self._client = httpx2.AsyncClient(
            timeout=httpx2.Timeout(600, connect=10),
            limits=httpx2.Limits(max_connections=None),
            trust_env=not is_loopback(parts.hostname),
        )
        self._lookups = httpx2.Client(timeout=10, trust_env=not is_loopback(parts.hostname))
        self._cached_window = lru_cache(maxsize=256)(self._look_up_window)

    def window(self, request: Request, model: object, api: Api) -> int | None:
        """Return the model's window if the upstream tells it. It is asked with the client's own key."""
        if not isinstance(model, str) or urlsplit(self._base).hostname == "api.openai.com":
            return None
        anthropic = api == "messages"
        headers = tuple(pair for pair in self._headers(request, anthropic) if pair[0] in _FOR_LOOKUPS)
        try:
            return self._cached_window(self._api_root(anthropic), headers, model, time.monotonic() // _WINDOW_SECONDS)
        except httpx2.HTTPError:  # Not cached. If the upstream is down, the request itself reports that.
            return None

    def _look_up_window(self, root: str, headers: Headers, model: str, _period: float) -> int | None:
        return upstream_window(partial(self._fetch, root, headers), model)

    def _fetch(self, root: str, headers: Headers, path: str, body: Json | None) -> Any:
        url = httpx2.URL(f"{root}/").join(path)
        if body:  # It loads a model, which takes longer than a look-up may.
            answer = self._lookups.post(url, headers=headers, json=body, timeout=self._client.timeout)
        else:
            answer = self._lookups.get(url, headers=headers)
        if answer.status_code == 503:  # It is still starting.
            answer.raise_for_status()
        return answer.json() if answer.is_success else {}

    async def relay(self, request: Request, body: Json | None, api: Api, record: Record | None = None) -> Response:
        return await while_connected(request, self._relay(request, body, api, record))

    async def _relay(self, request: Request, body: Json | None, api: Api, record: Record | None) -> Response:
        anthropic = api == "messages"
        content = None if body is None else json.dumps(body).encode()
        sent = self._client.build_request(
            request.method, self._url(request, anthropic), headers=self._headers(request, anthropic), content=content
        )
        try:
            answer = await self._client.send(sent, stream=True)
            headers = {name: value for name, value in answer.headers.items() if name not in _NOT_RETURNED}
            if answer.is_success and "text/event-stream" in answer.headers.get("content-type", ""):
                return EventStream(_stream(answer, api, record), answer.aclose, answer.status_code, headers)
            data = await answer.aread()
        except httpx2.HTTPError as error:
            raise Refused(
                502,
                f"The upstream could not be reached ({error!r}).",
                "Check that it runs, at the address that this server was started with.",
            ) from error
        if record and answer.is_success and (reply := whole_reply(data, api)):
            await record(reply)
        elif record and answer.is_client_error and blames_message(answer.status_code, error_text(data)):
            await record(None)
        return Response(data, answer.status_code, headers)

    def _api_root(self, anthropic: bool) -> str:
        """Return the URL that stands for our `/v1`. OpenAI's base URL ends in its version, and Anthropic's does not."""
        has_version = self._base.endswith("/v1") or (self._has_path and not anthropic)
        return self._base if has_version else f"{self._base}/v1"

    def _url(self, request: Request, anthropic: bool) -> str:
        path, query = (str(request.scope[part], "latin-1") for part in ("raw_path", "query_string"))
        return self._api_root(anthropic) + path.removeprefix("/v1") + (f"?{query}" if query else "")

    def _headers(self, request: Request, anthropic: bool) -> list[tuple[bytes, bytes]]:
        ours = self._access.token_headers(request)
        headers = [(name, value) for name, value in request.headers.raw if name.decode() not in {*_NOT_SENT, *ours}]
        if ours and (key := os.environ.get("ICE_UPSTREAM_KEY")):
            headers.append((b"x-api-key", key.encode()) if anthropic else (b"authorization", f"Bearer {key}".encode()))
        return headers


async def _stream(answer: httpx2.Response, api: Api, record: Record | None) -> AsyncGenerator[bytes, None]:
    """Pass on whole events only, so that an error of ours can follow wherever the upstream breaks off."""
    reply, held = StreamedResponse() if api == "responses" else StreamedMessage(), bytearray()
    try:
        async for data in answer.aiter_bytes():
            reply.feed(data)
            if reply.has_ended and record:  # Before the client sees the end, and sends its next request.
                await record(reply.so_far())
                record = None
            held += data
            if b"\n" in data and (whole := _WHOLE_EVENTS.match(held)):
                events, held = bytes(whole[0]), held[whole.end() :]
                yield events
        reply.feed(b"\n")  # The last line may lack its end.
        last = bytes(held) if reply.has_ended or reply.has_failed else _broke_off("its reply had no end", api)
    except httpx2.HTTPError as error:
        last = _broke_off(repr(error), api)
    finally:
        with anyio.CancelScope(shield=True):
            await answer.aclose()
            if record:
                await record(reply.so_far())
    yield last  # After the record, as a client that sees an error may try again at once.


def _broke_off(detail: str, api: Api) -> bytes:
    return error_event(error_body(502, f"The upstream broke off ({detail}).", api == "messages"), api)


def event(data: Json) -> bytes:
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n".encode()


def error_event(body: Json, api: Api, number: int = 0) -> bytes:
    """Return an error as a stream's event.

    OpenAI's client raises only for one that has `error`, whatever its docs say.
    """
    if api == "responses":
        return event({**body["error"], **body, "type": "error", "sequence_number": number})
    return event(body)


def error_body(status: int, message: str, anthropic: bool) -> Json:
    kinds = {
        401: "authentication_error",
        402: "billing_error",
        403: "permission_error",
        404: "not_found_error",
        413: "request_too_large",
        429: "rate_limit_error",
        529: "overloaded_error",
    }
    kind = kinds.get(status, "invalid_request_error" if status < 500 else "api_error")
    if anthropic:
        return {"type": "error", "error": {"type": kind, "message": message}, "request_id": None}
    return {"error": {"message": message, "type": kind, "param": None, "code": None}}
