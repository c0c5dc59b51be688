"""Who may call, and as which user."""

import hmac
import ipaddress
from pathlib import Path
from urllib.parse import urlsplit

from starlette.requests import Request

from icecli.base.encoding import decode
from icecli.base.errors import IceError

KEY_HEADERS = ("authorization", "x-api-key")
_SHORTEST_TOKEN = 16


class Refused(IceError):
    def __init__(self, status: int, problem: str, remedy: str) -> None:
        super().__init__(problem, remedy)
        self.status = status


def header(request: Request, name: str) -> str | None:
    value = request.headers.get(name)
    return value and value.encode("latin-1").decode("utf-8", "surrogateescape")


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def read_tokens(path: Path) -> dict[str, str]:
    """Map each token to its user."""
    tokens = {}
    for number, line in enumerate((decode(path.read_bytes()) or "").split("\n"), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            user, token = ["", *line.strip().rsplit(None, 1)][-2:]
            if not user or len(token) < _SHORTEST_TOKEN or token in tokens:
                raise IceError(
                    f"{path}, line {number}: expected a user, then a token of their own.",
                    f"A token needs {_SHORTEST_TOKEN} characters or more; `openssl rand -hex 24` makes one.",
                )
            tokens[token] = user
    if not tokens:
        raise IceError(f"{path} holds no token.", "Write `USER TOKEN` on each line.")
    return tokens


class Access:
    def __init__(self, tokens: dict[str, str]) -> None:
        self._tokens = tokens

    def require_own_origin(self, request: Request) -> None:
        """Refuse a request from a web page.

        Any page can reach loopback, by its own name if it controls that name's address.
        """
        origin, host = request.headers.get("origin"), request.headers.get("host", "")
        if origin is not None and origin.partition("://")[2] != host:
            raise Refused(403, "Requests from web pages are refused.", "Call it from your server, not a browser.")
        if not self._tokens and not is_loopback(_hostname(host)):
            raise Refused(
                403,
                "That Host is not this machine's loopback.",
                "Use 127.0.0.1. Other hosts need a server that was started with tokens.",
            )

    def user(self, request: Request) -> str | None:
        claimed = header(request, "x-user-id")
        if not self._tokens:
            return claimed
        user = next(filter(None, (self._owner(request, name) for name in ("x-ice-token", *KEY_HEADERS))), None)
        if user is None:
            raise Refused(401, "A token is needed.", "Send it as X-Ice-Token, or as the API key.")
        if claimed is not None and claimed != user:
            raise Refused(403, "That token is another user's.", "Leave X-User-Id out.")
        return user

    def token_headers(self, request: Request) -> list[str]:
        """Return the headers for a provider's key that hold one of our tokens, which must not be passed on."""
        return [name for name in KEY_HEADERS if self._owner(request, name)]

    def _owner(self, request: Request, name: str) -> str | None:
        given = request.headers.get(name, "").removeprefix("Bearer ").strip().encode("latin-1")
        return next((user for token, user in self._tokens.items() if hmac.compare_digest(given, token.encode())), None)


def _hostname(host: str) -> str | None:
    try:
        return None if "@" in host else urlsplit(f"//{host}").hostname
    except ValueError:
        return None
