"""The routes of `ice serve`, and the one place where an error takes the provider's shape."""

import gzip
import io
import json
import re
import zlib
from collections.abc import AsyncGenerator, Awaitable, Callable
from functools import partial
from typing import Any

from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from icecli import IceError, NotFound, Vault
from icecli.apps.gateway import Caller, Gateway, end_user
from icecli.apps.proxy_access import Access, Refused, header
from icecli.apps.proxy_upstream import EventStream, Upstream, error_body, error_event, event, in_thread, while_connected
from icecli.apps.wire import Api
from icecli.base.encoding import plain
from icecli.base.errors import Unavailable
from icecli.base.limits import REQUEST_BYTES
from icecli.base.report import OnNotice

_FIELDS: dict[str, dict[str, type]] = {
    "search": {"query": str, "limit": int, "kind": str, "depth": str, "as_of": str},
    "context": {"query": str, "budget": int, "depth": str, "format": str, "session": str, "as_of": str},
    "remember": {
        "text": str,
        "rule": bool,
        "kind": str,
        "ttl": str,
        "session": str,
        "key": str,
        "replaces": str,
        "paths": list,
    },
}
ROUTES = tuple(_FIELDS)

Json = dict[str, Any]
Handler = Callable[[Request], Awaitable[Response]]
_METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
_WITHOUT_MEMORY = ("/v1/embeddings", "/v1/responses/compact", "/v1/conversations")


def call(vault: Vault, route: str, body: dict[str, Any]) -> Any:
    fields = _FIELDS[route]
    given = {name: value for name, value in body.items() if value is not None}
    wrong = [name for name, value in given.items() if not _is_a(fields.get(name), value)]
    if wrong or (route != "context" and next(iter(fields)) not in given):
        listed = ", ".join(f"{name} ({kind.__name__})" for name, kind in fields.items())
        raise IceError(f"The field {(wrong or [*fields])[0]!r} is wrong or missing.", f"/v1/{route} takes: {listed}.")
    if route == "remember":  # The caller may be an end user who is not named.
        given["private"] = True
    result = plain(getattr(vault, route)(**given))
    return {name: value for name, value in result.items() if name != "left_out"} if route == "context" else result


def _is_a(kind: type | None, value: Any) -> bool:
    """Return whether a JSON value has this type. A list must hold only strings."""
    if kind is list and isinstance(value, list):
        return all(isinstance(each, str) for each in value)
    return type(value) is kind


class Proxy:
    """With no upstream, it answers with `model` itself."""

    def __init__(
        self, gateway: Gateway, access: Access, upstream: Upstream | None, model: str | None, log: OnNotice
    ) -> None:
        self._gateway, self._access, self._upstream, self._model, self._log = gateway, access, upstream, model, log

    def app(self) -> Starlette:
        posts: dict[str, Handler] = {f"/v1/{name}": partial(self._memory, name) for name in ROUTES}
        posts |= dict.fromkeys(("/v1/chat/completions", "/v1/responses", "/v1/messages"), self._complete)
        posts |= dict.fromkeys(_WITHOUT_MEMORY, self._pass_on)
        posts |= dict.fromkeys(("/v1/messages/count_tokens", "/v1/responses/input_tokens"), self._count_tokens)
        routes = [Route(path, self._guarded(handler), methods=["POST"]) for path, handler in posts.items()]
        routes += [Route(path, self._guarded(self._models)) for path in ("/v1/models", "/v1/models/{name:path}")]
        routes += [Route("/health", self._guarded(_health))]
        return Starlette(routes=[*routes, Route("/{path:path}", self._guarded(_unknown), methods=_METHODS)])

    def _guarded(self, handler: Handler) -> Handler:
        async def guarded(request: Request) -> Response:
            try:
                self._access.require_own_origin(request)
                request.state.user = None if handler is _health else self._access.user(request)
                return await handler(request)
            except ClientDisconnect:
                return Response(status_code=499)
            except Exception as error:  # noqa: BLE001 - logged, and answered in the provider's shape.
                status, body = self._failure(error, _api(request) == "messages")
                retry_after = getattr(error, "retry_after", None)
                return _json(body, status, {"retry-after": retry_after} if retry_after else None)

        return guarded

    def _failure(self, error: Exception, anthropic: bool) -> tuple[int, Json]:
        if not isinstance(error, IceError):
            self._log(f"A request failed: {error!r}")
            return 500, error_body(500, "ice failed on this request; its log says why.", anthropic)
        if isinstance(error, NotFound):
            usual = 404
        elif isinstance(error, Unavailable):
            usual = 503
        else:
            usual = 400
        status = getattr(error, "status", usual)
        return status, error_body(status, str(error), anthropic)

    async def _complete(self, request: Request) -> Response:
        body = await _body(request)
        caller = _caller(request, body)
        if self._upstream is None:
            return await while_connected(request, self._answer(body, caller))
        window = await in_thread(self._upstream.window, request, body.get("model"), caller.api)
        sent, record = await in_thread(self._gateway.prepare, body, caller, window)

        async def keep(reply: Json | None) -> None:
            try:
                await in_thread(record, reply)
            except (IceError, ValueError, LookupError, TypeError, AttributeError) as error:
                self._log(f"A reply was relayed but not recorded: {error}")

        return await self._upstream.relay(request, sent, caller.api, keep)

    async def _answer(self, body: Json, caller: Caller) -> Response:
        events = self._gateway.complete(body, caller, self._model)
        first = await anext(events)
        if not body.get("stream"):
            await events.aclose()
            return _json(first)

        async def stream() -> AsyncGenerator[bytes, None]:
            sent = 1
            try:
                yield event(first)
                async for each in events:
                    yield event(each)
                    sent += 1
                yield b"data: [DONE]\n\n" if caller.api == "chat" else b""
            except Exception as error:  # noqa: BLE001 - the status has gone out, so it is an event.
                yield error_event(self._failure(error, caller.anthropic)[1], caller.api, sent)

        return EventStream(stream(), events.aclose)

    async def _pass_on(self, request: Request) -> Response:
        if self._upstream is None:
            return await _unknown(request)
        return await self._upstream.relay(request, await _body(request), _api(request))

    async def _count_tokens(self, request: Request) -> Response:
        if self._upstream:
            return await self._pass_on(request)
        tokens = await in_thread(self._gateway.count_tokens, await _body(request), _api(request), self._model)
        kind = {"object": "response.input_tokens"} if _api(request) == "responses" else {}
        return _json({**kind, "input_tokens": tokens})

    async def _models(self, request: Request) -> Response:
        """List the models. Our own model answers to any name."""
        asked = request.path_params.get("name", "")
        if ".." in re.split(r"[/\\]", asked):  # It would name some other route of the upstream's.
            return await _unknown(request)
        if self._upstream:
            return await self._upstream.relay(request, None, _api(request))
        name = self._gateway.model(self._model).name
        for_openai = {"id": name, "object": "model", "created": 0, "owned_by": "ice"}
        for_anthropic = {"type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z"}
        model = for_openai | for_anthropic
        return _json(model if asked else {"object": "list", "data": [model], "has_more": False})

    async def _memory(self, route: str, request: Request) -> Response:
        body = await _body(request)
        vault = await in_thread(self._gateway.vault_for, request.state.user)
        return _json(await in_thread(call, vault, route, body))


