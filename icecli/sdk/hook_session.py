"""A conversation that another agent runs, as its hooks see it."""

import os
from pathlib import Path
from typing import Any

from icecli.base.encoding import one_line, repair
from icecli.base.limits import QUERY_CHARS
from icecli.base.secrets import redact
from icecli.context import injection
from icecli.context.budget import Packer
from icecli.conversations.hook_state import changing_hook_state, hook_state
from icecli.conversations.recording import pass_over, text_id
from icecli.conversations.sessions import session_header
from icecli.index.turns import TurnRow
from icecli.models.tokens import estimate, load_token_counter
from icecli.sdk.operations import changes_memories, uses_index
from icecli.sdk.vault import Vault
from icecli.store.turns import sync_turns

_MOST_KNOWN = 2000


class HookSession:
    """Its state says what the agent's window still holds, and what was said that no transcript has."""

    def __init__(self, vault: Vault, session: str, agent: str) -> None:
        self._vault = vault
        self._store = vault._store
        self._agent = agent
        self._name = repair(session)

    def rules(self) -> str:
        """With nothing to load or wait for."""
        return _text(injection.rules_first(self._store, self._agent, estimate))

    def briefing(self) -> str:
        self.window_was_cleared()
        return self.inject("")

    def inject_if_due(self) -> str:
        """For an agent that takes context only after a tool has run."""
        state = self._state()
        if not (state.get("unanswered") or state.get("due")):
            return ""
        asked = [said["content"] for said in state.get("said", ()) if said["role"] == "user"]
        if not asked and state.get("unanswered"):  # The last turn's job has recorded it meanwhile.
            rows = self._last_turn()
            asked = [row.turn.text for row in rows]
        return self.inject(asked[-1] if asked else "")

    @uses_index
    def window_was_cleared(self) -> None:
        row = self._store.index.turns.conversation(self._id)
        self._update(known=[], since=row.turns if row else 0, due=True)

    def hear(self, role: str, text: str) -> None:
        """Hold a turn until it is clear whether a transcript has it."""
        if text.strip():
            said = {"id": os.urandom(6).hex(), "role": role, "content": redact(repair(text))}
            with changing_hook_state(self._store.folder, self._store.ledger, self._id) as state:
                state.update(said=[*state.get("said", ()), said][-50:], unanswered=role == "user")

    @uses_index
    def pause(self, transcript: Path) -> None:
        from icecli.conversations.importing import import_transcripts

        import_transcripts(self._store, [transcript], None, paused=True)

    @changes_memories
    def capture(self, transcript: Path | None, *, has_waited: bool = False) -> None:
        """Record the conversation so far, and keep what extraction finds in it. A transcript may lag a moment."""
        from icecli.learning.compact import compact

        ids = self._vault.import_transcripts(transcript, embed="none").sessions if transcript else ()
        if has_waited or not transcript:
            self._record_heard(only_the_reply=bool(transcript))
        compact(self._store, list({*ids, self._id}), None, background=True)

    @changes_memories
    def compact_with_model(self, seconds: float) -> None:
        from icecli.learning.compact import compact
        from icecli.models.catalog import open_if_ready

        if model := open_if_ready(None, self._store.reporter):
            compact(self._store, [self._id], model, background=True, seconds=seconds)

    @property
    def _id(self) -> str:
        return session_header(self._store.ledger, self._name).id

    def _record_heard(self, only_the_reply: bool) -> None:
        from icecli.chat.history import History

        store = self._store
        with store.folder.lock():
            heard = self._state().get("said", [])
            said = [{"role": each["role"], "content": each["content"]} for each in heard]
            if only_the_reply:
                recorded = one_line(" ".join(row.turn.text for row in store.index.turns.latest_spoken(self._id, 6)))
                said = [
                    s for s in said[-1:] if s["role"] == "assistant" and one_line(s["content"])[-200:] not in recorded
                ]
            if said:
                History(store, session_header(store.ledger, self._name, self._agent)).add(*said)
            if said and only_the_reply:
                pass_over(store.ledger, self._id, [text_id("assistant", said[0]["content"])])
            with changing_hook_state(
                store.folder, store.ledger, self._id
            ) as state:  # More may have been said meanwhile.
                state["said"] = [each for each in state.get("said", ()) if each not in heard]

    @uses_index
    def inject(self, prompt: str) -> str:
        """The rules, a briefing if one is due, and what is relevant and new."""
        prompt = repair(prompt)[:QUERY_CHARS]
        store, id_, state = self._store, self._id, self._state()
        sync_turns(store)
        packer = injection.rules_first(store, self._agent, load_token_counter())
        injection.add_standing(store.folder, store.ledger, packer, id_, self._agent)
        if prompt:
            in_window = [row.turn.id for row in store.index.turns.between(id_, state.get("since", 0) + 1, 2**31 - 1)]
            injection.add_recall(store, packer, id_, self._agent, prompt, [*state.get("known", ()), *in_window])
        if state.get("due"):
            injection.add_briefing(store, packer, id_, self._agent)
        known = [*state.get("known", ()), *(item.id for item in packer.chosen if item.id and item.kind != "rule")]
        self._update(known=list(dict.fromkeys(known))[-_MOST_KNOWN:], due=False, unanswered=False)
        return _text(packer)

    @uses_index
    def _last_turn(self) -> list[TurnRow]:
        return self._store.index.turns.latest_spoken(self._id, 1)

    def _state(self) -> dict[str, Any]:
        return hook_state(self._store.ledger, self._id)

    def _update(self, **changes: Any) -> None:
        with changing_hook_state(self._store.folder, self._store.ledger, self._id) as state:
            state.update(changes)


def _text(packer: Packer) -> str:
    return packer.context().text.strip() if packer.chosen else ""
