"""A JSON schema as a llama.cpp grammar. llama-cpp-python's converter reads only some schemas, so they are rewritten."""

import json
from typing import Any
from urllib.parse import unquote

_ANY_VALUE = {"anyOf": [{"type": kind} for kind in ("string", "number", "boolean", "null", "array", "object")]}
_SHAPING = {"type", "const", "enum", "properties", "items", "prefixItems", "pattern", "anyOf", "oneOf", "allOf"}
_COPIED = ("type", "const", "enum", "required", "pattern", "format", "minLength", "minItems")
_LONGEST = 1000  # A bound is spelled out, one nested group a step, so a larger one is left to the reply's cap.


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
