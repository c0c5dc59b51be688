"""One chat's memory: records each turn, with what its provider needs back, and makes the next prompt.

A provider's state is never indexed. It is signed or sealed, so it cannot be edited: it is kept whole, or not at all.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

from icecli.apps.window import Window, WindowState
from icecli.base.encoding import one_line, repair
from icecli.base.errors import BudgetTooSmall, IceError
from icecli.base.ids import make_id
from icecli.base.limits import QUERY_CHARS
from icecli.base.secrets import REDACTED, has_secret
from icecli.base.turn import Turn
from icecli.context import conversation
from icecli.context.budget import Packer
from icecli.context.build import CHAT_HEAD, CHAT_TURN, build_context
from icecli.context.formats import markdown
from icecli.context.item import Context, Item
from icecli.context.request import Request
from icecli.context.seen import Seen, fingerprints, is_unchanged
from icecli.conversations import messages
from icecli.conversations.live import History, HistoryEntry
from icecli.conversations.recording import PROMPT_STATE, REPLY_STATES
from icecli.conversations.sessions import instructions
from icecli.conversations.tool_output import summarise_output
from icecli.index.ledger import Header, Ledger
from icecli.index.store import Store
from icecli.learning.compact import compact, pin_stated
from icecli.models.language import PROVIDER_STATE, Message, arguments_of, calls_of, text_of, without_state
from icecli.models.tokens import TokenCounter
from icecli.vault.blocklist import Blocklist
from icecli.vault.document import Memory
from icecli.vault.layout import digest_path

State = dict[str, Any]
_MOST_CHARS = 1_000_000  # For a conversation. The oldest go first.
_BOUND_TO_PROMPT = ("anthropic",)


def save(store: Store, conversation: str, reply: Message, turns: Sequence[Turn], forgotten_before: str) -> None:
    """Keep a reply's provider state, unless it has a secret or the blocklist has changed since `forgotten_before`."""
    state = reply[PROVIDER_STATE]
    by_field: dict[str, list[str]] = defaultdict(list)
    for name, text in _strings(state):
        by_field[name].append(text)
    # Thinking may be in the fragments in which it was streamed.
    texts = {gap.join(fragments) for fragments in by_field.values() for gap in ("", "\n")}
    if any(text != repair(text) or has_secret(text) for text in texts):
        return
    with store.folder.lock():
        blocklist = Blocklist(store.folder)
        if blocklist.fingerprint() != forgotten_before or any(map(blocklist.blocks, texts)):
            return
        saved = [*(store.ledger.state(conversation, REPLY_STATES) or ()), [_key(reply, turns), state]]
        sizes = [len(json.dumps(each)) for each in saved]
        first = next((at for at in range(len(saved)) if sum(sizes[at:]) <= _MOST_CHARS), -1)
        store.ledger.set_state(conversation, REPLY_STATES, saved[first:])


def load(ledger: Ledger, conversation: str, entries: Sequence[HistoryEntry]) -> dict[str, State]:
    """Return the saved provider states, by the key of the entry that each belongs to."""
    saved = dict(ledger.state(conversation, REPLY_STATES) or ())
    replies = [entry for entry in entries if saved and entry.message["role"] == "assistant" and entry.turns]
    return {entry.key: saved[key] for entry in replies if (key := _key(entry.message, entry.turns)) in saved}


def _state_tokens(state: State, count: TokenCounter) -> int:
    """Count the tokens of a state's thinking. Signatures and ids have no spaces, and the model does not read them."""
    return sum(messages.text_tokens(text, count) for _, text in _strings(state) if " " in text)


def for_changed_prompt(message: Message) -> Message:
    """Drop a message's provider state if it is valid only after the very prompt that it answered."""
    if message.get(PROVIDER_STATE, {}).get("provider") not in _BOUND_TO_PROMPT:
        return message
    return without_state(message)


