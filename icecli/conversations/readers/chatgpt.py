"""ChatGPT's data export."""

from collections.abc import Iterator
from typing import Any

from icecli.base.turn import ASSISTANT, RESULT, USER
from icecli.conversations.parsed import ParsedMessage, Records, Transcript, text_of

NAME = "ChatGPT"

_ROLES = {"user": USER, "assistant": ASSISTANT, "tool": RESULT}
_SHOWN = ("text", "multimodal_text", "code", "execution_output")


def recognises(record: dict[str, Any]) -> bool:
    return "mapping" in record


def read(records: Records) -> Iterator[Transcript]:
    return records.map(_conversation)


def _conversation(record: dict[str, Any]) -> Iterator[Transcript]:
    if not recognises(record) or record.get("is_do_not_remember"):
        return
    messages = [node["message"] for node in _current_branch(record) if node.get("message")]
    parsed = [each for message in messages for each in _parse(message, record.get("create_time"))]
    yield Transcript(
        parsed, str(record.get("conversation_id") or record.get("id") or ""), str(record.get("title") or "")
    )


def _current_branch(record: dict[str, Any]) -> list[dict[str, Any]]:
    """Edits and regenerations branch. Some exports have no `children`, so only `parent` is followed."""
    nodes = record["mapping"]
    at: Any = record.get("current_node")
    if at not in nodes:
        parents = {node.get("parent") for node in nodes.values()}
        leaves = [id_ for id_ in reversed(nodes) if id_ not in parents]
        at = max(leaves, key=lambda id_: (nodes[id_].get("message") or {}).get("create_time") or 0, default=None)
    branch: dict[str, dict[str, Any]] = {}
    while at in nodes and at not in branch:
        branch[at] = nodes[at]
        at = nodes[at].get("parent")
    return list(branch.values())[::-1]


def _parse(message: dict[str, Any], started: object) -> Iterator[ParsedMessage]:
    author, content = message.get("author") or {}, message.get("content") or {}
    is_hidden = (message.get("metadata") or {}).get("is_visually_hidden_from_conversation")
    role = _ROLES.get(author.get("role", ""))
    is_shown = not is_hidden and message.get("recipient") in (None, "all") and content.get("content_type") in _SHOWN
    if role and is_shown and (text := text_of(content.get("parts") or content.get("text"))):
        tool = str(author.get("name") or "") if role == RESULT else ""
        yield ParsedMessage(role, text, message.get("create_time") or started, tool)
