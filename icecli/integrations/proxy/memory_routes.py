"""Search, context and remember, as JSON."""

from typing import Any

from icecli import IceError, Vault
from icecli.base.encoding import plain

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
    """A list is one of strings."""
    if kind is list and isinstance(value, list):
        return all(isinstance(each, str) for each in value)
    return type(value) is kind
