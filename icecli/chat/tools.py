"""Typed functions as tools: their schemas, and calls with checked arguments."""

import inspect
import json
from collections.abc import Callable
from typing import Any, get_type_hints

from icecli.base.errors import IceError
from icecli.models.language import Call


class Toolbox:
    def __init__(self) -> None:
        self.schemas: list[dict[str, Any]] = []
        self._tools: dict[str, tuple[Callable[..., Any], Any]] = {}

    def add(self, function: Callable[..., Any]) -> None:
        import pydantic

        name = getattr(function, "__name__", "")
        if not name.isidentifier() or name in self._tools:
            raise IceError(f"A tool needs a name of its own, not {name!r}.", "Define it with `def`, once.")
        try:
            hints = get_type_hints(function, include_extras=True)
            fields: dict[str, Any] = {
                key: (hints.get(key, Any), ... if each.default is each.empty else each.default)
                for key, each in inspect.signature(function).parameters.items()
            }
            arguments = pydantic.create_model(name, __config__=pydantic.ConfigDict(extra="forbid"), **fields)
            schema = arguments.model_json_schema()
        except (TypeError, NameError, RuntimeError) as error:
            raise IceError(f"{name} cannot be a tool ({error}).", "Give its parameters types that JSON has.") from error
        self._tools[name] = function, arguments
        about = {"name": name, "description": inspect.getdoc(function) or "", "parameters": schema}
        self.schemas.append({"type": "function", "function": about})

    def run(self, call: Call) -> tuple[str, bool]:
        """The result as text, and whether the call worked. A failure is the model's to deal with."""
        if call.name not in self._tools:
            return f"Error: there is no tool {call.name}. The tools are {', '.join(self._tools)}.", False
        function, arguments = self._tools[call.name]
        try:
            result = function(**dict(arguments.model_validate_json(call.arguments or "{}")))
            if inspect.iscoroutine(result):
                import asyncio

                result = asyncio.run(result)
        except Exception as error:  # noqa: BLE001 - a tool may raise anything; the model is told.
            return f"Error: {type(error).__name__}: {error}", False
        return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, default=str), True
