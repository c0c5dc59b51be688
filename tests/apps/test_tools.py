"""What a model is told of a tool's parameters, and what the tool is then given."""

import json
from dataclasses import dataclass
from enum import Enum
from typing import Annotated, NotRequired, TypedDict

import pytest
from pydantic import BaseModel, Field

from icecli import IceError
from icecli.apps.tools import Toolbox
from icecli.models.language import Call
from icecli.sdk import Agent


class Size(Enum):
    SMALL = "small"
    LARGE = "large"


@dataclass
class Box:
    size: Size
    title: str = ""


class Address(TypedDict):
    street: str
    floor: NotRequired[int]


class Order(BaseModel):
    boxes: list[Box]


class Folder(BaseModel):
    folders: list["Folder"] = []


def properties(function):
    toolbox = Toolbox()
    toolbox.add(function)
    return toolbox.schemas[0]["function"]["parameters"]["properties"]


@pytest.mark.parametrize("model", ["openai:big", "anthropic:big", "gemini:big", "ollama:big"])
def test_each_kind_of_parameter_is_described_and_converted(vault, provider, model):
    given = []

    def ship(order: Order, to: list[Address], size: Size, days: int | None, note, box: Box | None = None) -> str:
        given.extend((order, to, size, days, note, box))
        return "shipped"

    arguments = {"order": {"boxes": [{"size": "large"}]}, "to": [{"street": "Elm"}], "size": "small", "days": None}
    provider.replies = [("ship", {**arguments, "note": [1], "box": {"size": "small", "title": "t"}}), "Done."]
    assert Agent(vault, model=model, tools=[ship]).run("Ship it.").succeeded
    assert given == [Order(boxes=[Box(Size.LARGE)]), [{"street": "Elm"}], Size.SMALL, None, [1], Box(Size.SMALL, "t")]
    tools = provider.requests[0]["tools"]
    tool = tools[0]["functionDeclarations"][-1] if model == "gemini:big" else tools[-1].get("function", tools[-1])
    (schema,) = (value for value in tool.values() if isinstance(value, dict))
    sent = schema["properties"]
    assert schema["required"] == ["order", "to", "size", "days", "note"]
    assert sent["size"] == {"type": "string", "enum": ["small", "large"]}
    assert sent["days"] == {"type": ["integer", "null"]} and {"string", "number"} < set(sent["note"]["type"])
    assert sent["to"]["items"]["required"] == ["street"] and list(sent["box"]["properties"]) == ["size", "title"]
    assert sent["order"]["properties"]["boxes"]["items"]["properties"]["size"] == sent["size"]


def test_a_parameter_that_may_be_left_out_has_a_plain_type_and_its_description():
    def wait(seconds: Annotated[int | None, Field(description="How long.", ge=1)] = None, unit: str = Field("s")): ...

    assert properties(wait) == {
        "seconds": {"type": "integer", "minimum": 1, "description": "How long."},
        "unit": {"type": "string", "default": "s"},
    }


def test_any_name_and_any_kind_of_parameter_is_passed():
    def find(schema: str, /, _id: int, *others, model_config: int | None = 3, **rest):
        return [schema, _id, model_config]

    toolbox = Toolbox()
    toolbox.add(find)
    assert list(properties(find)) == ["schema", "_id", "model_config"]
    assert toolbox.run(Call("c", "find", '{"schema": "s", "_id": "7"}')) == ('["s", 7, 3]', True)
    result, worked = toolbox.run(Call("c", "find", '{"schema": "s", "_id": "seven"}'))
    assert "_id" in result and not worked


def test_a_recursive_type_keeps_its_definition():
    def count(root: Folder) -> int:
        return len(root.folders[0].folders)

    toolbox = Toolbox()
    toolbox.add(count)
    schema = toolbox.schemas[0]["function"]["parameters"]
    assert schema["properties"]["root"]["properties"]["folders"]["items"] == {"$ref": "#/$defs/Folder"}
    assert "Folder" in schema["$defs"]
    assert toolbox.run(Call("c", "count", '{"root": {"folders": [{"folders": [{}, {}]}]}}')) == ("2", True)


def test_a_type_that_json_lacks_is_refused():
    def use(toolbox: Toolbox): ...

    with pytest.raises(IceError, match="use cannot be a tool"):
        properties(use)


@pytest.mark.extra
def test_llama_cpp_makes_a_grammar_of_each_kind_of_parameter():
    from llama_cpp.llama_grammar import json_schema_to_gbnf

    def ship(order: Order, to: list[Address], size: Size, days: int | None, note, tags: list, box: Box | None = None):
        """Ship an order."""

    grammar = json_schema_to_gbnf(json.dumps({"type": "object", "properties": properties(ship)}))
    assert all(word in grammar for word in ("boxes", "street", "large", "days", "note", "tags"))
