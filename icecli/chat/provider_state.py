"""Keeps what a provider needs back with a reply, such as thinking and signatures, beside the conversation.

It is never indexed. It is signed or sealed, so it cannot be edited: it is kept whole, or not at all.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from icecli.base.encoding import one_line, repair
from icecli.base.ids import make_id
from icecli.base.secrets import has_secret
from icecli.base.turn import Turn
from icecli.chat import messages
from icecli.chat.history import HistoryEntry
from icecli.conversations.recording import REPLY_STATES
from icecli.models.language import PROVIDER_STATE, Message, arguments_of, calls_of, text_of, without_state
from icecli.models.tokens import TokenCounter
from icecli.store.ledger import Ledger
from icecli.store.store import Store
from icecli.vault.blocklist import Blocklist

State = dict[str, Any]
_MOST_CHARS = 1_000_000  # For a conversation. The oldest go first.
_BOUND_TO_PROMPT = ("anthropic",)


def save(store: Store, conversation: str, reply: Message, turns: Sequence[Turn], forgotten_before: str) -> None:
    """`forgotten_before` is the blocklist's fingerprint from when the prompt was made."""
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
    """By the key of the entry that each belongs to."""
    saved = dict(ledger.state(conversation, REPLY_STATES) or ())
    replies = [entry for entry in entries if saved and entry.message["role"] == "assistant" and entry.turns]
    return {entry.key: saved[key] for entry in replies if (key := _key(entry.message, entry.turns)) in saved}


def tokens(state: State, count: TokenCounter) -> int:
    """Of its thinking. Signatures and ids have no spaces, and the model does not read them as text."""
    return sum(messages.text_tokens(text, count) for _, text in _strings(state) if " " in text)


def for_changed_prompt(message: Message) -> Message:
    """Less a state that is valid only after the very prompt that it answered."""
    if message.get(PROVIDER_STATE, {}).get("provider") not in _BOUND_TO_PROMPT:
        return message
    return without_state(message)


def _key(reply: Message, turns: Sequence[Turn]) -> str:
    """A client may respell a call's JSON. A reply that has lost a call, for want of its result, gets another key."""
    calls = [json.dumps([call.id, call.name, arguments_of(call)], sort_keys=True) for call in calls_of(reply)]
    return make_id(one_line(repair(text_of(reply))), *calls) if calls else turns[0].id


def _strings(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Each with the name of its field."""
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, dict):
        for key, each in value.items():
            yield from _strings(each, key)
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _strings(each, name)
