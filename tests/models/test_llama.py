"""The local model: its grammars, options and outcomes, on the real llama.cpp."""

import ctypes
import json
import math
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Annotated

import pytest
from pydantic import Field

from icecli.apps.tools import Toolbox
from icecli.models import llama_tools
from icecli.models.language import Call, Finish, ModelFailed, Options
from icecli.models.llama import LlamaModel, load_llama
from icecli.models.outcomes import checked

WINDOW = 768


class Level(Enum):
    LOW = "low"
    ODD = 'a "b" \\ é'


@dataclass
class Tree_Node:  # An underscore may not be in the name of a grammar's rule.
    size: int
    children: list["Tree_Node"] = field(default_factory=list)


def optional(days: int | None): ...
def enum(level: Level): ...
def nested(root: Tree_Node): ...
def untyped(value): ...
def containers(rows: list, sizes: dict[str, int]): ...
def patterned(code: Annotated[str, Field(pattern=r"\d+", max_length=10**6)]): ...


def tools(*functions):
    toolbox = Toolbox()
    for function in functions:
        toolbox.add(function)
    return toolbox.schemas


def forcing(name):
    return {"type": "function", "function": {"name": name}}


def reply(model, text, max_tokens=24, **options):
    """The text, the calls and the finish."""
    *pieces, finish = model.stream([{"role": "user", "content": text}], Options(max_tokens, 0, **options))
    return "".join(p for p in pieces if isinstance(p, str)), [p for p in pieces if isinstance(p, Call)], finish


@pytest.fixture(scope="module")
def model(gguf):
    return load_llama(Path(gguf), WINDOW)


def allows(model, schema, value):
    """Whether llama.cpp would let the model write the value, and stop there."""
    import llama_cpp

    llama = model._llama
    grammar = llama_tools.from_schema(schema, llama)._grammar.encode()
    sampler = llama_cpp.llama_sampler_init_grammar(llama_cpp.llama_model_get_vocab(llama.model), grammar, b"root")
    try:
        for token in [*llama.tokenize(json.dumps(value, ensure_ascii=False).encode(), False), llama.token_eos()]:
            candidate = llama_cpp.llama_token_data(token, 0, 0)
            candidates = llama_cpp.llama_token_data_array(ctypes.pointer(candidate), 1, -1, False)
            llama_cpp.llama_sampler_apply(sampler, ctypes.byref(candidates))
            if math.isinf(candidate.logit):
                return False
            llama_cpp.llama_sampler_accept(sampler, token)
        return True
    finally:
        llama_cpp.llama_sampler_free(sampler)


@pytest.mark.extra
@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("optional", [{"days": 3}, {"days": None}], {"days": "3"}),
        ("enum", [{"level": level.value} for level in Level], {"level": "high"}),
        ("nested", [{"root": {"size": 1, "children": [{"size": 2}]}}], {"root": {"size": 1, "children": [{}]}}),
        ("untyped", [{"value": each} for each in ("a", 1.5, True, None, [1], {"a": 1})], {}),
        ("containers", [{"rows": [1, "a"], "sizes": {"a": 1}}], {"rows": [], "sizes": {"a": "b"}}),
        ("patterned", [{"code": "12"}], {"code": 12}),
    ],
)
def test_the_grammar_of_all_the_tools_allows_just_each_ones_arguments(model, name, good, bad):
    asked = []

    def generate(_, options):
        asked.append(options.schema)
        yield Finish()

    offered = tools(optional, enum, nested, untyped, containers, patterned)
    list(llama_tools.by_grammar(generate, [], Options(tools=offered)))
    for arguments in good:
        assert allows(model, asked[0], {"name": name, "arguments": arguments}), arguments
    assert not allows(model, asked[0], {"name": name, "arguments": bad})


@pytest.mark.extra
@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": ["object", "null"], "properties": {"a": {"type": "integer"}}}, {"a": 1}, {"a": "1"}),
        ({"type": "array", "items": {"$ref": "#"}}, [[], [[]]], [1]),
        ({"allOf": [{"$ref": "#/definitions/a~1b"}], "definitions": {"a/b": {"enum": [1, 2]}}}, 2, 3),
        ({"type": "array", "prefixItems": [{"type": "integer"}, True], "items": False}, [1, "a"], ["a", 1]),
        ({"type": "string", "pattern": "^[a-c]+$"}, "abc", "abd"),
    ],
)
def test_a_replys_schema_becomes_a_grammar(model, schema, good, bad):
    assert allows(model, schema, good) and not allows(model, schema, bad)


