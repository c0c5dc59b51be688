"""One conversation's memory: records each turn, and makes the next prompt fit the window."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from icecli.base.errors import BudgetTooSmall, IceError
from icecli.base.limits import QUERY_CHARS
from icecli.chat import messages
from icecli.chat.history import History, HistoryEntry
from icecli.chat.window import Window, WindowState
from icecli.context import parts
from icecli.context.budget import Packer
from icecli.context.formats import markdown
from icecli.context.item import Context, Item
from icecli.conversations.recording import PROMPT_STATE
from icecli.learning.compact import compact, pin_stated
from icecli.models.language import Message
from icecli.models.tokens import TokenCounter
from icecli.store.ledger import Header
from icecli.store.store import Store
from icecli.vault.document import Memory

_MOST_PROMPTS = 400
_MARGIN = 0.98
_SUMMARY_PART = 5


class WindowTooSmall(IceError):
    def __init__(self, window: int) -> None:
        super().__init__(
            f"The rules, the system prompt, the tools and the last message do not fit in {window:,} tokens.",
            "Shorten them, or use a larger window.",
            command_remedy="Shorten them, or raise --window.",
        )


@dataclass(frozen=True)
class Prompt:
    """`head` joins the system prompt. `sources` were recalled for the last message, and `pinned` stated in it."""

    head: str
    messages: list[Message]
    tokens: int
    sources: tuple[Item, ...]
    pinned: tuple[Memory, ...]


@dataclass
class PromptBuilder:
    store: Store
    header: Header
    limit: int  # Tokens in a prompt.
    count: TokenCounter
    anthropic: bool = False
    memory_first: bool = False
    is_attended: bool = False  # The user sees what is pinned, so it need not be announced later.
    is_delegated: bool = False
    is_anonymous: bool = False  # It is known by its opening alone, which another conversation may share.
    recalls_for_results: bool = False
    _unanswered: Sequence[str] = field(default=(), init=False)

    def prepare(self, sent: Sequence[Message], fixed: Any, *, continues: bool) -> Prompt:
        """Save `sent`, and make the prompt. `fixed` is all else that the request holds: system prompt and tools."""
        state, history = self._load(), History(self.store, self.header, self.anthropic, self.is_delegated)
        entries, new = history.continued(sent, [state.opening, state.first]) if continues else history.resent(sent)
        if continues:
            entries = [e for e in entries[: -len(sent)] if e.key not in state.refused] + entries[-len(sent) :]
        self._unanswered = [entry.key for entry in entries[-len(sent) :] if continues and entry.request]
        pinned = pin_stated(self.store, self.header.id, new, background=not self.is_attended)
        room = self._room(fixed)
        standing = self._standing(room, {turn.id for e in entries for turn in e.turns} if self.is_anonymous else None)
        window = Window(entries, state, self.count, self.memory_first)
        sources = self._fit(window, room - messages.text_tokens(standing, self.count))
        head = standing + (state.summary["text"] if state.summary else "")
        shown = _with_valid_thinking(window.messages(), {"fixed": fixed, "head": head}, state)
        window.forget_unshown()
        self.store.ledger.set_state(self.header.id, PROMPT_STATE, state.to_json())
        tokens = window.size() + messages.text_tokens(head, self.count) + messages.tokens(fixed, self.count)
        return Prompt(head.strip(), shown, tokens, sources, tuple(pinned))

    def head(self, fixed: Any) -> Prompt:
        """The prompt for a request that has no message."""
        standing = self._standing(self._room(fixed), set() if self.is_anonymous else None)
        return Prompt(standing.strip(), [], self.count(standing) + messages.tokens(fixed, self.count), (), ())

    def record(self, *reply: Message) -> None:
        History(self.store, self.header).add(*reply)

    def record_refusal(self) -> None:
        """What was said stays in the ledger, but is not sent again as history."""
        state = self._load()
        state.refused = [*state.refused, *self._unanswered][-_MOST_PROMPTS:]
        self.store.ledger.set_state(self.header.id, PROMPT_STATE, state.to_json())

    def _room(self, fixed: Any) -> int:
        return int(self.limit * _MARGIN) - messages.tokens(fixed, self.count) - 16

    def _load(self) -> WindowState:
        stored = self.store.ledger.state(self.header.id, PROMPT_STATE) or {}
        state = WindowState(**{each.name: stored[each.name] for each in fields(WindowState) if each.name in stored})
        held = {id_: mark for each in state.injections.values() for id_, mark in each["held"].items()}
        if not parts.still_holds(self.store, held):
            state.injections = {k: v for k, v in state.injections.items() if parts.still_holds(self.store, v["held"])}
        if state.summary and not parts.still_holds(self.store, state.summary["held"]):
            state.summary = None
        return state

    def _standing(self, room: int, said: set[str] | None) -> str:
        try:
            context = parts.standing(self.store, self.header.id, self.count, room - 60, said)
        except BudgetTooSmall as error:
            raise WindowTooSmall(self.limit) from error
        return context.text if context.items else ""

    def _fit(self, window: Window, room: int) -> tuple[Item, ...]:
        state = window.state
        # An agent may add notes of its own after the question. They have no turns.
        last = next((entry for entry in reversed(window.entries) if entry.turns), window.entries[-1])
        sources = () if last.key in state.injections else self._inject(window, last)
        if window.size() + self._summary_size(state) > room:
            first = state.first
            window.page_out(room - room // _SUMMARY_PART)
            if state.first != first:  # What has just gone may be what the request needs.
                state.summary = None
                sources = self._inject(window, last)
        if not state.first:
            state.summary = None
        elif state.summary is None:
            compact(self.store, [self.header.id], None, background=not self.is_attended)
            known = {turn.id for entry in window.shown() for turn in entry.turns}
            state.summary = _frozen(parts.summary(self.store, self.header.id, self.count, room // _SUMMARY_PART, known))
        if window.size() + self._summary_size(state) > room:
            if any(item.paths for item in sources):
                self.store.reporter.notice("The window has no room for the rules of the paths in this message.")
            state.injections, state.summary, sources = {}, {"text": "", "held": {}}, ()
            if window.size() > room:
                self.store.reporter.notice("A message is too long for the window. The model sees its two ends.")
            if not window.squeeze(room):
                raise WindowTooSmall(self.limit)
        return sources

    def _summary_size(self, state: WindowState) -> int:
        return messages.text_tokens(state.summary["text"], self.count) if state.summary else 0

    def _inject(self, window: Window, last: HistoryEntry) -> tuple[Item, ...]:
        """Files may take more room than memories: they are asked about less often, and are longer."""
        shown, state = window.shown(), window.state
        asked = [entry.request for entry in shown if entry.request]
        step = " ".join(turn.text[:300] for entry in shown[-2:] for turn in entry.turns if turn.role == "assistant")
        request = last.request or (f"{asked[-1]} {step}" if asked and self.recalls_for_results else "")
        if not request:
            return ()
        state.injections.pop(last.key, None)
        known = {turn.id for entry in shown for turn in entry.turns}
        known |= {id_ for entry in shown for id_ in state.injections.get(entry.key, {}).get("held", ())}
        for_memory = max(self.limit // 40, min(300, self.limit // 8))
        for_files = max(self.limit // 8, min(1000, self.limit // 4))
        items = parts.recalled(self.store, request[:QUERY_CHARS], for_files, known, asked[-2:-4:-1], None)
        packer = Packer(markdown, self.count, for_memory, query=request)
        if scoped_rules := [item for item in items if item.paths]:  # They come whole, on top of the allowance.
            packer.chosen += scoped_rules
            packer.budget += packer.used()
        if any(item.section == "last" for item in items):  # The handoff is the whole answer.
            packer.budget += for_files // 2
        packer.fill([item for item in items if item.section != "code" and not item.paths])
        packer.budget += for_files
        packer.fill([item for item in items if item.section == "code"])
        context = packer.context()
        state.injections[last.key] = _frozen(context)
        return context.items


def _frozen(context: Context) -> dict[str, Any]:
    return {"text": context.text.strip() if context.items else "", "held": parts.held(context.items)}


def _with_valid_thinking(shown: list[Message], fixed: Any, state: WindowState) -> list[Message]:
    """Thinking is signed together with all before it, so it stays only after a prompt that was really sent."""
    prefix = hashlib.blake2b(messages.canonical(fixed).encode(), digest_size=8)
    kept, sent = [], set(state.prompts)
    for message in shown:
        kept.append(message if prefix.hexdigest() in sent else messages.without_thinking(message))
        prefix.update(messages.canonical(kept[-1]).encode())
    state.prompts = list(dict.fromkeys([*state.prompts, prefix.hexdigest()]))[-_MOST_PROMPTS:]
    return kept
