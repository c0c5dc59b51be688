"""What another agent's window holds, and what was said there that is not yet in the ledger."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from icecli.base.prose import sentence_ids
from icecli.base.turn import USER
from icecli.index.ledger import Ledger
from icecli.vault.folder import Folder
from icecli.vault.phrase import Phrase

HOOK_STATE = "hook"


def hook_state(ledger: Ledger, conversation: str) -> dict[str, Any]:
    return ledger.state(conversation, HOOK_STATE) or {}


@contextmanager
def changing_hook_state(folder: Folder, ledger: Ledger, conversation: str) -> Iterator[dict[str, Any]]:
    """Hooks and their job change it at once. It has a lock of its own, since a hook cannot wait for the vault's."""
    from filelock import FileLock

    with FileLock(folder.private("local") / "hooks.lock").acquire(poll_interval=0.005):
        state = hook_state(ledger, conversation)
        yield state
        ledger.set_state(conversation, HOOK_STATE, state or None)


def kept_texts(state: dict[str, Any]) -> list[str]:
    """The words in a state: what was said, and the rules that each window was told."""
    said = [each["content"] for name in ("said", "prompts") for each in state.get(name, ())]
    return [*said, *(text for told in state.get("told", {}).values() for text in told.values())]


def source_turn_id(ledger: Ledger, meta: dict[str, str]) -> str:
    """The turn that a memory came from. If only a hook had heard it then, it is found by its quoted sentence."""
    if "from" in meta or not ("heard" in meta and "quote" in meta):
        return meta.get("from", "")
    typed = (turn for turn in ledger.turns(meta["heard"]) if turn.role == USER)
    return next((turn.id for turn in typed if meta["quote"] in sentence_ids(turn.text)), "")


def erase_told_rules(folder: Folder, ledger: Ledger, texts: Collection[str], pattern: Phrase | None) -> None:
    """A window's state keeps each rule's words, to say which one was withdrawn. A purge must reach them too."""
    for conversation in ledger.having(HOOK_STATE):
        with changing_hook_state(folder, ledger, conversation) as state:
            for told in state.get("told", {}).values():
                told.update(
                    {key: "" for key, text in told.items() if text in texts or (pattern and pattern.search(text))}
                )
