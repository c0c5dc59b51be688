"""Claude Code's session files."""

import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from icecli.base.ids import make_id
from icecli.base.turn import ASSISTANT, DELEGATE, RESULT, USER
from icecli.conversations.parsed import ParsedMessage, Records, Transcript, text_of
from icecli.conversations.readers.plain import blocks

NAME = "Claude Code"

_SAVED_OUTPUT = re.compile(r"(?s)\A<persisted-output>.{0,300}?tool-results[/\\]([\w.-]+)")
_NOT_THE_USER = ("[Request interrupted", "Caveat: The messages below")


def recognises(record: dict[str, Any]) -> bool:
    return "sessionId" in record and "type" in record


def read(records: Records) -> Iterator[Transcript]:
    transcript = Transcript([])

    def read_record(record: dict[str, Any]) -> Iterator[tuple[str, ParsedMessage]]:
        title = record.get("customTitle") or record.get("aiTitle") or record.get("summary")
        transcript.title = title if isinstance(title, str) else transcript.title
        for number, parsed in enumerate(_parse(record)):
            transcript.name = transcript.name or _name(record, records.path)
            # A fork copies its history under the same uuids.
            parsed.key = make_id(str(record.get("uuid")), str(parsed.time), str(number), parsed.text[:200])
            if parsed.role == RESULT:
                parsed.text = _saved_output(records.path, parsed.text)
            yield (parsed.role == ASSISTANT and record["message"].get("id")) or parsed.key, parsed

    transcript.parsed = _merged(records.map(read_record))
    yield transcript


def _merged(pairs: Iterator[tuple[str, ParsedMessage]]) -> Iterator[ParsedMessage]:
    """One reply can span several lines that share its id."""
    for _, group in groupby(pairs, key=lambda pair: pair[0]):
        parts = [parsed for _, parsed in group]
        parts[0].text = "\n\n".join(dict.fromkeys(part.text for part in parts))
        yield parts[0]


def _parse(record: dict[str, Any]) -> Iterator[ParsedMessage]:
    kind, time = record.get("type"), record.get("timestamp")
    origin = (record.get("origin") or {}).get("kind", "")
    is_relayed = record.get("isSidechain") or origin in ("task-notification", "peer", "coordinator", "channel")
    asker = DELEGATE if is_relayed else USER
    attachment = record.get("attachment") or {}
    if attachment.get("type") == "queued_command" and attachment.get("commandMode", "prompt") == "prompt":
        yield ParsedMessage(asker, text_of(attachment.get("prompt")), time)
    elif kind == "assistant" and not record.get("isApiErrorMessage"):
        yield from blocks(ASSISTANT, record["message"].get("content"), time)
    elif kind == "user":
        is_injected = record.get("isMeta") or record.get("isCompactSummary")
        for each in blocks(asker, record["message"].get("content"), time):
            if each.role == RESULT or not (is_injected or each.text.startswith(_NOT_THE_USER)):
                yield each


def _name(record: dict[str, Any], path: Path) -> str:
    """A subagent's records carry its parent's session id."""
    agent = record.get("agentId") or (path.stem if path.parent.name == "subagents" else "")
    return f"{record.get('sessionId') or path.stem}{f'/{agent}' if agent else ''}"


def _saved_output(transcript: Path, text: str) -> str:
    """Claude Code moves a long output to a file beside the transcript, and leaves a preview."""
    found = _SAVED_OUTPUT.match(text)
    session = transcript.parent.parent if transcript.parent.name == "subagents" else transcript.with_suffix("")
    saved = session / "tool-results" / found[1] if found else None
    return saved.read_text("utf-8", "replace") if saved and saved.is_file() and not saved.is_symlink() else text
