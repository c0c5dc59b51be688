"""Which messages are in the prompt, and in what form.

The window changes rarely and in large steps, so that the model's prompt cache stays valid.
"""

from dataclasses import dataclass, field
from typing import Any

from icecli.base.turn import CALL, RESULT
from icecli.conversations import messages
from icecli.conversations.live import HistoryEntry
from icecli.conversations.messages import Memo
from icecli.conversations.tool_output import summarise_output
from icecli.models.language import Message
from icecli.models.tokens import TokenCounter

_KEPT_SHARE = 0.25  # Of the room, after paging out.
_DIGEST_TOKENS = 200
_SHORTEST_CUT = 200
_digest_of = Memo(summarise_output)


@dataclass
class WindowState:
    """What must be the same on the next call, also in another process. Messages are named by their keys."""

    first: str = ""  # The first message in the window. Earlier ones are paged out.
    opening: str = ""  # The user's latest request, if it comes before `first`. It is still shown.
    digested: str = ""  # Tool results before this one are digests.
    refused: list[str] = field(default_factory=list)  # The provider would refuse these again.
    cuts: dict[str, int] = field(default_factory=dict)
    injections: dict[str, dict[str, Any]] = field(default_factory=dict)  # Each has its `text`, and what it `held`.
    summary: dict[str, Any] | None = None
    prompts: list[str] = field(default_factory=list)  # Hashes of those sent, which signed thinking depends on.

    def to_json(self) -> dict[str, Any]:
        return vars(self)


@dataclass
class Window:
    entries: list[HistoryEntry]
    state: WindowState
    count: TokenCounter
    memory_first: bool  # Small models answer better with the question last.

    def __post_init__(self) -> None:
        self._place = {entry.key: at for at, entry in enumerate(self.entries)}
        self._forms: dict[tuple[int, bool, int, str], tuple[Message, int]] = {}
        if self.state.first not in self._place:  # The client has rewritten its history.
            self.state.first = self.state.opening = ""

    def shown(self) -> list[HistoryEntry]:
        return [self.entries[at] for at in self._positions()]

    def messages(self) -> list[Message]:
        return [self._form(at)[0] for at in self._positions()]

    def size(self) -> int:
        return sum(self._form(at)[1] for at in self._positions())

    def page_out(self, room: int) -> None:
        """Old results become digests; if that frees too little, old turns go. A call is never parted from its
        result.
        """
        inside = self._inside_steps()
        replies = [e.key for at, e in enumerate(self.entries) if e.message["role"] == "assistant" and at not in inside]
        answered = [at for at, entry in enumerate(self.entries) if messages.is_result(entry.message)]
        latest = [key for key in replies if not answered or self._place[key] < answered[-1]]
        self.state.digested = latest[-1] if latest else ""
        if self.size() <= room // 2:
            return
        size, start = self.size(), self._place.get(self.state.first, 0)
        last_opening = self._opening_before(len(self.entries))
        kept, after_reasoning = size, self._after_reasoning()
        for at in range(start + 1, len(self.entries)):
            if at - 1 != last_opening:  # The user's latest request stays in the window.
                size -= self._form(at - 1)[1]
            if at in inside or (at in after_reasoning and kept <= room):
                continue
            message = self.entries[at].message
            if messages.is_opening(message) or (message["role"] == "assistant" and at > last_opening):
                self.state.first, kept = self.entries[at].key, size
                self.state.opening = self.entries[last_opening].key if at > last_opening >= 0 else ""
                if size <= room * _KEPT_SHARE:
                    return

    def squeeze(self, room: int) -> bool:
        """Cut the longest messages, as a last resort. Return False if that is not enough."""
        while (excess := self.size() - room) > 0:
            at = max(self._positions(), key=lambda at: self._form(at)[1] if self._can_cut(at) else 0)
            key, size = self.entries[at].key, self._form(at)[1]
            if not self._can_cut(at):
                return False
            length = self.state.cuts.get(key) or messages.longest_text(self.entries[at].message)
            self.state.cuts[key] = max(_SHORTEST_CUT, int(length * min(0.9, 0.95 * (size - excess) / size)))
        return True

    def forget_unshown(self) -> None:
        keys = {entry.key for entry in self.shown()}
        self.state.injections = {key: each for key, each in self.state.injections.items() if key in keys}
        self.state.cuts = {key: each for key, each in self.state.cuts.items() if key in keys}

    def _inside_steps(self) -> set[int]:
        """Return the positions at which a window would part a call from its reasoning or its result."""
        roles = [entry.message["role"] for entry in self.entries]
        inside = {at for at in range(1, len(roles)) if roles[at - 1] == roles[at] == "assistant"}
        called: dict[str, int] = {}
        for at, entry in enumerate(self.entries):
            for turn in entry.turns:
                if turn.role == CALL:
                    called[turn.call_id] = at
                elif turn.role == RESULT:
                    inside.update(range(called.pop(turn.call_id, at) + 1, at + 1))
        return inside

    def _after_reasoning(self) -> set[int]:
        """Return the positions where a call may rest on earlier reasoning.

        Some clients put each result right after its call.
        """
        places, has_reasoned = set(), False
        for at, entry in enumerate(self.entries):
            if messages.is_opening(entry.message):
                has_reasoned = False
            elif messages.is_reasoning(entry.message):
                has_reasoned = True
            elif has_reasoned:
                places.add(at)
        return places

    def _can_cut(self, at: int) -> bool:
        return self.state.cuts.get(self.entries[at].key, _SHORTEST_CUT + 1) > _SHORTEST_CUT

    def _opening_before(self, end: int) -> int:
        return next((at for at in reversed(range(end)) if messages.is_opening(self.entries[at].message)), -1)

    def _positions(self) -> list[int]:
        opening = [self._place[self.state.opening]] if self.state.opening in self._place else []
        return [*opening, *range(self._place.get(self.state.first, 0), len(self.entries))]

    def _form(self, at: int) -> tuple[Message, int]:
        entry = self.entries[at]
        is_old = at < self._place.get(self.state.digested, 0) and messages.is_result(entry.message)
        cut, injected = self.state.cuts.get(entry.key, 0), self.state.injections.get(entry.key, {}).get("text", "")
        if (key := (at, is_old, cut, injected)) not in self._forms:
            message = entry.message
            if is_old:
                message = messages.edited(message, lambda text: self._digest(entry, text), results_only=True)
            if cut:
                message = messages.edited(message, lambda text: _cut(entry, text, cut), results_only=False)
            if injected:
                first = self.memory_first and not messages.is_result(message)
                message = {**message, "content": messages.with_text(message["content"], injected, first)}
            self._forms[key] = message, messages.tokens(message, self.count)
        return self._forms[key]

    def _digest(self, entry: HistoryEntry, text: str) -> str:
        short = _digest_of(text, _DIGEST_TOKENS, self.count)
        results = [turn for turn in entry.turns if turn.role == RESULT]
        handle = next((turn.id for turn in results if turn.text[:200] == text[:200]), entry.key)
        return text if short == text else f"{short}\n[a digest; the whole output is {handle}]"


def _cut(entry: HistoryEntry, text: str, chars: int) -> str:
    if len(text) <= chars:
        return text
    holders = [turn for turn in entry.turns if len(turn.text) > chars]  # A document is not recorded, so it has none.
    holder = next((turn for turn in holders if text[:40] in turn.text), holders[0] if holders else None)
    where = f"; the whole text is {holder.id}" if holder else ""
    return f"{text[: chars * 2 // 3]}\n[… cut to fit{where}]\n{text[-(chars // 3) :]}"
