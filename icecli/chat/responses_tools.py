"""The Responses API's tools as the plain functions that every model takes, and their calls in both shapes."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from icecli.chat import items, wire
from icecli.chat.messages import ORIGINAL
from icecli.chat.wire import Json, NeedsUpstream
from icecli.models.language import Call, arguments_of

CALLS = ("function_call", "custom_tool_call", "tool_search_call")
RESULTS = ("function_call_output", "custom_tool_call_output", "tool_search_output")
_SEARCH = "tool_search"
_TEXT_INPUT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


@dataclass(frozen=True)
class Tool:
    """`given` is as the request has it."""

    namespace: str
    given: Json

    @property
    def kind(self) -> str:
        return str(self.given["type"])

    @property
    def is_run_by_client(self) -> bool:
        return self.kind in ("function", "custom") or (self.kind, self.given.get("execution")) == (_SEARCH, "client")


def offered(body: Json) -> dict[str, Tool]:
    """By the name that the model knows. Those that the client has added or found on the way count too."""
    system, said = items.read(body)
    every = (message[ORIGINAL] for message in (*system, *said))
    added = [
        t for item in every if item.get("type") in ("additional_tools", "tool_search_output") for t in item["tools"]
    ]
    return {name_of(tool.given, tool.namespace): tool for tool in _flat([*(body.get("tools") or ()), *added])}


def name_of(named: Json, namespace: str | None = None) -> str:
    """For a tool, a call or a choice. A tool of which there is only one goes by its type."""
    name = named["name"] if named["type"].startswith(("function", "custom")) else named["type"].removesuffix("_call")
    namespace = namespace or named.get("namespace")
    return f"{namespace}__{name}" if namespace else str(name)


def as_function(name: str, tool: Tool) -> Json:
    if not tool.is_run_by_client:
        raise NeedsUpstream(f"A tool of type `{tool.kind}`")
    if tool.kind != "custom":
        return wire.function_tool(name, tool.given, tool.given.get("parameters"))
    about = f"{tool.given.get('description') or ''}\n\nIts text goes in `input`."
    if grammar := (tool.given.get("format") or {}).get("definition"):
        about += f" It must fit this grammar:\n{grammar}"
    return wire.function_tool(name, {"description": about.strip()}, _TEXT_INPUT)


def as_call(item: Json) -> Call:
    arguments = {"input": item["input"]} if item["type"] == "custom_tool_call" else item["arguments"]
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return Call(str(item["call_id"]), name_of(item), text)


def as_item(call: Call, tools: dict[str, Tool]) -> Json:
    tool = tools.get(call.name) or Tool("", {"type": "function", "name": call.name})
    if tool.kind == _SEARCH:
        return {"type": "tool_search_call", "call_id": call.id, "execution": "client", "arguments": arguments_of(call)}
    item = {"call_id": call.id, "name": tool.given.get("name", call.name)}
    item |= {"namespace": tool.namespace} if tool.namespace else {}
    if tool.kind == "custom":
        text = arguments_of(call).get("input")
        return {"type": "custom_tool_call", **item, "input": text if isinstance(text, str) else call.arguments}
    return {"type": "function_call", **item, "arguments": call.arguments}


def found_text(result: Json) -> str:
    """What the model is told of a search for tools."""
    names = [name_of(tool.given, tool.namespace) for tool in _flat(result["tools"])]
    return f"These tools can now be called: {', '.join(names)}." if names else "No tool was found."


def _flat(listed: list[Json]) -> Iterator[Tool]:
    for each in listed:
        if each["type"] == "namespace":
            yield from (Tool(each["name"], tool) for tool in each["tools"])
        else:
            yield Tool("", each)
