"""What a caller asks of the context builder."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from icecli.base.errors import require_choice
from icecli.context.budget import Packer
from icecli.context.formats import FORMATS
from icecli.context.item import Item
from icecli.context.seen import Seen
from icecli.conversations.requests import is_small_talk
from icecli.index.store import Store
from icecli.models.tokens import TokenCounter

DEPTHS = ("pinned", "fast", "auto", "deep")


@dataclass(frozen=True)
class Policy:
    """How the contexts of `ice context`, a hook and a chat differ. Shares are of the room that is left."""

    recall: Callable[[Store, "Request", Packer], None]  # Adds what bears on the query.
    task_share: float
    handoff_share: float
    is_whole_prompt: bool = False  # It ends with the query. Otherwise it joins a window that has the conversation.
    must_fit_rules: bool = True  # Otherwise it gives the rules that fit, and says where the others are.


@dataclass(frozen=True)
class Request:
    query: str
    budget: int
    policy: Policy
    depth: str = "auto"
    format: str = "markdown"
    conversation: str | None = None  # Its id.
    agent: str | None = None
    as_of: datetime | None = None
    seen: Seen = field(default_factory=Seen)
    rules: Sequence[Item] = ()  # The current rules and instructions, if the caller has read them already.
    paths: Sequence[str | Path] = ()  # Files in play, besides those that the query names.
    new_files: Sequence[Path] = ()  # Those that an agent has just read or changed for the first time.
    recent: Sequence[str] = ()  # What was just said, newest first.
    wants_briefing: bool = False
    count_tokens: TokenCounter | None = None  # For a model with a tokenizer of its own.

    def __post_init__(self) -> None:
        require_choice("depth", self.depth, DEPTHS)
        require_choice("format", self.format, tuple(FORMATS))

    @property
    def searches(self) -> bool:
        """Return whether there is anything to search for. Depth `fast` takes any word for a search term."""
        return bool(self.query) and self.depth != "pinned" and (self.depth == "fast" or not is_small_talk(self.query))
