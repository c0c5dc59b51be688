"""A conversation that another agent runs, as its hooks see it."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from icecli.agents import AGENTS
from icecli.agents.agent import ToolUse
from icecli.base.clock import now, to_second
from icecli.base.encoding import one_line, repair
from icecli.base.limits import QUERY_CHARS
from icecli.base.secrets import redact
from icecli.context import injection, pinned
from icecli.context.budget import Packer
from icecli.context.conversation import shown_ids
from icecli.context.injection import Injection as Injection
from icecli.context.injection import WindowRules
from icecli.context.pinned import paths_named
from icecli.conversations.branch import record_branch
from icecli.conversations.hook_state import changing_hook_state, hook_state
from icecli.conversations.recording import pass_over, text_id
from icecli.conversations.sessions import session_header
from icecli.index.recovery import awaits_rebuild
from icecli.index.refresh import sync_turns
from icecli.index.turns import TurnRow
from icecli.models.tokens import TokenCounter, estimate, load_token_counter
from icecli.sdk.operations import changes_memories, resolved, uses_index
from icecli.sdk.vault import Vault
from icecli.vault import accidents
from icecli.vault.blocklist import Blocklist
from icecli.vault.layout import RULES

if TYPE_CHECKING:
    from filelock import BaseFileLock

    from icecli.learning.compact import CompactReport

_MOST_KNOWN = 2000
_MOST_WINDOWS = 30
_MOST_PROMPTS = 3
_MOST_STEPS = 16
_MAIN = ""  # The conversation's own window. A subagent's has that subagent's id.
_UNNAMED = "subagent"


class HookSession:
    """Its state says what the agent's windows still hold, and what was said that no transcript has.

    An injection counts only once it is `delivered`, so whatever goes wrong, rules are sent again and not left out.
    """

    def __init__(self, vault: Vault, session: str, agent: str, subagent: str = _MAIN, call: str = "") -> None:
        """`call` names a run of a hook that may be made a second time, after a worker has failed in it."""
        self._call = call
        self._store = vault._store
        self._agent = agent
        self._name = repair(session)
        self._window = repair(subagent)
        self._turn: BaseFileLock | None = None

    @property
    def window(self) -> str:
        return self._window

    @property
    def is_subagent(self) -> bool:
        return self._window != _MAIN

    def hurry(self) -> None:
        """From now on, an index that must be rebuilt is used as it is."""
        self._store.is_hurried = True

    @uses_index
    def awaits_rebuild(self) -> bool:
        return awaits_rebuild(self._store)

    def works_in(self, folder: Path) -> None:
        """Its branch is that of this checkout, which may be one of several worktrees."""
        self._store.workplace = folder
        if not self.is_subagent and self._state().get("workplace") != repair(str(folder)):
            self._update(workplace=repair(str(folder)))

    def all_rules(self) -> Injection:
        """From the files alone, for when not even the window's state can be read."""
        rules = WindowRules(pinned.rules(self._store, self._agent), {})
        packer = injection.rules_first(self._store, self._agent, estimate, rules.current)
        return replace(injection.finish(packer, rules, self._agent), told=None)

    def warnings(self) -> list[str]:
        """What the user must hear of, though no notice of a hook reaches them. A dropped memory is told once."""
        folders = [vault.folder for vault in (*self._store.parents, self._store)]
        return [warning for folder in folders for warning in accidents.warnings(folder, (RULES,), once=True)]

    def untold_rules(self, paths: Sequence[str | Path] = ()) -> Injection:
        """With no index or token counter to wait for. `paths` bring the rules that are scoped to them."""
        rules = self._rules()
        return injection.finish(self._rules_first(rules, paths, estimate), rules, self._agent)

    @uses_index
    def inject(self, prompt: str, paths: Sequence[str | Path] = ()) -> Injection:
        """Whatever the window lacks: rules, tasks, what bears on the prompt, and a briefing if one is due."""
        prompt = repair(prompt)[:QUERY_CHARS]
        store, id_, state, rules = self._store, self._id, self._state(), self._rules()
        sync_turns(store)
        if (since := state.get("since", 0)) is None:
            row = store.index.turns.conversation(id_)
            self._update(since=(since := row.turns if row else 0))
        packer = self._rules_first(rules, paths, load_token_counter())
        known = [*state.get("known", ()), *rules.held_ids()]
        injection.add_tasks(store, packer, self._agent, known)
        if prompt:
            in_window = [row.turn.id for row in store.index.turns.between(id_, since + 1, 2**31 - 1)]
            injection.add_recall(store, packer, id_, self._agent, prompt, [*known, *in_window])
        if state.get("due", True):
            injection.add_briefing(store, packer, id_, self._agent)
        return replace(injection.finish(packer, rules, self._agent), is_whole=True)

    def delivered(self, given: Injection) -> None:
        if given.told is not None:
            with self._changing() as state:
                others = [pair for pair in state.get("told", {}).items() if pair[0] != self._window]
                kept = [pair for pair in others if pair[0] == _MAIN or pair in others[-_MOST_WINDOWS:]]
                state["told"] = dict([*kept, (self._window, given.told)])
                if given.is_whole:
                    shown = [id_ for item in given.items if item.id and item.kind != "rule" for id_ in shown_ids(item)]
                    known = list(dict.fromkeys([*state.get("known", ()), *shown]))[-_MOST_KNOWN:]
                    state.update(known=known, due=False, unanswered=False, compacted=False)
        self.end_turn()

    def end_turn(self) -> None:
        if self._turn:
            self._turn.release()

    def take_turn(self) -> None:
        """Tools run side by side, and so do their hooks. Until `delivered`, the others wait here."""
        from filelock import FileLock

        self._turn = FileLock(self._store.folder.private("local") / "injection.lock", thread_local=False)
        self._turn.acquire(poll_interval=0.005)

    def lacks_rules(self) -> bool:
        return self._window not in self._state().get("told", {})

    def has_scoped_rules(self) -> bool:
        return bool(pinned.all_scoped_rules(self._store, self._agent))

    def waiting_prompt(self) -> str | None:
        """For an agent that takes context only after a tool has run. None if nothing is due."""
        state = self._state()
        if not (state.get("unanswered") or state.get("due")):
            return None
        asked = [said["content"] for said in state.get("said", ()) if said["role"] == "user"]
        if not asked and state.get("unanswered"):  # The last turn's job has recorded it meanwhile.
            asked = [row.turn.text for row in self._last_turn()]
        return asked[-1] if asked else ""

    def window_was_cleared(self, *, by_compaction: bool = False) -> None:
        with self._changing() as state:
            state.get("told", {}).pop(self._window, None)
            if not self.is_subagent:  # `since` needs the index, so the next injection finds it.
                state.update(known=[], since=None, due=True, compacted=by_compaction)

    def started_after_compaction(self) -> None:
        """The compaction's own event may have cleared the window already, and a tool's hook refilled it."""
        if self.is_subagent or not self._state().get("compacted"):
            self.window_was_cleared()

    def compare_mark(self, mark: int) -> None:
        """See `HookedAgent.window_mark`."""
        if mark and not self.is_subagent and mark != self._state().get("mark"):
            self.window_was_cleared()
            self._update(mark=mark)

    def follow_unnamed_subagents(self, *, starts: bool, ends: bool, is_prompt: bool) -> None:
        """For an agent whose events do not say whose they are: while a subagent runs, they are taken for its."""
        before = self._state().get("subagents", 0)
        running = 0 if is_prompt else before
        if starts or ends or running != before:
            with self._changing() as state:
                change = (1 if starts else -1) if self._is_first_time(state, "subagents") else 0
                running = 0 if is_prompt else max(0, state.get("subagents", 0) + change)
                state["subagents"] = running
        if running and not ends:
            self._window = _UNNAMED

    def hear(self, role: str, text: str) -> None:
        """Hold a turn until it is clear whether a transcript has it."""
        if self._may_hold(text):
            said = {"id": os.urandom(6).hex(), "role": role, "content": redact(repair(text))}
            with self._changing() as state:
                if self._is_first_time(state, "hear"):
                    state.update(said=[*state.get("said", ()), said][-50:], unanswered=role == "user")

    def _may_hold(self, text: str) -> bool:
        return bool(text.strip()) and not Blocklist(self._store.folder).blocks(text)

    def note_prompt(self, text: str) -> None:
        """The agent may quote it to `remember` before any transcript has it."""
        if self._may_hold(text):
            prompt = {"role": "user", "content": redact(repair(text))[:QUERY_CHARS]}
            with self._changing() as state:
                if self._is_first_time(state, "prompt"):
                    prompts = [*state.get("prompts", ()), prompt][-_MOST_PROMPTS:]
                    state.update(prompts=prompts, prompted=to_second(now()))

    def _is_first_time(self, state: dict[str, Any], step: str) -> bool:
        """For a step that may not be taken twice. It is noted in the same write as its effect."""
        if not self._call:
            return True
        name, taken = f"{self._call} {step}", state.get("steps", [])
        if name not in taken:
            state["steps"] = [*taken, name][-_MOST_STEPS:]
        return name not in taken

    @uses_index
    def pause(self, transcript: Path) -> None:
        self._import(transcript, paused=True)

    @changes_memories
    def capture(self, transcript: Path | None, *, has_waited: bool = False) -> None:
        """Record the conversation so far, and keep what extraction finds in it. A transcript may lag a moment."""
        from icecli.learning.compact import compact

        if "recording" in self._state():
            with self._store.folder.lock():
                self._finish_recording()
        ids = self._import(transcript, paused=False) if transcript else ()
        if self._id in ids:
            record_branch(self._store, self._id)
        if has_waited or not transcript:
            self._record_heard(only_the_reply=bool(transcript))
        compact(self._store, list({*ids, self._id}), None, background=True)

    @changes_memories
    def compact_with_model(self, seconds: float) -> "CompactReport":
        from icecli.learning.compact import compact
        from icecli.models.catalog import open_curator

        model = open_curator(self._store.folder.root, None, self._store.reporter)
        return compact(self._store, [self._id], model, background=True, seconds=seconds)

    @property
    def _id(self) -> str:
        return session_header(self._store.ledger, self._name).id

    def _import(self, transcript: Path, paused: bool) -> tuple[str, ...]:
        from icecli.conversations.importing import import_transcripts

        only = self._name if AGENTS[self._agent].shares_transcript else None
        return import_transcripts(self._store, resolved([transcript]), None, paused, only).sessions

    def _record_heard(self, only_the_reply: bool) -> None:
        from icecli.conversations.live import History

        store = self._store
        with store.folder.lock():
            self._finish_recording()
            heard = self._state().get("said", [])
            said = [{"role": each["role"], "content": each["content"]} for each in heard]
            if only_the_reply:
                recorded = one_line(" ".join(row.turn.text for row in store.index.turns.latest_spoken(self._id, 6)))
                said = [
                    s for s in said[-1:] if s["role"] == "assistant" and one_line(s["content"])[-200:] not in recorded
                ]
            # Noted first, so that after a kill the next hook can tell whether the turns were written.
            skip = [text_id("assistant", each["content"]) for each in said if only_the_reply]
            recording = {"ids": [each["id"] for each in heard], "skip": skip, "turns": self._turn_count()}
            if said:
                self._update(recording=recording)
                History(store, session_header(store.ledger, self._name, self._agent)).add(*said)
            self._mark_recorded(recording)

    def _finish_recording(self) -> None:
        """What a hook that was killed left half done. The caller holds the vault's lock."""
        if recording := self._state().get("recording"):
            was_written = self._turn_count() > recording["turns"]
            self._mark_recorded(recording if was_written else {"ids": [], "skip": []})

    def _mark_recorded(self, recording: dict[str, Any]) -> None:
        if recording["skip"]:  # The transcript will have the reply too.
            pass_over(self._store.ledger, self._id, recording["skip"])
        with self._changing() as state:  # More may have been said meanwhile.
            state["said"] = [each for each in state.get("said", ()) if each["id"] not in recording["ids"]]
            state.pop("recording", None)

    def _turn_count(self) -> int:
        sync_turns(self._store, wait=10)
        row = self._store.index.turns.conversation(self._id)
        return row.turns if row else 0

    def _rules(self) -> WindowRules:
        store, agent = self._store, self._agent
        instructions = pinned.instructions(store.ledger, self._id, agent)
        current = [*pinned.rules(store, agent), *instructions, *pinned.all_scoped_rules(store, agent)]
        return WindowRules(current, self._state().get("told", {}).get(self._window, {}))

    def _rules_first(self, rules: WindowRules, paths: Sequence[str | Path], count_tokens: TokenCounter) -> Packer:
        untold = rules.untold(pinned.scoped_rules(self._store, self._agent, paths))
        return injection.rules_first(self._store, self._agent, count_tokens, untold)

    @uses_index
    def _last_turn(self) -> list[TurnRow]:
        return self._store.index.turns.latest_spoken(self._id, 1)

    def _state(self) -> dict[str, Any]:
        return hook_state(self._store.ledger, self._id)

    def _update(self, **changes: Any) -> None:
        with self._changing() as state:
            state.update(changes)

    def _changing(self) -> AbstractContextManager[dict[str, Any]]:
        return changing_hook_state(self._store.folder, self._store.ledger, self._id)


def paths_in_prompt(prompt: str, folder: Path) -> list[str | Path]:
    """A user may name a path from the project's root, or from where the agent runs."""
    named = paths_named(prompt)
    return [*named, *(folder / path for path in named)]


def paths_touched(use: ToolUse) -> list[Path]:
    return [use.folder / path for path in (*use.paths, *paths_named(use.command))]
