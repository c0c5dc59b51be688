"""Typed functions as tools: their schemas, and calls with checked arguments."""

import inspect
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints, is_typeddict

from icecli.base.errors import IceError
from icecli.models.language import Call

Schema = dict[str, Any]
_ANY_VALUE = {"type": ["string", "number", "boolean", "object", "array", "null"], "items": {}}
_NULL = {"type": "null"}


@dataclass(frozen=True)
class _Tool:
    function: Callable[..., Any]
    parameters: list[inspect.Parameter]
    arguments: Any  # A pydantic model, with a field for each parameter.

    def call(self, arguments: str) -> Any:
        values = [value for _, value in self.arguments.model_validate_json(arguments or "{}")]
        given = list(zip(self.parameters, values, strict=True))
        by_position = [value for each, value in given if each.kind == each.POSITIONAL_ONLY]
        by_name = {each.name: value for each, value in given if each.kind != each.POSITIONAL_ONLY}
        return self.function(*by_position, **by_name)


class Toolbox:
    def __init__(self) -> None:
        self.schemas: list[Schema] = []
        self._tools: dict[str, _Tool] = {}

    def add(self, function: Callable[..., Any]) -> None:
        name = getattr(function, "__name__", "")
        if not name.isidentifier() or name in self._tools:
            raise IceError(f"A tool needs a name of its own, not {name!r}.", "Define it with `def`, once.")
        try:
            tool = _as_tool(name, function)
            schema = _portable(tool.arguments.model_json_schema())
        except (TypeError, NameError, RuntimeError) as error:
            raise IceError(f"{name} cannot be a tool ({error}).", "Give its parameters types that JSON has.") from error
        self._tools[name] = tool
        about = {"name": name, "description": inspect.getdoc(function) or "", "parameters": schema}
        self.schemas.append({"type": "function", "function": about})

    def run(self, call: Call) -> tuple[str, bool]:
        """Run a call, and return its result as text and whether it worked. A failure is the model's to deal with."""
        if call.name not in self._tools:
            return f"Error: there is no tool {call.name}. The tools are {', '.join(self._tools)}.", False
        try:
            result = self._tools[call.name].call(call.arguments)
            if inspect.iscoroutine(result):
                import asyncio
                from concurrent.futures import ThreadPoolExecutor

                with ThreadPoolExecutor(1) as pool:  # This thread may have a loop running, as in a notebook.
                    result = pool.submit(asyncio.run, result).result()
        except Exception as error:  # noqa: BLE001 - a tool may raise anything; the model is told.
            return f"Error: {type(error).__name__}: {error}", False
        return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, default=str), True


def _as_tool(name: str, function: Callable[..., Any]) -> _Tool:
    import pydantic

    hints = get_type_hints(function, include_extras=True)
    listed = inspect.signature(function).parameters.values()
    parameters = [each for each in listed if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    # By alias, since pydantic keeps names such as `schema` and `_id` for itself.
    fields: dict[str, Any] = {
        f"field_{at}": (
            Annotated[_for_pydantic(hints.get(each.name, Any)), pydantic.Field(alias=each.name)],
            ... if each.default is each.empty else each.default,
        )
        for at, each in enumerate(parameters)
    }
    config = pydantic.ConfigDict(extra="forbid")
    return _Tool(function, parameters, pydantic.create_model(name, __config__=config, **fields))


def _for_pydantic(hint: Any) -> Any:
    """Convert a `TypedDict` for pydantic, which before Python 3.12 takes only that of typing_extensions."""
    if sys.version_info >= (3, 12):
        return hint
    if is_typeddict(hint):
        import typing_extensions

        backport: Any = typing_extensions
        fields = {
            key: _for_pydantic(each) if key in hint.__required_keys__ else backport.NotRequired[_for_pydantic(each)]
            for key, each in get_type_hints(hint, include_extras=True).items()
        }
        return backport.TypedDict(hint.__name__, fields)
    arguments = tuple(map(_for_pydantic, get_args(hint)))
    if arguments == get_args(hint):
        return hint
    origin: Any = Union if get_origin(hint) is UnionType else get_origin(hint)
    return origin[arguments if len(arguments) > 1 else arguments[0]]


def _portable(root: Schema) -> Schema:
    """Inline each parameter's `type`, since many servers and chat templates read neither `$ref` nor `anyOf`."""
    definitions, recursive = root.pop("$defs", {}), list[str]()

    def plain(schema: Schema, within: tuple[str, ...]) -> Schema:
        schema = {key: value for key, value in schema.items() if key not in ("title", "discriminator")}
        if name := schema.get("$ref", "").rpartition("/")[2]:
            if name in within:
                recursive.append(name)
                return schema
            del schema["$ref"]
            return plain(definitions[name] | schema, (*within, name))
        for key, value in list(schema.items()):
            if key == "properties":
                schema[key] = {field: plain(each, within) for field, each in value.items()}
            elif key in ("anyOf", "oneOf", "prefixItems"):
                schema[key] = [plain(each, within) for each in value]
            elif key in ("items", "additionalProperties") and isinstance(value, dict):
                schema[key] = plain(value, within)
        return _typed(schema)

    flat = plain(root, ())
    return {**flat, "$defs": definitions} if recursive else flat


def _typed(schema: Schema) -> Schema:
    if schema.keys().isdisjoint(("type", "anyOf", "oneOf", "enum", "const")):
        return _ANY_VALUE | schema
    choices, rest = schema.get("anyOf", []), {key: value for key, value in schema.items() if key != "anyOf"}
    if _NULL in choices and len(choices) > 1 and rest.get("default", ...) is None:  # Leaving it out says the same.
        choices = [each for each in choices if each != _NULL]
        del rest["default"]
    if len(choices) == 1:
        return {**choices[0], **rest}
    if choices and all(each.keys() == {"type"} for each in choices):
        return {"type": [each["type"] for each in choices], **rest}
    return schema
