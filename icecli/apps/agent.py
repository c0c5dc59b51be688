"""A small agent: typed functions as tools, a step budget, and notes on what it has tried for each goal."""

import json
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from icecli.apps.chat import REPLY_TOKENS, memory_tools, open_turn_loop
from icecli.apps.loops import Step, prompt_limit, run_loop
from icecli.apps.tools import Toolbox
from icecli.base.encoding import one_line, repair
from icecli.base.errors import IceError
from icecli.base.files import template
from icecli.base.ids import make_id
from icecli.base.secrets import redact
from icecli.checks.guard import Guard
from icecli.conversations.turns import CLOSE, OPEN, defuse
from icecli.index.embedding import fetch_models
from icecli.index.refresh import to_memory
from icecli.index.store import Store
from icecli.memory.editor import MemoryEditor, editing
from icecli.models.catalog import open_model, require_chosen
from icecli.models.language import Finish, Options, explain
from icecli.retrieval.filters import SearchFilter
from icecli.retrieval.search import search, validated_query
from icecli.sdk.operations import changes_memories, positive, run_indexed
from icecli.sdk.vault import Vault
from icecli.vault.document import Memory

_SIMILAR = 0.55
_RECALLED = 3
_START = {True: 5, False: 3}
_MOST_STEPS = 30

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Attempt:
    goal: str
    calls: Sequence[tuple[str, str, bool]]  # Each tool, its arguments, and whether it worked.
    succeeded: bool


def _recall_procedures(store: Store, goal: str) -> list[Memory]:
    """Return the procedures for a goal, the most successful first."""
    hits = [hit for hit in search(store, goal, 10, SearchFilter(("procedure",))) if hit.score >= _SIMILAR]
    found = [to_memory(row) for row in store.notes.by_keys([hit.id for hit in hits[:6]])]
    return sorted(found, key=lambda memory: -_weight(memory))[:_RECALLED]


def _record_attempt(store: Store, attempt: Attempt, recalled: Sequence[Memory]) -> Memory | None:
    """Weigh the recalled procedures by this outcome, and keep this attempt unless one of them says the same."""
    if not attempt.calls:
        return None
    way = make_id(*(tool for tool, _, worked in attempt.calls if worked))
    outcome = "worked" if attempt.succeeded else "failed"
    with editing(store, "learn") as editor:
        ours = [
            now for old in recalled if "way" in old.meta and (now := editor.change.document(old.path).memory(old.id))
        ]
        same = None
        for memory in ours:
            was_followed = memory.meta["way"] == way
            if was_followed or (not attempt.succeeded and memory.meta.get("outcome") == "worked"):
                is_confirmed = was_followed and memory.meta.get("outcome") == outcome
                weighed = _weigh(editor, memory, attempt.succeeded)
                same = weighed if is_confirmed else same
        text = _describe(attempt)
        meta = {"by": "agent", "way": way, "outcome": outcome, "weight": str(_START[attempt.succeeded])}
        kept = same or (None if editor.is_forgotten(text) else editor.write(text, "procedure", make_id(text), meta))
        editor.change.subject = kept.id if kept else ""
    return kept


def _weight(memory: Memory) -> int:
    return int(memory.meta["weight"]) if memory.meta.get("weight", "").isdigit() else 6


def _weigh(editor: MemoryEditor, memory: Memory, succeeded: bool) -> Memory:
    weight = min(9, max(1, _weight(memory) + (1 if succeeded else -1)))
    editor.remove(memory)
    return editor.write(memory.text, "procedure", memory.id, {**memory.meta, "weight": str(weight)})


def _describe(attempt: Attempt) -> str:
    def listed(worked: bool) -> str:
        calls = [f"{tool}({one_line(arguments, 60)})" for tool, arguments, ok in attempt.calls if ok == worked]
        return ", then ".join(calls[:_MOST_STEPS])

    verdict = "this worked" if attempt.succeeded else "this did not work"
    failures = f" These calls failed: {listed(False)}." if listed(False) else ""
    return redact(
        repair(
            f"For the goal “{one_line(attempt.goal, 200)}”, {verdict}: {listed(True) or 'no call succeeded'}.{failures}"
        )
    )


