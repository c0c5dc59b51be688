"""Tool calls and JSON for GGUF models: by the tags that some were trained on, or by a grammar."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from icecli.models.language import (
    Call,
    Message,
    Options,
    Piece,
    arguments_of,
    calls_of,
    new_call_id,
    read_json,
    text_of,
)

_ANY_VALUE = {"anyOf": [{"type": kind} for kind in ("string", "number", "boolean", "null", "array", "object")]}
_SHAPING = {"type", "const", "enum", "properties", "items", "prefixItems", "pattern", "anyOf", "oneOf", "allOf"}
_COPIED = ("type", "const", "enum", "required", "pattern", "format", "minLength", "minItems")
_LONGEST = 250  # A bound takes one nested group a step, and llama.cpp allows 256. A larger one is not enforced.

Generate = Callable[[Sequence[Message], Options], Iterator[Piece]]

_TAG, _END_TAG = "<tool_call>", "</tool_call>"
_HOW_TO_CALL = 'Reply in JSON: {"name": TOOL, "arguments": {...}} to use a tool'
_HOW_TO_ANSWER = ', or {"answer": TEXT} when done'
_ANSWER = re.compile(r'\A\s*\{\s*"answer"\s*:\s*')
_OPEN_STRING = re.compile(r'"(?:[^"\\]|\\u[0-9a-fA-F]{4}|\\[^u])*')  # A JSON string, less its closing quote.


def from_schema(schema: dict[str, Any], llama: Any) -> Any:
    """Raises ValueError for a schema that cannot be one."""
    import llama_cpp

    text = _grammar_text(schema)
    # Given a grammar that does not parse, llama-cpp-python would go on with a null pointer, and crash.
    sampler = llama_cpp.llama_sampler_init_grammar(llama_cpp.llama_model_get_vocab(llama.model), text.encode(), b"root")
    if not sampler:
        raise ValueError("llama.cpp cannot follow one of its patterns or references")
    llama_cpp.llama_sampler_free(sampler)
    return llama_cpp.LlamaGrammar.from_string(text, verbose=False)


def _grammar_text(schema: dict[str, Any]) -> str:
    from llama_cpp.llama_grammar import SchemaConverter

    class Converter(SchemaConverter):  # type: ignore[misc]
        def _format_literal(self, literal: str) -> str:
            """The original leaves backslashes unescaped."""
            return json.dumps(json.dumps(json.loads(literal), ensure_ascii=False), ensure_ascii=False)

    converter = Converter(prop_order={}, allow_fetch=False, dotall=False, raw_pattern=False)
    try:
        rewriter = _Rewriter(schema)
        simple = {**rewriter.simplified(schema), "$defs": rewriter.definitions}
        converter.visit(converter.resolve_refs(simple, "schema"), "")
    except (AssertionError, AttributeError, LookupError, TypeError, RecursionError) as error:  # It validates nothing.
        raise ValueError(f"{type(error).__name__}: {error}") from error
    return str(converter.format_grammar())


class _Rewriter:
    def __init__(self, root: dict[str, Any]) -> None:
        self.definitions: dict[str, Any] = {}
        self._names: dict[str, str] = {}
        self._root = root

    def simplified(self, schema: Any) -> dict[str, Any]:
        if isinstance(schema, bool):
            return _ANY_VALUE
        if "$ref" in schema:
            return {"$ref": f"#/$defs/{self._define(schema['$ref'])}"}
        if len(schema.get("allOf", ())) == 1:
            return self.simplified(schema["allOf"][0])
        if not schema.keys() & _SHAPING:  # An untyped parameter has only a title.
            return _ANY_VALUE
        simple = {key: schema[key] for key in _COPIED if key in schema}
        if isinstance(kinds := simple.get("type"), list):  # The converter would forget all but the types.
            if "enum" not in simple and "const" not in simple:
                return {"anyOf": [self.simplified({**schema, "type": kind}) for kind in kinds]}
            del simple["type"]
        simple |= {key: schema[key] for key in ("maxLength", "maxItems") if schema.get(key, _LONGEST + 1) <= _LONGEST}
        return simple | self._parts(schema)

    def _parts(self, schema: dict[str, Any]) -> dict[str, Any]:
        parts: dict[str, Any] = {}
        for key in schema.keys() & {"anyOf", "oneOf", "allOf", "prefixItems"}:
            parts[key] = [self.simplified(each) for each in schema[key]]
        if "properties" in schema:
            parts["properties"] = {name: self.simplified(each) for name, each in schema["properties"].items()}
        if isinstance(items := schema.get("items"), list):  # A tuple, as older drafts write one.
            parts["prefixItems"] = [self.simplified(each) for each in items]
        elif items is not None and "prefixItems" not in schema:
            parts["items"] = self.simplified(items)
        if (others := schema.get("additionalProperties")) is not None:
            parts["additionalProperties"] = others is not False and self.simplified(others)
        return parts

    def _define(self, reference: str) -> str:
        """Each target gets a name of its own, since the converter takes a path's last step for a rule's name."""
        if reference not in self._names:
            if reference != "#" and not reference.startswith("#/"):
                raise ValueError(f"{reference} is not a path within it")
            name = self._names[reference] = f"definition-{len(self._names)}-rule"
            target: Any = self._root
            for step in unquote(reference).split("/")[1:]:
                target = target[int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")]
            self.definitions[name] = self.simplified(target)
        return self._names[reference]


def for_template(messages: Sequence[Message], native: bool) -> list[Message]:
    """Many templates know only two roles, and insist that they take turns."""
    shaped: list[Message] = []
    for message in messages:
        calls = [{"name": call.name, "arguments": arguments_of(call)} for call in calls_of(message)]
        role, text = message["role"], text_of(message)
        if native and (calls or role == "tool"):
            listed = [{"type": "function", "function": call} for call in calls]
            shaped.append({"role": role, "content": text, "tool_calls": listed})
            continue
        role, text = ("user", f"Result: {text}") if role == "tool" else (role, text + "".join(map(json.dumps, calls)))
        if shaped and shaped[-1]["role"] == role:
            shaped[-1]["content"] += f"\n\n{text}"
        else:
            shaped.append({"role": role, "content": text})
    return shaped


def by_tags(generate: Generate, messages: Sequence[Message], options: Options) -> Iterator[Piece]:
    if options.parallel_tool_calls is False:
        options = replace(options, stop=(*options.stop, _END_TAG))
    held = ""
    for piece in generate(messages, options):
        if isinstance(piece, str):
            held += piece
            start = next((at for at in range(len(held)) if _TAG.startswith(held[at : at + len(_TAG)])), len(held))
            yield held[:start]
            held = held[start:]
        else:
            before, *tagged = held.split(_TAG)
            yield from (before, *map(_read_call, tagged), piece)


def by_grammar(generate: Generate, messages: Sequence[Message], options: Options) -> Iterator[Piece]:
    tools = [tool["function"] for tool in options.tools]
    if isinstance(options.tool_choice, dict):
        tools = [tool for tool in tools if tool["name"] == options.tool_choice["function"]["name"]]
    shapes = [
        _object(name={"const": tool["name"]}, arguments=_nested(tool.get("parameters") or _object(), at, "arguments"))
        for at, tool in enumerate(tools)
    ]
    how = _HOW_TO_CALL
    if options.tool_choice in (None, "auto"):
        how += _HOW_TO_ANSWER
        shapes.append(_object(answer=_nested(options.schema or {"type": "string"}, len(shapes), "answer")))
    asked = [*messages, {"role": "system", "content": "\n".join([f"{how}. The tools:", *map(json.dumps, tools)])}]
    *texts, finish = generate(asked, replace(options, tools=(), schema={"anyOf": shapes}, stop=()))
    reply = "".join(map(str, texts))
    yield _read_answer(reply, options) if _ANSWER.match(reply) else _read_call(reply)
    yield finish


def _object(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _nested(schema: dict[str, Any], shape: int, field: str) -> Any:
    """The schema as part of ours: its references start from the root, so they move with it.

    Patterns are left out. Few convert to a grammar, and whoever runs a tool checks its arguments.
    """

    def moved(node: dict[str, Any]) -> dict[str, Any]:
        if isinstance(target := node.get("$ref"), str) and target.startswith("#"):
            node["$ref"] = f"#/anyOf/{shape}/properties/{field}{target[1:]}"
        if field == "arguments" and isinstance(node.get("pattern"), str):
            del node["pattern"]
        return node

    return json.loads(json.dumps(schema), object_hook=moved)


def _read_call(text: str) -> Call:
    """What is no well-formed call is still no text: `checked` finds it broken, and lets no call through."""
    try:
        found = read_json(text)
    except ValueError:
        found = {}
    name, arguments = found.get("name"), found.get("arguments", {})
    arguments = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return Call(new_call_id(), name if isinstance(name, str) else "", arguments)


def _read_answer(reply: str, options: Options) -> str:
    """As much as there is, if it was cut off."""
    value = _ANSWER.sub("", reply)
    if options.schema:
        with suppress(ValueError):
            return json.dumps(read_json(reply)["answer"], ensure_ascii=False)
        return value
    found = _OPEN_STRING.match(value)
    text: str = json.loads(f'{found[0]}"', strict=False) if found else ""
    for stop in filter(None, options.stop):
        text = text.partition(stop)[0]
    return text
