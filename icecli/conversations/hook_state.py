"""What hooks keep between events: what an agent's windows hold, and what was said that is not yet in the ledger."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from typing import TypedDict

from icecli.base.prose import sentence_ids
from icecli.base.turn import DELEGATE, USER
from icecli.index.ledger import Ledger
from icecli.index.store import Store
from icecli.vault.phrase import Phrase

HOOK_STATE = "hook"
_MOST_STEPS = 16


class Heard(TypedDict):
    id: str
    role: str
    content: str


class Recording(TypedDict):
    """A write of heard turns that has begun. After a kill, it tells the next job whether the write happened."""

    ids: list[str]
    skip: list[str]  # Turns that the transcript will have too.
    turns: int  # How many the conversation had before.


@dataclass
class HookState:
    """One conversation's state. The names of the fields are stored, so they must not change."""

    told: dict[str, dict[str, str]] = field(default_factory=dict)  # `Seen.rules` for each window.
    known: list[str] = field(default_factory=list)  # `Seen.ids` for the main window.
    files: dict[str, list[str]] = field(default_factory=dict)  # For each window, a hash of each path that it has read.
    since: int | None = 0  # The main window holds the turns after this one. None until the index has been asked.
    due: bool = True  # The main window needs a briefing.
    compacted: bool = False  # A compaction's own event has cleared the window.
    mark: int = 0  # See `HookedAgent.window_mark`.
    subagents: int = 0  # How many are running, for an agent whose events do not name them.
    workplace: str = ""  # The folder that the agent works in.
    said: list[Heard] = field(default_factory=list)  # Turns that no transcript may have.
    prompts: list[Heard] = field(default_factory=list)  # The latest ones, which the agent may quote to `remember`.
    prompted: str = ""  # When the last one came.
    recording: Recording | None = None
    steps: list[str] = field(default_factory=list)  # See `is_first_time`.

    def is_first_time(self, call: str, step: str) -> bool:
        """Guard a step that must not happen twice when a caller repeats the hook that a failed worker began."""
        name = f"{call} {step}"
        is_first = name not in self.steps
        if call and is_first:
            self.steps = [*self.steps, name][-_MOST_STEPS:]
        return is_first

    def texts(self) -> list[str]:
        """Return all the words that this state holds."""
        heard = [each["content"] for each in (*self.said, *self.prompts)]
        return [*heard, *(text for told in self.told.values() for text in told.values())]


def hook_state(ledger: Ledger, conversation: str) -> HookState:
    stored = ledger.state(conversation, HOOK_STATE) or {}
    return HookState(**{each.name: stored[each.name] for each in fields(HookState) if each.name in stored})


@contextmanager
def changing_hook_state(store: Store, conversation: str) -> Iterator[HookState]:
    """Lock, yield and save the state. It has its own lock, since a hook cannot wait for the vault's."""
    from filelock import FileLock

    with FileLock(store.folder.private("local") / "hooks.lock").acquire(poll_interval=0.005):
        state = hook_state(store.ledger, conversation)
        yield state
        store.ledger.set_state(conversation, HOOK_STATE, vars(state) if state != HookState() else None)


def source_turn_id(ledger: Ledger, meta: dict[str, str]) -> str:
    """Return the turn that a memory came from. If only a hook had heard it then, find it by its quoted sentence."""
    if "from" in meta or not ("heard" in meta and "quote" in meta):
        return meta.get("from", "")
    typed = (turn for turn in ledger.turns(meta["heard"]) if turn.role in (USER, DELEGATE))
    return next((turn.id for turn in typed if meta["quote"] in sentence_ids(turn.text)), "")


def erase_told_rules(store: Store, texts: Collection[str], pattern: Phrase | None) -> None:
    """Blank purged rules in every state, which keeps a rule's words in order to say that it was withdrawn."""
    for conversation in store.ledger.having(HOOK_STATE):
        with changing_hook_state(store, conversation) as state:
            for told in state.told.values():
                told.update(
                    {key: "" for key, text in told.items() if text in texts or (pattern and pattern.search(text))}
                )