def _key(reply: Message, turns: Sequence[Turn]) -> str:
    """Identify a reply, however a client respells its calls' JSON. A reply that has lost a call gets another key."""
    calls = [json.dumps([call.id, call.name, arguments_of(call)], sort_keys=True) for call in calls_of(reply)]
    return make_id(one_line(repair(text_of(reply))), *calls) if calls else turns[0].id


def _strings(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Yield every string in a JSON value, with the name of its field."""
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, dict):
        for key, each in value.items():
            yield from _strings(each, key)
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _strings(each, name)


_MOST_PROMPTS = 400
_MARGIN = 0.98
_SUMMARY_PART = 5
_MOST_RESULTS = 60
_LEAST_PER_RESULT = 40  # Tokens.
_THINKING_PART = 4  # Of the room, the most that is set aside for thinking that is sent back.


class WindowTooSmall(IceError):
    def __init__(self, window: int) -> None:
        super().__init__(
            f"The rules, the system prompt, the tools and the last message do not fit in {window:,} tokens.",
            "Shorten them, or use a larger window.",
        )


class PromptTooLong(IceError):
    def __init__(self, tokens: int, window: int) -> None:
        super().__init__(
            f"The prompt is too long: the rules, the system prompt, the tools and the last message take about "
            f"{tokens:,} tokens, which do not fit in the model's context window of {window:,}.",
            "Shorten them, or use a model with a larger window.",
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
    never_cuts: bool = False  # What cannot be paged out goes whole, even over `limit`.
    model_window: int | None = None  # If it is known, a prompt that is larger is refused.
    _unanswered: list[str] = field(default_factory=list, init=False)  # The turns that a refusal would be about.
    _head_ids: list[str] = field(default_factory=list, init=False)  # What the system prompt holds.
    _shows_secret: bool = field(default=False, init=False)
    _forgotten: str = field(default="", init=False)  # The blocklist's fingerprint.

    def prepare(self, sent: Sequence[Message], fixed: Any, *, continues: bool, is_for_model: bool = False) -> Prompt:
        """Save `sent`, and make the prompt. `fixed` is all else that the request holds: system prompt and tools.

        `is_for_model` says that a `LanguageModel` gets it, and not an upstream, so replies have their provider's state.
        """
        self._forgotten = Blocklist(self.store.folder).fingerprint() if is_for_model else ""
        state, history = self._load(), History(self.store, self.header, self.anthropic, self.is_delegated)
        entries, new = history.continued(sent, [state.opening, state.first]) if continues else history.resent(sent)
        self._unanswered, self._shows_secret = [], any(_had_secret(entry.turns) for entry in entries[-len(sent) :])
        if continues:
            entries = self._without_refused(entries, len(sent), state)
        pinned = pin_stated(self.store, self.header.id, new, background=not self.is_attended)
        room = self._room(fixed)
        standing = self._standing(room, {turn.id for e in entries for turn in e.turns} if self.is_anonymous else None)
        room = max(0, room - messages.text_tokens(standing, self.count))
        if self.never_cuts:
            state.cuts = {}
        window = Window(entries, state, self.count, self.memory_first)
        states = load(self.store.ledger, self.header.id, window.shown()) if is_for_model else {}
        thinking = sum(_state_tokens(each, self.count) for each in states.values())
        sources = self._fit(window, room - min(thinking, room // _THINKING_PART))
        head = standing + (state.summary["text"] if state.summary else "")
        shown = [  # A message that was cut is no longer the one that its state describes.
            {**message, PROVIDER_STATE: states[e.key]} if e.key in states and e.key not in state.cuts else message
            for e, message in zip(window.shown(), window.messages(), strict=True)
        ]
        shown = _with_valid_thinking(shown, {"fixed": fixed, "head": head}, state)
        window.forget_unshown()
        self.store.ledger.set_state(self.header.id, PROMPT_STATE, state.to_json())
        tokens = window.size() + messages.text_tokens(head, self.count) + messages.tokens(fixed, self.count)
        if self.model_window and tokens > self.model_window:
            raise PromptTooLong(tokens, self.model_window)
        return Prompt(head.strip(), shown, tokens, sources, tuple(pinned))

    def head(self, fixed: Any) -> Prompt:
        """Return the prompt for a request that has no message."""
        standing = self._standing(self._room(fixed), set() if self.is_anonymous else None)
        return Prompt(standing.strip(), [], self.count(standing) + messages.tokens(fixed, self.count), (), ())

    def record(self, *reply: Message) -> None:
        turns = History(self.store, self.header).add(*reply)
        if self._unanswered:  # A refusal may come after part of a reply.
            self._unanswered += [turn.id for turn in turns]
        # Thinking may quote a secret without the words around it by which it was found.
        if turns and PROVIDER_STATE in reply[0] and not (self._shows_secret or _had_secret(turns)):
            save(self.store, self.header.id, reply[0], turns, self._forgotten)

    def record_refusal(self) -> None:
        """Note that the provider refused the last message. It stays in the ledger, but is not sent again as history."""
        state = self._load()
        state.refused = [*state.refused, *self._unanswered]
        self.store.ledger.set_state(self.header.id, PROMPT_STATE, state.to_json())

    def _without_refused(self, entries: list[HistoryEntry], fresh: int, state: WindowState) -> list[HistoryEntry]:
        """Drop the refused exchanges, each whole, so that no call loses its result.

        The last `fresh` entries were just sent.
        """
        start = len(entries) - fresh
        openings = [at for at, entry in enumerate(entries) if messages.is_opening(entry.message)]
        if any(messages.is_result(entry.message) for entry in entries[start:]):
            start = max((at for at in openings if at <= start), default=0)
        tried_again = {turn.id for entry in entries[start:] for turn in entry.turns}
        state.refused = [id_ for id_ in state.refused if id_ not in tried_again]
        blamed = next((at for at in openings if at >= len(entries) - fresh), start)
        self._unanswered = [turn.id for entry in entries[blamed:] for turn in entry.turns]
        refused = set(state.refused)
        return [entry for entry in entries if entry.key not in refused]

    def _refused_ids(self, state: WindowState) -> set[str]:
        """Return the ids of the refused turns, and of the digest's lines that quote them."""
        refused = set(state.refused)
        lines = self.store.folder.document(digest_path(self.header.id)).memories() if refused else ()
        return refused | {line.id for line in lines if line.meta.get("from") in refused}

    def _room(self, fixed: Any) -> int:
        return int(self.limit * _MARGIN) - messages.tokens(fixed, self.count) - 16

    def _load(self) -> WindowState:
        stored = self.store.ledger.state(self.header.id, PROMPT_STATE) or {}
        state = WindowState(**{each.name: stored[each.name] for each in fields(WindowState) if each.name in stored})
        held = {id_: mark for each in state.injections.values() for id_, mark in each["held"].items()}
        if not is_unchanged(self.store, held):
            state.injections = {k: v for k, v in state.injections.items() if is_unchanged(self.store, v["held"])}
        if state.summary and not is_unchanged(self.store, state.summary["held"]):
            state.summary = None
        return state

    def _standing(self, room: int, said: set[str] | None) -> str:
        """Return the rules, instructions and tasks. With `said`, only instructions from those turns are given."""
        stored = instructions(self.store.ledger, self.header.id) if said is not None else []
        others = [each.id for each in stored if each.meta.get("from") not in (said or ())]
        request = Request("", room - 60, CHAT_HEAD, conversation=self.header.id, seen=Seen(others))
        try:
            context = build_context(self.store, replace(request, count_tokens=self.count))
        except BudgetTooSmall as error:
            if not self.never_cuts:
                raise WindowTooSmall(self.limit) from error
            context = build_context(self.store, replace(request, count_tokens=self.count, budget=error.needed))
        self._head_ids = [item.id for item in context.items]
        return context.text if context.items else ""

    def _summary(self, budget: int, left_out: set[str]) -> Context:
        """Return what stands in for the turns that were paged out: the digest and shortened tool results."""
        packer, id_ = Packer(markdown, self.count, budget), self.header.id
        results = [
            item for item in conversation.tool_results(self.store, id_, _MOST_RESULTS) if item.id not in left_out
        ]
        lines = [item for item in conversation.digest(self.store, id_) if item.id not in left_out]
        packer.fill(lines, share=0.3 if results else 1.0)
        each = max(_LEAST_PER_RESULT, packer.room() // max(1, len(results)) - 20)
        ends_first = [item for pair in zip(results, reversed(results), strict=True) for item in pair][: len(results)]
        packer.fill([replace(item, text=summarise_output(item.text, each, self.count)) for item in ends_first])
        return packer.context()

    def _fit(self, window: Window, room: int) -> tuple[Item, ...]:
        state = window.state
        last = _to_be_answered(window.entries)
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
            known = {turn.id for entry in window.shown() for turn in entry.turns} | self._refused_ids(state)
            state.summary = _frozen(self._summary(room // _SUMMARY_PART, known))
        if window.size() + self._summary_size(state) > room:
            if any(item.paths for item in sources):
                self.store.reporter.notice("The window has no room for the rules of the paths in this message.")
            state.injections, state.summary, sources = {}, {"text": "", "held": {}}, ()
            if self.never_cuts:
                return sources
            if window.size() > room:
                self.store.reporter.notice("A message is too long for the window. The model sees its two ends.")
            if not window.squeeze(room):
                raise WindowTooSmall(self.limit)
        return sources

    def _summary_size(self, state: WindowState) -> int:
        return messages.text_tokens(state.summary["text"], self.count) if state.summary else 0

    def _inject(self, window: Window, last: HistoryEntry) -> tuple[Item, ...]:
        """Recall for the message that is to be answered, and keep the result with that message."""
        shown, state = window.shown(), window.state
        asked = [entry.request for entry in shown if entry.request]
        step = " ".join(turn.text[:300] for entry in shown[-2:] for turn in entry.turns if turn.role == "assistant")
        request = last.request or (f"{asked[-1]} {step}" if asked and self.recalls_for_results else "")
        if not request:
            return ()
        state.injections.pop(last.key, None)
        known = {turn.id for entry in shown for turn in entry.turns} | self._refused_ids(state)
        known |= {id_ for entry in shown for id_ in state.injections.get(entry.key, {}).get("held", ())}
        seen = Seen(known | set(self._head_ids))
        turn = Request(request[:QUERY_CHARS], self.limit, CHAT_TURN, seen=seen, recent=asked[-2:-4:-1])
        context = build_context(self.store, replace(turn, count_tokens=self.count))
        state.injections[last.key] = _frozen(context)
        return context.items


def _to_be_answered(entries: Sequence[HistoryEntry]) -> HistoryEntry:
    """Return the last question or result.

    System messages, an agent's reminders and a prefill of the reply may follow it.
    """
    end = len(entries)
    while end > 1 and entries[end - 1].message["role"] in ("assistant", *messages.SYSTEM):
        end -= 1
    return next((entry for entry in reversed(entries[:end]) if entry.turns), entries[end - 1])


def _had_secret(turns: Iterable[Turn]) -> bool:
    return any(REDACTED in turn.text for turn in turns)


def _frozen(context: Context) -> dict[str, Any]:
    return {"text": context.text.strip() if context.items else "", "held": fingerprints(context.items)}


def _with_valid_thinking(shown: list[Message], fixed: Any, state: WindowState) -> list[Message]:
    """Drop thinking whose earlier prompt has changed, since it is signed together with all that came before it."""
    prefix = hashlib.blake2b(messages.canonical(fixed).encode(), digest_size=8)
    kept, sent = [], set(state.prompts)
    for message in shown:
        is_valid = prefix.hexdigest() in sent
        kept.append(message if is_valid else for_changed_prompt(messages.without_thinking(message)))
        prefix.update(messages.canonical(kept[-1]).encode())
    state.prompts = list(dict.fromkeys([*state.prompts, prefix.hexdigest()]))[-_MOST_PROMPTS:]
    return kept
