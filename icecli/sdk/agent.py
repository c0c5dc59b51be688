"""A small agent: typed functions as tools, a step budget, and a memory of what worked."""

import json
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from icecli.base.errors import IceError
from icecli.base.files import template
from icecli.base.marker import CLOSE, OPEN, defuse
from icecli.chat.tool_loop import Step, run_loop
from icecli.chat.tools import Toolbox
from icecli.chat.turn_loop import prompt_limit
from icecli.learning.procedures import Attempt, learn, recall_procedures
from icecli.models.catalog import open_model
from icecli.models.language import Finish, Options, explain
from icecli.retrieval.search import checked_query
from icecli.sdk.chat import REPLY_TOKENS, memory_tools, open_turn_loop
from icecli.sdk.models import require_chosen
from icecli.sdk.operations import changes_memories, positive, run_indexed
from icecli.sdk.vault import Vault
from icecli.store.vectors import fetch_models
from icecli.vault.document import Memory

F = TypeVar("F", bound=Callable[..., Any])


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
        """`check` judges the answer. Without it, the model's own word is taken."""
        store, model, goal = self._store, self._model, checked_query(goal)
        if not goal:
            raise IceError("The goal is empty.", "Say what should be done.")
        name, limit = session or f"agent-{os.urandom(4).hex()}", prompt_limit(model.window, REPLY_TOKENS)
        loop = open_turn_loop(store, name, model, limit, "agent", recalls_for_results=True, is_delegated=True)
        recalled = run_indexed(store, recall_procedures, store, goal)
        system = [{"role": "system", "content": template("prompts/agent.md").strip() + _advice(recalled)}]
        answer, steps, finish = "", [], Finish()
        options = Options(model.window - limit, tools_are_optional=not self._has_own_tools, is_streamed=False)
        for piece in run_loop(loop, system, goal, self._toolbox, options, self._max_steps):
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
        gave_up = is_unfinished or answer.lstrip().startswith("FAILED") or (steps and steps[-1].status != "succeeded")
        succeeded = bool(check(answer.strip())) if check else not gave_up
        calls = [
            (s.tool, json.dumps(s.arguments)[1:-1], s.status == "succeeded") for s in steps if s.status != "refused"
        ]
        procedure = self._learn(Attempt(goal, calls, succeeded), recalled)
        return Outcome(answer.strip(), succeeded, tuple(steps), loop.builder.header.id, procedure)

    @changes_memories
    def _learn(self, attempt: Attempt, recalled: list[Memory]) -> Memory | None:
        return learn(self._store, attempt, recalled)


def _advice(procedures: list[Memory]) -> str:
    lines = [f"- {defuse(each.text)} (weight {each.meta.get('weight', 6)} of 9)" for each in procedures]
    return "\n".join(["\n", OPEN, "## Tried for similar goals", *lines, CLOSE]) if lines else ""
