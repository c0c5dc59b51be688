"""ChatGPT's data export."""

from collections.abc import Iterator
from typing import Any

from icecli.agents.transcript import ParsedMessage, Records, Transcript, first_of, list_in, text_of
from icecli.base.turn import ASSISTANT, RESULT, USER

NAME = "ChatGPT"

_ROLES = {"user": USER, "assistant": ASSISTANT, "tool": RESULT}
_SHOWN = ("text", "multimodal_text", "code", "execution_output")
_PAGES = ("tether_quote", "tether_browsing_display", "sonic_webpage")
_SOURCE_LISTS = ("citations", "content_references", "search_result_groups")


def recognises(record: dict[str, Any]) -> bool:
    return is_conversation(record)


def is_conversation(record: dict[str, Any]) -> bool:
    """By shape alone: a damaged node is for `read` to complain of."""
    return bool(_tree(record) or list_in(record, _is_node) or list_in(record, _is_message))


def read(records: Records) -> Iterator[Transcript]:
    return records.map(_conversation)


def _conversation(record: dict[str, Any]) -> Iterator[Transcript]:
    nodes = _nodes(record)
    if not nodes and (record.get("mapping") or "title" in record):
        raise ValueError(f"no messages are in {record.get('title')!r}, whose keys are {', '.join(record)}")
    if not nodes or record.get("is_do_not_remember"):
        return
    branch = _current_branch(nodes, first_of(record, "current_node", "currentNode"))
    started = first_of(record, "create_time", "createTime", "created_at")
    parsed = [each for node in branch if node.get("message") for each in _parse(node["message"], started)]
    name = first_of(record, "conversation_id", "id", "conversationId")
    yield Transcript(parsed, str(name or ""), str(record.get("title") or ""))


def _nodes(record: dict[str, Any]) -> dict[Any, dict[str, Any]]:
    """The tree of messages by id. It is told by its shape, and may also come as a list of nodes or of messages."""
    if tree := _tree(record):
        return tree
    if nodes := list_in(record, _is_node):
        return {node.get("id", number): node for number, node in enumerate(nodes)}
    return {number: {"message": message} for number, message in enumerate(list_in(record, _is_message))}


def _tree(record: dict[str, Any]) -> dict[Any, dict[str, Any]]:
    mappings = (value for value in record.values() if isinstance(value, dict))
    return next((mapping for mapping in mappings if any(map(_is_node, mapping.values()))), {})


def _is_node(value: Any) -> bool:
    return isinstance(value, dict) and _is_message(value.get("message"))


def _is_message(value: Any) -> bool:
    if not (isinstance(value, dict) and isinstance(value.get("content"), dict)):
        return False
    return "author" in value or "content_type" in value["content"]


def _current_branch(nodes: dict[Any, dict[str, Any]], at: Any) -> list[dict[str, Any]]:
    """Edits and regenerations branch. Some exports have no `children`, so only `parent` is followed."""
    if not any(_parent(node) in nodes for node in nodes.values()):
        return list(nodes.values())
    if at not in nodes:
        parents = {_parent(node) for node in nodes.values()}
        leaves = [id_ for id_ in reversed(nodes) if id_ not in parents]
        at = max(leaves, key=lambda id_: (nodes[id_].get("message") or {}).get("create_time") or 0, default=None)
    branch: dict[str, dict[str, Any]] = {}
    while at in nodes and at not in branch:
        branch[at] = nodes[at]
        at = _parent(nodes[at])
    return list(branch.values())[::-1]


def _parent(node: dict[str, Any]) -> Any:
    return first_of(node, "parent", "parent_id", "parentId")


def _parse(message: dict[str, Any], started: object) -> Iterator[ParsedMessage]:
    author = message.get("author") or message  # The earliest exports have the role on the message.
    author = author if isinstance(author, dict) else {"role": author}
    content, metadata = message.get("content") or {}, message.get("metadata") or {}
    role, kind = _ROLES.get(author.get("role", "")), first_of(content, "content_type", "contentType") or "text"
    time = first_of(message, "create_time", "createTime", "created_at") or started
    tool = str(author.get("name") or "") if role == RESULT else ""
    if role is None or metadata.get("is_visually_hidden_from_conversation"):
        return
    if sources := dict(_sources([metadata.get(key) for key in _SOURCE_LISTS])):
        yield ParsedMessage(RESULT, "\n\n".join(sources.values()), time, "web")
    if kind in _PAGES and (page := _page(content)):
        yield ParsedMessage(RESULT, page, time, tool or "web")
    is_shown = message.get("recipient") in (None, "all") and kind in _SHOWN
    if is_shown and (text := text_of(content.get("parts") or content.get("text"))):
        yield ParsedMessage(role, text, time, tool)


def _sources(value: Any) -> Iterator[tuple[str, str]]:
    """Each page that an answer cites or a search found, by its address. How deep they lie varies by year."""
    if isinstance(value, dict) and isinstance(value.get("url"), str):
        yield value["url"], _page(value)
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _sources(inner)


def _page(page: dict[str, Any]) -> str:
    return text_of([page.get("title"), page.get("url"), first_of(page, "text", "snippet", "result")])