@pytest.mark.extra
def test_a_forced_call_is_made_and_one_that_is_cut_off_is_no_call(model):
    options = {"tools": tools(optional, enum, untyped), "tool_choice": forcing("enum")}
    text, [call], finish = reply(model, "Set the level to low.", 60, **options)
    assert (text, call.name, finish.outcome) == ("", "enum", "wants_tools")
    assert json.loads(call.arguments)["level"] in [level.value for level in Level]

    text, calls, finish = reply(model, "Set the level to low.", 9, **options)
    assert (text, calls, finish.outcome, finish.is_window_full) == ("", [], "cut_off", False)


@pytest.mark.extra
def test_options_are_followed(model):
    question = "What is the capital of France?"
    text, calls, _ = reply(model, question, 12, tools=tools(enum), tool_choice="none", thinking=False, top_p=0.5)
    assert "Paris" in text and not calls
    assert reply(model, question, 3, json_object=True)[0].startswith("{")


@pytest.mark.extra
def test_a_full_window_is_told_from_the_cap(gguf):
    small = LlamaModel(Path(gguf), 64)
    finish = reply(small, "Tell me a long story about a dragon.", 500)[2]
    assert finish.cut_off and finish.is_window_full
    with pytest.raises(ModelFailed, match="takes 64") as raised:
        reply(small, "word " * 99)
    assert raised.value.blames_message


@pytest.mark.extra
@pytest.mark.parametrize(
    ("content", "options", "named"),
    [
        ([{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}], {}, "images"),
        ([{"type": "text", "text": "Hear this."}, {"type": "input_audio", "input_audio": {}}], {}, "input_audio"),
        ("Hello.", {"thinking": True}, "thinking"),
        ("Hello.", {"schema": {"type": "string", "pattern": r"^\d+$"}}, "JSON schema"),
        ("Hello.", {"schema": {"$ref": "other.json"}}, "other.json"),
        ("Hello.", {"schema": {"$ref": "#"}}, "JSON schema"),
        ("Hello.", {"schema": {"type": "integr"}}, "integr"),
    ],
)
def test_what_it_cannot_do_is_refused_by_name(model, content, options, named):
    with pytest.raises(ModelFailed, match=f"cannot take .*{named}") as raised:
        reply(model, content, **options)
    assert raised.value.status == 400


@pytest.mark.extra
@pytest.mark.parametrize("opening", ["{% if enable_thinking %}<think>{% else %}<think></think>{% endif %}", "<think>"])
def test_a_template_that_thinks_is_told_not_to(model, monkeypatch, opening):
    from llama_cpp.llama_chat_format import Jinja2ChatFormatter

    monkeypatch.setattr(model, "_format", Jinja2ChatFormatter("{{ messages[0].content }}" + opening, "", ""))
    prompt = model._prompt([{"role": "user", "content": "Hello."}], Options(thinking=False))
    assert "".join(model._llama.detokenize(prompt).decode().split()) == "Hello.<think></think>"


@dataclass(eq=False)
class Scripted:
    """Writes what the small model cannot be made to, a character at a time."""

    read: object
    text: str
    outcome: str
    name = "scripted"
    count = staticmethod(len)

    @checked
    def stream(self, messages, options):
        return self.read(self._generate, messages, options)

    def _generate(self, _, options):
        yield from self.text.partition(options.stop[0])[0] if options.stop else self.text
        yield Finish(self.outcome)


CALL = '<tool_call>{"name": "optional", "arguments": {"days": 3}}</tool_call>'
TAGS, GRAMMAR = llama_tools.by_tags, llama_tools.by_grammar


@pytest.mark.parametrize(
    ("read", "written", "ending", "options", "expected"),
    [
        (TAGS, f"Sure.{CALL}{CALL}", "finished", {}, ("Sure.", 2, "wants_tools")),
        (TAGS, CALL * 2, "finished", {"parallel_tool_calls": False}, ("", 1, "wants_tools")),
        (TAGS, f"Sure.{CALL}{CALL[:-15]}", "cut_off", {}, ("Sure.", 0, "cut_off")),
        (TAGS, CALL[:-13], "finished", {}, ("", 0, "failed")),
        (GRAMMAR, '{"answer": "One\ntwo \\"3\\""}', "finished", {}, ('One\ntwo "3"', 0, "finished")),
        (GRAMMAR, '{"answer": "Caf\\u00e9 cr\\u00', "cut_off", {}, ("Café cr", 0, "cut_off")),
        (GRAMMAR, '{"answer": "One. Two."}', "finished", {"stop": ["."]}, ("One", 0, "finished")),
        (GRAMMAR, '{"answer": {"a": 1}}', "finished", {"schema": {"type": "object"}}, ('{"a": 1}', 0, "finished")),
    ],
)
def test_what_a_model_writes_is_read_as_text_and_whole_calls(read, written, ending, options, expected):
    text, calls, finish = reply(Scripted(read, written, ending), "Go.", tools=tools(optional), **options)
    assert (text, len(calls), finish.outcome) == expected
    assert all(json.loads(call.arguments) == {"days": 3} for call in calls)