@dataclass(frozen=True)
class Outcome:
    """`failure` says why the last reply was cut off, refused or empty, and what to do about it."""

    answer: str
    succeeded: bool
    steps: tuple[Step, ...]
    session: str
    procedure: Memory | None
    failure: str = ""


class Agent:
    def __init__(
        self,
        vault: Vault,
        *,
        model: str | None = None,
        tools: Iterable[Callable[..., Any]] = (),
        max_steps: int = 25,
        window: int | None = None,
    ) -> None:
        require_chosen(model)
        fetch_models(vault._store.reporter, insist=False)
        self._store = vault._store
        self._max_steps = positive("max_steps", max_steps)
        self._model = open_model(model, vault._store.reporter, window and positive("window", window))
        self._toolbox = Toolbox()
        memory_tools(self._store, self._toolbox)
        self._has_own_tools = False
        for function in tools:
            self.tool(function)

    def tool(self, function: F) -> F:
        """Register a function; also a decorator. The model is given its name, docstring and types."""
        self._toolbox.add(function)
        self._has_own_tools = True
        return function

    def run(self, goal: str, *, session: str | None = None, check: Callable[[str], bool] | None = None) -> Outcome:
        """Work towards a goal. `check` judges the answer; without it, the model's own word is taken."""
        store, model, goal = self._store, self._model, validated_query(goal)
        if not goal:
            raise IceError("The goal is empty.", "Say what should be done.")
        name, limit = session or f"agent-{os.urandom(4).hex()}", prompt_limit(model.window, REPLY_TOKENS)
        loop = open_turn_loop(store, name, model, limit, "agent", recalls_for_results=True, is_delegated=True)
        recalled = run_indexed(store, _recall_procedures, store, goal)
        system = [{"role": "system", "content": template("prompts/agent.md").strip() + _advice(recalled)}]
        answer, steps, finish = "", [], Finish()
        options = Options(model.window - limit, tools_are_optional=not self._has_own_tools, is_streamed=False)
        guard = Guard(store.folder, name, None, Path.cwd(), store.reporter.notice)
        for piece in run_loop(loop, system, goal, self._toolbox, options, self._max_steps, guard):
            if isinstance(piece, Step):
                answer = ""
                steps.append(piece)
            elif isinstance(piece, Finish):
                finish = piece
            elif isinstance(piece, str):
                answer += piece
        if not finish.succeeded:  # That says nothing of the steps taken, so no procedure is kept or weighed.
            failure = str(explain(model.name, finish))
            store.reporter.notice(failure)
            return Outcome(answer.strip(), False, tuple(steps), loop.builder.header.id, None, failure)
        is_unfinished = finish.outcome == "wants_tools"
        # A repeated call is refused, so it counts as it went the first time.
        last = next((s for s in steps if (s.tool, s.arguments) == (steps[-1].tool, steps[-1].arguments)), None)
        gave_up = is_unfinished or answer.lstrip().startswith("FAILED") or (last and last.status != "succeeded")
        succeeded = bool(check(answer.strip())) if check else not gave_up
        calls = [
            (s.tool, json.dumps(s.arguments)[1:-1], s.status == "succeeded") for s in steps if s.status != "refused"
        ]
        procedure = self._learn(Attempt(goal, calls, succeeded), recalled)
        return Outcome(answer.strip(), succeeded, tuple(steps), loop.builder.header.id, procedure)

    @changes_memories
    def _learn(self, attempt: Attempt, recalled: list[Memory]) -> Memory | None:
        return _record_attempt(self._store, attempt, recalled)


def _advice(procedures: list[Memory]) -> str:
    lines = [f"- {defuse(each.text)} (weight {each.meta.get('weight', 6)} of 9)" for each in procedures]
    return "\n".join(["\n", OPEN, "## Tried for similar goals", *lines, CLOSE]) if lines else ""
