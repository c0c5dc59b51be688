"""What a reader makes of a transcript, before the ledger gives it ids."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    import apsw

from icecli.base.turn import USER

T = TypeVar("T")


@dataclass(slots=True)
class ParsedMessage:
    role: str
    text: str
    time: object = None  # As the file has it.
    speaker: str = ""
    call_id: str = ""
    status: str = ""
    key: str = ""  # Names this turn wherever it is copied or revised. Without one, its content does.
    unredacted: str = field(default="", repr=False)  # Only for its id, which must outlast new rules for secrets.
    turn_id: str = ""  # Set once the ledger's id is known.


@dataclass
class Transcript:
    """With no `name`, its opening turns identify it. A reader may fill in `name` as `parsed` is consumed."""

    parsed: Iterable[ParsedMessage]
    name: str = ""
    title: str = ""
    branch: str = ""  # The git branch on which it began.
    copy_of: str = ""  # The name of a conversation that another agent keeps, if this is a rendering of it.
    is_scripted: bool = False  # A program ran the agent, and wrote the prompts.
    rewound: list[ParsedMessage] = field(default_factory=list)  # The prompts that the user took back.
    deletes_rewound: bool = False  # The agent leaves no trace of those, so any prompt that is gone was taken back.


@dataclass
class Records:
    """A file's JSON objects, each with its line."""

    numbered: Iterator[tuple[int, dict[str, Any]]]
    path: Path
    complain: Callable[[int, str], None]

    def map(self, read: Callable[[dict[str, Any]], Iterable[T]]) -> Iterator[T]:
        """A record of an unexpected shape is reported and skipped, and the rest are still read."""
        for line, record in self.numbered:
            try:
                found = list(read(record))
            except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
                self.complain(line, f"unexpected shape ({type(error).__name__}: {error})")
            else:
                yield from found


@dataclass
class AgentDatabase:
    """Another program's SQLite file. With a `project`, only conversations held in those folders are wanted."""

    connection: "apsw.Connection"
    project: Sequence[Path] | None
    complain: Callable[[int, str], None]


def form_answers(questions: Iterable[Any], answers: Iterable[Any]) -> ParsedMessage:
    """Make the user's turn from their answers to a form. Questions and options are the agent's, so are quoted."""
    lines = []
    for question, answer in zip(questions, answers, strict=False):
        labels = {option.get("label") for option in question.get("options") or ()}
        parts = [str(part) for part in (answer if isinstance(answer, list) else [answer]) if part]
        chosen = [part for part in parts if part in labels or labels.issuperset(part.split(", "))]
        if parts:
            lines += [f"> {' '.join(text.split())}" for text in (str(question.get("question", "")), *chosen)]
            lines += ["", *(part.removeprefix("user_note: ") for part in parts if part not in chosen), ""]
    return ParsedMessage(USER, "\n".join(lines).strip())


def first_of(record: dict[str, Any], *keys: str) -> Any:
    """Return the first value that is not empty, as exports differ in what they call a thing."""
    return next(filter(None, map(record.get, keys)), None)


def list_in(record: dict[str, Any], fits: Callable[[dict[str, Any]], bool]) -> list[Any]:
    """Return the record's list of objects of some shape, under whatever key."""
    lists = (value for value in record.values() if isinstance(value, list))
    return next((items for items in lists if any(isinstance(item, dict) and fits(item) for item in items[:5])), [])


def text_of(content: Any) -> str:
    """Return the text in a string, a part, or a list of parts. Images and thinking have none."""
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list):
        return "\n".join(filter(None, map(text_of, content)))
    if isinstance(content, dict):
        return "" if content.get("thought") is True else text_of(content.get("text"))
    return str(content)


def data_text(value: Any) -> str:
    """Return a tool's arguments or output, which may be text or any JSON."""
    parts = value if isinstance(value, list) else [value]
    is_parts = all(isinstance(p, dict) and str(p.get("type")).endswith(("text", "image", "content")) for p in parts)
    return (
        text_of(value) if value is None or isinstance(value, str) or is_parts else json.dumps(value, ensure_ascii=False)
    )
