"""claude.ai's data export."""

from collections.abc import Iterator
from typing import Any

from icecli.base.turn import ASSISTANT, RESULT, USER
from icecli.conversations.parsed import ParsedMessage, Records, Transcript
from icecli.conversations.readers.plain import blocks

NAME = "claude.ai"


def recognises(record: dict[str, Any]) -> bool:
    return "chat_messages" in record


def read(records: Records) -> Iterator[Transcript]:
    return records.map(_conversation)


def _conversation(record: dict[str, Any]) -> Iterator[Transcript]:
    if recognises(record):
        parsed = [each for message in record["chat_messages"] for each in _parse(message, record.get("created_at"))]
        yield Transcript(parsed, str(record.get("uuid") or ""), str(record.get("name") or ""))


def _parse(message: dict[str, Any], started: object) -> Iterator[ParsedMessage]:
    role = USER if str(message["sender"]).lower() in ("human", "user") else ASSISTANT
    time = message.get("created_at") or started
    for attachment in message.get("attachments") or ():  # A pasted page is not the user speaking.
        if text := attachment.get("extracted_content"):
            yield ParsedMessage(RESULT, str(text), time, str(attachment.get("file_name") or "attachment"))
    yield from list(blocks(role, message.get("content"), time)) or blocks(role, message.get("text"), time)