async def _health(_: Request) -> Response:
    return _json({"status": "ok"})


async def _unknown(request: Request) -> Response:
    raise Refused(
        404,
        f"{request.method} {request.url.path} is not served.",
        "POST to /v1/chat/completions, /v1/responses, /v1/messages, /v1/search, /v1/context or /v1/remember.",
    )


def _api(request: Request) -> Api:
    path = request.url.path
    if path.startswith("/v1/responses"):
        return "responses"
    if path.startswith("/v1/messages") or ("anthropic-version" in request.headers and "/completions" not in path):
        return "messages"
    return "chat"


def _caller(request: Request, body: Json) -> Caller:
    agents = header(request, "x-claude-code-session-id"), header(request, "x-claude-code-agent-id")
    session, hint = header(request, "x-session-id"), "/".join(filter(None, agents))
    hint = hint or header(request, "thread-id") or ""  # Codex's.
    is_subagent = bool(agents[1]) or "x-openai-subagent" in request.headers
    return Caller(_user(request, body), session, hint and f"proxy:{hint}", _api(request), is_subagent)


def _user(request: Request, body: Json) -> str | None:
    """Return the end user.

    X-User-Id outranks the body, and a token's users are its own, so none can name another's vault.
    """
    known: str | None = request.state.user
    if "x-user-id" in request.headers or (named := end_user(body)) in (None, known):
        return known
    return named if known is None else f"{known}\n{named}"  # No token's user has a line break.


async def _body(request: Request) -> Json:
    too_large = Refused(413, f"The request is over {REQUEST_BYTES >> 20} MB.", "Send less, or ingest it as a file.")
    if int(request.headers.get("content-length") or 0) > REQUEST_BYTES:
        raise too_large
    data = bytearray()
    async for chunk in request.stream():
        data += chunk
        if len(data) > REQUEST_BYTES:
            raise too_large
    if (encoding := request.headers.get("content-encoding", "").strip().lower()) not in ("", "identity"):
        data = bytearray(await in_thread(_inflated, data, encoding))
        if len(data) > REQUEST_BYTES:
            raise too_large
    try:
        body = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise Refused(400, f"The body is not JSON ({error}).", "Send a JSON object.") from error
    if not isinstance(body, dict):
        raise Refused(400, "The body is not an object.", "Send a JSON object.")
    return body


def _inflated(data: bytes, encoding: str) -> bytes:
    """Decompress a body, stopping just past the size limit."""
    if encoding not in ("gzip", "x-gzip"):
        raise Refused(415, f"A Content-Encoding of {encoding!r} is not served.", "Send the body plain, or as gzip.")
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
            return file.read(REQUEST_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise Refused(400, f"The body is not gzip ({error}).", "Compress it, or drop Content-Encoding.") from error


def _json(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(json.dumps(value), status, headers, media_type="application/json")
