"""claude.ai's data export."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from icecli.agents.plain import blocks
from icecli.agents.transcript import ParsedMessage, Records, Transcript, first_of, list_in
from icecli.base.turn import ASSISTANT, RESULT, USER

NAME = "claude.ai"


def recognises(record: dict[str, Any]) -> bool:
    return is_conversation(record) or _is_message(record)


def is_conversation(record: dict[str, Any]) -> bool:
    return "chat_messages" in record or bool(list_in(record, _is_message))


def read(records: Records) -> Iterator[Transcript]:
    """A file of one conversation may give its messages one by one, and then the rest of it."""
    loose: list[dict[str, Any]] = []

    def read_record(record: dict[str, Any]) -> Iterator[Transcript]:
        if _is_message(record):
            loose.append(record)
        elif loose or is_conversation(record):
            messages = record.get("chat_messages") or list_in(record, _is_message) or loose.copy()
            loose.clear()
            yield _conversation(record, messages)

    yield from records.map(read_record)
    yield from replace(records, numbered=iter([(0, {})])).map(read_record)  # A bare list of messages has no rest.


def _is_message(record: dict[str, Any]) -> bool:
    has_text = "text" in record or "content" in record
    return has_text and "role" not in record and str(record.get("sender")).lower() in ("human", "user", "assistant")


def _conversation(record: dict[str, Any], messages: list[dict[str, Any]]) -> Transcript:
    started = first_of(record, "created_at", "createdAt")
    parsed = [each for message in messages for each in _parse(message, started)]
    name = first_of(record, "uuid", "id", "conversation_id")
    return Transcript(parsed, str(name or ""), str(first_of(record, "name", "title") or ""))


def _parse(message: dict[str, Any], started: object) -> Iterator[ParsedMessage]:
    sender = str(first_of(message, "sender", "role", "author") or "").lower()
    if not sender or message.keys().isdisjoint(("text", "content")):
        raise ValueError(f"a message has no sender or no text; its keys are {', '.join(message)}")
    if sender == "system":
        return
    role = USER if sender in ("human", "user") else ASSISTANT
    time = first_of(message, "created_at", "createdAt", "timestamp") or started
    for attachment in message.get("attachments") or ():  # A pasted page is not the user speaking.
        if text := attachment.get("extracted_content"):
            yield ParsedMessage(RESULT, str(text), time, str(attachment.get("file_name") or "attachment"))
    yield from list(blocks(role, message.get("content"), time)) or blocks(role, message.get("text"), time)
